"""Scans a dataset and sums it up. The fields of these classes are the fields of `inspect --json`."""

import heapq
from collections.abc import Callable
from typing import Literal, TypedDict, TypeVar

from rdbkit._filter import KeyFilter
from rdbkit.rdb.compatibility import cautions, obstacles
from rdbkit.rdb.reader import Reader
from rdbkit.rdb.targets import TARGETS
from rdbkit.text import to_text
from rdbkit.values import TYPE_NAMES
from rdbtool.prefixes import patterns_of
from rdbtool.report._census import Census
from rdbtool.units import DAY, HOUR, MINUTE, YEAR

_HORIZONS = {"expired": 0, "1m": MINUTE, "1h": HOUR, "1d": DAY, "7d": 7 * DAY, "30d": 30 * DAY, "1y": YEAR}

Label = TypeVar("Label")


class Share(TypedDict):
    keys: int
    bytes: int


class Totals(Share):
    elements: int
    expires: int


class DatabaseTotals(Totals):
    types: dict[str, Totals]


class BigKey(TypedDict):
    db: int
    key: str
    type: str
    encoding: str
    bytes: int
    elements: int
    expires_at_ms: int | None


class PrefixTotals(Share):
    pattern: str
    expires: int


class Library(TypedDict):
    library: str
    bytes: int


class Module(Share):
    module: str
    aux_bytes: int
    keys_with_metadata: int


class Summary(TypedDict):
    source: str
    format: Literal["rdb", "jsonl", "aof"]
    compression: str | None
    file_bytes: int
    rdb_version: int
    producer: str | None
    created_at_ms: int | None
    checksum: Literal["ok", "absent"]
    aux: dict[str, str]
    loads_on: list[str]
    blocked_on: dict[str, list[str]]
    keys: int
    bytes: int
    expires: int
    expired: int
    expiring_fields: int
    types: dict[str, Totals]
    databases: dict[str, DatabaseTotals]
    biggest_keys: list[BigKey]
    prefixes: list[PrefixTotals]
    ttl_histogram: dict[str, Share]
    functions: list[Library]
    modules: list[Module]
    warnings: list[str]


def summarise(reader: Reader, selection: KeyFilter, *, top: int, now_ms: int) -> Summary:
    census = Census(top, [now_ms + horizon for horizon in _HORIZONS.values()])
    facts = reader.visit(census, selection)
    whole = _grouped(census, lambda db, kind: True).get(True, _no_totals())
    histogram = _ttl_histogram(census, whole)
    blocked = {name: obstacles(facts, target) for name, target in TARGETS.items()}
    return Summary(
        source=reader.source.name,
        format="rdb" if facts.rendering is None else facts.rendering.format,
        compression=reader.source.compression,
        file_bytes=facts.size,
        rdb_version=facts.version,
        producer=facts.producer,
        created_at_ms=facts.created_at_ms,
        checksum="absent" if facts.checksum is None else "ok",
        aux={to_text(name): to_text(value) for name, value in facts.aux.items()},
        loads_on=[name for name, reasons in blocked.items() if not reasons],
        blocked_on={name: reasons for name, reasons in blocked.items() if reasons},
        keys=whole["keys"],
        bytes=whole["bytes"],
        expires=whole["expires"],
        expired=histogram["expired"]["keys"] + census.emptied_hashes,
        expiring_fields=census.expiring_fields,
        types=_by_size(_grouped(census, lambda db, kind: TYPE_NAMES[kind])),
        databases=_databases(census),
        biggest_keys=_biggest_keys(census),
        prefixes=_prefixes(census, top),
        ttl_histogram=histogram,
        functions=[Library(library=to_text(name), bytes=size) for name, size in facts.libraries.items()],
        modules=[
            Module(
                module=name,
                keys=use.keys,
                bytes=use.bytes,
                aux_bytes=use.aux_bytes,
                keys_with_metadata=use.annotated_keys,
            )
            for name, use in sorted(facts.modules.items())
        ],
        warnings=cautions(facts),
    )


def _no_totals() -> Totals:
    return Totals(keys=0, bytes=0, elements=0, expires=0)


def _grouped(census: Census, label_of: Callable[[int, int], Label]) -> dict[Label, Totals]:
    groups: dict[Label, Totals] = {}
    for (db, kind), (keys, size, elements, expires) in sorted(census.tallies.items()):
        totals = groups.setdefault(label_of(db, kind), _no_totals())
        totals["keys"] += keys
        totals["bytes"] += size
        totals["elements"] += elements
        totals["expires"] += expires
    return groups


def _by_size(groups: dict[str, Totals]) -> dict[str, Totals]:
    return dict(sorted(groups.items(), key=lambda group: -group[1]["bytes"]))


def _databases(census: Census) -> dict[str, DatabaseTotals]:
    databases: dict[str, DatabaseTotals] = {
        db: {**totals, "types": {}} for db, totals in _grouped(census, lambda db, kind: str(db)).items()
    }
    for (db, name), totals in _grouped(census, lambda db, kind: (str(db), TYPE_NAMES[kind])).items():
        databases[db]["types"][name] = totals
    return databases


def _biggest_keys(census: Census) -> list[BigKey]:
    return [
        BigKey(
            db=db,
            key=to_text(key),
            type=encoding.type,
            encoding=encoding.name,
            bytes=size,
            elements=elements,
            expires_at_ms=deadline,
        )
        for size, _, db, key, encoding, elements, deadline in sorted(census.biggest, reverse=True)
    ]


def _prefixes(census: Census, top: int) -> list[PrefixTotals]:
    heaviest = heapq.nsmallest(top, patterns_of(census.prefixes), key=lambda p: (-p.weights[0], p.pattern))
    return [
        PrefixTotals(pattern=to_text(pattern), keys=keys, bytes=size, expires=expires)
        for pattern, keys, (size, expires, _) in heaviest
    ]


def _ttl_histogram(census: Census, whole: Totals) -> dict[str, Share]:
    buckets = census.deadline_buckets()
    lasting = (whole["keys"] - whole["expires"], whole["bytes"] - sum(size for _, size in buckets))
    labelled = zip([*_HORIZONS, "later", "never"], [*buckets, lasting], strict=True)
    return {label: Share(keys=keys, bytes=size) for label, (keys, size) in labelled}
