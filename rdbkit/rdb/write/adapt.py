"""Fits records to a target, and records any loss in the ledger."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache

from rdbkit.rdb import dialects
from rdbkit.rdb.functions import loads_only_on_valkey, valkey_calls
from rdbkit.rdb.grammar._visitor import Trait
from rdbkit.rdb.grammar.roaring import check_bitmap, plain_string
from rdbkit.rdb.losses import RELEASED_CONSUMER, Ledger
from rdbkit.rdb.module_builds import ANY_VERSION, EVERY_MODULE, newest_version
from rdbkit.rdb.modules.registry import decoders, read_parts
from rdbkit.rdb.read._checks import Checker
from rdbkit.rdb.read._packed import Packed, module_fields
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.targets import Target
from rdbkit.rdb.write._repack import Repacker
from rdbkit.rdb.write.encode import encode, encode_module, member_deadlines
from rdbkit.rdb.write.encode_stream import needed_stream_version, newest_stream_version
from rdbkit.rdb.write.huge_values import may_shrink
from rdbkit.rdb.write.linked_keys import Links
from rdbkit.text import quoted
from rdbkit.values import (
    Bitmap,
    Consumer,
    Extra,
    Function,
    Group,
    Hash,
    KeyMetadata,
    ModuleValue,
    Stream,
    Value,
)

_BACKLENS = Trait.PADDED_BACKLEN | Trait.TIGHT_BACKLEN
LONGEST_STRING = 512 << 20  # A server with default settings takes no longer string.
# Each type that some targets lack has its encoding, and the kind of loss.
_OPTIONAL_TYPES = {
    "array": (dialects.ARRAY, "arrays"),
    "pathhash": (dialects.PATH_HASH, "path_hashes"),
    "foreign": (dialects.FOREIGN, "foreign_keys"),
}


class Adapter:
    """`modules` says how the target's modules differ from its release's, as module_builds.py describes."""

    def __init__(self, target: Target, ledger: Ledger, modules: Collection[str] = (EVERY_MODULE,)) -> None:
        self.target, self.ledger = target, ledger
        self._modules = modules
        self._newest = cache(lambda module: newest_version(target, module, modules))
        self.links = Links()
        self._checker, self._repacker = Checker(), Repacker(target)
        self.modules_kept: set[str] = set()

    def value(self, record: Record) -> Packed | None:
        """Returns checked bytes that the target loads, or None if the key must be left out."""
        content, kind = record._content, record.type
        if isinstance(content, Packed):
            content.check(self._checker)
            if repacked := self._repacker.repacked(content):
                return repacked
        if kind in _OPTIONAL_TYPES and not self.target.knows(_OPTIONAL_TYPES[kind][0]):
            self.ledger.lose(_OPTIONAL_TYPES[kind][1], record.key)
            return None
        if kind == "bitmap" and not self.target.knows(dialects.BITMAP):
            return self._bitmap_as_string(record)
        if kind == "module":
            return self._module_value(record)
        if isinstance(content, Packed) and self._needs_no_change(content):
            return content
        if kind == "hash":
            self._account_for_deadlines(record)
        elif kind == "set":
            self._account_for_member_deadlines(record)
        packed = encode(lambda: (self._fitted(record.key, part) for part in record.parts()), self.target)
        if packed is None:
            self.ledger.note("Empty collections were left out, since no server holds one.")
        elif kind in ("stream", "array", "bitmap"):  # Only these can be invalid after encoding.
            packed.check(self._checker)
        return packed

    def check(self, packed: Packed) -> None:
        packed.check(self._checker)

    def metadata(self, record: Record) -> list[KeyMetadata]:
        kept = []
        for each in record.metadata:
            module_fields(each.data)
            if not self.target.has_key_metadata:
                self.ledger.lose("key_metadata", record.key, each.module)
            elif each.skippable or self._keeps("key_metadata", record.key, each.module, 0):
                kept.append(each)
        return kept

    def keeps_no_evict(self, record: Record) -> bool:
        if not self.target.has_no_evict:
            self.ledger.lose("no_evict", record.key)
        return self.target.has_no_evict

    def keeps_extra(self, record: Extra) -> bool:
        self._checker.extra(record)
        if isinstance(record, Function):
            return self._keeps_function(record)
        module_fields(record.data)
        if not self.target.has_module_aux and EVERY_MODULE not in self._modules:
            self.ledger.lose("module_aux", None, record.module)
            return False
        return self._keeps("module_aux", None, record.module, record.version)

    def _module_value(self, record: Record) -> Packed | None:
        content = record._content
        packed = encode_module(content) if isinstance(content, ModuleValue) else record._packed
        packed.check(self._checker)
        fields = packed.module_reader()
        module, version, newest = fields.module, fields.version, self._newest(fields.module)
        decoder = decoders().get(module)
        if newest is not None and decoder is not None and decoder.portable is not None:
            is_refused = version > newest or (version in decoder.rare_versions and newest != ANY_VERSION)
            if is_refused and (parts := read_parts(fields)) is not None:
                portable = decoder.portable(next(parts))
                self.ledger.note(
                    f"{module} values of version {version} were rewritten as {portable.version}."
                )
                packed, version = encode_module(portable), portable.version
        if not self._keeps("module_keys", record.key, module, version):
            return None
        return self.links.fitted(record.db, record.key, packed)

    def _keeps_function(self, function: Function) -> bool:
        if not self.target.has_functions:
            self.ledger.lose("functions", function.library)
            return False
        if not self.target.has_valkey_lua and valkey_calls(function):
            if loads_only_on_valkey(function):
                self.ledger.lose("valkey_functions", function.library)
                return False
            library = quoted(function.library)
            self.ledger.note(
                f"Library {library} loads, but its `server.call` fails on Redis: write `redis.call`."
            )
        return True

    def _keeps(self, kind: str, key: bytes | None, module: str, version: int) -> bool:
        """Returns whether the target loads that module's data. If not, it records a loss of that kind."""
        newest = self._newest(module)
        if newest is None or version > newest:
            self.ledger.lose(kind if newest is None else "module_version", key, module)
            return False
        if module not in self.target.modules:
            self.modules_kept.add(module)
        return True

    def _needs_no_change(self, packed: Packed) -> bool:
        """Decides for streams, which the writer's fast path does not handle."""
        if packed.encoding.type != "stream":
            return False
        if packed.traits & Trait.WRONG_STREAM_LENGTH:
            self.ledger.note("A stream's stored length was not its number of entries, and was corrected.")
        if packed.traits & Trait.UNCOMPRESSED and (isinstance(packed.body, bytes) or may_shrink(packed)):
            return False
        unfit = Trait.WRONG_STREAM_LENGTH | _BACKLENS ^ self.target.backlen
        return self.target.knows(packed.encoding) and not packed.traits & unfit

    def _account_for_deadlines(self, record: Record) -> None:
        if isinstance(content := record._content, Hash):
            deadlines = [at for name, at in content.expires_at_ms.items() if name in content.fields]
            expires, far = bool(deadlines), max(deadlines, default=0) > self.target.last_field_deadline
        else:
            traits = record._packed.traits
            expires = bool(traits & Trait.FIELD_TTL)
            far = bool(traits & Trait.FAR_FIELD_TTL) and not self.target.has_far_field_ttls
        if expires and not self.target.has_field_ttls:
            self.ledger.lose("field_ttls", record.key)
        elif far:
            self.ledger.lose("far_field_ttls", record.key)

    def _account_for_member_deadlines(self, record: Record) -> None:
        if isinstance(content := record._content, set):
            deadlines = member_deadlines(content).values()
            expires, far = bool(deadlines), max(deadlines, default=0) > self.target.last_field_deadline
        else:
            traits = record._packed.traits
            expires = bool(traits & Trait.MEMBER_TTL)
            far = bool(traits & Trait.FAR_FIELD_TTL) and not self.target.has_far_field_ttls
        if expires and not self.target.has_member_ttls:
            self.ledger.lose("member_ttls", record.key)
        elif far:
            self.ledger.lose("far_field_ttls", record.key)

    def _bitmap_as_string(self, record: Record) -> Packed | None:
        bitmap = next(record.parts())
        assert isinstance(bitmap, Bitmap)
        check_bitmap(bitmap.size, bitmap.roaring)
        if bitmap.size > LONGEST_STRING:
            self.ledger.lose("large_bitmaps", record.key)
            return None
        self.ledger.note(
            "Roaring bitmaps became strings with the same bits, which can take much more memory."
        )
        return encode(lambda: iter([plain_string(bitmap.size, bitmap.roaring)]), self.target)

    def _fitted(self, key: bytes, part: Value) -> Value:
        if not isinstance(part, Stream):
            return part
        version = newest_stream_version(self.target)
        if needed_stream_version(part) <= version:
            return part
        if version < 4 and part.idempotency is not None and part.idempotency.in_use:
            self.ledger.lose("stream_idempotency", key)
        self.ledger.note(f"Stream counters that {self.target.name} does not have were dropped.")
        if not any(group.nacked for group in part.groups):
            return part
        self.ledger.lose("stream_nacks", key)
        return replace(part, groups=[_with_owner_for_nacked(group) for group in part.groups])


def _with_owner_for_nacked(group: Group) -> Group:
    """Gives released (XNACK) IDs to a consumer. If they were dropped, they would never be delivered."""
    if not group.nacked:
        return group
    consumers = {consumer.name: consumer for consumer in group.consumers}
    owner = consumers.get(RELEASED_CONSUMER, Consumer(RELEASED_CONSUMER))
    consumers[owner.name] = replace(owner, pending=sorted([*owner.pending, *group.nacked]))
    return replace(group, consumers=list(consumers.values()), nacked=())
