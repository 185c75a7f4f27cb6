"""Holds what a dump or an AOF was found to contain."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import Target
from rdbtool.diff.compare import Comparison, Difference
from rdbtool.diff.facets import Rules
from rdbtool.doctor.findings import Finding
from rdbtool.report.summary import summarise


class Tally(NamedTuple):
    keys: int = 0  # This leaves out the expired keys.
    expired: int = 0
    expiring: int = 0
    memory_bytes: int = 0


class Salvage(NamedTuple):
    """Describes a repair that could not save all of an AOF's base."""

    at_ms: float
    base_keys: int


@dataclass
class Holding:
    """`tally` is None if the keys cannot be counted, and `uncounted` then says why."""

    path: Path
    is_log: bool
    findings: list[Finding] = field(default_factory=list)
    tally: Tally | None = None
    uncounted: str | None = None
    reader: Reader | None = None  # This reads the data as the server would load it.
    files: list[Path] = field(default_factory=list)
    is_damaged: bool = False
    is_base_damaged: bool = False  # This is also true if the base is missing.
    salvage: Salvage | None = None
    is_blank: bool = False  # There is no file, or only the empty AOF of a first start.
    least_memory_bytes: int = 0
    # A conversion needs these flags to read the files, and to write what the server can load.
    reading_flags: list[str] = field(default_factory=list)
    writing_flags: list[str] = field(default_factory=list)
    needed_settings: tuple[str, ...] = ()  # These commands let the server load the result.

    @property
    def stops_start(self) -> bool:
        return any(each.stops_start for each in self.findings)

    @property
    def is_empty(self) -> bool:
        return self.tally is not None and not (self.tally.keys or self.tally.expired)

    @property
    def has_no_data(self) -> bool:
        """This is also true for a zero-byte file, but not for an AOF that only its manifest hides."""
        is_zero_bytes = bool(self.files) and not any(each.stat().st_size for each in self.files)
        return (self.is_empty or is_zero_bytes) and not self.is_damaged

    def count(self, reader: Reader, target: Target, now_ms: int) -> None:
        self.reader, self.tally = reader, tally_of(reader.again(), target, now_ms)
        self.least_memory_bytes = self.tally.memory_bytes


def tally_of(reader: Reader, target: Target, now_ms: int) -> Tally:
    found = summarise(reader, KeyFilter(), top=1, now_ms=now_ms, target=target)
    expired = found["expired"]
    memory = found["memory_bytes"] - found["ttl_histogram"]["expired"]["memory_bytes"]
    return Tally(found["keys"] - expired, expired, found["expires"], memory)


def differences(first: Holding, second: Holding, now_ms: int) -> Iterator[Difference]:
    assert first.reader is not None
    assert second.reader is not None
    comparison = Comparison(
        first.reader.again(), second.reader.again(), KeyFilter(), Rules(expired_by_ms=now_ms)
    )
    return (each for each in comparison.differences() if each.is_real)


def have_same_data(first: Holding, second: Holding, now_ms: int) -> bool:
    """Returns False if one of them cannot be read."""
    if first.reader is None or second.reader is None:
        return False
    return next(differences(first, second, now_ms), None) is None
