"""`undo --on-conflict merge`, against a second server on which the undone transaction never ran.

One log holds many short stories, each on keys of its own. Both servers get the same client commands, except
for those that changed nothing and so left no trace in the log. SEED and STORIES choose other and longer runs.
"""

import os
import random
import shlex
import time
from collections import Counter
from contextlib import ExitStack, contextmanager

import pytest
import redis

from tests.support.handmade import YEAR_2100
from tests.support.logs import logging_server, values_in
from tests.support.oracle import described_by, held_by
from tests.support.programs import aoftool, rdbtool
from tests.support.rdbserver import info, our_process, wait_for
from tests.support.servers import REDIS_8_8, RELEASES, running
from tests.support.wire import Wire, request

SEED = int(os.environ.get("SEED", "0"))
STORIES = int(os.environ.get("STORIES", "900"))

PRODUCERS = [*RELEASES, None]
EMPTY_TRANSACTION = request("MULTI") + request("EXEC")  # Redis 6.2 logs one for a script that failed.
DAY_MS = 86_400_000
SCRIPTS = {
    "LIMIT": "if redis.call('INCR', KEYS[1]) == 1 then redis.call('PEXPIREAT', KEYS[1], ARGV[1]) end",
    "DOUBLE": "redis.call('SET', KEYS[1], 2 * (redis.call('GET', KEYS[1]) or 1))",
    "COUNT": "local n = redis.call('LLEN', KEYS[2]) for i = 1, 2 do redis.call('RPUSH', KEYS[1], n) end",
}

# K and L are two keys of the story, N a number, W a word, F and G fields, and T a distant deadline.
# Each kind has the commands that make a value, then those that can follow. A server refuses what it lacks.
KINDS = {
    "string": (
        "SET K N; SET K N PXAT T; SET K W",
        """INCR K; INCRBY K N; DECR K; DECRBY K N; APPEND K N; SETRANGE K 1 N; INCRBYFLOAT K 1.5; SET K N;
        GETSET K N; GETDEL K; SETNX K N; SET K N NX; SET K N XX; SET K N NX PXAT T; SET K N NX EX 8640000;
        SET K N KEEPTTL; SET K N GET; SETEX K 8640000 N; MSET K N L N; MSETNX K N L N; GETEX K PXAT T;
        GETEX K PERSIST; GETEX K PXAT 1; INCREX K; INCREX K PERSIST; INCREX K PXAT T; DELEX K IFEQ N;
        DELIFEQ K N; SET K N IFNE N; MSETEX 2 K N L N NX PXAT T; SETBIT K 3 1; BITFIELD K INCRBY u8 0 N;
        BITOP OR K K L; EVAL LIMIT 1 K T; EVAL DOUBLE 1 K""",
    ),
    "list": (
        "RPUSH K W W W",
        """RPUSH K W; LPUSH K W W; RPUSHX K W; LPOP K; RPOP K 2; LMPOP 1 K LEFT COUNT 3; BLPOP K 0.002;
        LMOVE K L LEFT RIGHT; RPOPLPUSH K L; BLMOVE K L RIGHT LEFT 0.002; LSET K 0 W; LREM K 0 W; LTRIM K 0 0;
        LINSERT K BEFORE W W; SORT K ALPHA STORE L; SORT K BY nosort LIMIT 0 2 STORE L; EVAL COUNT 2 K L;
        LPUSHX K W; SORT K ALPHA GET L STORE K""",
    ),
    "set": (
        "SADD K W W W",
        """SADD K W; SADD K W W; SREM K W; SPOP K; SPOP K 2; SPOP K 9; SMOVE K L W; SUNIONSTORE K K L;
        SINTERSTORE K K L; SDIFFSTORE K L K; SUNIONSTORE K L""",
    ),
    "zset": (
        "ZADD K N W N W N W",
        """ZADD K N W; ZADD K NX N W; ZADD K GT N W; ZADD K INCR N W; ZINCRBY K 0.1 W; ZREM K W; ZPOPMIN K;
        ZPOPMAX K 2; ZMPOP 1 K MIN COUNT 3; BZPOPMAX K 0.002; ZREMRANGEBYRANK K 0 0; ZREMRANGEBYSCORE K 0 N;
        ZUNIONSTORE K 2 K L; ZINTERSTORE K 2 K L; ZRANGESTORE K L 0 1; GEOADD K NX N N W;
        ZDIFFSTORE K 2 K L; ZREMRANGEBYLEX K - +; GEORADIUS K 1 1 200 km STORE L;
        GEOSEARCHSTORE K L FROMLONLAT 1 1 BYRADIUS 200 km""",
    ),
    "hash": (
        "HSET K F N G N; HSET K F N G W; HPEXPIREAT K T FIELDS 1 F",
        """HSET K F N; HSET K F W; HSET K F N G N; HMSET K F N; HSETNX K F N; HINCRBY K F N; HDEL K F G;
        HINCRBYFLOAT K F 0.5; HINCRBYFLOAT K G 2; HPEXPIREAT K T FIELDS 2 F G; HPEXPIREAT K T NX FIELDS 1 F;
        HPEXPIREAT K 1 FIELDS 2 F G; HPERSIST K FIELDS 2 F G; HGETDEL K FIELDS 2 F G;
        HSETEX K FNX FIELDS 1 F W; HSETEX K KEEPTTL FIELDS 1 F W; HSETEX K NX FIELDS 1 F W;
        HGETEX K PERSIST FIELDS 2 F G""",
    ),
    "stream": (
        "XADD K N-1 a W; XADD K 9-N a W; XGROUP CREATE K g 0 MKSTREAM; XADD K T-0 a W",
        """XADD K * a W; XADD K 9-* a W; XADD K 2N-0 a W; XADD K MAXLEN ~ 5 * a W; XADD K MAXLEN 2 * a W;
        XADD K MAXLEN 1 DELREF * a W; XADD K NOMKSTREAM * a W; XTRIM K MAXLEN 1; XTRIM K MAXLEN ~ 0;
        XDEL K 9-0 9-N; XGROUP CREATE K g $ MKSTREAM; XREADGROUP GROUP g c STREAMS K >; XGROUP DESTROY K g;
        XACK K g 9-0 9-N; XGROUP DELCONSUMER K g c; XDELEX K IDS 1 9-N; XSETID K T-9""",
    ),
    "array": (
        "ARINSERT K W W",
        "ARINSERT K W; ARSET K N W; ARMSET K N W 0 W; ARRING K 3 W; ARDEL K 0; ARDELRANGE K 0 N; ARSEEK K N",
    ),
    "hll": ("PFADD K W W", "PFADD K W; PFADD K N; PFMERGE K L"),
}
ON_ANY_KEY = """DEL K; UNLINK K; DEL K L; RENAME K L; RENAMENX K L; COPY K L; COPY K L REPLACE; MOVE K 1;
    COPY K K DB 1; PEXPIREAT K T; PEXPIREAT K T NX; PEXPIREAT K T LT; EXPIRE K 8640000; PEXPIREAT K 1 NX;
    PERSIST K"""
DESTRUCTIONS = "DEL K; DEL K; DEL K L; UNLINK K; RENAME K L; PEXPIREAT K T"
OVERWRITES = {
    "string": "SET K N; APPEND K N",
    "list": "LTRIM K 0 0; RPOPLPUSH K L",
    "set": "SPOP K; SINTERSTORE K K L",
    "zset": "ZPOPMIN K; ZINCRBY K N W",
    "hash": "HDEL K F; HSET K F W",
    "stream": "XTRIM K MAXLEN 0; XADD K T-5 a W",
}


class Story:
    def __init__(self, chance, number):
        self.chance, self.kind = chance, chance.choice([*KINDS, "string", "hash"])
        self.keys = [f"{self.kind}:{number}:{letter}" for letter in "abc"]
        self.history = []
        # With only a few commands to a story, many stories have several steps that can all be merged.
        self.favourites = ";".join(chance.sample(KINDS[self.kind][1].split(";"), 2))

    def command(self, choices):
        """Mostly on the first two keys, so that commands meet. Some clients write names in lower case."""
        chance = self.chance
        first, second = chance.sample(self.keys[: chance.choice([2, 2, 3])], 2)
        name, *words = shlex.split(chance.choice(choices.split(";")))
        meanings = {
            "K": first,
            "L": second,
            **dict(zip("FG", chance.sample("fgh", 2), strict=True)),
            **SCRIPTS,
        }
        words = [meanings.get(word) or self._filled(word) for word in words]
        return [name.lower() if chance.random() < 0.3 else name, *words]

    def _filled(self, word):
        if word == "W":
            return self.chance.choice("uvwx")
        if word.strip("NT-0123456789") or word == "NT":
            return word
        deadline = YEAR_2100 + self.chance.randrange(3) * DAY_MS
        return word.replace("N", str(self.chance.randint(1, 3))).replace("T", str(deadline))

    def opening(self):
        return self.command(KINDS[self.kind][0])

    def next_step(self):
        making, later = KINDS[self.kind]
        stranger = KINDS[self.chance.choice(list(KINDS))][0]
        groups = [self.favourites, making, later, ON_ANY_KEY, stranger]
        return self.command(self.chance.choices(groups, [12, 2, 3, 3, 0.5])[0])


class Pair:
    """`real` keeps the log. `oracle` gets everything but the command that is to be undone."""

    def __init__(self, real, oracle, directory):
        self.real, self.oracle, self.directory = real, oracle, directory
        self.log = next(directory.glob("*/*.incr.aof"), directory / "appendonly.aof")
        self.destroyed = set()

    def __call__(self, *command):
        """Returns whether the command reached the log."""
        size = self.log.stat().st_size
        is_same_draw = command[0].upper() == "SPOP" and self._have_same_members(command[1])
        reply = ask(self.real, command)
        with self.log.open("rb") as file:
            file.seek(size)
            added = file.read()
        if not added or added.endswith(EMPTY_TRANSACTION):
            return False
        if is_same_draw:  # Chance must not make the servers differ.
            command = ("SREM", command[1], *(reply if isinstance(reply, list) else [reply]))
        ask(self.oracle, command)
        return True

    def _have_same_members(self, key):
        first, second = (sorted(ask(each, ("SMEMBERS", key)) or []) for each in (self.real, self.oracle))
        return first == second

    def destroy(self, *commands):
        """Runs a transaction on the real server alone, and returns its position."""
        before = held_by(self.real)
        position = f"{self.log.name}:{self.log.stat().st_size}"
        for command in (["MULTI"], *commands, ["EXEC"]):
            self.real(*command)
        real = held_by(self.real)
        self.destroyed = {name for name, key in before.items() if key != real.get(name)}
        found = aoftool("dump", self.directory, "--format", "jsonl").lines
        offset = int(position.partition(":")[2])
        later = (each for each in found if int(each["position"].partition(":")[2]) >= offset)
        return next(each["position"] for each in later if each["argv"][0].upper() != "SELECT")


def ask(server, command):
    if command[0].upper() == "HPERSIST" and server("TYPE", command[1]) != b"hash":
        return None  # Valkey 9.0 never finishes its reply to this on another type.
    try:
        return server(*command)
    except redis.ResponseError:
        return None


@contextmanager
def pair_of(release, directory):
    """Without a release, both are rdbserver. A short tick makes a blocking command give up soon."""
    with ExitStack() as stack:
        if release is None:
            directory.mkdir()
            real = stack.enter_context(our_process(dir=directory, appendonly="yes", appendfsync="no"))
            oracle = stack.enter_context(our_process())
        else:
            stamps = {"aof_timestamp_enabled": "yes"} if release.has_functions else {}
            real = stack.enter_context(logging_server(release, directory, appendfsync="no", hz=500, **stamps))
            oracle = stack.enter_context(running(release, hz=500))
        yield Pair(real, oracle, directory)


def comparable(dataset, start_ms):
    """Leaves out what depends on the moment at which a server ran a command, and what has expired."""
    found = {}
    for name, key in dataset.items():
        deadline = key["expires_at_ms"]
        if deadline is not None and deadline < start_ms + DAY_MS:
            continue
        found[name] = key = {
            each: key[each] for each in key.keys() - {"seen_at_ms", "counters", "idempotency"}
        }
        if deadline is not None and deadline < YEAR_2100:
            key["expires_at_ms"] = "relative"
        if key["type"] == "stream":

            def shown(id):
                return b"generated" if start_ms <= int(id.partition(b"-")[0]) < YEAR_2100 else id

            key["value"] = [[shown(id), fields] for id, fields in key["value"]]
            key["last_id"] = shown(key["last_id"])
            # A read that finds nothing makes a consumer too, but most servers leave that out of the log.
            key["groups"] = {
                group: (
                    shown(state["last_id"]),
                    sorted(map(shown, state["pending"])),
                    state["pending"] and state["consumers"],
                )
                for group, state in key["groups"].items()
            }
    return found


def merged(pair, position, out, start_ms, histories):
    """Checks every key that the report names, and returns the conflicts."""
    flags = ("--at", position, "--on-conflict", "merge", "-o", out, "--json")
    report = aoftool("undo", pair.directory, *flags, expect=1).json
    ours = comparable(described_by(rdbtool("dump", out).stdout), start_ms)
    real, oracle = (comparable(held_by(each), start_ms) for each in (pair.real, pair.oracle))
    conflicts = {(each["db"], each["key"].encode()): each for each in report["conflicts"]}
    certain = {(each["db"], each["key"].encode()) for each in report["merged_into"]}
    certain |= {name for name, each in conflicts.items() if each["outcome"] == "merged"}
    for name in {*ours, *real, *conflicts, *pair.destroyed}:
        story = f"{name}: {histories.get(name[1].decode())}"
        if name in certain:
            assert ours.get(name) == oracle.get(name), story
            assert name not in conflicts or conflicts[name]["problem"] is None
        elif name in conflicts:
            assert (conflicts[name]["outcome"], bool(conflicts[name]["problem"])) == ("kept-new", True), story
            assert ours.get(name) == real.get(name), story
        else:
            assert ours.get(name) == (oracle if name in pair.destroyed else real).get(name), story
    return conflicts


def producer_name(release):
    return str(release or "rdbserver")


@pytest.fixture(params=PRODUCERS, ids=producer_name)
def pair(request, data):
    with pair_of(request.param, data) as found:
        yield found


@pytest.mark.parametrize(
    ("pair", "swaps"),
    [*((each, []) for each in PRODUCERS), (REDIS_8_8, [(0, 2), (2, 0)])],
    indirect=["pair"],
    ids=[*map(producer_name, PRODUCERS), "swapped"],
)
def test_every_restored_or_merged_key_is_as_if_the_transaction_had_never_run(pair, out, swaps):
    chance, start_ms = random.Random(SEED), time.time_ns() // 1_000_000
    stories = [Story(chance, number) for number in range(STORIES)]

    def tell(story, command):
        if pair(*command):
            story.history.append(" ".join(command))

    for story in stories:
        for _ in range(4):
            tell(story, story.opening())
    destructions = [
        story.command(f"{DESTRUCTIONS}; {OVERWRITES.get(story.kind, 'MOVE K 1')}") for story in stories
    ]
    for story, command in zip(stories, destructions, strict=True):
        story.history.append(f"undone: {' '.join(command)}")
    position = pair.destroy(*destructions)
    for number, story in enumerate(stories):
        for _ in range(chance.randint(1, 9)):
            tell(story, story.next_step())
        if number == STORIES // 10:
            for swap in swaps:
                pair("SWAPDB", *swap)

    histories = {key: story.history for story in stories for key in story.keys}
    conflicts = merged(pair, position, out, start_ms, histories)
    kinds = Counter(
        key.partition(b":")[0]
        for (_, key), each in conflicts.items()
        if each["writes"] > 1 + len(swaps) and not each["problem"]
    )
    assert min(kinds[kind] for kind in (b"string", b"list", b"set", b"zset", b"hash")) >= 5, kinds


def test_a_deadline_that_passes_between_two_writes(pair, out):
    start_ms = time.time_ns() // 1_000_000
    pair("SET", "lasting", 10, "PXAT", YEAR_2100)
    pair("HSET", "hash", "brief", 10, "other", 1)
    deadline = start_ms + 2000  # The field shares it, so it has expired when the key has.
    pair("SET", "brief", 10, "PXAT", deadline)
    has_field_deadlines = pair("HPEXPIREAT", "hash", deadline, "FIELDS", 1, "brief")
    position = pair.destroy(["DEL", "lasting"], ["DEL", "hash"], ["DEL", "brief"])
    for has_passed in (False, True):
        if has_passed:
            wait_for(lambda: not pair.oracle("EXISTS", "brief") or pair.oracle("PTTL", "brief") == -1)
        pair("INCR", "brief")
        pair("INCR", "lasting")
        pair("HINCRBY", "hash", "brief", 1)
    outcomes = {key: each["outcome"] for (_, key), each in merged(pair, position, out, start_ms, {}).items()}
    assert (outcomes[b"lasting"], outcomes.get(b"brief", "kept-new")) == ("merged", "kept-new")
    assert outcomes[b"hash"] == ("kept-new" if has_field_deadlines else "merged")


def test_commands_that_waited_for_a_destroyed_key(pair, out):
    start_ms = time.time_ns() // 1_000_000
    stories = {
        "queue": ("BRPOPLPUSH queue queue:taken 0", "LPUSH queue new"),
        "stack": ("BLMOVE stack stack:taken LEFT LEFT 0", "LPUSH stack new"),
        "shared": ("BLMOVE shared shared:taken LEFT RIGHT 0", "RPUSH shared:taken other", "RPUSH shared new"),
        "popped": ("BLPOP popped 0", "LPUSH popped new"),
    }
    for key in stories:
        pair("RPUSH", key, "a", "b")
    position = pair.destroy(["DEL", *stories])
    for waiting, *later in stories.values():
        pair.oracle(*waiting.split())
        with Wire(pair.real.socket) as client:
            client.send(*waiting.split())
            wait_for(lambda: info(pair.real, "blocked_clients") == "1")
            for line in later:
                pair(*line.split())
            client.receive()
    conflicts = merged(pair, position, out, start_ms, stories)
    assert [conflicts[0, key.encode()]["outcome"] for key in ("stack", "shared", "popped")] == [
        "kept-new"
    ] * 3


def test_a_key_that_a_transaction_found_expired_stays_gone(pair, out):
    pair.real("DEBUG", "SET-ACTIVE-EXPIRE", 0)
    pair("SET", "wanted", 1)
    pair("SET", "counter", 10, "PX", 20)
    pair("SET", "clock", 1, "PX", 40)
    wait_for(lambda: pair.real("GET", "clock") is None)
    for command in ("MULTI", "INCR counter", "UNLINK wanted other", "EXEC"):
        pair.real(*command.split())
    report = aoftool("undo", pair.directory, "--last", "INCR", "-o", out, "--json", expect=None).json
    assert values_in(out) == {"wanted": "1", "counter": "1"}
    # Redis 6.2 has no timestamps, so its log cannot show that the old value had expired.
    assert [each["key"] for each in report["conflicts"]] == ["counter"] * (
        not pair.real.release.has_functions
    )


def test_an_increment_that_is_logged_as_its_result_is_not_merged(pair, out):
    start_ms = time.time_ns() // 1_000_000
    pair("SET", "n", 100)
    pair("HSET", "h", "n", 100)
    position = pair.destroy(["DEL", "n", "h"])
    pair("INCRBYFLOAT", "n", 1.5)
    pair("HINCRBYFLOAT", "h", "n", 1.5)
    assert [each["outcome"] for each in merged(pair, position, out, start_ms, {}).values()] == [
        "kept-new"
    ] * 2


def test_a_script_that_deleted_fifty_keys_is_undone_whole(pair, out):
    for number in range(50):
        pair("SET", f"user:{number}", number)
    pair.real("EVAL", "for _, key in ipairs(redis.call('KEYS', 'user:*')) do redis.call('DEL', key) end", 0)
    pair("SET", "later", 1)
    report = aoftool("undo", pair.directory, "--last", "DEL", "-o", out, "--json").json
    assert (report["restored"], report["undone"]["writes"], report["warnings"]) == (50, 50, [])
    assert described_by(rdbtool("dump", out).stdout) == held_by(pair.oracle)


def test_last_passes_over_what_expired(pair, out):
    pair("HSET", "wanted", "a", 1, "b", 2)
    pair.real("HDEL", "wanted", "a")
    pair.real("DEL", "wanted")
    pair("SET", "other", 1)
    pair.real("UNLINK", "other")
    pair.real("SET", "session", 1, "PX", 20)
    if has_field_deadlines := ask(pair.real, ("HTTL", "none", "FIELDS", 1, "f")) is not None:
        pair.real("HSET", "fields", "f", 1)
        pair.real("HPEXPIRE", "fields", 20, "FIELDS", 1, "f")
    wait_for(lambda: pair.real("DBSIZE") == 0)
    pair("SET", "later", 1)
    if not pair.real.release.has_functions:  # Redis 6.2 has no timestamps.
        assert (
            "Choose one with --at"
            in aoftool("undo", pair.directory, "--last", "DEL", "-o", out, expect=2).stderr
        )
        return
    for name, key in (("DEL", "wanted"), ("UNLINK", "other"), ("HDEL", "wanted"))[: 2 + has_field_deadlines]:
        flags = ("--last", name, "--on-conflict", "keep-old", "-o", out, "--force")
        aoftool("undo", pair.directory, *flags, expect=int(name == "HDEL"))
        assert {line["key"] for line in rdbtool("dump", out).lines} == {key, "later"}
