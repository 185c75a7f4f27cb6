"""Finds what an operator should know about a dataset, with example keys and advice."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, TypedDict

from rdbkit.protocol._slots import SLOTS
from rdbkit.text import counted, to_text
from rdbtool.common.units import DAY, SECOND, duration_text, moment_text, size_text
from rdbtool.report._census import Census
from rdbtool.report.prefixes import Prefix, patterns_of

_LISTED = 10

_LEAST_KEYS = 100  # Fewer keys do not make a pattern.
_LEAST_SHARE = 0.05
_SLOT_SHARE = 0.02  # This share of the keys is over 300 times a slot's fair share.
_AVALANCHE_SECONDS = 5
_CALM_SECONDS = 30  # An avalanche is compared with this many seconds on either side.
_STEEPNESS = 3
_MOST_OF_A_KIND = 3


class Thresholds(NamedTuple):
    big_memory: int = 1 << 20
    big_elements: int = 10_000
    hot_frequency: int = 32  # This is about 3,500 recent uses, with the default lfu-log-factor.
    cold_seconds: int = 7 * DAY // SECOND


class DatasetFinding(TypedDict):
    kind: Literal["big_keys", "hot_keys", "cold_data", "no_ttl", "expiry_avalanche", "slot_skew"]
    summary: str
    advice: str
    keys: int
    memory_bytes: int
    examples: list[str]  # These are keys, or patterns for --match.


def findings_of(census: Census, prefixes: list[Prefix], keys: int, memory: int) -> list[DatasetFinding]:
    """`memory` is the total for the keys, without the hash tables."""
    return [
        *_big_keys(census, memory),
        *_hot_keys(census),
        *_cold_data(census, memory),
        *_without_ttl(prefixes, memory),
        *list(_avalanches(census, keys))[:_MOST_OF_A_KIND],
        *list(_skewed_slots(census, keys, memory))[:_MOST_OF_A_KIND],
    ]


def _examples(names: Iterable[bytes]) -> list[str]:
    return [*map(to_text, names)][:_LISTED]


def _big_keys(census: Census, memory: int) -> Iterator[DatasetFinding]:
    limits = Thresholds()
    if census.big_keys:
        big = (
            row
            for row in census.heaviest.ranked()
            if row[0] >= limits.big_memory or row[5] >= limits.big_elements
        )
        limit = f"{size_text(limits.big_memory)} or {limits.big_elements:,} elements"
        what = f"{counted(census.big_keys, 'key')} of over {limit}"
        yield DatasetFinding(
            kind="big_keys",
            summary=f"{what}: {census.big_memory / memory:.0%} of the memory.",
            advice="Reading, deleting or migrating one stalls the server. Split or trim it, read it with the "
            "SCAN commands, and delete it with UNLINK.",
            keys=census.big_keys,
            memory_bytes=census.big_memory,
            examples=_examples(row[2] for row in big),
        )


def _hot_keys(census: Census) -> Iterator[DatasetFinding]:
    if ranked := census.hottest.ranked():
        yield DatasetFinding(
            kind="hot_keys",
            summary=f"{counted(census.hot_keys, 'key')} in heavy use: LFU counters up to {ranked[0][0]}.",
            advice="One thread serves each, however many shards there are. Cache it in the clients, read it "
            "from replicas, or spread it over several names.",
            keys=census.hot_keys,
            memory_bytes=census.hot_memory,
            examples=_examples(row[2] for row in ranked),
        )


def _cold_data(census: Census, memory: int) -> Iterator[DatasetFinding]:
    prefixes = sorted(patterns_of(census.cold), key=lambda each: -each.weights[0])
    keys, cold = sum(each.keys for each in prefixes), sum(each.weights[0] for each in prefixes)
    if cold and cold >= _LEAST_SHARE * memory:
        idle = duration_text(Thresholds().cold_seconds * SECOND)
        yield DatasetFinding(
            kind="cold_data",
            summary=f"{counted(keys, 'key')} unused for {idle} or more: {cold / memory:.0%} of the memory.",
            advice="Give them a TTL, or save them with `rdbtool dump` and move them elsewhere.",
            keys=keys,
            memory_bytes=cold,
            examples=_examples(each.pattern for each in prefixes),
        )


def _without_ttl(prefixes: list[Prefix], memory: int) -> Iterator[DatasetFinding]:
    """Where most keys of a prefix do expire, the others are likely to be a leak."""
    lasting = []
    for pattern, keys, (_, expires, size) in prefixes:
        is_leak = keys > expires >= keys / 2 and keys >= _LEAST_KEYS
        if is_leak or (not expires and keys >= _LEAST_KEYS and size >= _LEAST_SHARE * memory):
            lasting.append((size * (keys - expires) // keys, keys - expires, pattern))
    if lasting:
        size, keys = sum(row[0] for row in lasting), sum(row[1] for row in lasting)
        where = counted(len(lasting), "prefix", "prefixes")
        yield DatasetFinding(
            kind="no_ttl",
            summary=f"{counted(keys, 'key')} in {where} never expire: {size / memory:.0%} of the memory.",
            advice="If they are caches or logins, give them a TTL; no volatile eviction policy frees them. "
            "A plain SET drops a key's TTL, unless it has KEEPTTL.",
            keys=keys,
            memory_bytes=size,
            examples=_examples(pattern for *_, pattern in sorted(lasting, reverse=True)),
        )


def _avalanches(census: Census, keys: int) -> Iterator[DatasetFinding]:
    least = max(_LEAST_KEYS, _LEAST_SHARE * keys)
    seconds = {row[0]: row for row in census.hotspots.by_second()}
    counts = {second: row[1] for second, row in seconds.items()}

    def due(start: int, length: int) -> int:
        return sum(counts.get(second, 0) for second in range(start, start + length))

    crowded = [second for second, count in counts.items() if count >= least / _AVALANCHE_SECONDS]
    starts = {
        start
        for second in crowded
        for start in range(second - _AVALANCHE_SECONDS + 1, second + 1)
        if start in counts
    }
    taken: list[int] = []
    for start in sorted(starts, key=lambda start: (-due(start, _AVALANCHE_SECONDS), start)):
        count = due(start, _AVALANCHE_SECONDS)
        around = due(start - _CALM_SECONDS, _CALM_SECONDS) + due(start + _AVALANCHE_SECONDS, _CALM_SECONDS)
        is_steep = count / _AVALANCHE_SECONDS >= _STEEPNESS * around / _CALM_SECONDS
        if count >= least and is_steep and all(abs(start - other) >= _CALM_SECONDS for other in taken):
            taken.append(start)
            rows = [
                seconds[second] for second in range(start, start + _AVALANCHE_SECONDS) if second in seconds
            ]
            yield DatasetFinding(
                kind="expiry_avalanche",
                summary=f"{counted(count, 'key')}, {count / keys:.0%} of all, expire within "
                f"{_AVALANCHE_SECONDS} seconds from {moment_text(start * SECOND)}.",
                advice="Their misses will reach what is behind the cache all at once. Add a random part to "
                "their TTLs. A restore can add that jitter too.",
                keys=count,
                memory_bytes=sum(row[2] for row in rows),
                examples=_examples(name for row in rows for name in row[3]),
            )


def _skewed_slots(census: Census, keys: int, memory: int) -> Iterator[DatasetFinding]:
    """A slot that is heavy because of one or two keys is reported under big keys instead."""
    rows = census.hotspots.by_slot(round(max(_LEAST_KEYS, _SLOT_SHARE * keys)), round(_LEAST_SHARE * memory))
    for slot, count, size, names in sorted(rows, key=lambda row: -row[2]):
        if names and count >= _STEEPNESS * keys / SLOTS and keys >= _LEAST_KEYS:
            yield DatasetFinding(
                kind="slot_skew",
                summary=f"Hash slot {slot} has {count / keys:.0%} of the keys "
                f"and {size / memory:.0%} of the memory.",
                advice="A cluster cannot split a slot, so one shard gets it all. Make the {hash tag} "
                "that they share more specific.",
                keys=count,
                memory_bytes=size,
                examples=_examples(names),
            )
