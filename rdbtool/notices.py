"""What the user must be told about a source, whichever command reads it."""

import warnings


class Notice(UserWarning):
    pass


def notify(message: str) -> None:
    warnings.warn(message, Notice, stacklevel=2)
