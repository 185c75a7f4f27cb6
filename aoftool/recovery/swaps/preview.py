"""Sums a plan up: how many keys it changes under each prefix, and how it changes a few of them."""

from collections.abc import Iterable
from typing import NamedTuple

from aoftool.recovery.swaps.swap_file import ABSENT, Swap
from aoftool.recovery.swaps.versions import record_of
from rdbkit.rdb.read._records import Record
from rdbtool.common.units import now_ms
from rdbtool.diff.facets import Rules
from rdbtool.report._prefixes import PrefixTree
from rdbtool.report.prefixes import Prefix, patterns_of

_SAMPLES_OF_A_KIND = 3
_LARGEST_SAMPLE_BYTES = 1 << 20


class Sample(NamedTuple):
    db: int
    key: bytes
    now: Record | None
    then: Record | None  # The plan makes the key this.


class Preview(NamedTuple):
    keys: int
    prefixes: list[Prefix]  # The weights count the keys that come back, that are deleted, and that change.
    samples: list[Sample]
    expiring: int  # These keys get back a TTL that has run out, and count as deleted.


def preview_of(swaps: Iterable[Swap]) -> Preview:
    tree, keys, samples = PrefixTree(), 0, dict[tuple[bool, ...], list[Sample]]()
    now, expiring = now_ms(), 0
    for db, key, expected, wanted in swaps:
        if expected.payload and wanted.deadline is not None and wanted.deadline <= now:
            wanted, expiring = ABSENT, expiring + 1
        kinds = not expected.payload, not wanted.payload, bool(expected.payload and wanted.payload)
        tree.add(key, *kinds)
        keys += 1
        alike, size = samples.setdefault(kinds, []), len(expected.payload) + len(wanted.payload)
        if len(alike) < _SAMPLES_OF_A_KIND and size < _LARGEST_SAMPLE_BYTES:
            alike.append(Sample(db, key, record_of(key, expected, Rules()), record_of(key, wanted, Rules())))
    prefixes = sorted(patterns_of(tree), key=lambda prefix: (-prefix.keys, prefix.pattern))
    return Preview(keys, prefixes, [sample for alike in samples.values() for sample in alike], expiring)
