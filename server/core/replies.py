"""What a command returns, whichever protocol the client speaks.

Plain values stand for themselves: bytes and str are bulk strings, None is null, a bool is 0 or 1, a list or
tuple is an array, and a dict is a map. A reply may be encoded after later commands have run, as in EXEC, so
it must not be, or hold, anything that the keyspace goes on changing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

Reply: TypeAlias = Any


class Status(bytes):
    """This is sent as a simple string."""


class Verbatim(bytes):
    """This is text for people, sent as a verbatim string in RESP3."""


class DoubleText(bytes):
    """This is a double that is already formatted."""


class BigNumber(bytes):
    """This holds the digits of an integer that does not fit in 64 signed bits."""


class Truth(int):
    """This is sent as a boolean in RESP3."""


class Members(list[Reply]):
    """This is sent as a set in RESP3."""


class Pairs(list[tuple[Reply, Reply]]):
    """This is sent as an array of pairs in RESP3, and as one flat array in RESP2."""


class Push(list[Reply]):
    """This is sent as a push message in RESP3."""


class Attributes(dict[Reply, Reply]):
    """This comes before a reply, to describe it. Only RESP3 has it."""


class Several(list[Reply]):
    """This holds any number of separate replies to one command."""


class NullArray:
    """RESP2 has a second null, for where an array would be."""


_LONGEST_CODE = 32

OK = Status(b"OK")
NULL_ARRAY = NullArray()


class ReplyError(Exception):
    """Raise it before changing any data. The reply is `code`, followed by `text`."""

    is_counted = False  # A script's error is in the statistics already if one of its commands gave it.

    def __init__(self, text: str | bytes, code: str = "ERR") -> None:
        self.code = code
        self.line = (
            code.encode() + b" " + (text if isinstance(text, bytes) else text.encode("latin-1", "replace"))
        )
        self.line = self.line.rstrip(b"\r\n")
        super().__init__(self.line)

    @classmethod
    def of_line(cls, line: bytes) -> "ReplyError":
        """The line's first word is the error code."""
        error = cls(b"", line[:_LONGEST_CODE].partition(b" ")[0].decode("ascii", "ignore"))
        error.line = line.rstrip(b"\r\n")
        return error


@dataclass(slots=True)
class Block:
    """A handler returns this to run the command again when one of `keys` holds a `kind`.

    Where blocking is impossible, as in a transaction, the reply is `otherwise`.
    """

    keys: Sequence[bytes]
    kind: type
    timeout_ms: int  # 0 means no timeout.
    otherwise: Reply = NULL_ARRAY
    on_timeout: Reply = NULL_ARRAY
    argv: Sequence[bytes] | None = None  # If set, this runs again instead of the original command.
    wakes_when_gone: bool = False  # This also wakes the client when a key is deleted or changes type.


def unsigned(number: int) -> Reply:
    return BigNumber(b"%d" % number) if number >> 63 else number


def shown(argument: bytes) -> str:
    """Decodes a client's bytes so that they appear unchanged in an error reply."""
    return argument.partition(b"\0")[0].decode("latin-1")


def syntax_error() -> ReplyError:
    return ReplyError("syntax error")


def wrong_type() -> ReplyError:
    return ReplyError("Operation against a key holding the wrong kind of value", "WRONGTYPE")


def out_of_memory() -> ReplyError:
    return ReplyError("command not allowed when used memory > 'maxmemory'.", "OOM")


def wrong_arity(name: str) -> ReplyError:
    return ReplyError(f"wrong number of arguments for '{name}' command")


def bad_subcommand(container: str, word: bytes) -> ReplyError:
    cause = f"unknown subcommand or wrong number of arguments for '{shown(word)[:128]}'"
    return ReplyError(f"{cause}. Try {container.upper()} HELP.")
