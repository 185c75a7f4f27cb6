"""Lists the choices of flags. They are apart from the code that uses them, so that start-up is quick."""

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


class OnUnsearched(StrEnum):
    FAIL = "fail"
    KEEP = "keep"
    DROP = "drop"
