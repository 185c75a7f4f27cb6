"""Finds where memory grew between two datasets. The fields of these classes are those of the JSON result."""

from typing import TypedDict

from rdbkit.errors import Finding
from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb.memory.holders import Holder, holder_of
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import Target
from rdbkit.text import to_text
from rdbtool.common.notices import inform, notify
from rdbtool.common.units import change_text
from rdbtool.diff._growth import Growth
from rdbtool.report._patterns import PrefixRules
from rdbtool.report.prefixes import patterns_of


class Different(Finding):
    kind = "different"


class Side(TypedDict):
    source: str
    created_at_ms: int | None
    keys: int
    memory_bytes: int


class PrefixChange(TypedDict):
    prefix: str
    delta_bytes: int
    delta_keys: int
    bytes_before: int
    bytes_after: int
    keys_before: int
    keys_after: int


class GrownKey(TypedDict):
    db: int
    key: str
    type: str
    delta_bytes: int
    bytes_before: int | None  # This is None for a new key.
    bytes_after: int


class MemoryDiff(TypedDict):
    before: Side
    after: Side
    memory_target: str
    delta_bytes: int
    delta_keys: int
    delta_overhead_bytes: int  # This part of `delta_bytes` is in the hash tables, and in no prefix.
    prefixes: list[PrefixChange]
    grown: list[GrownKey]


def common_holder(first: Reader, second: Reader, target: Target | None = None) -> Holder:
    """Both sides are weighed by one model, so that a key that has not changed weighs the same in each."""
    earlier, later = holder_of(first, target), holder_of(second, target)
    return Holder(later.target, earlier.is_loaded or later.is_loaded or earlier.design != later.design)


def compare_memory(
    first: Reader,
    second: Reader,
    selection: KeyFilter,
    *,
    top: int = 10,
    target: Target | None = None,
    rules: PrefixRules | None = None,
) -> MemoryDiff:
    """Reads each source once. It lists every prefix that changed and `top` keys, the largest gain first."""
    holder = common_holder(first, second, target)
    if holder_of(first, target).design != holder.design:
        inform(f"Different servers wrote the two sides. Both are estimated for {holder.target.name}.")
    growth, sides, overheads = Growth(holder, rules), [], []
    for reader in (first, second):
        made_ms = reader.visit(growth, selection).created_at_ms
        keys, memory, overhead = growth.end_side()
        name = reader.source.name
        for loss in reader.facts.uncarried.losses:
            notify(f"{name} holds more than is weighed: {loss.description}.")
        sides.append(Side(source=name, created_at_ms=made_ms, keys=keys, memory_bytes=memory + overhead))
        overheads.append(overhead)
    return MemoryDiff(
        before=sides[0],
        after=sides[1],
        memory_target=holder.target.name,
        delta_bytes=sides[1]["memory_bytes"] - sides[0]["memory_bytes"],
        delta_keys=sides[1]["keys"] - sides[0]["keys"],
        delta_overhead_bytes=overheads[1] - overheads[0],
        prefixes=_changed_prefixes(growth),
        grown=[
            GrownKey(
                db=db,
                key=to_text(key),
                type=kind,
                delta_bytes=after - (before or 0),
                bytes_before=before,
                bytes_after=after,
            )
            for db, key, kind, before, after in growth.grown(max(top, 1))
        ],
    )


def _changed_prefixes(growth: Growth) -> list[PrefixChange]:
    changes = [
        PrefixChange(
            prefix=to_text(pattern),
            delta_bytes=after - before,
            delta_keys=2 * later_keys - keys,
            bytes_before=before,
            bytes_after=after,
            keys_before=keys - later_keys,
            keys_after=later_keys,
        )
        for pattern, keys, (later_keys, before, after) in patterns_of(growth.prefixes)
        if after != before or keys != 2 * later_keys
    ]
    return sorted(changes, key=lambda each: (-each["delta_bytes"], each["prefix"]))


def problem_of(found: MemoryDiff) -> Different | None:
    if found["prefixes"] or found["grown"] or found["delta_bytes"]:
        return Different(f"the datasets differ in memory: {change_text(found['delta_bytes'])} in all")
    return None
