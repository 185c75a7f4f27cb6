"""Merges several datasets, so that each key, function library and module record occurs once."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from rdbkit.errors import Refused
from rdbkit.kernels._fingerprints import FingerprintSet
from rdbkit.rdb.functions import function_names
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.read.reader import Batch
from rdbkit.text import quoted
from rdbkit.values import Extra, Function
from rdbtool.convert.choices import OnConflict


class Feed(NamedTuple):
    name: str
    batches: Iterator[Batch]


class Merger:
    """`renamed` says that keys of one source may have come to share a name."""

    def __init__(self, on_conflict: OnConflict, *, renamed: bool) -> None:
        self._on_conflict, self._renamed = on_conflict, renamed
        self._keys = FingerprintSet()
        self._extras: dict[Hashable, Extra] = {}
        self._libraries: dict[bytes, bytes] = {}  # This gives the library of each function name.
        self.conflicts = 0

    def merged(self, feeds: Sequence[Feed]) -> Iterator[tuple[str, Batch]]:
        if self._on_conflict is OnConflict.LAST:
            feeds = feeds[::-1]
        # A module expects some of its data before any key, so each source's opening records go first.
        rests = []
        for name, batches in feeds:
            opening, rest = _split_at_first_key(batches)
            yield name, [record for record in opening if self._is_new_extra(record, name)]
            rests.append(Feed(name, rest))
        for name, batches in rests:
            own_keys = FingerprintSet() if self._renamed else None
            for batch in batches:
                if own_keys is not None:
                    _refuse_collisions(batch, own_keys, name)
                yield name, [each for each in batch if self._is_new(each, name)] if len(feeds) > 1 else batch

    def _is_new(self, record: Record | Extra, source: str) -> bool:
        if not isinstance(record, Record):
            return self._is_new_extra(record, source)
        if self._keys.add(record.db, record.key):
            return True
        return self._conflict(
            f"an earlier source has this key in database {record.db} too", source, record.key
        )

    def _is_new_extra(self, record: Extra, source: str) -> bool:
        if isinstance(record, Function):
            identity: Hashable = record.library
            what = f"function library {quoted(record.library)}"
        else:
            identity = (record.module, record.version, record.after_keys)
            what = f"data of module {record.module}"
        if (kept := self._extras.get(identity)) is not None:
            return kept != record and self._conflict(f"an earlier source has a different {what}", source)
        if isinstance(record, Function):
            names = function_names(record)
            for name in sorted(names & self._libraries.keys()):
                both = f"{quoted(self._libraries[name])} and {quoted(record.library)}"
                return self._conflict(f"the libraries {both} both have a function {quoted(name)}", source)
            self._libraries |= dict.fromkeys(names, record.library)
        self._extras[identity] = record
        return True

    def _conflict(self, cause: str, source: str, key: bytes | None = None) -> bool:
        if self._on_conflict is OnConflict.FAIL:
            raise Refused(cause, path=source, key=key, remedy="choose_winner")
        self.conflicts += 1
        return False


def _split_at_first_key(batches: Iterator[Batch]) -> tuple[list[Extra], Iterator[Batch]]:
    opening: list[Extra] = []
    for batch in batches:
        for position, record in enumerate(batch):
            if isinstance(record, Record):
                return opening, chain([batch[position:]], batches)
            opening.append(record)
    return opening, batches


def _refuse_collisions(batch: Batch, seen: FingerprintSet, source: str) -> None:
    for record in batch:
        if isinstance(record, Record) and not seen.add(record.db, record.key):
            raise Refused(
                f"moving and renaming gives two keys this name in database {record.db}",
                path=source,
                key=record.key,
                remedy="name_collision",
            )
