"""Hands a command's options to its sources and destinations, and refuses any option that none of them uses.

A source or a destination is a dataclass. It declares an option as a field, and can see no other.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, NamedTuple, TypeVar

from rdbkit.errors import BadArgument


def option(*flags: str, default: object = None) -> Any:
    """Declares a field that any of these flags sets."""
    return field(default=default, kw_only=True, repr=False, metadata={"flags": flags})


@dataclass(frozen=True)
class Endpoint:
    """An endpoint is a source or a destination. Its `name` is for messages, and never holds a password."""

    kind: ClassVar[str]
    name: str

    def flags(self) -> dict[str, str]:
        """Returns the options that this endpoint uses, each with the name of its field."""
        return {flag: each.name for each in fields(self) for flag in each.metadata.get("flags", ())}

    def __str__(self) -> str:
        return f"{self.name}, which is {self.kind}"


SomeEndpoint = TypeVar("SomeEndpoint", bound=Endpoint)


class PerSide(NamedTuple):
    """Holds an option that was given once for each of two sources."""

    first: object
    second: object


class Options:
    """Holds the values of options by their flags. None or False means that an option was not given.

    `spellings` has the names that messages use instead of the flags.
    """

    def __init__(self, values: Mapping[str, object], spellings: Mapping[str, str] | None = None) -> None:
        self._spellings = spellings or {}
        self._values = {
            flag: value for flag, value in values.items() if value is not None and value is not False
        }
        self._unused = dict.fromkeys(self._values)
        self._endpoints: dict[str, None] = {}  # The keys are the endpoints as a message names them.

    def take(self, flag: str) -> Any:
        """Returns the value of an option that the command itself uses."""
        self._unused.pop(flag, None)
        return self._values.get(flag)

    def peek(self, flag: str) -> Any:
        """Returns the value of an option, which still counts as unused."""
        return self._values.get(flag)

    def offer(self, flag: str, value: object) -> None:
        """Gives a value to whatever uses that option. It is no error if nothing does."""
        self._values[flag] = value
        self._unused.pop(flag, None)

    def apply(self, endpoint: SomeEndpoint, side: int = 0) -> SomeEndpoint:
        """Returns the endpoint with the options that it declares. `side` is its index among the sources."""
        self._endpoints[str(endpoint)] = None
        flags, chosen = endpoint.flags(), {}
        for flag, value in self._values.items():
            if flag in flags:
                chosen[flags[flag]] = value[side] if isinstance(value, PerSide) else value
                self._unused.pop(flag, None)
            elif isinstance(value, PerSide):
                cause = f"{flag} is given once for each side, but has no effect on {endpoint}"
                raise BadArgument(cause, hint="Give it once, and it applies to the side that can use it.")
        return replace(endpoint, **chosen)  # type: ignore[arg-type]

    def refuse_unused(self) -> None:
        for flag in self._unused:
            name, places = self._spellings.get(flag, flag), ", nor on ".join(self._endpoints)
            cause = f"{name} has no effect on {places}" if places else f"{name} has no effect here"
            raise BadArgument(cause, remedy="unused_option")
