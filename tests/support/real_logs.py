"""Has a real server write a log of every write command that it has, and says what that log holds."""

import shutil
import tempfile
import time
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path

from tests.server.families import EVERY_FAMILY, REDIS_8_FAMILIES, VALKEY_9_FAMILIES
from tests.server.families.brief_lives import LONGEST_MS, brief_lives
from tests.server.families.later_options import later_hashes, later_strings
from tests.server.families.later_streams import later_streams
from tests.server.families.sorted_sets import sorted_sets
from tests.server.families.streams import streams
from tests.support.differential import SEED, STEPS, Chance
from tests.support.oracle import assert_same, held_by, without, without_unused_idempotency
from tests.support.rdbserver import wait_for, wait_for_children
from tests.support.servers import REDIS_6_2, REDIS_8_6, VALKEY_9_0, free_port, running
from tests.support.wire import NULL, Wire, as_bytes, is_error

# Vector sets are a module's, and slots need a cluster.
NOT_IN_THE_WORKLOAD = {"vadd", "vrem", "vsetattr", "trimslots", "cluster|flushslot"}

# Old servers never finish drawing -2**63 random members.
NEVER_DRAWN = ("FLUSHALL", "SELECT", "PFSELFTEST", "HRANDFIELD", "SRANDMEMBER", "ZRANDMEMBER")

HSETEX_WORDS = (b"fnx", b"fxx", b"nx", b"xx", b"fields")  # Valkey takes a key of such a name for an option.

# This database holds copies of keys, so that a mistake shows even if its key is overwritten later.
KEPT_DB = 9
RELATIVE_RESTORE_MS = 10**10  # The keys family sends this TTL.
HOUR_MS = 3_600_000

RUN_EACH = """
local at = 1
while at <= #ARGV do
    local last = at + ARGV[at]
    redis.pcall(unpack(ARGV, at + 1, last))
    at = last + 1
end"""
LIBRARY = f"#!lua name=workload\nredis.register_function('run_each', function(_, ARGV) {RUN_EACH} end)"


class RewriteCrashed(Exception):
    """Valkey 9's child has a segmentation fault in a few runs of a hundred, depending on timing."""


def write_log(release, directory, **options):
    """Leaves a log in `directory`, and returns what the same server holds after loading it."""
    for _ in range(4):
        with suppress(RewriteCrashed):
            return _write_log(release, directory, **options)
        shutil.rmtree(directory)
        directory.mkdir()
    return _write_log(release, directory, **options)


def _write_log(release, directory, *, seed=SEED, steps=STEPS, rewrites=True, **settings):
    settings = {"auto_aof_rewrite_percentage": 0, "hz": 200} | settings
    with (
        running(release, dir=directory, appendonly="yes", **settings) as server,
        running(release, port=(port := free_port()), bind="127.0.0.1"),
        Wire(server.socket) as client,
        Wire(server.socket) as waiter,
    ):
        workload = _Workload(server, client, waiter, port, Chance(seed))
        workload.run(steps // 20)
        workload.send("FLUSHALL")
        workload.run(steps // 3)
        if rewrites:
            if settings.get("aof_use_rdb_preamble") == "no":
                workload.avoid_what_a_text_base_loses()
            workload.run_during_a_rewrite()
            workload.unsent = workload.writes - {"flushall"}
        workload.run(steps * 2 // 3)
        workload.run_until_every_write_is_sent()
        last_brief_deadline = time.time() + LONGEST_MS / 1000
        wait_for(lambda: time.time() > last_brief_deadline)
        client.send("SHUTDOWN", "NOSAVE")
        assert server.process.wait(30) == 0
    return held_after_loading(release, directory)


def run_workload(server, steps, *, leaves_out=()):
    """At the end every brief TTL has run out.

    Unless families are left out, every write command has been sent.
    """
    with (
        running(server.release, port=(port := free_port()), bind="127.0.0.1"),
        Wire(server.socket) as client,
        Wire(server.socket) as waiter,
    ):
        workload = _Workload(server, client, waiter, port, Chance(SEED))
        workload.families = [each for each in workload.families if each not in leaves_out]
        workload.send("FLUSHALL")
        workload.run(steps)
        if not leaves_out:
            workload.run_until_every_write_is_sent()
    last_brief_deadline = time.time() + LONGEST_MS / 1000
    wait_for(lambda: time.time() > last_brief_deadline)


def write_cluster_logs(release, parent):
    """Two nodes pass slots to and fro. Returns the directory of each one's log, with what the node held."""
    with ExitStack() as stack:
        nodes = {}
        for directory in (parent / "first", parent / "second"):
            directory.mkdir()
            ports = {"port": free_port(), "cluster_port": free_port()}
            settings = {
                "cluster_enabled": "yes",
                "bind": "127.0.0.1",
                "appendonly": "yes",
                "appendfsync": "always",
            }
            settings |= {"cluster_databases": 2} if release.family == "valkey" else {}
            nodes[directory] = stack.enter_context(running(release, dir=directory, **ports, **settings))
        first, second = nodes.values()
        first("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        first("CLUSTER", "MEET", "127.0.0.1", *ports.values())
        wait_for(lambda: all(b"cluster_state:ok" in node("CLUSTER", "INFO") for node in nodes.values()))
        for db in (1, 0) if release.family == "valkey" else (0,):
            first("SELECT", db)
            for number in range(1000):
                first("RPUSH", f"key {number}" if number % 3 else f"{{{number % 50}}} tagged {number}", db)
        _move_slots(first, second, 100, 4000, 9000, 12000)
        _move_slots(second, first, 3000, 4000)
        if release.family == "valkey":
            for key in first("KEYS", "*")[:5]:
                first("CLUSTER", "FLUSHSLOT", first("CLUSTER", "KEYSLOT", key), "SYNC")
                first("RPUSH", key, "again")
        return {directory: held_by(node) for directory, node in nodes.items()}


def _move_slots(source, destination, *ends):
    def count(node):
        return sum(node("CLUSTER", "COUNTKEYSINSLOT", slot) for slot in slots)

    def has_them(node):
        owners = (owner[2] for start, end, owner, *_ in node("CLUSTER", "SLOTS") if start <= ends[0] <= end)
        return list(owners) == [name]

    slots = [slot for start, end in zip(ends[::2], ends[1::2], strict=True) for slot in range(start, end + 1)]
    name, moving = destination("CLUSTER", "MYID"), count(source)
    if source.release.family == "valkey":
        source("CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", *ends, "NODE", name)
    else:
        destination("CLUSTER", "MIGRATION", "IMPORT", *ends)
    wait_for(lambda: has_them(source) and has_them(destination))
    wait_for(lambda: (count(source), count(destination)) == (0, moving))


def held_after_loading(release, directory):
    """Loads a copy, so that the AOF stays as it is."""
    with tempfile.TemporaryDirectory(prefix="rdbkit-") as parent:
        copy = shutil.copytree(directory, Path(parent) / "data")
        with running(release, dir=copy, appendonly="yes") as server:
            return held_by(server)


def assert_same_replay(replayed, expected, release):
    """Both are in the shape of `held_by`. Only what a replay makes anew, or `release` lacks, may differ."""
    assert_same(_comparable(replayed, release), _comparable(expected, release))


def _comparable(dataset, release):
    dataset = without_unused_idempotency(without(dataset, "seen_at_ms"))
    if release is not REDIS_6_2:
        return dataset
    for key in dataset.values():  # Redis 6.2 logs RESTORE with a relative TTL.
        if abs((key["expires_at_ms"] or 0) - time.time() * 1000 - RELATIVE_RESTORE_MS) < HOUR_MS:
            key["expires_at_ms"] = "counted from the load"
    return without(dataset, "counters")


def _commands_of(server, flag):
    entries = server("COMMAND")
    entries += [sub for entry in entries for subcommands in entry[9:] for sub in subcommands]
    return {entry[0].decode().lower() for entry in entries if flag in entry[2]}


def _names(argv):
    """Gives the name as COMMAND has it, whether or not it is a subcommand."""
    words = [as_bytes(word).decode("latin-1").lower() for word in argv[:2]]
    return {words[0], "|".join(words)}


def _families_for(release):
    families = [*EVERY_FAMILY, brief_lives, brief_lives, streams, streams, streams, sorted_sets]
    if release.family == "valkey":
        return [*families, *VALKEY_9_FAMILIES, later_hashes, later_strings]
    return (
        [*families, *REDIS_8_FAMILIES, later_streams, later_streams]
        if release.version >= (8, 0)
        else families
    )


class _Workload:
    """`unsent` has the write commands that have yet to succeed."""

    def __init__(self, server, client, waiter, other_port, chance):
        self.server, self.client, self.waiter = server, client, waiter
        self.other_port, self.r, self.families = other_port, chance, _families_for(server.release)
        self.writes = _commands_of(server, b"write") - NOT_IN_THE_WORKLOAD
        self.reads = _commands_of(server, b"readonly")
        self.unsent, self.db, self.copies = set(self.writes), 0, 0
        self.producer_suffix = ""

    def run(self, steps):
        odds = {self.alone: 85, self.in_transaction: 5, self.in_script: 5, self.woken: 1, self.moving: 2}
        for act in self.r.choices(list(odds), list(odds.values()), k=steps):
            following = self.r.getrandbits(64)
            act()
            self.r.seed(following)  # A reply that depends on timing must not change all later steps.

    def run_during_a_rewrite(self):
        self.server("BGREWRITEAOF")
        self.run(100)
        wait_for_children(self.server)
        if b"aof_last_bgrewrite_status:ok" not in self.server("INFO", "persistence"):
            raise RewriteCrashed

    def run_until_every_write_is_sent(self):
        for _ in range(1000):
            if not self.unsent:
                return
            self.run(10)
            self.moving()
            for step in (self.draw() for _ in range(100)):
                if _names(step.argv) & self.unsent:
                    self.in_transaction(step)
        raise AssertionError(f"these never succeeded: {self.unsent}")

    def avoid_what_a_text_base_loses(self):
        """A base of commands has nothing that refers to a deleted entry.

        So before Redis 7.2 a consumer can vanish, and Redis 8 adds a repeated entry whose record is gone.
        """
        self.producer_suffix = " after the base"
        for db in range(16) if not self.server.release.since((7, 2), valkey=True) else ():
            self.server("SELECT", db)
            for key in self.server("SCAN", 0, "TYPE", "stream", "COUNT", 10**7)[1]:
                for group in (fields[1] for fields in self.server("XINFO", "GROUPS", key)):
                    for id, *_ in self.server("XPENDING", key, group, "-", "+", 10**7):
                        if not self.server("XRANGE", key, id, id):
                            self.server("XACK", key, group, id)

    def send(self, *argv):
        return self.note(argv, self.client(*argv))

    def note(self, argv, reply):
        if not is_error(reply):
            self.unsent -= _names(argv)
        return reply

    def draw(self, *, is_next=False):
        """Draws a write, and now and then a garbled one, since servers differ in what they accept."""
        while True:
            step = self.r.choice(self.families)(self.r)
            if _names(step.argv) & self.reads and self.r.random() < 0.8:
                continue
            if step.argv[0] == "XADD" and step.argv[3] in ("IDMP", "IDMPAUTO"):
                step.argv[4] += self.producer_suffix
            if step.garbles and self.r.random() < 0.1:
                step = step._replace(argv=self.r.garbled(step.argv))
            if step.argv[0] not in NEVER_DRAWN and not self.is_mishandled(step.argv, is_next):
                return step

    def is_mishandled(self, argv, is_next):
        """Says whether the real server mishandles the command.

        A fault that depends on the data can be known only for the command that runs next.
        """
        release, name = self.server.release, argv[0]
        # Each server accepts different corrupt values.
        if name == "SET" and as_bytes(argv[2]).startswith(b"HYLL"):
            return True
        if name == "SORT" and {"BY", "ALPHA", "STORE"} <= {*argv} and str(argv[1]).startswith("sortset"):
            return True  # The order of ties can differ from one load to the next.
        if release is REDIS_6_2 and name == "SORT":  # The server sends no reply if LIMIT overflows.
            return any(isinstance(word, int) and abs(word) >= 2**31 for word in argv)
        if release is REDIS_6_2 and name == "ZRANGESTORE":  # The server crashes if the first member is long.
            return not is_next or self.client("ZSCORE", argv[2], "long" * 20) != NULL
        if release is REDIS_8_6 and name == "HSETEX":  # The server crashes if a field is named twice.
            return len(set(map(str, argv))) < len(argv)
        # The server sends half a reply for a key of another type.
        if release is VALKEY_9_0 and name == "HPERSIST":
            return not is_next or self.client("TYPE", argv[1]).value != b"hash"
        # The server logs this in a form that it refuses on replay.
        if release.family == "valkey" and name == "HSETEX":
            return argv.count("exat") > 1 or as_bytes(argv[1]).lower() in HSETEX_WORDS
        # The server mishandles a negative offset if the set is large.
        if release.family == "valkey" and name == "ZRANGESTORE":
            return any(word == "LIMIT" and str(offset).startswith("-") for word, offset in pairwise(argv))
        return False

    def alone(self):
        step = self.draw(is_next=True)
        keys = [word for word in step.argv[1:4] if isinstance(word, str) and ":" in word]
        # Any timeout can mean "for ever" to some server.
        if step.argv[0].startswith(("BL", "BR", "BZ", "XREAD")):
            self.in_transaction(step)
        elif is_error(reply := self.send(*step.argv)):
            if reply.value.startswith(b"WRONGTYPE") and keys and self.r.random() < 0.3:
                self.send("DEL", keys[0])  # Otherwise a key of another type would keep this family idle.
            return
        if keys and self.r.random() < 0.2:
            self.copies += 1
            self.send("COPY", keys[0], f"{keys[0]} copy {self.copies}", "DB", KEPT_DB)

    def in_transaction(self, *steps):
        commands = [step.argv for step in steps or [self.draw() for _ in range(self.r.randint(1, 5))]]
        self.client("MULTI")
        for argv in commands:
            self.client(*argv)
        if isinstance(replies := self.client("EXEC"), list):
            for argv, reply in zip(commands, replies, strict=True):
                self.note(argv, reply)

    def in_script(self):
        commands = [self.draw().argv for _ in range(self.r.randint(1, 4))]
        commands.insert(self.r.randrange(len(commands)), ["SELECT", self.r.choice([self.db, 1])])
        words = [word for argv in commands for word in (len(argv), *argv)]
        ways = [["EVAL", RUN_EACH], ["EVALSHA", self.client("SCRIPT", "LOAD", RUN_EACH)]]
        if self.server.release.has_functions and self.r.random() < 0.3:
            self.send("FUNCTION", "LOAD", "REPLACE", LIBRARY)
            ways = [["FCALL", "run_each"]]
        assert not is_error(reply := self.send(*self.r.choice(ways), 0, *words)), reply

    def woken(self):
        r, key = self.r, f"awaited:{self.r.random()}"
        push, add = ["RPUSH", key, *r.words()], ["ZADD", key, 1, "a", 2, "b", 3, "c"]
        reading = ["GROUP", "g", "ann", "BLOCK", 0, *r.maybe("NOACK"), "STREAMS", key, ">"]
        cases = [
            ([r.choice(["BLPOP", "BRPOP"]), key, 0], push),
            (["BRPOPLPUSH", key, "awaited:list", 0], push),
            (["BLMOVE", key, "awaited:list", "LEFT", "RIGHT", 0], push),
            ([r.choice(["BZPOPMIN", "BZPOPMAX"]), key, 0], add),
            (["XREADGROUP", *reading], ["XADD", key, "*", "f", r.word()]),
        ]
        if self.server.release is not REDIS_6_2:
            cases += [(["BLMPOP", 0, 1, key, "LEFT", "COUNT", 2], push), (["BZMPOP", 0, 1, key, "MAX"], add)]
        waiting, waking = r.choice(cases)
        if waiting[0] == "XREADGROUP":
            self.send("XGROUP", "CREATE", key, "g", "$", "MKSTREAM")
        self.waiter("SELECT", self.db)
        self.waiter.send(*waiting)
        wait_for(lambda: b"blocked_clients:1" in self.server("INFO", "clients"))
        self.send(*waking)
        assert not is_error(self.note(waiting, self.waiter.receive()))

    def moving(self):
        """Draws a command that moves a key to another database or server, or through a payload."""
        r, key = self.r, self.r.key(self.r.choice(["string", "hash", "zset", "stream", "array", "queue"]))
        match r.randrange(20):
            case 0 | 1 | 2:
                self.db = r.choice([0] * 8 + [1, 15])
                self.send("SELECT", self.db)
            case 3:
                self.send("SWAPDB", 1, 15)
            case 4 if self.db:
                self.send("FLUSHDB")
            case 5 if self.server.release.has_functions:
                self.send(
                    "FUNCTION", "RESTORE", self.send("FUNCTION", "DUMP"), r.choice(["FLUSH", "REPLACE"])
                )
            case 6 | 7:
                self.send("COPY", key, "leaving", "REPLACE")
                self.send("MIGRATE", "127.0.0.1", self.other_port, "leaving", 0, 5000, "REPLACE")
            case _ if isinstance(payload := self.send("DUMP", key), bytes):
                name = r.choice(["RESTORE", "RESTORE-ASKING"])
                self.send(name, r.choice([key, f"restored:{r.randrange(50)}"]), 0, payload, "REPLACE")
