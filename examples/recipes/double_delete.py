"""Deletes a cached row twice: before the write, and again when every reader of the old row has finished."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import redis
from common import PATIENCE_SECONDS, Database, main

DELAY_SECONDS = 2  # This must be longer than the slowest query, plus the lag of the database's replicas.
DUE = "recipe:double:due"  # The second deletions wait in the server, so they outlive the writer.


def read(client: redis.Redis, database: Database, key: str) -> str:
    if (row := client.get(key)) is None:
        client.set(key, row := database.query(key) or "", ex=3600)
    return row


def write_and_delete_once(client: redis.Redis, database: Database, key: str, row: str) -> None:
    client.delete(key)
    database.update(key, row)


def write_and_delete_twice(client: redis.Redis, database: Database, key: str, row: str) -> None:
    write_and_delete_once(client, database, key, row)
    client.zadd(DUE, {key: time.time() + DELAY_SECONDS}, gt=True)


def delete_due(client: redis.Redis, now: float) -> None:
    """A worker calls this every second. WATCH keeps a deletion that a new write has just postponed."""

    def attempt(transaction: redis.client.Pipeline) -> None:
        if keys := transaction.zrangebyscore(DUE, "-inf", now):
            transaction.multi()
            transaction.delete(*keys).zrem(DUE, *keys)

    client.transaction(attempt, DUE)


# A writer has deleted the cached price. Before its update commits, a reader caches the old price again.

KEY = "recipe:double:price"


def race(client: redis.Redis, write: Callable[[redis.Redis, Database, str, str], None]) -> str:
    database, has_deleted, has_read = Database({KEY: "old"}), threading.Event(), threading.Event()
    database.during_update = lambda: (has_deleted.set(), has_read.wait(PATIENCE_SECONDS))
    read(client, database, KEY)
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write, client, database, KEY, "new")
        has_deleted.wait(PATIENCE_SECONDS)
        read(client, database, KEY)
        has_read.set()
        writer.result()
    delete_due(client, time.time() + DELAY_SECONDS + 1)
    cached = read(client, database, KEY)
    return f"the database has the {database.rows[KEY]} price, and readers get the {cached} one"


if __name__ == "__main__":
    ways = {
        "without": lambda client: race(client, write_and_delete_once),
        "with": lambda client: race(client, write_and_delete_twice),
    }
    main("double", ways)
