"""Compares the versions of a key by their meaning, since servers encode one value in many ways."""

from aoftool.recovery.swaps.swap_file import ABSENT, Version
from rdbkit.errors import Damaged, Unsupported
from rdbkit.rdb.dialects import PAYLOAD_ENDING_BYTES
from rdbkit.rdb.grammar._visitor import Trait
from rdbkit.rdb.payload import payload_value
from rdbkit.rdb.read._records import Record
from rdbtool.diff.changes import key_changes
from rdbtool.diff.facets import Rules, has_lapsed, value_facets
from server.dataset import Keys

_EXACT_TYPES = (None, b"string", b"list", b"set", b"zset", b"hash")
_INNER_TTLS = int(Trait.FIELD_TTL | Trait.MEMBER_TTL)


def record_of(key: bytes, version: Version, rules: Rules) -> Record | None:
    """Returns None if there is no such key, or if it has expired by the rules."""
    if not version.payload:
        return None
    record = Record(key, payload_value(version.payload, is_from_server=True), expires_at_ms=version.deadline)
    can_lapse = version.deadline is not None or record._packed.traits & _INNER_TTLS
    return None if can_lapse and has_lapsed(record, rules) else record


def is_same(live: Version, other: Version, rules: Rules) -> bool:
    """A live value that cannot be read is like no other."""
    body = slice(-PAYLOAD_ENDING_BYTES)
    if live.deadline == other.deadline and live.payload[body] == other.payload[body]:
        return True
    try:
        first, second = record_of(b"", live, rules), record_of(b"", other, rules)
    except (Damaged, Unsupported):
        return False
    if first is None or second is None:
        return first is second
    changes = key_changes(first, second, rules)
    if (
        changes.count
        and first.type == second.type == "stream"
        and changes.kinds.keys() <= {"pending", "consumer"}
    ):
        return _owners(first, rules) == _owners(second, rules)
    return not changes.count


def _owners(stream: Record, rules: Rules) -> dict[object, object]:
    """Servers log neither a second read of a pending entry, nor a consumer that a failed claim made."""
    facets = (facet for part in stream.parts() for facet in value_facets(part, rules))
    return {name: (fact.get("consumer"), fact.get("nacked")) for name, fact in facets if name[0] == "pending"}


def version_in(keys: Keys, key: bytes) -> Version:
    return ABSENT if (payload := keys.payload(key)) is None else Version(payload, keys.deadline(key))


def means_the_same(key: bytes, first: Keys, second: Keys) -> bool:
    """Two replays of a stream or of a module's value can differ in their bookkeeping."""
    if first.agrees_on(key, second):
        return True
    kinds = {first.type_of(key), second.type_of(key)}
    return kinds.isdisjoint(_EXACT_TYPES) and is_same(
        version_in(first, key), version_in(second, key), Rules()
    )
