"""A re-entrant lock with a watchdog. It uses Redisson's key and channel, so the two exclude each other."""

import threading
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import redis
from common import main, wait_until

# The lock is a hash. Its one field names the owner, and counts how often the owner has entered.
ENTER = """
local lock, owner, lease = KEYS[1], ARGV[1], ARGV[2]
if redis.call('hlen', lock) > redis.call('hexists', lock, owner) then return 0 end
local depth = redis.call('hincrby', lock, owner, 1)
redis.call('pexpire', lock, lease)
return depth"""
RENEW = """
local lock, owner, lease = KEYS[1], ARGV[1], ARGV[2]
return redis.call('hexists', lock, owner) == 1 and redis.call('pexpire', lock, lease)"""
LEAVE = """
local lock, owner, channel = KEYS[1], ARGV[1], ARGV[2]
local depth = tonumber(redis.call('hget', lock, owner))
if not depth then return -1 end
if depth > 1 then return redis.call('hincrby', lock, owner, -1) end
redis.call('del', lock)
redis.call('publish', channel, 0)
return 0"""


class LockLost(Exception):
    """The lease ran out, so somebody else may have held the lock meanwhile."""


class Lock:
    """Each object is one owner, so give each thread its own."""

    def __init__(
        self, client: redis.Redis, name: str, lease_ms: int = 30_000, renew_every_ms: int | None = None
    ) -> None:
        self._client, self._name, self._owner = client, name, uuid.uuid4().hex
        self._lease_ms, self._renew_every_ms = lease_ms, renew_every_ms or lease_ms // 3
        self._channel = f"redisson_lock__channel:{{{name}}}"
        self._released, self._depth = threading.Event(), 0

    def try_acquire(self) -> bool:
        depth = self._client.eval(ENTER, 1, self._name, self._owner, self._lease_ms)
        if depth == 1:
            self._released.set()  # This ends the watchdog of a lease that was lost.
            self._released = threading.Event()
            threading.Thread(target=self._watch, args=[self._released], daemon=True).start()
        self._depth += bool(depth)
        return bool(depth)

    def __enter__(self) -> None:
        if self.try_acquire():
            return
        with self._client.pubsub() as releases:
            releases.subscribe(self._channel)
            while not self.try_acquire():
                releases.get_message(timeout=1)  # A lease that runs out sends no message.

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:  # Even if the server cannot be reached now, the lease must end.
            self._released.set()
        if self._client.eval(LEAVE, 1, self._name, self._owner, self._channel) != self._depth:
            raise LockLost(self._name)

    def _watch(self, released: threading.Event) -> None:
        """Renews the lease for as long as this process lives and holds the lock."""
        while not released.wait(self._renew_every_ms / 1000):
            with suppress(redis.ConnectionError, redis.TimeoutError):
                if not self._client.eval(RENEW, 1, self._name, self._owner, self._lease_ms):
                    return


# Two workers each sell one of ten items. The first is slow: its work takes 40 seconds, and its lease 30.

LOCK, STOCK = "recipe:lock:lock", "recipe:lock:stock"


def sell_one(client: redis.Redis, work: Callable[[], object] = lambda: None) -> None:
    stock = int(client.get(STOCK))
    work()
    client.set(STOCK, stock - 1)


def pass_ten_seconds(client: redis.Redis) -> None:
    """Shortens the lease, so that the example need not wait."""
    client.eval("redis.call('pexpire', KEYS[1], redis.call('pttl', KEYS[1]) - 10000)", 1, LOCK)


def without(client: redis.Redis) -> str:
    def slow_work() -> None:
        for _ in range(4):
            pass_ten_seconds(client)
        if client.set(LOCK, "second", nx=True, px=30_000):
            sell_one(client)

    client.set(STOCK, 10)
    if client.set(LOCK, "first", nx=True, px=30_000):
        sell_one(client, slow_work)
        client.delete(LOCK)
    return f"2 of 10 items were sold, and the stock is {client.get(STOCK)}"


def with_watchdog(client: redis.Redis) -> str:
    def second_worker() -> None:
        with Lock(client, LOCK):
            sell_one(client)

    def slow_work() -> None:
        for _ in range(4):
            pass_ten_seconds(client)
            wait_until(lambda: client.pttl(LOCK) > 20_000)
        pool.submit(second_worker)
        wait_until(lambda: client.pubsub_channels(f"*{LOCK}*"))  # The second worker is now waiting.

    client.set(STOCK, 10)
    lock = Lock(client, LOCK, renew_every_ms=10)
    with ThreadPoolExecutor() as pool, lock, lock:  # The owner can enter again.
        sell_one(client, slow_work)
    return f"2 of 10 items were sold, and the stock is {client.get(STOCK)}"


if __name__ == "__main__":
    main("lock", {"without": without, "with": with_watchdog})
