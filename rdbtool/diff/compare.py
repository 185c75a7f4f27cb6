"""Two passes find the keys that may differ; only those are read again and decoded."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb.read._checks import repeated_key
from rdbkit.rdb.read.reader import Reader
from rdbkit.values import Extra, Function, ModuleAux
from rdbtool.diff._index import Index
from rdbtool.diff.changes import Changes, function_changes, key_changes, module_aux_changes
from rdbtool.diff.facets import Rules, has_lapsed

# Beyond this, differences come in file order, so that their names need no memory.
_SORTED_DIFFERENCES = 50_000


class Difference(NamedTuple):
    change: Literal["added", "removed", "changed"]
    type: str  # This is a key's type, `function` or `module_aux`.
    db: int | None
    name: bytes
    changes: Changes | None = None
    offsets: tuple[int | None, int | None] = (None, None)  # The key is there in each side.

    @property
    def is_real(self) -> bool:
        """A module that rdbkit cannot decode need not save the same data as the same bytes."""
        return not self.changes or [*self.changes.kinds] != ["module_data"]


class Comparison:
    """Reads both sources to their ends, so any damage is raised before the first difference."""

    def __init__(self, a: Reader, b: Reader, selection: KeyFilter, rules: Rules) -> None:
        self._rules = rules
        self._find_a, self._find_b = a.key_finder(), b.key_finder()
        self._index = index = Index(tolerance_ms=rules.tolerance_ms, with_bookkeeping=rules.bookkeeping)
        a.visit(index, selection)
        index.build()
        self._refuse_repeat(a)
        extras_of_a, index.extras = index.extras, []
        b.visit(index, selection)
        self._refuse_repeat(b)
        self._extras = ({}, {}) if selection.narrows else (_by_name(extras_of_a), _by_name(index.extras))

    @property
    def first_keys(self) -> int:
        return self._index.first_keys

    def differences(self) -> Iterator[Difference]:
        yield from self._extra_differences()
        places: Iterable[tuple[int, int | None, int | None]] = self._index.suspect_places()
        if 1 < self._index.suspect_count <= _SORTED_DIFFERENCES:
            places = sorted(places, key=self._db_and_key)
        for db, in_a, in_b in places:
            a = None if in_a is None else self._find_a(in_a, db)
            b = None if in_b is None else self._find_b(in_b, db)
            if a is not None and b is not None:
                if (changes := key_changes(a, b, self._rules)).count:
                    yield Difference("changed", b.type, db, b.key, changes, (in_a, in_b))
            elif (record := a or b) and not has_lapsed(record, self._rules):
                yield Difference(
                    "added" if a is None else "removed", record.type, db, record.key, None, (in_a, in_b)
                )

    def _refuse_repeat(self, reader: Reader) -> None:
        if self._index.repeat is not None:
            offset, db = self._index.repeat
            error = repeated_key(reader.key_finder()(offset, db).key, db, offset)
            error.path = reader.source.name
            raise error

    def _db_and_key(self, place: tuple[int, int | None, int | None]) -> tuple[int, bytes]:
        db, in_a, in_b = place
        return db, (self._find_a(in_a or 0, db) if in_b is None else self._find_b(in_b, db)).key[:200]

    def _extra_differences(self) -> Iterator[Difference]:
        of_a, of_b = self._extras
        for identity in sorted(of_a.keys() | of_b.keys()):
            kind, name, _ = identity
            a, b = of_a.get(identity), of_b.get(identity)
            if a is None or b is None:
                yield Difference("added" if a is None else "removed", kind, None, name)
            elif (changes := self._extra_changes(a, b)).count:
                yield Difference("changed", kind, None, name, changes)

    def _extra_changes(self, a: Extra, b: Extra) -> Changes:
        if isinstance(a, Function) and isinstance(b, Function):
            return function_changes(a, b, self._rules)
        first, second = (each for each in (a, b) if isinstance(each, ModuleAux))
        return module_aux_changes(first, second, self._rules)


def _by_name(extras: Iterable[Extra]) -> dict[tuple[str, bytes, bool], Extra]:
    return {
        ("function", each.library, False)
        if isinstance(each, Function)
        else ("module_aux", each.module.encode(), each.after_keys): each
        for each in extras
    }
