"""Lists the server releases that a file can be written for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from rdbkit.errors import BadArgument
from rdbkit.rdb.dialects import DRAGONFLY, REDIS, SET_TTL_TABLE, UNIVERSAL_DIALECT, VALKEY, Dialect
from rdbkit.rdb.grammar._values import LAST_REDIS_FIELD_DEADLINE
from rdbkit.rdb.grammar._visitor import Encoding, Trait
from rdbkit.rdb.grammar._walk import Opcode

LAST_DEADLINE = (1 << 63) - 1

_VECTOR_SETS = frozenset({"vectorset"})
_TIGHT = Trait.TIGHT_BACKLEN


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    release: tuple[int, int]  # This is the oldest release that the name covers.
    dialect: Dialect
    version: int  # The server writes this RDB version.
    modules: frozenset[str] = frozenset()  # These modules are built in.
    backlen: Trait = Trait.PADDED_BACKLEN
    last_field_deadline: int = LAST_REDIS_FIELD_DEADLINE

    @property
    def family(self) -> str:
        return self.name.partition("-")[0]

    @property
    def server_version(self) -> str:
        version = self.name.partition("-")[2]
        return version + ".0" * (2 - version.count("."))

    @property
    def newest_redis_version(self) -> int:
        """Valkey forked at version 11, and refuses the Redis files that came after."""
        return min(self.version, 11) if self.family == "valkey" else self.version

    @property
    def has_functions(self) -> bool:
        return self.version >= 10

    @property
    def has_multi_part_aof(self) -> bool:
        return self.version >= 10

    @property
    def has_aof_annotations(self) -> bool:
        return self.version >= 10

    @property
    def has_valkey_lua(self) -> bool:
        return self.family == "valkey" or self in (LOSSLESS, UNIVERSAL)

    @property
    def has_field_ttls(self) -> bool:
        return self.version >= 12

    @property
    def has_far_field_ttls(self) -> bool:
        return self.last_field_deadline > LAST_REDIS_FIELD_DEADLINE

    @property
    def has_member_ttls(self) -> bool:
        return self.knows(SET_TTL_TABLE)

    @property
    def has_no_evict(self) -> bool:
        return Opcode.NO_EVICT in self.dialect.opcode_table(self.version)

    @property
    def has_module_aux(self) -> bool:
        """The first releases of Redis 5.0 stop at such a record."""
        return self.release >= (6, 0)

    @property
    def has_create_consumer(self) -> bool:
        return self.release >= (6, 2)

    @property
    def has_key_metadata(self) -> bool:
        return self.dialect.has_redis_magic and self.version >= 13

    @property
    def checks_stream_lengths(self) -> bool:
        return self.dialect is REDIS and self.version >= 14

    def reads_version(self, dialect: Dialect, version: int) -> bool:
        if dialect.has_redis_magic:
            return version <= self.newest_redis_version
        return dialect is self.dialect and version <= self.version

    def knows(self, encoding: Encoding) -> bool:
        since = self.dialect.encodings.get(encoding)
        return since is not None and since <= self.version and encoding not in self.dialect.passing


TARGETS = {
    target.name: target
    for target in (
        Target("redis-5.0", (5, 0), REDIS, 9),
        Target("redis-6.0", (6, 0), REDIS, 9),
        Target("redis-6.2", (6, 2), REDIS, 9),
        Target("redis-7.0", (7, 0), REDIS, 10),
        Target("redis-7.2", (7, 2), REDIS, 11),
        Target("redis-7.4", (7, 4), REDIS, 12),
        Target("redis-8.0", (8, 0), REDIS, 12, _VECTOR_SETS),
        Target("redis-8.2", (8, 2), REDIS, 12, _VECTOR_SETS),
        Target("redis-8.4", (8, 4), REDIS, 12, _VECTOR_SETS),
        Target("redis-8.6", (8, 6), REDIS, 13, _VECTOR_SETS),
        Target("redis-8.8", (8, 8), REDIS, 14, _VECTOR_SETS, _TIGHT),
        Target("redis-8.10", (8, 10), REDIS, 15, _VECTOR_SETS, _TIGHT),
        Target("redis-8.12", (8, 12), REDIS, 17, _VECTOR_SETS, _TIGHT),
        Target("valkey-8", (7, 2), REDIS, 11),
        Target("valkey-9.0", (9, 0), VALKEY, 80, last_field_deadline=LAST_DEADLINE),
        Target("valkey-9.1", (9, 1), VALKEY, 80, backlen=_TIGHT, last_field_deadline=LAST_DEADLINE),
        Target("valkey-9.2", (9, 2), VALKEY, 81, backlen=_TIGHT, last_field_deadline=LAST_DEADLINE),
    )
}

# This target holds whatever rdbserver can, except for path hashes. It is for values on their way to a real
# target.
LOSSLESS = replace(TARGETS["redis-8.8"], last_field_deadline=LAST_DEADLINE)
# This one holds every value, but only rdbkit can read what is written for it.
UNIVERSAL = replace(LOSSLESS, dialect=UNIVERSAL_DIALECT)
# A file that does not say which release wrote it is not taken to be older than this.
USUAL_OLDEST = TARGETS["redis-6.2"]


def find_target(name: str) -> Target:
    """Takes `Redis 7.4.7` as well as `redis-7.4`. A bare major version means its oldest release."""
    if found := re.fullmatch(
        r"(redis|valkey)[-_ :]?v?(\d{1,3})(?:\.(\d{1,3})(?:\.\d+)?)?", name.strip().lower()
    ):
        family = [target for target in TARGETS.values() if target.family == found[1]]
        major = int(found[2])
        oldest_minor = min((t.release[1] for t in family if t.release[0] == major), default=0)
        release = (major, int(found[3] or oldest_minor))
        if family[0].release <= release <= family[-1].release:
            return [target for target in family if target.release <= release][-1]
    raise BadArgument(f"unknown target {name!r}; choose from {', '.join(TARGETS)}")


def nearest_target(family: str, version: str) -> Target | None:
    """Returns the newest known target up to `version`, or None if `version` is too old or invalid."""
    if (found := re.match(r"(\d{1,3})\.(\d{1,3})", version)) is None:
        return None
    release, known = (
        (int(found[1]), int(found[2])),
        [each for each in TARGETS.values() if each.family == family],
    )
    return next((each for each in reversed(known) if each.release <= release), None)


def target_of_server(info: Mapping[str, str]) -> Target | None:
    family = "valkey" if "valkey_version" in info else "redis"
    return nearest_target(family, info.get(f"{family}_version", ""))


def own_target(dialect: Dialect, version: int, family: str, release: tuple[int, int] | None) -> Target:
    """Returns the target that is nearest to the server that wrote a file."""
    if dialect is DRAGONFLY:  # This is the newest format that both Redis and Valkey load.
        return TARGETS["redis-7.2"]
    readers = [target for target in TARGETS.values() if target.reads_version(dialect, version)]
    kin = [target for target in readers if target.family == family] or readers
    writers = [target for target in kin if target.version == kin[0].version]
    if release is None or release < writers[0].release:
        writers = [target for target in writers if target.release >= USUAL_OLDEST.release]
    return [writers[0], *(target for target in writers if release and target.release <= release)][-1]
