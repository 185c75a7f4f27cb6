"""Two ways to let only one reader rebuild a hot key: a mutex, and an expiry time inside the value."""

import json
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import redis
from common import PATIENCE_SECONDS, Database, main, wait_until

TTL_SECONDS = 300
MUTEX_SECONDS = 60  # This must be longer than the query. It frees the mutex of a reader that has died.


def read_plainly(client: redis.Redis, database: Database, key: str) -> str:
    if (row := client.get(key)) is None:
        client.set(key, row := database.query(key) or "", ex=TTL_SECONDS)
    return row


def read_with_mutex(client: redis.Redis, database: Database, key: str) -> str:
    """The other readers wait, and get the new row."""
    if (row := client.get(key)) is not None:
        return row
    with client.lock(f"{key}:mutex", timeout=MUTEX_SECONDS, sleep=0.01):
        return read_plainly(client, database, key)  # The reader before this one may have rebuilt the key.


def read_with_logical_expiry(client: redis.Redis, database: Database, key: str) -> str:
    """The key has no TTL. The other readers get the old row at once, and wait only if there is none."""
    entry = json.loads(client.get(key) or "null")
    if entry and entry["fresh_until"] > time.time():
        return entry["row"]
    mutex = client.lock(f"{key}:mutex", timeout=MUTEX_SECONDS, sleep=0.01)
    if not mutex.acquire(blocking=not entry):
        return entry["row"]
    try:
        entry = json.loads(client.get(key) or "null")
        if not entry or entry["fresh_until"] <= time.time():
            entry = {"row": database.query(key), "fresh_until": time.time() + TTL_SECONDS}
            client.set(key, json.dumps(entry))
        return entry["row"]
    finally:
        mutex.release()


# Eight readers ask for a product at the moment when its cached price has expired.

KEY, READERS = "recipe:hot:product", 8


class InStep:
    """Is a client whose first GET returns only when all readers have had theirs."""

    def __init__(self, client: redis.Redis, barrier: threading.Barrier) -> None:
        self._client, self._barriers = client, [barrier]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    def get(self, key: str) -> str | None:
        value = self._client.get(key)
        if self._barriers:
            self._barriers.pop().wait(PATIENCE_SECONDS)
        return value


def rush(client: redis.Redis, read: Callable[..., str], answers_during_query: int = 0) -> str:
    database, barrier, answers = Database({KEY: "new"}), threading.Barrier(READERS), []
    database.during_query = lambda: wait_until(lambda: len(answers) >= answers_during_query)
    with ThreadPoolExecutor(READERS) as pool:
        list(pool.map(lambda _: answers.append(read(InStep(client, barrier), database, KEY)), range(READERS)))
    for _ in range(100):  # The key stays hot.
        read(client, database, KEY)
    return f"{len(database.queries)} of {READERS} readers queried, and {answers.count('old')} got the old row"


def with_logical_expiry(client: redis.Redis) -> str:
    client.set(KEY, json.dumps({"row": "old", "fresh_until": 0}))
    return rush(client, read_with_logical_expiry, answers_during_query=READERS - 1)


if __name__ == "__main__":
    ways = {
        "without": lambda client: rush(client, read_plainly),
        "mutex": lambda client: rush(client, read_with_mutex),
        "logical": with_logical_expiry,
    }
    main("hot", ways)
