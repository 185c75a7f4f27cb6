"""Applies the changes that a user asks for to key names, databases, TTLs and modules."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from rdbkit.errors import Unsupported
from rdbkit.rdb.dialects import STRING
from rdbkit.rdb.grammar._pack import pack_strings
from rdbkit.rdb.grammar._visitor import Trait
from rdbkit.rdb.module_builds import is_called
from rdbkit.rdb.modules.registry import decode_module, kind_of, read_parts
from rdbkit.rdb.read._packed import Packed
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.read.reader import Batch
from rdbkit.rdb.targets import LAST_DEADLINE, UNIVERSAL
from rdbkit.rdb.write.encode import encode
from rdbkit.rdb.write.linked_keys import with_keys_renamed
from rdbkit.values import ExpiringSet, Extra, Function, Hash, ModuleAux, Value
from rdbtool.convert.choices import Ttl

if TYPE_CHECKING:
    from random import Random

    from rdbkit.rdb.modules.decoders.search import SearchIndex


@dataclass(frozen=True)
class Edits:
    databases: Mapping[int, int] = field(default_factory=dict)
    prefixes: Mapping[bytes, bytes] = field(default_factory=dict)
    ttl: Ttl = Ttl.KEEP
    snapshot_at_ms: int | None = None  # This overrides the time in each source.
    jitter_ms: int = 0
    seed: int | None = None
    dropped_modules: Collection[str] = ()
    drops_functions: bool = False
    json_as_string: bool = False

    @property
    def renames(self) -> bool:
        return bool(self.databases or self.prefixes)


class Editor:
    def __init__(self, edits: Edits, now_ms: int) -> None:
        self._edits, self._now_ms = edits, now_ms
        self._prefixes = sorted(edits.prefixes.items(), key=lambda pair: -len(pair[0]))
        self._retimes = edits.ttl is not Ttl.KEEP or edits.jitter_ms > 0
        self.dropped: Counter[str] = Counter()  # This counts keys and other records for each module.
        self.documents = 0  # This counts the JSON documents that became strings.
        self.used_prefixes: set[bytes] = set()
        self.stranded_indexes: list[bytes] = []  # The edits take keys out of these indexes of Search.

    @cached_property
    def _chance(self) -> "Random":
        from random import Random

        return Random(self._edits.seed)

    def edited(self, batch: Batch, shift_ms: int) -> Batch:
        if self._edits.json_as_string:
            for record in batch:
                if isinstance(record, Record) and record.type == "module":
                    self._make_string(record)
        if self._edits.dropped_modules or self._edits.drops_functions:
            batch = [record for record in batch if self._keeps(record)]
        for record in batch if self._edits.renames or self._edits.json_as_string else ():
            if type(record) is ModuleAux:
                indexes = getattr(decode_module(record), "indexes", {})
                self.stranded_indexes += (name for name, each in indexes.items() if self._strands(each))
        if self._edits.renames or self._retimes:
            for record in batch:
                if isinstance(record, Record):
                    self._rename(record)
                    if self._retimes:
                        self._retime(record, shift_ms)
        return batch

    def drops(self, module: str | None) -> bool:
        return module is not None and self._dropped_as(module) is not None

    def _keeps(self, record: Record | Extra) -> bool:
        if isinstance(record, Function):
            return not self._edits.drops_functions
        if not isinstance(record, Record):
            return self._keeps_module(record.module)
        record.metadata = tuple(each for each in record.metadata if self._keeps_module(each.module))
        return record.type != "module" or self._keeps_module(record._packed.module_id()[0])

    def _keeps_module(self, module: str) -> bool:
        if (as_typed := self._dropped_as(module)) is not None:
            self.dropped[as_typed] += 1
        return as_typed is None

    def _dropped_as(self, module: str) -> str | None:
        return next((name for name in self._edits.dropped_modules if is_called(module, name)), None)

    def _strands(self, index: "SearchIndex") -> bool:
        if self._edits.json_as_string and index.key_type.lower() == "json":
            return True
        if self._edits.databases.get(0, 0):  # An index covers only database 0.
            return True
        covered = (*index.prefixes,)
        names = (
            new + prefix[len(old) :]
            for prefix in covered
            for old, new in self._prefixes
            if prefix.startswith(old) or old.startswith(prefix)
        )
        return not all(name.startswith(covered) for name in names)

    def _make_string(self, record: Record) -> None:
        fields = record._packed.module_reader()
        if kind_of(fields.module) != "json":
            return
        if (parts := read_parts(fields)) is None:
            cause = f"this JSON document of version {fields.version} is too new or too deep to be read"
            raise Unsupported(cause, key=record.key, hint="Leave that key out, or upgrade rdbkit.")
        record._content = Packed(STRING, pack_strings([next(parts).json_text()]))
        self.documents += 1

    def _rename(self, record: Record) -> None:
        record.db = self._edits.databases.get(record.db, record.db)
        old, record.key = record.key, self._new_name(record.key)
        if self._prefixes and record.type == "module":
            try:
                record._content = with_keys_renamed(
                    record._packed, self._new_name, is_renamed=old != record.key
                )
            except Unsupported as error:
                error.key = old
                raise

    def _new_name(self, key: bytes) -> bytes:
        for old, new in self._prefixes:
            if key.startswith(old):
                self.used_prefixes.add(old)
                return new + key[len(old) :]
        return key

    def _retime(self, record: Record, shift_ms: int) -> None:
        packed = record._packed
        has_field_ttls = packed.traits & (Trait.FIELD_TTL | Trait.MEMBER_TTL)
        if record.expires_at_ms is None and not has_field_ttls:
            return
        # A key gets one random number, so that its fields keep their order of expiry.
        jitter_ms = int(self._chance.random() * (self._edits.jitter_ms + 1))

        def moved(deadline: int) -> int:
            deadline += shift_ms
            # Jitter does not revive a key that has already expired.
            return min(max(deadline + (jitter_ms if deadline > self._now_ms else 0), 1), LAST_DEADLINE)

        drops = self._edits.ttl is Ttl.DROP
        if record.expires_at_ms is not None:
            record.expires_at_ms = None if drops else moved(record.expires_at_ms)
        if has_field_ttls:
            retimed = encode(lambda: _retimed_fields(packed, None if drops else moved), UNIVERSAL)
            assert retimed is not None
            record._content = retimed


def _retimed_fields(packed: Packed, moved: Callable[[int], int] | None) -> Iterator[Value]:
    for part in packed.parts():
        if isinstance(part, Hash | ExpiringSet):
            part.expires_at_ms = {name: moved(at) for name, at in part.expires_at_ms.items()} if moved else {}
        yield part
