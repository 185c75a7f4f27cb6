"""Lists the kinds of damage in one file of an AOF, and what a real server does with each."""

from enum import Enum

from rdbkit.errors import Damaged
from rdbkit.text import quoted

_CUTS = "Redis cuts it off and starts, unless aof-load-truncated is no."
_REFUSES = "Redis refuses to start."


class Flaw(Enum):
    """Each member has the error's kind, a short description, and what Redis and Valkey do."""

    TORN = "torn_tail", "a torn command", _CUTS
    OPEN_TRANSACTION = "torn_tail", "an unfinished transaction", _CUTS
    TORN_TRANSACTION = (
        "torn_tail",
        "an unfinished transaction",
        "Redis starts, but leaves the MULTI open, so that later writes are lost or the next start fails.",
    )
    TORN_AFTER_PREAMBLE = (
        "torn_tail",
        "a torn first write",
        "Redis starts, but cuts the file to nothing, snapshot included. Do not start it on this file.",
    )
    TORN_ANNOTATION = (
        "torn_tail",
        "a torn annotation",
        "Redis starts, but appends to the fragment, and then its next start fails.",
    )
    ZEROS = "zero_tail", "zero bytes", _REFUSES
    TORN_INTO_ZEROS = (
        "zero_tail",
        "a torn command and zero bytes",
        "Redis refuses to start, or takes the zeros for the rest of the value.",
    )
    GARBAGE = (
        "garbage_tail",
        "bytes that are not commands",
        "Redis refuses to start, unless only the two bytes after an argument are wrong.",
    )
    HOLE = "corrupt", "damage", "Redis refuses to start, or loads wrong bytes without noticing."
    LENGTH = "corrupt", "a damaged length", "Redis takes it for a torn tail, and cuts off all later commands."
    EARLY_TAIL = "corrupt", "a torn part", _REFUSES
    STRAY = (
        "corrupt",
        "a broken transaction",
        "Redis starts, with a transaction that is not as it was written.",
    )
    EMPTY_BASE = "truncated", "an emptied base", "Redis starts, without the keys that were in it."
    MISFIT = "corrupt", "a command that cannot run", _REFUSES
    SEAL = "checksum", "a broken seal", "Redis does not check seals, and would load whatever is there."

    def __init__(self, kind: str, words: str, outcome: str) -> None:
        self.kind, self.words, self.outcome = kind, words, outcome

    @property
    def is_left_by_a_crash(self) -> bool:
        return self.kind in ("torn_tail", "zero_tail")


class LogDamage(Damaged):
    def __init__(self, flaw: Flaw, cause: str, *, path: str, offset: int) -> None:
        super().__init__(cause, path=path, offset=offset, hint=flaw.outcome)
        self.flaw, self.kind = flaw, flaw.kind


def wrong_arity(name: bytes, path: str, offset: int) -> LogDamage:
    return LogDamage(
        Flaw.MISFIT, f"{quoted(name)} has the wrong number of arguments", path=path, offset=offset
    )
