"""Lists the values of options, apart from the code that uses them, so that `--help` imports little."""

from enum import StrEnum


class OnConflict(StrEnum):
    KEEP_NEW = "keep-new"
    KEEP_OLD = "keep-old"
    MERGE = "merge"


class Base(StrEnum):
    RDB = "rdb"
    TEXT = "text"


class Format(StrEnum):
    TEXT = "text"
    JSONL = "jsonl"
    RESP = "resp"


class Fsync(StrEnum):
    ALWAYS = "always"
    EVERYSEC = "everysec"
    NO = "no"
    SAVE = "save"  # The server has no AOF, only snapshots.


class Fault(StrEnum):
    KILL = "kill"
    POWER = "power"
    DISK_FULL = "disk-full"
