"""Keeps the estimated size of the data under `maxmemory`."""

from bisect import insort

from server.core.keyspace.database import Database, Owner

POLICIES = (
    *("volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl"),
    *("allkeys-lru", "allkeys-lfu", "allkeys-random", "noeviction"),
)
_POOL_SIZE = 16
_KEYS_AT_ONCE = 200  # After the limit is lowered, later commands and ticks evict the rest.


class Evictor:
    def __init__(self, engine: Owner) -> None:
        self._engine = engine
        self.samples = 5
        self._policy = "noeviction"
        self._pool: list[tuple[tuple[int, int], int, bytes]] = []  # The best candidate so far is last.

    @property
    def policy(self) -> str:
        return self._policy

    @policy.setter
    def policy(self, name: str) -> None:
        self._policy, self._pool = name, []
        self._engine.shared.counts_uses = name.endswith("lfu")

    @property
    def is_over(self) -> bool:
        return 0 < self._engine.memory_limit < self._engine.shared.weight and not self._engine.is_paused

    def make_room(self) -> bool:
        """Returns False if the data is over the limit and the policy allows no more evictions."""
        for _ in range(_KEYS_AT_ONCE):
            if not self.is_over:
                break
            if (victim := self._victim()) is None:
                return False
            victim[0].evict(victim[1])
            self._engine.counters["evicted_keys"] += 1
            self._engine.commit()
        return True

    def _victim(self) -> tuple[Database, bytes] | None:
        databases = [db for db in self._engine.databases if self._candidates(db)]
        if self._policy == "noeviction" or not databases:
            return None
        if self._policy == "volatile-ttl":
            db = min(databases, key=lambda db: db.keys.timed_at(0)[1])
            return db, db.keys.timed_at(0)[0]
        if self._policy.endswith("random"):
            (db,) = self._engine.chance.choices(databases, [self._candidates(db) for db in databases])
            return db, self._sample(db)
        while True:
            for db in databases:
                self._add_samples(db)
            while self._pool:
                score, number, key = self._pool.pop()
                db = self._engine.databases[number]
                # Since it was sampled, the key may have been deleted, lost its TTL, or been used.
                if self._is_candidate(db, key) and self._score(db, key) >= score:
                    return db, key

    def _add_samples(self, db: Database) -> None:
        for key in {self._sample(db) for _ in range(self.samples)}:
            insort(self._pool, (self._score(db, key), db.number, key))
        del self._pool[:-_POOL_SIZE]

    def _score(self, db: Database, key: bytes) -> tuple[int, int]:
        idle_ms, frequency = db.usage(key)
        return -frequency if db.shared.counts_uses else 0, idle_ms - db.shared.now_ms

    def _candidates(self, db: Database) -> int:
        return db.keys.timed if self._policy.startswith("volatile") else len(db.keys)

    def _is_candidate(self, db: Database, key: bytes) -> bool:
        return db.deadline(key) is not None if self._policy.startswith("volatile") else key in db.keys

    def _sample(self, db: Database) -> bytes:
        position = int(self._engine.chance.random() * self._candidates(db))
        return (
            db.keys.timed_at(position)[0] if self._policy.startswith("volatile") else db.keys.key_at(position)
        )
