"""TTLs with a random part, so that keys which are written together do not expire together."""

import random
from bisect import bisect_left
from collections.abc import Callable

import redis
from common import main


def jittered(seconds: int, chance: random.Random, share: float = 0.2) -> int:
    """Only shortens the TTL, so that no row is served for longer than `seconds`."""
    return seconds - chance.randint(0, int(seconds * share))


# A job fills the cache with 1,000 products, each for an hour.

KEYS = [f"recipe:jitter:product:{number}" for number in range(1000)]


def warm_up(client: redis.Redis, ttl: Callable[[], int]) -> str:
    with client.pipeline() as batch:
        for key in KEYS:
            batch.set(key, "a product", ex=ttl())
        for key in KEYS:
            batch.ttl(key)
        ttls = sorted(batch.execute()[len(KEYS) :])
    worst = max(bisect_left(ttls, each + 5) - at for at, each in enumerate(ttls))
    return f"up to {worst} of {len(KEYS)} keys expire within five seconds"


def with_jitter(client: redis.Redis) -> str:
    chance = random.Random(1)  # An application would give no seed.
    return warm_up(client, lambda: jittered(3600, chance))


if __name__ == "__main__":
    main("jitter", {"without": lambda client: warm_up(client, lambda: 3600), "with": with_jitter})
