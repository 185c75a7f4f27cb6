"""Compares what a command does besides its reply: what replicas get, and how many changes it counts."""

import shlex
import time

import pytest

from tests.server.families import EVERY_FAMILY
from tests.support.differential import SEED, STEPS, Chance, take_step
from tests.support.rdbserver import info, our_thread, wait_for
from tests.support.servers import REDIS_7_4, running
from tests.support.wire import Wire, as_bytes, read_reply

END = [b"publish", b"end", b"end"]


class Tapped(Wire):
    """Is a client and a replica at once. Keys expire only when a command finds them."""

    def __init__(self, server):
        super().__init__(server.socket)
        self.server, self.db, self.seen = server, None, []
        server("DEBUG", "SET-ACTIVE-EXPIRE", 0)
        server("CONFIG", "SET", "repl-diskless-sync", "no", "repl-ping-replica-period", 9999)
        self.replica = Wire(server.socket)
        self.replica.send("SYNC")
        header = next(line for line in self.replica.file if line.strip())
        self.replica.file.read(int(header[1:]))
        self.changes = self._changes()

    def close(self):
        self.replica.close()
        super().close()

    def _changes(self):
        return int(info(lambda _: self.server("INFO", "persistence"), "rdb_changes_since_last_save"))

    def side_effects(self):
        """Returns the number of changes, and the commands for replicas, since the last call."""
        before, self.changes, commands = self.changes, self._changes(), []
        self.server(*END)
        while (argv := read_reply(self.replica.file)) and (argv := [argv[0].lower(), *argv[1:]]) != END:
            if argv[0] == b"select":
                self.db = argv[1]
            elif argv[0] != b"ping":
                commands.append(argv if argv[0] in (b"multi", b"exec") else [self.db, *argv])
        return self.changes - before, commands


@pytest.fixture
def both():
    with our_thread() as ours, running(REDIS_7_4) as real, Tapped(ours) as a, Tapped(real) as b:
        yield a, b


def expire(clients, keys):
    for client in clients:
        for key in dict.fromkeys(keys):
            client("PEXPIRE", key, 1)
    time.sleep(0.003)  # A longer sleep would do no harm.
    for client in clients:
        client.side_effects()


def outline(commands):
    """Returns each command's database, name and first argument."""
    return [each[:3] for each in commands]


def is_logged_otherwise(argv, ours, real):
    """Tells the exceptions that differences.md lists. Redis can change a string without logging that."""
    name, words = as_bytes(argv[0]).lower(), [as_bytes(word).lower() for word in argv]
    if name == b"pfadd" or (name == b"bitfield" and b"fail" in words):
        return ours[0] > real[0] == 0
    logs_more = name in (b"xreadgroup", b"xclaim", b"xautoclaim") or (name == b"sort" and b"store" in words)
    return logs_more and ours[0] == real[0]


def test_every_command_counts_and_replicates_as_in_redis(both):
    ours, real = both
    chance, history = Chance(SEED), []

    def compare(argv):
        a, b = ((changes, outline(commands)) for changes, commands in map(Tapped.side_effects, both))
        assert a == b or is_logged_otherwise(argv, a, b), history[-1]

    for _ in range(STEPS // 2):
        step, expired = chance.choice(EVERY_FAMILY)(chance), []
        if chance.random() < 0.1 and step.argv[0] not in ("RANDOMKEY", "SCAN"):
            named = [word for word in step.argv[1:] if as_bytes(word).count(b":") == 1]
            expire(both, expired := [key for key in named or chance.keys("set") if chance.random() < 0.7])
        take_step(step, chance, ours, real, ours.server.effects, history, compare)
        for client in both if step.mirror or expired else ():
            client("EXISTS", "none", *expired)
            client.side_effects()


@pytest.mark.parametrize(
    "commands",
    [
        "MGET a b",
        "KEYS *",
        "SCAN 0",
        "RANDOMKEY",
        "MULTI; SCAN 0; EXEC",
        "MULTI; RANDOMKEY; EXEC",
        "MULTI; GET a; EXEC",
        "MULTI; INCR a; EXEC",
        "EVAL \"return redis.call('scan', 0)\" 0",
        "WATCH a; MULTI; EXEC",
        "FLUSHALL; FLUSHALL; FLUSHDB",
        "DEBUG SET-ACTIVE-EXPIRE 1",
    ],
)
def test_expired_keys_are_deleted_in_the_same_transactions(both, commands):
    def outcome(client):
        client("MSET", "a", 1, "b", 2)
        expire([client], "ab")
        replies = [client(*shlex.split(command)) for command in commands.split(";")]
        wait_for(lambda: "DEBUG" not in commands or not client("DBSIZE"))
        changes, logged = client.side_effects()
        return replies, changes, [each[:2] for each in logged], client("DBSIZE")

    assert outcome(both[0]) == outcome(both[1])
