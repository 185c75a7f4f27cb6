"""Defines every failure that rdbkit raises on purpose. The class says what the operator should do next."""

from typing import Any

from rdbkit.text import quoted


class Error(Exception):
    """The base class. It has a cause, and as much of the place as is known.

    `hint` says what to do next. `remedy` names a choice of the caller that would help, such as "overwrite".
    A program turns that name into a sentence about its own flags.
    """

    kind = "error"
    hint: str | None = None
    remedy: str | None = None
    result: Any = None  # If the job ran to its end, this is what it would have returned.

    def __init__(
        self,
        cause: str,
        *,
        path: str | None = None,
        offset: int | None = None,
        line: int | None = None,
        key: bytes | None = None,
        hint: str | None = None,
        remedy: str | None = None,
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.path = path
        self.offset = offset
        self.line = line
        self.key = key
        if hint is not None:
            self.hint = hint
        if remedy is not None:
            self.remedy = remedy

    def __reduce__(self) -> tuple[Any, ...]:
        """Subclasses have constructors of their own, so a copy is made without calling one."""
        return _blank_error, (type(self), self.args), vars(self)

    def __str__(self) -> str:
        place = [self.path] if self.path else []
        if self.line is not None:
            place.append(f"line {self.line}")
        elif self.offset is not None:
            place.append(f"offset {self.offset}")
        if self.key is not None:
            place.append(f"key {quoted(self.key)}")
        return f"{', '.join(place)}: {self.cause}" if place else self.cause


def _blank_error(kind: type[Error], args: tuple[object, ...]) -> Error:
    return kind.__new__(kind, *args)


class Damaged(Error):
    """The input is damaged, or is not this kind of file."""

    kind = "corrupt"
    hint = "Keep this file as it is, and look for another copy: a replica, or an older backup."


class Truncated(Damaged):
    """The input ends before its data does."""

    kind = "truncated"
    hint = "If this is a copy, fetch it again; if it is still being written, wait. Check for a full disk."


class BadChecksum(Damaged):
    kind = "checksum"


class WrongFormat(Damaged):
    kind = "wrong_format"
    hint = "Check the path, and the command that produced the file."


class Mangled(Damaged):
    kind = "mangled"
    hint = "Copy the original again in binary mode: no FTP ASCII mode, `docker exec -t`, or editor."


class Unsupported(Error):
    """The input may be valid, but it is newer or larger than what can be handled."""

    kind = "unsupported"


class Refused(Error):
    """Going on would overwrite or lose data, so nothing was changed."""

    kind = "refused"


class BadArgument(Error, ValueError):
    """What the caller asked for makes no sense."""

    kind = "usage"


class OutOfRange(BadArgument):
    """An AOF or a directory of backups does not reach the time or position that was asked for."""

    kind = "out_of_range"


class Unreachable(Error):
    """A server cannot be reached, or has stopped answering."""

    kind = "network"


class Denied(Unreachable):
    kind = "denied"


class Mended(UserWarning):
    """A file is damaged, and its parity has made up for that."""

    remedy = "heal"


class Finding(Error):
    """The job ran to its end, and found something that the caller must act on."""

    kind = "gate"
