"""A Bloom filter on a bitmap, which keeps requests for rows that do not exist away from the database."""

import hashlib
import math
from collections.abc import Callable

import redis
from common import Database, main


class BloomFilter:
    """Add each row's key before the row is created. The bitmap must have no TTL, and must not be evicted."""

    def __init__(self, client: redis.Redis, name: str, capacity: int, error_rate: float = 0.01) -> None:
        self._client, self._name = client, name
        self._bits = math.ceil(-capacity * math.log(error_rate) / math.log(2) ** 2)
        self._hashes = math.ceil(-math.log2(error_rate))

    def _offsets(self, item: str) -> list[int]:
        digest = hashlib.shake_128(item.encode()).digest(8 * self._hashes)
        return [int.from_bytes(digest[at : at + 8]) % self._bits for at in range(0, len(digest), 8)]

    def add(self, item: str) -> None:
        settings = (word for offset in self._offsets(item) for word in ("SET", "u1", offset, 1))
        self._client.execute_command("BITFIELD", self._name, *settings)

    def __contains__(self, item: str) -> bool:
        """False is certain. True is wrong for about `error_rate` of the items that were never added."""
        questions = (word for offset in self._offsets(item) for word in ("GET", "u1", offset))
        return all(self._client.execute_command("BITFIELD_RO", self._name, *questions))


def cached(client: redis.Redis, database: Database, key: str) -> str:
    """Even "no such row" is cached, as an empty string. That does not help if each request has a new ID."""
    if (row := client.get(key)) is None:
        client.set(key, row := database.query(key) or "", ex=300)
    return row


# There are 100 users. A crawler asks for each of them, and for 1,000 that do not exist.

KEYS = [f"recipe:bloom:user:{number}" for number in range(1100)]
USERS = dict.fromkeys(KEYS[:100], "a user")


def crawl(client: redis.Redis, may_exist: Callable[[str], bool]) -> str:
    database = Database(USERS)
    found = sum(bool(may_exist(key) and cached(client, database, key)) for key in KEYS)
    return f"{found} users were found, with {len(database.queries)} queries"


def without(client: redis.Redis) -> str:
    return crawl(client, lambda _: True)


def with_filter(client: redis.Redis) -> str:
    known = BloomFilter(client, "recipe:bloom:filter", capacity=len(USERS))
    for key in USERS:
        known.add(key)
    return crawl(client, lambda key: key in known)


if __name__ == "__main__":
    main("bloom", {"without": without, "with": with_filter})
