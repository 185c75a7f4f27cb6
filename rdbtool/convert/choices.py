"""The choices that flags offer, apart from the code behind them so that other commands start sooner."""

from enum import StrEnum


class Ttl(StrEnum):
    KEEP = "keep"
    DROP = "drop"
    SHIFT = "shift"


class OnConflict(StrEnum):
    FAIL = "fail"
    FIRST = "first"
    LAST = "last"


class OnExisting(StrEnum):
    FAIL = "fail"
    SKIP = "skip"
    REPLACE = "replace"
