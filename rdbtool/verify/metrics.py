"""Defines the metrics of a run of `verify`, in either tool."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rdbkit.errors import BadArgument, OutOfRange
from rdbtool.common.gauges import Gauges, data_age
from rdbtool.common.units import now_ms

MEANINGS = {
    "success": "Whether the last check found nothing wrong.",
    "last_success_timestamp_seconds": "When a check last found nothing wrong.",
    "data_timestamp_seconds": "The time of the newest data that the last finished check found.",
    "data_age_seconds": "How old that data was then.",
    "keys": "Keys in the data.",
    "gaps": "Gaps in the archive.",
    "lost_gaps": "Gaps whose commands are missing.",
    "lag_seconds": "The most by which a time in the archive is late.",
    "damaged_backups": "Backups that cannot be restored, as found by a check of the whole store.",
    "mendable_backups": "Backups that are damaged, and can be mended from their parity.",
}


class Figures:
    """The check fills these in as far as it gets."""

    def __init__(self) -> None:
        self.is_success = False
        self.known: dict[str, float | None] = {}

    def note_time(self, saved_ms: int | None) -> None:
        self.known |= data_age(saved_ms, now_ms())


@contextmanager
def measured(path: Path | None, name: str) -> Iterator[Figures]:
    """Writes the metrics however the check ends, unless it was wrong usage."""
    figures = Figures()
    try:
        yield figures
    except BadArgument as error:
        path = path if isinstance(error, OutOfRange) else None  # An empty archive is a failed check.
        raise
    finally:
        if path is not None:
            figures.known["success"] = int(figures.is_success)
            if figures.is_success:
                figures.known["last_success_timestamp_seconds"] = now_ms() / 1000
            Gauges("rdbkit_verify_", MEANINGS).write(path, name, figures.known)
