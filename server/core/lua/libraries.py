"""Holds the source of each function library, and the functions that it registers."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from rdbkit.rdb.functions import Registration, registrations
from rdbkit.values import Function
from server.core.replies import ReplyError, shown

DEFAULT_MEMORY_BYTES = 256 << 20


@dataclass(frozen=True)
class Library:
    name: bytes
    source: bytes
    functions: list[Registration]

    @cached_property
    def names(self) -> set[bytes]:
        return {function.name.lower() for function in self.functions}

    @classmethod
    def of(cls, function: Function) -> "Library":
        """Loads a library from a file.

        If it cannot run here, it is kept with the function names that appear in its source.
        """
        try:
            return parse_library(function.source)
        except ReplyError:
            return cls(function.library, function.source, list(registrations(function)))


def parse_library(source: bytes, *, is_new: bool = False) -> Library:
    """Only a new library is held to Redis's rules for the top level, so that a stored one always loads."""
    from server.core.lua.registering import NAME_RULE, registered_by
    from server.core.lua.sandbox import Sandbox

    first_line, newline, _ = source.partition(b"\n")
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
        raise ReplyError(f"Library {NAME_RULE}")
    if engine.lower() != b"#!lua":
        raise ReplyError(f"Engine '{shown(engine[2:])}' not found")
    registered = registered_by(source, Sandbox(DEFAULT_MEMORY_BYTES), is_new=is_new).values()
    return Library(Function(source).library, source, [each.registration for each in registered])


class Libraries(dict[bytes, Library]):
    def with_added(self, added: Iterable[Library], *, replace: bool, quote: str = "") -> "Libraries":
        """Returns a new collection, so that an error changes nothing."""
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
