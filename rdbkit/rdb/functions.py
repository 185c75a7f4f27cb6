"""Checks a function library as a loader does, short of running it."""

import re

from rdbkit.errors import Damaged
from rdbkit.text import printable, quoted
from rdbkit.values import Function

# Whatever is left open runs to the end, so that source that does not compile takes linear time too.
_COMMENT_OR_STRING = re.compile(
    rb"""(?:--)?\[(=*)\[.*?(?:\]\1\]|\Z)|--[^\n]*|"(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\])*+'?""", re.DOTALL
)
_REGISTRATION = re.compile(
    rb"\b(?:redis|server) ?\. ?register_function ?"
    rb"(?:\( ?'(\w+)' ?,|\(? ?\{(?:[^{}]*?[,;])? ?function_name ?= ?'(\w+)' ?[,;}])"
)


def check_function(function: Function) -> None:
    first_line, newline, code = function.source.partition(b"\n")
    words = first_line.split()
    if not (newline and len(words) == 2 and first_line[:2] == b"#!" and words[0].lower() == b"#!lua"):
        raise Damaged(f"a function library begins with {quoted(first_line)}, not `#!lua name=NAME`")
    if not re.fullmatch(rb"\w+", function.library):
        raise Damaged(f"a function library has no valid name in {quoted(first_line)}")

    from lupa import lua51

    try:
        # The newline keeps the line numbers, and stops Lua from taking the text for bytecode.
        lua51.LuaRuntime(encoding=None).compile(b"\n" + code, name=b"=library")
    except lua51.LuaError as error:
        reason = printable(error.args[0])
        raise Damaged(f"the function library {quoted(function.library)} does not compile: {reason}") from None
    if b"register_function" not in code:
        raise Damaged(f"the function library {quoted(function.library)} registers no function")


def function_names(function: Function) -> set[bytes]:
    """Those that the source spells out, in lower case: servers ignore case here."""
    return {(plain or named).lower() for plain, named in _REGISTRATION.findall(_bare_code(function))}


def valkey_calls(function: Function) -> set[bytes]:
    """What it uses of `server`, Valkey's second name for the Lua table `redis`. Redis has only the first."""
    code = _bare_code(function)
    if re.search(rb"\blocal server\b", code):
        return set()
    return set(re.findall(rb"(?<![\w.])server ?\. ?(register_function|p?call)\b", code))


def loads_only_on_valkey(function: Function) -> bool:
    return b"register_function" in valkey_calls(function)


def _bare_code(function: Function) -> bytes:
    """With single spaces and no comments. A string is '' unless it could be a name."""

    def blanked(found: re.Match[bytes]) -> bytes:
        name = re.fullmatch(rb"""["'](\w+)["']""", found[0])
        return b" " if found[0].startswith(b"--") else b"'%s'" % (name[1] if name else b"")

    return re.sub(rb"\s+", b" ", _COMMENT_OR_STRING.sub(blanked, function.source.partition(b"\n")[2]))
