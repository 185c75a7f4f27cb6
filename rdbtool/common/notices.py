"""Tells the user something about a source, whichever command reads it."""

import warnings


class Notice(UserWarning):
    """A warning that is shown even in a quiet run. `remedy` is as for an error."""

    def __init__(self, message: str, remedy: str | None = None) -> None:
        super().__init__(message)
        self.remedy = remedy


class Note(UserWarning):
    """A note says how the command understood its input. A quiet run hides it."""


def notify(message: str, remedy: str | None = None) -> None:
    warnings.warn(Notice(message, remedy), stacklevel=2)


def inform(message: str) -> None:
    warnings.warn(message, Note, stacklevel=2)
