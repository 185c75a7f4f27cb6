"""Function libraries, which are compiled and stored but never run."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from rdbkit.rdb.functions import Registration, registrations, syntax_error_in
from rdbkit.values import Function
from server.core.replies import ReplyError, shown

_NAME_RULE = (
    "names can only contain letters, numbers, or underscores(_) and must be at least one character long"
)


@dataclass(frozen=True)
class Library:
    name: bytes
    source: bytes
    functions: list[Registration]

    @classmethod
    def of(cls, function: Function) -> "Library":
        return cls(function.library, function.source, list(registrations(function)))


def parse_library(source: bytes) -> Library:
    first_line, newline, code = source.partition(b"\n")
    if not source.startswith(b"#!"):
        raise ReplyError("Missing library metadata")
    if not newline:
        raise ReplyError("Invalid library metadata")
    engine, *settings = first_line.split()
    for number, setting in enumerate(settings):
        if setting[:5].lower() != b"name=":
            raise ReplyError(f"Invalid metadata value given: {shown(setting)}")
        if number:
            raise ReplyError("Invalid metadata value, name argument was given multiple times")
    if not settings:
        raise ReplyError("Library name was not given")
    if not re.fullmatch(rb"\w+", Function(source).library):
        raise ReplyError(f"Library {_NAME_RULE}")
    if engine.lower() != b"#!lua":
        raise ReplyError(f"Engine '{shown(engine[2:])}' not found")
    if problem := syntax_error_in(b"\n" + code, b"user_function"):
        raise ReplyError(b"Error compiling function: " + problem)
    if b"register_function" not in code:
        raise ReplyError("No functions registered")
    return Library.of(Function(source))


class Libraries(dict[bytes, Library]):
    def with_added(self, added: Iterable[Library], *, replace: bool, quote: str = "") -> "Libraries":
        """A new collection, so that a refusal changes nothing."""
        result = Libraries(self)
        for library in added:
            if result.pop(library.name, None) is not None and not replace:
                raise ReplyError(f"Library {quote}{shown(library.name)}{quote} already exists")
            taken = {function.name.lower() for other in result.values() for function in other.functions}
            for function in library.functions:
                if function.name.lower() in taken:
                    raise ReplyError(f"Function {shown(function.name)} already exists")
            result[library.name] = library
        return result
