"""Finds what changed inside one key, in bounded memory."""

import heapq
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple, TypeAlias

from rdbkit.rdb.modules.registry import decode_module, read_parts
from rdbkit.rdb.read._packed import Packed
from rdbkit.rdb.read._records import Record
from rdbkit.scratch import scratch_file
from rdbkit.values import Facet, FacetName, Function, ModuleAux
from rdbtool.diff._sieve import Sieve
from rdbtool.diff.facets import DEADLINES, Rules, key_facets, opaque, value_facets

EXCERPT_BYTES = 100

_BUCKET_BYTES = 12 << 20
_FACET_BYTES = 300  # Python needs about this much memory for a facet.
_MAX_BUCKETS = 200
_SIFTED_ELEMENTS, _SIFTED_BYTES = 64, 4096  # A value below both is decoded as quickly as it is sifted.
_SIFTED_TYPES = ("set", "zset", "hash", "stream", "array")
_STREAM_SETTINGS = (("last_id",), ("idempotency",))

_FacetParts: TypeAlias = Iterator[Iterator[Facet]]


class Change(NamedTuple):
    """`a` or `b` is None if that side lacks the item."""

    name: FacetName
    a: Any
    b: Any


class Changes:
    """Keeps the first few changes in order of name, and counts them all."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.shown: list[Change] = []
        self.count = 0
        self.kinds: dict[str, None] = {}

    def extend(self, changes: Iterable[Change]) -> None:
        def counted() -> Iterator[Change]:
            for change in changes:
                self.count += 1
                self.kinds[change.name[0]] = None
                yield change

        # nsmallest reads nothing for a limit of 0, so it is asked for one more.
        first = heapq.nsmallest(self._limit + 1, chain(self.shown, counted()), key=_order)
        self.shown = first[: self._limit]


def _order(change: Change) -> tuple[bool, FacetName]:
    return len(change.name) > 1, change.name


def key_changes(a: Record, b: Record, rules: Rules) -> Changes:
    changes = Changes(rules.max_changes)
    changes.extend(_differing(dict(key_facets(a, rules)), dict(key_facets(b, rules)), rules))
    if a.type != b.type:
        changes.extend([Change(("type",), a.type.encode(), b.type.encode())])
    elif a._packed.encoding is b._packed.encoding and a._packed.body == b._packed.body:
        pass
    elif a.type == "string":
        changes.extend(_string_changes(a._packed.decode(), b._packed.decode()))
    elif a.type == "list":
        _add_list_changes(changes, a._packed, b._packed, rules.max_changes)
    else:
        weight, of_a, of_b = _facets_of(a._packed, b._packed, rules)
        count = min(1 + weight // _BUCKET_BYTES, _MAX_BUCKETS)
        for first, second in zip(_buckets(of_a, count), _buckets(of_b, count), strict=True):
            changes.extend(_differing(first, second, rules))
    return changes


def key_contents(record: Record, rules: Rules) -> Changes:
    """Lists all that a key holds, as the changes from nothing."""
    packed = record._packed
    facets: Iterable[Facet]
    if record.type == "string":
        facets = [(("value",), packed.decode())]
    elif record.type == "list":
        facets = ((("position", at), item) for at, item in enumerate(_elements(packed)))
    elif record.type == "module" and _decoded_weight(packed):
        facets = chain.from_iterable(_decoded_facets(packed))
    else:
        # Each part of a stream repeats its settings, and they are rarely what someone wrote.
        every = chain.from_iterable(value_facets(part, rules) for part in packed.parts())
        facets = (each for each in every if each[0] not in _STREAM_SETTINGS)
    changes = Changes(rules.max_changes)
    changes.extend(Change(name, None, value) for name, value in chain(key_facets(record, rules), facets))
    return changes


def function_changes(a: Function, b: Function, rules: Rules) -> Changes:
    changes = Changes(rules.max_changes)
    pairs = enumerate(zip_longest(a.source.split(b"\n"), b.source.split(b"\n")), 1)
    changes.extend(Change(("line", number), old, new) for number, (old, new) in pairs if old != new)
    return changes


def module_aux_changes(a: ModuleAux, b: ModuleAux, rules: Rules) -> Changes:
    decoded = [each for each in map(decode_module, (a, b)) if each is not None]
    if len(decoded) == 2:
        first, second = (dict(each.facets()) for each in decoded)
    else:
        first, second = ({("module_data",): opaque(each.data, each.version)} for each in (a, b))
    changes = Changes(rules.max_changes)
    changes.extend(_differing(first, second, rules))
    return changes


def _differing(a: dict[FacetName, Any], b: dict[FacetName, Any], rules: Rules) -> Iterator[Change]:
    for name, old in a.items():
        new = b.pop(name, None)
        if old != new and (new is None or name[0] not in DEADLINES or abs(old - new) > rules.tolerance_ms):
            yield Change(name, old, new)
    yield from (Change(name, None, new) for name, new in b.items())


def _weight(packed: Packed) -> int:
    return 4 * len(packed.body) + _FACET_BYTES * packed.elements


def _facets_of(a: Packed, b: Packed, rules: Rules) -> tuple[int, _FacetParts, _FacetParts]:
    """Returns the greater weight, and the facets of each value. Module values are decoded if both can be."""
    if a.encoding.type == "module" and a.module_id()[0] == b.module_id()[0]:
        weights = [_decoded_weight(each) for each in (a, b)]
        if all(weights):
            return max(weights), _decoded_facets(a), _decoded_facets(b)
    weight, parts = max(_weight(a), _weight(b)), (a.parts(), b.parts())
    elements, size = max(a.elements, b.elements), max(len(a.body), len(b.body))
    if a.encoding.type in _SIFTED_TYPES and (elements > _SIFTED_ELEMENTS or size > _SIFTED_BYTES):
        with_deadlines = rules.tolerance_ms is not None or rules.expired_by_ms is not None
        sieve = Sieve(a, b, max(elements, size // 64), with_deadlines=with_deadlines)
        weight, parts = int(weight * sieve.open_share), (sieve.parts_of(a), sieve.parts_of(b))
    of_a, of_b = ((value_facets(part, rules) for part in each) for each in parts)
    return weight, of_a, of_b


def _decoded_weight(packed: Packed) -> int:
    """Returns 0 for a value that cannot be decoded."""
    parts = read_parts(packed.module_reader(keeps_bulk=False))
    return 0 if parts is None else _weight(packed) + _FACET_BYTES * sum(part.facet_count() for part in parts)


def _decoded_facets(packed: Packed) -> _FacetParts:
    return (part.facets() for part in read_parts(packed.module_reader()) or ())


def _buckets(parts: _FacetParts, count: int) -> Iterator[dict[FacetName, Any]]:
    """Splits the facets into `count` dicts by the hash of their names, using temporary files."""
    if count == 1:
        yield dict(chain.from_iterable(parts))
        return
    import pickle

    with ExitStack() as stack:
        files = [stack.enter_context(scratch_file()) for _ in range(count)]
        for part in parts:
            sorted_out: list[list[Facet]] = [[] for _ in files]
            for facet in part:
                sorted_out[hash(facet[0]) % count].append(facet)
            for file, facets in zip(files, sorted_out, strict=True):
                pickle.dump(facets, file)
        for file in files:
            end, bucket = file.tell(), {}
            file.seek(0)
            while file.tell() < end:
                bucket.update(pickle.load(file))
            yield bucket


def _string_changes(a: Any, b: Any) -> Iterator[Change]:
    if a == b:
        return
    if max(len(a), len(b)) <= EXCERPT_BYTES:
        yield Change(("value",), a, b)
        return
    if len(a) != len(b):
        yield Change(("length",), len(a), len(b))
    start = max(_common_length(a, b) - 16, 0)
    earliest = max(start - 3, 0)  # Binary data can look like the middle of a character for any length.
    while start > earliest and 0x80 <= a[start] < 0xC0:
        start -= 1
    yield Change(
        ("from_byte", start), a[start : start + EXCERPT_BYTES + 1], b[start : start + EXCERPT_BYTES + 1]
    )


def _common_length(a: bytes, b: bytes) -> int:
    """Returns the length of the common prefix."""
    done, end = 0, min(len(a), len(b))
    for block in (65536, 1024, 32, 1):
        while done + block <= end and a[done : done + block] == b[done : done + block]:
            done += block
    return done


def _elements(packed: Packed) -> Iterator[bytes]:
    parts: Iterator[Any] = packed.parts()
    return chain.from_iterable(parts)


def _add_list_changes(changes: Changes, a: Packed, b: Packed, limit: int) -> None:
    from rdbtool.diff.lists import elements_at, list_edits

    count, edits = list_edits(a, b)
    first = list(islice(edits, limit + 1))
    olds, news = elements_at(a, (old for old, _ in first)), elements_at(b, (new for _, new in first))
    changes.extend(
        Change(("position", new if old is None else old), olds.get(old), news.get(new)) for old, new in first
    )
    changes.count += count - len(first)
