"""Checks a function library as a server does when loading it, but without running it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rdbkit.errors import Damaged
from rdbkit.text import printable, quoted
from rdbkit.values import Function

# An unclosed comment or string matches to the end, so that invalid source also takes linear time.
_COMMENT_OR_STRING = (
    rb"""(?s)(?:--)?\[(=*)\[.*?(?:\]\1\]|\Z)|--[^\n]*|"(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\])*+'?"""
)
_REGISTERING = rb"\b(?:redis|server) ?\. ?register_function ?"
FLAGS = (b"no-writes", b"allow-oom", b"allow-stale", b"no-cluster", b"allow-cross-slot-keys")


class Registration(NamedTuple):
    name: bytes
    description: bytes | None
    flags: list[bytes]


def check_function(function: Function) -> None:
    first_line, newline, code = function.source.partition(b"\n")
    words = first_line.split()
    if not (newline and len(words) == 2 and first_line[:2] == b"#!" and words[0].lower() == b"#!lua"):
        raise Damaged(f"a function library begins with {quoted(first_line)}, not `#!lua name=NAME`")
    if not re.fullmatch(rb"\w+", function.library):
        raise Damaged(f"a function library has no valid name in {quoted(first_line)}")
    if problem := syntax_error_in(b"\n" + code, b"library"):  # The newline keeps the line numbers right.
        reason = printable(problem)
        raise Damaged(f"the function library {quoted(function.library)} does not compile: {reason}")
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


def registrations(function: Function) -> Iterator[Registration]:
    """Yields the functions whose names are literals. Only running the source would find computed names."""
    code, strings = _bare_code(function)

    def setting(name: bytes, table: bytes) -> bytes | None:
        found = re.search(rb"[{,;] ?%b ?= ?'(\d+)' ?[,;}]" % name, table)
        return strings[int(found[1])] if found else None

    for call in re.split(_REGISTERING, code)[1:]:
        if positional := re.match(rb"\( ?'(\d+)' ?,", call):
            yield Registration(strings[int(positional[1])], None, [])
        elif re.match(rb"\(? ?\{", call) and (name := setting(b"function_name", table := _outermost(call))):
            flags = re.search(rb"[{,;] ?flags ?= ?\{([^}]*+)", call)
            listed = {
                strings[int(number)].lower() for number in re.findall(rb"'(\d+)'", flags[1] if flags else b"")
            }
            yield Registration(
                name, setting(b"description", table), [flag for flag in FLAGS if flag in listed]
            )


def _outermost(code: bytes) -> bytes:
    """Returns the first Lua table in `code`, without the tables inside it."""
    kept, depth = [], 0
    for piece in re.split(rb"([{}])", code)[1:]:
        depth += piece == b"{"
        if depth == 1:
            kept.append(piece)
        if not (depth := depth - (piece == b"}")):
            break
    return b"".join(kept)


def function_names(function: Function) -> set[bytes]:
    """Returns the names in lower case, because servers ignore their case."""
    return {each.name.lower() for each in registrations(function)}


def valkey_calls(function: Function) -> set[bytes]:
    """Returns the members that are used of `server`, which only Valkey has as an alias of `redis`."""
    code, _ = _bare_code(function)
    if re.search(rb"\blocal server\b", code):
        return set()
    return set(re.findall(rb"(?<![\w.])server ?\. ?(register_function|p?call)\b", code))


def loads_only_on_valkey(function: Function) -> bool:
    return b"register_function" in valkey_calls(function)


def _bare_code(function: Function) -> tuple[bytes, list[bytes]]:
    """Returns the code without comments, and its strings.

    In the code, spaces are collapsed and each string is replaced by its index in the list, in quotes.
    """
    strings: list[bytes] = []

    def blanked(found: re.Match[bytes]) -> bytes:
        if found[0].startswith(b"--"):
            return b" "
        bracket = 1 if found[1] is None else 2 + len(found[1])
        strings.append(found[0][bracket:-bracket])
        return b"'%d'" % (len(strings) - 1)

    return re.sub(
        rb"\s+", b" ", re.sub(_COMMENT_OR_STRING, blanked, function.source.partition(b"\n")[2])
    ), strings
