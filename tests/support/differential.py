"""Sends the same random commands to rdbserver and to a real server, and compares replies, data and logs.

A family is a function from a `Chance` to one `Step`; those in tests/server/families cover every command.
"""

import copy
import os
import random
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

from tests.support.handmade import YEAR_2100
from tests.support.oracle import assert_same, held_by, without, without_unused_idempotency
from tests.support.rdbserver import our_thread, wait_for
from tests.support.servers import REDIS_7_4, running
from tests.support.wire import Typed, Wire, as_bytes, is_error, request

STEPS = int(os.environ.get("STEPS", "6000"))
SEED = int(os.environ.get("SEED", "0"))

TYPES = ["string", "list", "set", "zset", "hash", "stream"]
JUNK = [
    b"",
    b"x",
    b" 1",
    b"1 ",
    b"+1",
    b"01",
    b"-0",
    b"1.5",
    b"nan",
    b"inf",
    b"-inf",
    b"1e400",
    b"0x10",
    b"(1",
    b"[a",
]
JUNK += [0, -1, 1, 2**31, 2**63 - 1, -(2**63), 2**63, 2**64, "NX", "XX", "COUNT", "LIMIT", "a\r\nb"]


def exact(reply):
    return reply


def unordered(reply, width=1):
    """Sorts an array, set or map whose order means nothing. Groups of `width` items stay together."""
    if isinstance(reply, Typed):
        is_aggregate = isinstance(reply.value, list)
        return (
            Typed(reply.mark, unordered(reply.value, 2 if reply.mark == "%" else 1))
            if is_aggregate
            else reply
        )
    if not isinstance(reply, list):
        return reply
    return sorted((reply[at : at + width] for at in range(0, len(reply), width)), key=repr)


def unordered_pairs(reply):
    return unordered(reply, 2)


def shape(reply):
    """A reply that depends on chance or on the clock must still agree in errors, nulls, types and lengths."""
    if isinstance(reply, Typed):
        return reply if reply.mark in "-+" or reply.value is None else Typed(reply.mark, shape(reply.value))
    if isinstance(reply, list):
        return [shape(item) for item in reply]
    return reply if isinstance(reply, int) and reply < 0 else type(reply)


class Step(NamedTuple):
    argv: list
    compare: Callable = exact  # This is applied to both replies.
    # For an effect that depends on chance or on the clock. "after": both servers run the command, and then
    # Redis gets our logged effects too. "instead": Redis gets only those, and the reply is not compared.
    mirror: str | None = None
    garbles: bool = True  # This is False if a garbled form could block, or take all the memory.
    in_transaction: bool = False  # A blocking command does not block in a transaction.


class Chance(random.Random):
    def key(self, prefix):
        """Returns one of the family's own few keys, or now and then a key of any type."""
        prefix = prefix if self.random() < 0.93 else self.choice(TYPES)
        return f"{prefix}:{self.randrange(4)}"

    def keys(self, prefix, most=3):
        return [self.key(prefix) for _ in range(self.randint(1, most))]

    def word(self):
        return self.choice([*"abcdefgh", "", 1, 2, 3, -7, 300, b"\xff\x00", "long" * 20])

    def words(self, most=4):
        return [self.word() for _ in range(self.randint(1, most))]

    def index(self):
        return self.randint(-8, 8) if self.random() < 0.9 else self.choice([-(2**63), 2**63 - 1, 100, -100])

    def maybe(self, *words, odds=0.3):
        return list(words) if self.random() < odds else []

    def some(self, *options):
        """A few of the options, in any order. Each is a word, or a list of a word and its operands."""
        chosen = self.sample(options, min(self.choice([0, 1, 1, 2, 3]), len(options)))
        return [word for option in chosen for word in (option if isinstance(option, list) else [option])]

    def deadline_ms(self):
        return YEAR_2100 + self.randrange(5) * 1499 if self.random() < 0.9 else self.choice([1, 1000])

    def garbled(self, argv):
        argv, at = list(argv), self.randint(1, len(argv))
        argv[at : at + self.choice([0, 1, 1])] = self.choice([[], [self.choice(JUNK)], [self.choice(JUNK)]])
        return argv


def check_family(*families, release=REDIS_7_4, protocol=2, steps=STEPS, **settings):
    chance = Chance(SEED + protocol)
    with running(release, **settings) as redis, our_thread(**settings) as rdbserver:
        with Wire(redis.socket) as real, Wire(rdbserver.socket) as ours:
            greetings = shape(ours("HELLO", protocol)), shape(real("HELLO", protocol))
            # Later versions also list their modules.
            assert release is not REDIS_7_4 or greetings[0] == greetings[1]
            history = []
            for _ in range(steps):
                take_step(chance.choice(families)(chance), chance, ours, real, rdbserver.effects, history)
        # The two servers delivered stream entries at different moments; a replay must keep even those.
        data = _comparable(rdbserver)
        assert_same(_timeless(data), _timeless(_comparable(redis)))
        # Valkey's digest leaves out the deadlines of fields, and Redis's would take years over a vast array.
        if release.family == "redis" and not any(map(_is_vast, data.values())):
            # A digest includes the expired keys that its server has yet to delete.
            wait_for(lambda: rdbserver("DEBUG", "DIGEST") == redis("DEBUG", "DIGEST"))
    with running(release, log=_as_log(rdbserver.effects), appendonly="yes") as replayed:
        assert_same(_comparable(replayed), data)


def _comparable(server):
    return without_unused_idempotency(without(held_by(server), "seen_at_ms"))


def _is_vast(key):
    return key["type"] == "array" and max(key["value"]) > 2**16


def take_step(step, chance, ours, real, effects, history, compare_more=lambda argv: None):
    """`compare_more` is called once both servers have run the command."""
    argv = chance.garbled(step.argv) if step.garbles and chance.random() < 0.15 else step.argv
    history.append(" ".join(repr(as_bytes(word))[2:-1][:200] for word in argv))
    logged = len(effects)
    reply = _ask(ours, argv, step)
    if step.mirror != "instead" or is_error(reply):
        if as_bytes(argv[0]).lower().startswith(b"sort"):
            # After any command reads a number that is out of range, Redis's SORT fails until the next.
            real("ZADD", "missing", "XX", 1, "member")
        expected = _ask(real, argv, step)
        assert step.compare(reply) == step.compare(expected), _story(history, argv, reply, expected)
        compare_more(argv)
    for _, effect in chain.from_iterable(effects[logged:]) if step.mirror else ():
        assert not is_error(real(*effect)), effect
    if (
        step.mirror and len(argv) > 1
    ):  # A key that was given a past expiry time goes now, and not when each server notices.
        assert ours("EXISTS", argv[1]) == real("EXISTS", argv[1])


def _timeless(dataset):
    dataset = copy.deepcopy(dataset)
    for key in dataset.values():
        for group in key.get("groups", {}).values():
            group["pending"] = {id: (owner, count) for id, (owner, _, count) in group["pending"].items()}
    return dataset


def _as_log(effects):
    commands = (each for together in effects for db, argv in together for each in (("SELECT", db), argv))
    return b"".join(request(*command) for command in commands)


def _ask(server, argv, step):
    return [server("MULTI"), server(*argv), server("EXEC")] if step.in_transaction else server(*argv)


def _story(history, argv, reply, expected):
    names = {as_bytes(word).decode("latin-1") for word in argv[1:] if b":" in as_bytes(word)}
    earlier = [line for line in history[:-1] if names & set(line.split())][-15:]
    return "\n".join(
        [*earlier, f"step {len(history)}: {history[-1]}", f"ours: {reply}"[:2000], f"real: {expected}"[:2000]]
    )
