"""Tells the user something about a source, whichever command reads it."""

import warnings

from rdbtool.common.machine import is_process_ours


class Notice(UserWarning):
    """A warning that is shown even in a quiet run. `remedy` is as for an error."""

    def __init__(self, message: str, remedy: str | None = None) -> None:
        super().__init__(message)
        self.remedy = remedy


class Note(UserWarning):
    """A note says how the command understood its input. A quiet run hides it."""


# This comes last, so a program's own filters win. Python would otherwise show a repeated notice only once.
warnings.filterwarnings("always", category=Notice, append=True)


def notify(message: str, remedy: str | None = None) -> None:
    warnings.warn(Notice(message, remedy), stacklevel=2)


def inform(message: str) -> None:
    """Another program gets a log record, since it may have turned every warning into an error."""
    if is_process_ours():
        warnings.warn(message, Note, stacklevel=2)
    else:
        import logging

        logging.getLogger("rdbkit").info("%s", message)
