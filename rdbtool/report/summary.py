"""Scans a dataset and sums it up. The fields of these classes are the fields of `inspect --json`."""

import heapq
from collections.abc import Callable, Iterable
from typing import Literal, TypedDict, TypeVar

from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb.memory.holders import holder_of
from rdbkit.rdb.modules.registry import kind_of
from rdbkit.rdb.read.compatibility import bundle_cautions, cautions, obstacles
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import TARGETS, Target
from rdbkit.text import to_text
from rdbkit.values import TYPE_NAMES
from rdbtool.common.units import DAY, HOUR, MINUTE, SECOND, YEAR
from rdbtool.report._census import Census
from rdbtool.report._outliers import TopKeys
from rdbtool.report._patterns import PrefixRules
from rdbtool.report.findings import DatasetFinding, Thresholds, findings_of
from rdbtool.report.prefixes import Prefix, patterns_of

_HORIZONS = {"expired": 0, "1m": MINUTE, "1h": HOUR, "1d": DAY, "7d": 7 * DAY, "30d": 30 * DAY, "1y": YEAR}

Label = TypeVar("Label")


class Count(TypedDict):
    keys: int
    bytes: int


class Share(Count):
    memory_bytes: int


class Totals(Share):
    elements: int
    expires: int


class DatabaseTotals(Totals):
    types: dict[str, Totals]


class BigKey(TypedDict):
    db: int
    key: str
    type: str
    module_kind: str | None
    encoding: str
    bytes: int
    elements: int
    expires_at_ms: int | None
    memory_bytes: int


class ExpiryStep(TypedDict):
    from_ms: int  # Both times count from the snapshot.
    to_ms: int
    keys: int
    memory_bytes: int


class PrefixTotals(Share):
    pattern: str
    expires: int


class Library(TypedDict):
    library: str
    bytes: int


class Module(Count):
    module: str
    kind: str
    version: int
    aux_bytes: int
    keys_with_metadata: int


class Summary(TypedDict):
    source: str
    format: Literal["rdb", "jsonl", "aof", "dfs"]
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
    memory_target: str
    memory_bytes: int
    memory_overhead_bytes: int
    memory_spare_bytes: int
    expires: int
    expired: int
    expiring_fields: int
    types: dict[str, Totals]
    module_kinds: dict[str, Totals]
    databases: dict[str, DatabaseTotals]
    biggest_keys: list[BigKey]
    heaviest_keys: list[BigKey]
    prefixes: list[PrefixTotals]
    heaviest_prefixes: list[PrefixTotals]
    ttl_histogram: dict[str, Share]
    expiry_timeline: list[ExpiryStep]
    findings: list[DatasetFinding]
    functions: list[Library]
    modules: list[Module]
    search_indexes: list[str]
    warnings: list[str]


def summarise(
    reader: Reader,
    selection: KeyFilter,
    *,
    top: int,
    now_ms: int,
    target: Target | None = None,
    rules: PrefixRules | None = None,
) -> Summary:
    holder, bounds = holder_of(reader, target), [now_ms + horizon for horizon in _HORIZONS.values()]
    origin_ms = reader.opening_facts().created_at_ms or now_ms
    census = Census(holder, top, bounds, origin_ms, Thresholds(), rules)
    facts = reader.visit(census, selection)
    whole = _grouped(census, lambda db, kind: True).get(True, _no_totals())
    histogram = _ttl_histogram(census, whole)
    blocked = {name: obstacles(facts, each) for name, each in TARGETS.items()}
    databases, patterns = _databases(census), patterns_of(census.prefixes)
    overhead = sum(census.index_bytes(each["keys"], each["expires"]) for each in databases.values())
    return Summary(
        source=reader.source.name,
        format="rdb" if facts.rendering is None else facts.rendering.format,
        compression=reader.source.compression,
        file_bytes=facts.size,
        rdb_version=facts.version,
        producer=facts.producer,
        created_at_ms=facts.created_at_ms,
        checksum="ok" if facts.has_checksum else "absent",
        aux={to_text(name): to_text(value) for name, value in facts.aux.items()},
        loads_on=[name for name, reasons in blocked.items() if not reasons],
        blocked_on={name: reasons for name, reasons in blocked.items() if reasons},
        keys=whole["keys"],
        bytes=whole["bytes"],
        memory_target=holder.target.name,
        memory_bytes=whole["memory_bytes"] + overhead,
        memory_overhead_bytes=overhead,
        memory_spare_bytes=census.spare_bytes,
        expires=whole["expires"],
        expired=histogram["expired"]["keys"] + census.emptied_hashes,
        expiring_fields=census.expiring_fields,
        types=_by_size(_grouped(census, lambda db, kind: TYPE_NAMES[kind])),
        module_kinds=_by_size(
            _summed((kind_of(name), tally) for name, tally in census.module_tallies.items())
        ),
        databases=databases,
        biggest_keys=_keys(census.biggest),
        heaviest_keys=_keys(census.heaviest)[:top],
        prefixes=_prefixes(patterns, top, by_memory=False),
        heaviest_prefixes=_prefixes(patterns, top, by_memory=True),
        ttl_histogram=histogram,
        expiry_timeline=[
            ExpiryStep(from_ms=start * SECOND, to_ms=end * SECOND, keys=keys, memory_bytes=memory)
            for start, end, keys, memory in census.hotspots.by_step()
        ],
        findings=findings_of(census, patterns, whole["keys"], whole["memory_bytes"]),
        functions=[Library(library=to_text(name), bytes=size) for name, size in facts.libraries.items()],
        modules=[
            Module(
                module=name,
                kind=kind_of(name),
                version=use.version,
                keys=use.keys,
                bytes=use.bytes,
                aux_bytes=use.aux_bytes,
                keys_with_metadata=use.annotated_keys,
            )
            for name, use in sorted(facts.modules.items())
        ],
        search_indexes=sorted(map(to_text, census.index_names)),
        warnings=cautions(facts) + bundle_cautions(facts),
    )


def _no_totals() -> Totals:
    return Totals(keys=0, bytes=0, memory_bytes=0, elements=0, expires=0)


def _grouped(census: Census, label_of: Callable[[int, int], Label]) -> dict[Label, Totals]:
    return _summed((label_of(db, kind), tally) for (db, kind), tally in sorted(census.tallies.items()))


def _summed(tallies: Iterable[tuple[Label, tuple[int, ...]]]) -> dict[Label, Totals]:
    groups: dict[Label, Totals] = {}
    for label, (keys, size, elements, expires, memory) in tallies:
        totals = groups.setdefault(label, _no_totals())
        totals["keys"] += keys
        totals["bytes"] += size
        totals["memory_bytes"] += memory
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


def _keys(leaders: TopKeys) -> list[BigKey]:
    return [
        BigKey(
            db=db,
            key=to_text(key),
            type=encoding.type,
            module_kind=module and kind_of(module),
            encoding=encoding.name,
            bytes=size,
            elements=elements,
            expires_at_ms=deadline,
            memory_bytes=memory,
        )
        for _, db, key, encoding, size, elements, deadline, memory, module in leaders.ranked()
    ]


def _prefixes(patterns: list[Prefix], top: int, *, by_memory: bool) -> list[PrefixTotals]:
    heaviest = heapq.nsmallest(top, patterns, key=lambda p: (-p.weights[2 if by_memory else 0], p.pattern))
    return [
        PrefixTotals(pattern=to_text(pattern), keys=keys, bytes=size, memory_bytes=memory, expires=expires)
        for pattern, keys, (size, expires, memory) in heaviest
    ]


def _ttl_histogram(census: Census, whole: Totals) -> dict[str, Share]:
    buckets = census.deadline_buckets()
    size, memory = (sum(each[column] for each in buckets) for column in (1, 2))
    lasting = (whole["keys"] - whole["expires"], whole["bytes"] - size, whole["memory_bytes"] - memory)
    labelled = zip([*_HORIZONS, "later", "never"], [*buckets, lasting], strict=True)
    return {
        label: Share(keys=keys, bytes=size, memory_bytes=memory) for label, (keys, size, memory) in labelled
    }
