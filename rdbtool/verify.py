"""Checks a dump's structure, and then the gates that the caller sets."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from rdbkit.errors import Damaged
from rdbkit.rdb._checks import Checker
from rdbkit.rdb.compatibility import obstacles
from rdbkit.rdb.facts import Facts, faults_in
from rdbkit.rdb.reader import Reader
from rdbkit.rdb.targets import Target
from rdbkit.text import counted
from rdbtool.units import MINUTE, duration_text

_CLOCK_SKEW_MS = 5 * MINUTE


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


def check_gates(gates: Gates, facts: Facts, keys: int, now_ms: int) -> list[Verdict]:
    verdicts = []
    if gates.target is not None:
        reasons = obstacles(facts, gates.target, gates.modules)
        outcome = f"would not load it: {', '.join(reasons)}" if reasons else "would load it"
        verdicts.append(Verdict("target", not reasons, f"{gates.target.name} {outcome}"))
    if gates.max_age_ms is not None:
        verdicts.append(Verdict("max-age", *check_age(facts.created_at_ms, gates.max_age_ms, now_ms)))
    if gates.min_keys is not None:
        message = f"it has {counted(keys, 'key')}, and the minimum is {gates.min_keys:,}"
        verdicts.append(Verdict("min-keys", keys >= gates.min_keys, message))
    return verdicts


def check_age(created_at_ms: int | None, max_age_ms: int, now_ms: int) -> tuple[bool, str]:
    """By the time inside the file, since copying a stale dump refreshes its modification time."""
    if created_at_ms is None:
        return False, "it does not record when it was written"
    age_ms = now_ms - created_at_ms
    if age_ms < -_CLOCK_SKEW_MS:
        return False, f"it is dated {duration_text(-age_ms)} in the future, so a clock is wrong"
    age, limit = duration_text(max(age_ms, 0)), duration_text(max_age_ms)
    return age_ms <= max_age_ms, f"it is {age} old, and the limit is {limit}"
