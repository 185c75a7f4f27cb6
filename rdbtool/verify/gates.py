"""A gate is a demand on a sound dataset: which server loads it, how old it is, or how many keys it has."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from rdbkit.errors import Finding
from rdbkit.rdb.read.compatibility import obstacles
from rdbkit.rdb.read.facts import Facts
from rdbkit.rdb.targets import Target
from rdbkit.text import counted
from rdbtool.common.units import CLOCK_SKEW_MS, duration_text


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
    """Uses the time inside the file, since copying a stale dump refreshes its modification time."""
    if created_at_ms is None:
        return False, "it does not record when it was written"
    age_ms = now_ms - created_at_ms
    if age_ms < -CLOCK_SKEW_MS:
        return False, f"it is dated {duration_text(-age_ms)} in the future, so a clock is wrong"
    age, limit = duration_text(max(age_ms, 0)), duration_text(max_age_ms)
    return age_ms <= max_age_ms, f"it is {age} old, and the limit is {limit}"


def failed_gates(verdicts: Iterable[Verdict], subject: str, path: str) -> Finding | None:
    failures = [verdict.message for verdict in verdicts if not verdict.ok]
    return Finding(f"{subject} is sound, but {'; '.join(failures)}", path=path) if failures else None
