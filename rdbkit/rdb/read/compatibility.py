"""Works out whether a server would load a file, and if not, why."""

from collections.abc import Collection, Iterator

from rdbkit.rdb.dialects import DRAGONFLY, HASH_TTL_VALKEY
from rdbkit.rdb.grammar._visitor import Trait
from rdbkit.rdb.grammar._walk import Opcode
from rdbkit.rdb.module_builds import is_bundled, newest_version, stated_by_writers, usual_version
from rdbkit.rdb.read.facts import Facts
from rdbkit.rdb.targets import LOSSLESS, TARGETS, USUAL_OLDEST, Target
from rdbkit.text import counted, printable, quoted

DEFAULT_DATABASES = 16
SCANNED = "rdbkit-scanned"  # This aux field marks a dump that was read from a server key by key.
# This aux field gives a cluster dump's number of shards, and the time between their snapshots.
SHARDS = "rdbkit-shards"

_FOREIGN = "types that no stock server has"
_OPTIONAL_TYPES = {
    "array": "arrays",
    "pathhash": "path hashes",
    "bitmap": "Roaring bitmaps",
    "foreign": _FOREIGN,
}


def obstacles(facts: Facts, target: Target, extra_modules: Collection[str] = ()) -> list[str]:
    """Lists what stops a server of that release from loading the file, with the modules as stated."""
    if facts.rendering is not None:
        found = facts.rendering.obstacles(target, extra_modules)
        if facts.rendering.format != "aof":
            return found
        found += missing_features(facts, target)
    elif target.reads_version(facts.dialect, facts.version):
        found = [*missing_features(facts, target), *_unsafe_bytes(facts, target)]
    else:
        version = f"RDB version {facts.version}" if facts.dialect.has_redis_magic else "Valkey's RDB format"
        found = [version, *missing_features(facts, target)]
    stated = [*stated_by_writers(target, [facts.own_target]), *extra_modules]
    for name, use in sorted(facts.modules.items()):
        if not use.required:
            continue
        if (newest := newest_version(target, name, stated)) is None:
            found.append(f"module {name}")
        elif use.version > newest:
            found.append(f"module {name} in encoding version {use.version}")
    return list(dict.fromkeys(found))


def oldest_target_for(facts: Facts) -> Target:
    """Returns the oldest target that holds all the data, whatever the header says, or the newest Redis."""

    def holds_all(target: Target) -> bool:
        return (
            target.release >= USUAL_OLDEST.release
            and all(each == _FOREIGN for each in missing_features(facts, target))
            and all(target.knows(encoding) for encoding in facts.encodings if encoding.type == "stream")
            and (target.has_far_field_ttls or Trait.FAR_FIELD_TTL not in facts.traits)
            and facts.modules.keys() & LOSSLESS.modules <= target.modules
            and all(
                min(use.version, usual_version(LOSSLESS, name)) <= usual_version(target, name)
                for name, use in facts.modules.items()
            )
        )

    return next(filter(holds_all, TARGETS.values()), TARGETS[LOSSLESS.name])


def cautions(facts: Facts) -> list[str]:
    """Lists what is valid in the file, but may surprise someone who loads it."""
    found = [
        f"Converting the file would lose something: {loss.description}." for loss in facts.uncarried.losses
    ]
    if facts.is_newer:
        found.append(newer_version_note(facts))
    if facts.keys_with_keydb_ttls:
        keys = counted(facts.keys_with_keydb_ttls, "key")
        found.append(f"Only KeyDB loads the TTLs on the members of {keys}. Convert the file to keep them.")
    if not facts.has_checksum and (facts.rendering is None or facts.dialect is DRAGONFLY):
        found.append("The file has no checksum, so damage inside a value would go unnoticed.")
    if SCANNED.encode() in facts.aux:
        found.append("The dump was read from a server key by key, so it is no single point in time.")
    if shards := facts.aux.get(SHARDS.encode()):
        found.append(f"The dump is of a cluster: {printable(shards)}.")
    if facts.highest_db >= DEFAULT_DATABASES:
        found.append(f"The server needs `databases {facts.highest_db + 1}` or more.")
    if facts.empty_keys:
        found.append(f"Servers skip the {counted(facts.empty_keys, 'empty collection')} here, and so do we.")
    return found


def bundle_cautions(facts: Facts) -> list[str]:
    """Qualifies a list of the servers that load the file."""
    names = sorted(name for name, use in facts.modules.items() if use.required and is_bundled(LOSSLESS, name))
    return (
        [f"A Redis 8 that was built without its bundled modules lacks {', '.join(names)}."] if names else []
    )


def newer_version_note(facts: Facts) -> str:
    dialect = facts.dialect
    return (
        f"{dialect.name} RDB version {facts.version} is newer than this rdbkit, "
        f"which knows the records of versions up to {dialect.versions[-1]}."
    )


def missing_features(facts: Facts, target: Target) -> Iterator[str]:
    """Yields the kinds of data that the target cannot hold in any file format."""
    if facts.libraries and not target.has_functions:
        yield "functions"
    elif facts.has_valkey_library and not target.has_valkey_lua:
        yield "functions that use Valkey's `server` table"
    if not facts.keys_with_keydb_ttls:  # Other servers step over the aux fields that hold KeyDB's TTLs.
        if Trait.FIELD_TTL in facts.traits and not target.has_field_ttls:
            yield "field TTLs"
        if Trait.MEMBER_TTL in facts.traits and not target.has_member_ttls:
            yield "TTLs on the members of sets"
    for encoding in facts.encodings:
        if encoding.type in _OPTIONAL_TYPES and not target.knows(encoding):
            yield _OPTIONAL_TYPES[encoding.type]
    if (Opcode.NO_EVICT in facts.opcodes or facts.has_sticky_keys) and not target.has_no_evict:
        yield "the no-evict mark"
    if Opcode.MODULE_AUX in facts.opcodes and not target.has_module_aux:
        yield "a module's own data"
    if Opcode.KEY_METADATA in facts.opcodes and not target.has_key_metadata:
        yield "key metadata"


def _unsafe_bytes(facts: Facts, target: Target) -> Iterator[str]:
    """Yields what stops the target from loading the file, even though it accepts the header."""
    for encoding, key in facts.encodings.items():
        # Valkey refuses its own types under the header of Redis, where Dragonfly puts one of them.
        is_misplaced = encoding is HASH_TTL_VALKEY and facts.dialect is DRAGONFLY
        if is_misplaced or not target.knows(encoding):
            yield f"value type {encoding.code} in key {quoted(key)}"
    if Opcode.SLOT_INFO in facts.opcodes and target.version < 12:
        yield "cluster slot records"
    if Opcode.SLOT_IMPORT in facts.opcodes:
        yield "a slot import, which only a cluster node loads"
    if Opcode.DRAFT_FUNCTION in facts.opcodes:
        yield "functions of a 7.0 release candidate"
    if facts.opcodes & {Opcode.KEY_FLAGS, Opcode.SEARCH_IDS}:
        yield "Dragonfly's own records"
    if Opcode.ENTERPRISE_HINT in facts.opcodes:
        yield "Redis Enterprise records"
    for trait, (key, _) in facts.traits.items():
        if trait in (Trait.PADDED_BACKLEN, Trait.TIGHT_BACKLEN) and trait != target.backlen:
            yield f"a listpack back-length that crashes it, in key {quoted(key)}"
        elif trait == Trait.WRONG_STREAM_LENGTH and target.checks_stream_lengths:
            yield f"the wrong length of stream {quoted(key)}"
        elif trait == Trait.FAR_FIELD_TTL and not (target.has_far_field_ttls or facts.keys_with_keydb_ttls):
            yield f"a field TTL out of range in key {quoted(key)}"
