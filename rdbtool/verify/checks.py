"""Checks a dump's structure, and then the gates that the caller sets."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from rdbkit.errors import BadChecksum, Damaged
from rdbkit.rdb.dialects import TooNew
from rdbkit.rdb.grammar._visitor import Trait
from rdbkit.rdb.read._checks import Checker
from rdbkit.rdb.read.compatibility import obstacles
from rdbkit.rdb.read.facts import Facts, faults_in
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import Target
from rdbkit.text import counted, quoted
from rdbtool.common.units import MINUTE, duration_text

CLOCK_SKEW_MS = 5 * MINUTE
LISTED_FAULTS = 20


@dataclass(frozen=True)
class Gates:
    target: Target | None = None
    modules: Collection[str] = ()
    max_age_ms: int | None = None
    min_keys: int | None = None


class Verdict(NamedTuple):
    gate: str
    ok: bool
    message: str


def check_structure(reader: Reader, checker: Checker | None = None) -> int:
    """Returns the number of keys, or raises Damaged."""
    checker = checker or Checker()
    facts = reader.visit(checker)
    for trait, cause in faults_in(None if facts.rendering else facts.dialect).items():
        if trait in facts.traits:
            key, offset = facts.traits[trait]
            raise Damaged(cause, path=reader.source.name, offset=offset, key=key)
    return checker.key_count


class Kept(NamedTuple):
    keys: int | None  # None if its records are too new to be read, and only its checksum was checked
    faults: list[str]


def check_for_keeping(reader: Reader, checker: Checker | None = None) -> Kept:
    """Passes whatever the server that wrote the file would load. `checker` must allow flaws."""
    checker, facts = checker or Checker(allows_flaws=True), reader.facts
    try:
        reader.visit(checker)
    except TooNew as error:
        if reader.rest_has_right_checksum():
            return Kept(None, [])
        if reader.source.tail().endswith((bytes(8), b"\r\n")):  # it has no checksum, or commands follow
            raise
        cause = "it is cut short, or its checksum is wrong"
        raise BadChecksum(f"{cause}; and {error.cause}", path=reader.source.name) from None
    faults = [(key, offset, "the value is malformed") for key, offset in checker.flawed[:LISTED_FAULTS]]
    for trait, cause in faults_in(None if facts.rendering else facts.dialect).items():
        if trait in facts.traits:
            key, offset = facts.traits[trait]
            if trait is not Trait.WRONG_STREAM_LENGTH or facts.own_target.checks_stream_lengths:
                raise Damaged(cause, path=reader.source.name, offset=offset, key=key)
            faults.append((key, offset, cause))
    return Kept(
        checker.key_count, [f"key {quoted(key)} at offset {at}: {cause}" for key, at, cause in faults]
    )


def check_gates(gates: Gates, facts: Facts, keys: int, expired: int, now_ms: int) -> list[Verdict]:
    verdicts = []
    if gates.target is not None:
        verdicts.append(check_target(gates.target, obstacles(facts, gates.target, gates.modules)))
    if gates.max_age_ms is not None:
        verdicts.append(Verdict("max-age", *check_age(facts.created_at_ms, gates.max_age_ms, now_ms)))
    if gates.min_keys is not None:
        held = counted(keys - expired, "key") + (f" besides {expired:,} that have expired" if expired else "")
        message = f"it has {held}, and the minimum is {gates.min_keys:,}"
        verdicts.append(Verdict("min-keys", keys - expired >= gates.min_keys, message))
    return verdicts


def check_target(target: Target, reasons: Collection[str]) -> Verdict:
    outcome = f"would not load it: {', '.join(reasons)}" if reasons else "would load it"
    return Verdict("target", not reasons, f"{target.name} {outcome}")


def check_age(created_at_ms: int | None, max_age_ms: int, now_ms: int) -> tuple[bool, str]:
    """By the time inside the file, since copying a stale dump refreshes its modification time."""
    if created_at_ms is None:
        return False, "it does not record when it was written"
    age_ms = now_ms - created_at_ms
    if age_ms < -CLOCK_SKEW_MS:
        return False, f"it is dated {duration_text(-age_ms)} in the future, so a clock is wrong"
    age, limit = duration_text(max(age_ms, 0)), duration_text(max_age_ms)
    return age_ms <= max_age_ms, f"it is {age} old, and the limit is {limit}"
