"""Defines the two ways in which reading a module's data can fail, although its fields are well framed."""

from rdbkit.errors import Damaged


class BadContents(Damaged):
    """The fields are not what the module writes."""


class Unfamiliar(Exception):
    """The data may be sound, but is beyond its decoder, so it passes through unread.

    A decoder may raise this only before it yields its first part.
    """


def require(condition: object, cause: str) -> None:
    if not condition:
        raise BadContents(cause)
