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
    """A simple string."""


class Verbatim(bytes):
    """Text for people."""


class DoubleText(bytes):
    """A double that is already printed."""


class BigNumber(bytes):
    """The digits of an integer that 64 signed bits cannot hold."""


class Truth(int):
    """A boolean in RESP3."""


class Members(list[Reply]):
    """A set in RESP3."""


class Pairs(list[tuple[Reply, Reply]]):
    """An array of pairs in RESP3, and one flat array in RESP2."""


class Push(list[Reply]):
    """Out-of-band data in RESP3."""


class Several(list[Reply]):
    """Any number of whole replies to one command."""


class NullArray:
    """RESP2 has a second null, for where an array would be."""


_LONGEST_CODE = 32

OK = Status(b"OK")
NULL_ARRAY = NullArray()


class ReplyError(Exception):
    """Raised before anything has changed. `text` gets `ERR` in front unless a `code` is given."""

    def __init__(self, text: str | bytes, code: str = "ERR") -> None:
        self.code = code
        self.line = (
            code.encode() + b" " + (text if isinstance(text, bytes) else text.encode("latin-1", "replace"))
        )
        self.line = self.line.rstrip(b"\r\n")
        super().__init__(self.line)

    @classmethod
    def of_line(cls, line: bytes) -> "ReplyError":
        """Its first word is its code."""
        error = cls(b"", line[:_LONGEST_CODE].partition(b" ")[0].decode("ascii", "ignore"))
        error.line = line.rstrip(b"\r\n")
        return error


@dataclass(slots=True)
class Block:
    """In place of a reply: run the command again when one of `keys` holds a `kind`.

    Where waiting is impossible, as in a transaction, the reply is `otherwise`.
    """

    keys: Sequence[bytes]
    kind: type
    timeout_ms: int  # 0 is for ever
    otherwise: Reply = NULL_ARRAY
    on_timeout: Reply = NULL_ARRAY
    argv: Sequence[bytes] | None = None  # to run again, if not the command as it was sent
    wakes_when_gone: bool = False  # also when a key is deleted or changes type


def unsigned(number: int) -> Reply:
    return BigNumber(b"%d" % number) if number >> 63 else number


def shown(argument: bytes) -> str:
    """A client's bytes, to go inside an error's text unchanged."""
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
