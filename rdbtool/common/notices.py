"""What the user must be told about a source, whichever command reads it."""

import warnings


class Notice(UserWarning):
    """A warning, which is shown even under --quiet."""


class Note(UserWarning):
    """It says how the command understood what it was given. --quiet hides it."""


def notify(message: str) -> None:
    warnings.warn(message, Notice, stacklevel=2)


def inform(message: str) -> None:
    warnings.warn(message, Note, stacklevel=2)
