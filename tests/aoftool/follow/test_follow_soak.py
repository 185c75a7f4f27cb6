"""`follow` under failovers, restarts and lag. Each moment that the archive accepts must be right.

`SEED=7 ROUNDS=10` explores further.
"""

import os
import random
from contextlib import ExitStack

import pytest

from tests.support.following import following, now_ms, pass_ms, recovered
from tests.support.live import serving
from tests.support.programs import aoftool
from tests.support.proxy import proxied
from tests.support.rdbserver import info, wait_for
from tests.support.sentinels import watching
from tests.support.servers import REDIS_7_4, VALKEY_9_1

SEED, ROUNDS = int(os.environ.get("SEED", 1)), int(os.environ.get("ROUNDS", 1))
LONGEST_LAG_MS = 100


class Soak:
    """Runs two servers. The other server and Sentinel know each one only through its proxy."""

    def __init__(self, release, archive, stack):
        self.chance, self.archive, self.history, self.count = random.Random(SEED), archive, [], 0
        self.master, self.replica = self.servers = [stack.enter_context(serving(release)) for _ in "ab"]
        for server in self.servers:
            server.proxy = stack.enter_context(proxied(server))
            self.announce(server)
        self.replica("REPLICAOF", "127.0.0.1", self.master.proxy.port)
        self.sentinel = stack.enter_context(watching(release, self.master.proxy.port))
        # Lag must not count as an outage.
        self.sentinel("SENTINEL", "SET", "main", "down-after-milliseconds", 60_000)
        self.followers = stack.enter_context(ExitStack())
        self.note(0)
        self.restart_follower()
        self.follower.catch_up(self.master)

    def announce(self, server):
        server(
            "CONFIG", "SET", "replica-announce-ip", "127.0.0.1", "replica-announce-port", server.proxy.port
        )

    def note(self, since_ms):
        """The master has held its present value since some moment between that one and now."""
        self.history.append((since_ms, now_ms(), (self.master("GET", "n") or b"").decode()))

    def write(self, times=12):
        for _ in range(times):
            self.count, since_ms = self.count + 1, now_ms()
            self.master("MSET", "n", self.count, "filler", "x" * self.chance.choice((10, 3000)))
            self.note(since_ms)
            pass_ms(self.chance.choice((1, 20, 20, 250)))

    def restart_follower(self):
        self.followers.close()
        self.write(3)
        self.follower = self.followers.enter_context(
            following(self.sentinel.url, self.archive, "--sentinel", "main")
        )

    def delay(self):
        self.master.proxy.delay = self.chance.choice((0.02, 0.2, 0.7))
        self.write()
        self.master.proxy.delay = 0

    def throttle(self):
        self.master.proxy.rate = self.chance.choice((7000, 14_000))
        self.write()
        self.master.proxy.rate = None

    def cut(self):
        self.master.proxy.cut()

    def restart_master(self):
        self.master("SAVE")
        self.write(3)
        since_ms = now_ms()
        self.master.crash_and_recover()
        self.note(since_ms)
        self.announce(self.master)

    def fail_over(self):
        wait_for(lambda: info(self.replica, "master_link_status") == "up")
        self.sentinel.fail_over(self.replica.proxy.port)
        since_ms = now_ms()
        wait_for(lambda: self.replica.role() == b"master")
        if self.chance.random() < 0.5:
            self.master("SET", "n", "written to the replaced master")
        self.master, self.replica = self.replica, self.master
        self.note(since_ms)
        self.write()
        wait_for(lambda: self.replica.role() == b"slave")

    def held_between(self, first_ms, last_ms):
        ends = [until for _, until, _ in self.history[1:]] + [last_ms]
        spans = zip(self.history, ends, strict=True)
        return {value for (since, _, value), end in spans if since <= last_ms and end >= first_ms}


@pytest.mark.parametrize("release", [REDIS_7_4, VALKEY_9_1], ids=str)
def test_every_accepted_moment_is_what_the_server_held(release, tmp_path):
    with ExitStack() as stack:
        soak = Soak(release, tmp_path / "archive", stack)
        faults = [
            soak.delay,
            soak.throttle,
            soak.cut,
            soak.restart_follower,
            soak.restart_master,
            soak.fail_over,
        ]
        for fault in soak.chance.sample(faults * ROUNDS, len(faults) * ROUNDS):
            fault()
            soak.write(4)
            if soak.chance.random() < 0.7:
                soak.follower.catch_up(soak.master)
            soak.write(6)
        soak.follower.catch_up(soak.master)
        soak.follower.stop()
    aoftool("verify", soak.archive)
    moments = [until + later for _, until, _ in soak.history for later in (1, 15, 130)]
    answers = {moment: found for moment in moments if (found := recovered(soak.archive, moment)) is not None}
    for moment, found in answers.items():
        assert found.get("n", "") in soak.held_between(moment - LONGEST_LAG_MS, moment), moment
    assert len(moments) / 5 < len(answers) < len(moments)
