"""Notices that the sources of a merge are a cluster's shards, and that some shard is not among them.

No dump says which slots its node owned. But keys spread evenly over the slots, so a shard's keys leave a
stretch of them empty that is too long for chance, and so do the keys of all shards but one.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from rdbkit.protocol._slots import SLOTS
from rdbkit.rdb.grammar._walk import Opcode
from rdbkit.rdb.losses import Ledger, Loss
from rdbkit.rdb.read.facts import Facts
from rdbtool.convert.slots import Shard, label

_TOLERATED_ODDS = 1e-4


def has_slot_info(facts: Facts) -> bool:
    """Cluster nodes write slot info from Redis 7.4 and Valkey 8 on."""
    return bool(facts.opcodes & {Opcode.SLOT_INFO, Opcode.SLOT_IMPORT}) or b"slot-info" in facts.aux


def check_coverage(
    sources: Sequence[tuple[Facts, set[int]]], wanted: Sequence[Shard] | None, ledger: Ledger
) -> None:
    """Each source comes with the slots of its keys. The output is for the `wanted` slots, or for all."""
    used = set[int]().union(*(slots for _, slots in sources))
    are_apart = 2 * (sum(len(slots) for _, slots in sources) - len(used)) < min(
        len(slots) for _, slots in sources
    )
    if not are_apart or not all(has_slot_info(facts) or any(_gaps(slots)) for facts, slots in sources):
        return
    ranges = [range(SLOTS)] if wanted is None else [each for shard in wanted for each in shard]
    overlaps = (
        range(max(gap.start, each.start), min(gap.stop, each.stop)) for gap in _gaps(used) for each in ranges
    )
    # A gap is a little wider than the missing shard, so it can reach into slots that are wanted and covered.
    if missing := [each for each in overlaps if _is_beyond_chance(len(each), used)]:
        samples = [f"about {label((each,))}".encode() for each in missing]
        ledger.add([Loss("missing_slots", None, sum(map(len, missing)), samples)])
    elif not _is_beyond_chance(SLOTS // (len(sources) + 1), used):
        ledger.note("The sources are cluster nodes, with too few keys to tell whether a shard is missing.")


def _gaps(used: Collection[int]) -> Iterator[range]:
    stretches = (range(before + 1, after) for before, after in pairwise([-1, *sorted(used), SLOTS]))
    return (each for each in stretches if _is_beyond_chance(len(each), used))


def _is_beyond_chance(empty_slots: int, used: Collection[int]) -> bool:
    return (len(used) + 1) * (1 - empty_slots / SLOTS) ** len(used) < _TOLERATED_ODDS
