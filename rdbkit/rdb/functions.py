"""Checks a function library as a loader does, short of running it."""

import re

from rdbkit.errors import Damaged
from rdbkit.text import printable, quoted
from rdbkit.values import Function


def check_function(function: Function) -> None:
    first_line, newline, code = function.source.partition(b"\n")
    words = first_line.split()
    if not (newline and len(words) == 2 and first_line[:2] == b"#!" and words[0].lower() == b"#!lua"):
        raise Damaged(f"a function library begins with {quoted(first_line)}, not `#!lua name=NAME`")
    if not re.fullmatch(rb"\w+", function.library):
        raise Damaged(f"a function library has no valid name in {quoted(first_line)}")
    if problem := syntax_error_in(b"\n" + code, b"library"):  # the newline keeps the line numbers
        raise Damaged(
            f"the function library {quoted(function.library)} does not compile: {printable(problem)}"
        )
    if b"register_function" not in code:
        raise Damaged(f"the function library {quoted(function.library)} registers no function")


def syntax_error_in(code: bytes, name: bytes) -> bytes | None:
    from lupa import lua51

    try:
        # The space stops Lua from taking the text for bytecode.
        lua51.LuaRuntime(encoding=None).compile(b" " + code, name=b"=" + name)
    except lua51.LuaError as error:
        problem = error.args[0]
        return problem if isinstance(problem, bytes) else str(problem).encode("latin-1", "replace")
    return None
