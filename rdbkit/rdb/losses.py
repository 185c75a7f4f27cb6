"""Counts the data that a target cannot hold."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from rdbkit.errors import Unsupported
from rdbkit.text import counted, quoted

_SAMPLES = 5
RELEASED_CONSUMER = b"rdbkit-released"

# Each kind has a noun, its plural, and what happens to the data if the loss is allowed.
_KINDS = {
    "field_ttls": ("hash with field TTLs", "hashes with field TTLs", "the fields stay, and never expire"),
    "far_field_ttls": ("hash with a field TTL", "hashes with field TTLs", "cut back to the year 10889"),
    "arrays": ("array", None, "left out"),
    "functions": ("function library", "function libraries", "left out"),
    "valkey_functions": (
        "library that calls server.register_function",
        "libraries that call server.register_function",
        "left out, since Redis knows `server` only as `redis`",
    ),
    "module_keys": ("key", None, "left out"),
    "module_aux": ("record of its own data", "records of its own data", "left out"),
    "module_version": (
        "key or record in a newer encoding than the target's module reads",
        "keys and records in a newer encoding than the target's module reads",
        "left out",
    ),
    "series_rules": (
        "time series with rules that cannot be carried",
        "time series with rules that cannot be carried",
        "the samples stay, but the rules are gone",
    ),
    "member_ttls": (
        "set with TTLs on its members",
        "sets with TTLs on their members",
        "the members stay, and never expire",
    ),
    "sorted_set_ttls": (
        "sorted set with KeyDB's TTLs on its members",
        "sorted sets with KeyDB's TTLs on their members",
        "the members stay, and never expire",
    ),
    "no_evict": (
        "key that is marked no-evict",
        "keys that are marked no-evict",
        "the keys stay, and can be evicted",
    ),
    "path_hashes": ("path hash", "path hashes", "left out"),
    "large_bitmaps": (
        "bitmap that is too large for a string",
        "bitmaps that are too large for a string",
        "left out",
    ),
    "foreign_keys": (
        "key of a type that no stock Redis or Valkey has",
        "keys of types that no stock Redis or Valkey has",
        "left out",
    ),
    "memcached_flags": (
        "key with Memcached flags",
        "keys with Memcached flags",
        "the keys stay without them",
    ),
    "search_indexes": (
        "search index of Dragonfly",
        "search indexes of Dragonfly",
        "the keys stay, and each index must be created again with its synonyms",
    ),
    "uncounted_shards": (
        "set of .dfs files that does not say how many shards it has",
        "sets of .dfs files that do not say how many shards they have",
        "if a last shard file is missing, so are its keys",
    ),
    "missing_slots": (
        "hash slot that none of the shards covers",
        "hash slots that none of the shards covers",
        "the keys of those slots are missing",
    ),
    "rejected_commands": (
        "logged command that the scratch server rejected",
        "logged commands that the scratch server rejected",
        "the writes are missing; its modules probably have another release or other settings",
    ),
    "key_metadata": ("key with metadata", "keys with metadata", "the keys stay without it"),
    "stream_nacks": (
        "stream with released (XNACK) ids",
        "streams with released (XNACK) ids",
        f"they stay pending, for a consumer named {RELEASED_CONSUMER.decode()}",
    ),
    "stream_idempotency": (
        "stream with idempotent producers",
        "streams with idempotent producers",
        "the entries stay, but repeats are no longer noticed",
    ),
}


@dataclass
class Loss:
    """Counts one kind of data that the target cannot hold. `samples` are the first few keys or libraries."""

    kind: str
    module: str | None = None
    count: int = 0
    samples: list[bytes] = field(default_factory=list)

    @property
    def description(self) -> str:
        noun, plural, _ = _KINDS[self.kind]
        names = ", ".join(
            quoted(name, 120 if self.kind == "rejected_commands" else 40) for name in self.samples
        )
        if len(self.samples) == _SAMPLES < self.count:
            names += ", ..."
        owner = f"module {self.module}: " if self.module else ""
        return f"{owner}{counted(self.count, noun, plural)}" + (f" ({names})" if names else "")

    def __str__(self) -> str:
        return f"{self.description}: {_KINDS[self.kind][2]}"


class Ledger:
    def __init__(self) -> None:
        self._losses: dict[tuple[str, str | None], Loss] = {}
        self.notes: dict[str, None] = {}  # The dict serves as an ordered set.

    @property
    def losses(self) -> list[Loss]:
        return list(self._losses.values())

    def lose(self, kind: str, name: bytes | None, module: str | None = None) -> None:
        loss = self._losses.get((kind, module)) or self._losses.setdefault((kind, module), Loss(kind, module))
        loss.count += 1
        if name is not None and len(loss.samples) < _SAMPLES:
            loss.samples.append(name)

    def add(self, losses: Iterable[Loss]) -> None:
        for loss in losses:
            own = self._losses.setdefault((loss.kind, loss.module), Loss(loss.kind, loss.module))
            own.count += loss.count
            own.samples = [*own.samples, *loss.samples][:_SAMPLES]

    def note(self, message: str) -> None:
        """Records a change that loses no client data, such as dropped bookkeeping."""
        self.notes[message] = None


class WouldLose(Unsupported):
    kind = "loss"

    def __init__(self, target: str, losses: list[Loss]) -> None:
        kinds = ", ".join(dict.fromkeys(loss.kind.replace("_", " ") for loss in losses))
        if any(loss.kind in ("missing_slots", "uncounted_shards", "rejected_commands") for loss in losses):
            super().__init__(f"the output would lack some of the data ({kinds}), so nothing was written")
        else:
            super().__init__(f"{target} cannot hold all of the data ({kinds}), so nothing was written")
        self.losses = losses
