"""Declares flags, the sections of `--help` that list them, and groups of flags that commands share."""

import functools
import inspect
from collections.abc import Callable
from enum import StrEnum
from typing import Any, TypeVar

from rdbkit.errors import BadArgument


class Section(StrEnum):
    """`--help` lists a command's own options first, and then these sections in this order."""

    RETENTION = "Retention"
    FILTERS = "Filters"
    PREFIXES = "Prefixes"
    CHANGES = "Changes to the data"
    SOURCE = "Source"
    CONNECTION = "Connection"
    OUTPUT = "Output"


class Declared:
    """Describes a parameter in its annotation. The `settings` are those of typer, which is imported late."""

    def __init__(self, *names: str, is_argument: bool = False, **settings: Any) -> None:
        self.names, self.is_argument, self.settings = names, is_argument, settings


def argument(metavar: str, text: str) -> Declared:
    return Declared(is_argument=True, metavar=metavar, help=text)


def option(
    metavar: str | None, text: str, *names: str, section: Section | None = None, **more: Any
) -> Declared:
    """Declares a flag that takes a value. Without `metavar`, the help lists the choices of its type."""
    return Declared(*names, metavar=metavar, help=text, rich_help_panel=section, case_sensitive=False, **more)


def switch(name: str, text: str, section: Section | None = None) -> Declared:
    """Declares a flag that takes no value."""
    return Declared(name, help=text, rich_help_panel=section)


Built = TypeVar("Built")


def takes(**groups: Callable[..., object]) -> Callable[[Callable[..., Built]], Callable[..., Built]]:
    """Adds the flags of each group's function to a command, which gets that function's result instead."""

    def decorate(command: Callable[..., Built]) -> Callable[..., Built]:
        flags = {name: inspect.signature(build).parameters for name, build in groups.items()}

        @functools.wraps(command)
        def expanded(**given: Any) -> Built:
            built = {
                name: build(**{flag: given.pop(flag) for flag in flags[name]})
                for name, build in groups.items()
            }
            return command(**given, **built)

        own = [each for each in inspect.signature(command).parameters.values() if each.name not in groups]
        parameters = [*own, *(each for group in flags.values() for each in group.values())]
        expanded.__dict__["__signature__"] = inspect.Signature(parameters)
        return expanded

    return decorate


def require_with(flag: str, value: object, other_flag: str, other_value: object) -> None:
    """Refuses an option that has no effect without another one."""
    if value is not None and value is not False and not other_value:
        raise BadArgument(f"{flag} has no effect without {other_flag}")
