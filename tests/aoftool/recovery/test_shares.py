"""A replay that is divided into many shares must give what a real server gets from the whole AOF.

SEED chooses other logs.
"""

import os
import random
import resource
import shutil
import subprocess
from fnmatch import fnmatch
from types import SimpleNamespace

import pytest

from rdbkit.aof.opening import open_log
from rdbkit.errors import Error
from rdbtool.logs.replay.run import replayed_stretch
from rdbtool.logs.replay.settings import Settings
from rdbtool.logs.stretch import Stretch
from tests.support.handmade import YEAR_2100, text_key
from tests.support.logs import base, commands, values_in
from tests.support.oracle import assert_same, described_by, held_by
from tests.support.programs import AOFTOOL, aoftool, rdbtool
from tests.support.real_logs import assert_same_replay, write_log
from tests.support.servers import REDIS_7_4, REDIS_8_8, VALKEY_9_1, running
from tests.support.wire import request

SEED = int(os.environ.get("SEED", "0"))
TINY = ("--max-memory", "4kb")
MIB = 1 << 20

# S, L, T, Z and H stand for a key of that type, K for any key, N for a digit, and D for a database.
PLAIN = f"""SET S N; INCR S; APPEND S N; RPUSH L N N; LPOP L; SADD T N N; ZADD Z N N; HSET H N N; DEL K;
    PEXPIREAT K {YEAR_2100}; PERSIST K; SELECT D; DEL K K K; UNLINK K K; MSET S N S N; SET w:N N; SET w:N x;
    HSET o:N f N"""
LINKING = """RENAME K K; RENAMENX K K; COPY K K REPLACE; COPY K K DB D; MOVE K D; LMOVE L L LEFT RIGHT;
    SMOVE T T N; SUNIONSTORE T T T; SDIFFSTORE T T T; ZUNIONSTORE Z 2 Z T; MSETNX S N S N; BITOP OR S S S;
    SORT L STORE L; SORT L BY w:* STORE L; SORT L GET o:*->f GET w:* STORE L; ZRANGESTORE Z Z 0 1"""
SWEEPING = "FLUSHDB; SWAPDB D D; SWAPDB D D; SWAPDB D D; FLUSHALL"
SCRIPT = "redis.call('SET', 's' .. ARGV[1], redis.call('LLEN', 'l' .. ARGV[2]))"


def random_commands(chance, count, *, sweeps, scripts=False):
    def word(letter):
        if letter in "SLTZHK":
            return f"{chance.choice('sltzh') if letter == 'K' else letter.lower()}{chance.randrange(150)}"
        digit = str(chance.randrange(3 if letter == "D" else 10))
        return letter[:-1] + digit if letter in ("N", "D", "w:N", "o:N") else letter

    def one(forms):
        name, *words = chance.choice(forms.split(";")).split()
        return request(name, *(word(each) if len(each) < 4 and each != "OR" else each for each in words))

    log = [one(LINKING if chance.random() < 0.12 else PLAIN) for _ in range(count)]
    for at in chance.sample(range(count), count // 40):
        log[at] = request("MULTI") + log[at] + one(LINKING) + one(PLAIN) + request("EXEC")
    for at in chance.sample(range(count), sweeps):
        log[at] = one(SWEEPING)
    for at in chance.sample(range(count), 20 * scripts):
        log[at] = request("EVAL", SCRIPT, 0, chance.randrange(150), chance.randrange(150))
    return b"".join(log)


@pytest.fixture(scope="module", params=range(6))
def story(request, tmp_path_factory):
    """Gives an AOF with a base, and what Redis holds after it has loaded that."""
    chance, path = random.Random(10 * SEED + request.param), tmp_path_factory.mktemp("story") / "log.aof"
    with running(REDIS_7_4, log=random_commands(chance, 4000, sweeps=0), appendonly="yes") as server:
        preamble = server.save()
    writes = random_commands(chance, 900, sweeps=request.param, scripts=request.param == 2)
    path.write_bytes(preamble + writes)
    with running(REDIS_7_4, log=preamble + writes, appendonly="yes") as server:
        return path, held_by(server)


@pytest.mark.parametrize("budget", [TINY, ()], ids=["tiny", "usual"])
def test_the_whole_dataset(story, budget, out):
    log, expected = story
    report = aoftool("replay", log, "-o", out, "--json", *budget).json
    with running(REDIS_7_4, out) as server:
        assert_same(held_by(server), expected)
    assert report["keys"] == len(expected) > 50


@pytest.mark.parametrize(("glob", "db"), [("l1*", None), ("t?", 1), ("[sz]2*", 0), ("w:*", None), ("*", 2)])
def test_chosen_keys(story, glob, db):
    log, whole = story
    found = rdbtool("dump", log, "--match", glob, *(() if db is None else ("--db", db)), *TINY)
    chosen = {name for name in whole if fnmatch(name[1].decode(), glob) and db in (None, name[0])}
    assert_same(described_by(found.stdout), {name: whole[name] for name in chosen})


@pytest.mark.parametrize("release", [REDIS_8_8, VALKEY_9_1], ids=str)
def test_every_command_that_a_server_logs(release, tmp_path, out):
    expected = write_log(release, tmp_path, seed=SEED + 77)
    aoftool("replay", tmp_path, "-o", out, "--max-memory", "256kb")
    with running(release, out) as server:
        assert_same_replay(held_by(server), expected, release)


@pytest.mark.parametrize("policy", ["keep-new", "keep-old", "merge"])
def test_undo_does_not_depend_on_the_budget(story, policy, tmp_path):
    def undone(name, *budget):
        flags = ("--last", name, "--on-conflict", policy, "--json", "--force", "-o", tmp_path / "out")
        report = aoftool("undo", story[0], *flags, *budget, expect=None).json
        conflicts = [(each["db"], each["key"], each["writes"]) for each in report.get("conflicts", ())]
        return report.get("restored"), conflicts, values_in(tmp_path / "out") if "restored" in report else {}

    for name in ("FLUSHDB", "SWAPDB", "RENAME"):
        assert undone(name, *TINY) == undone(name)


def test_only_the_commands_that_a_key_depends_on_are_run(log, out):
    lines = ["SET a 1", "SET other 1", "COPY a b", "INCR a", "INCR b", "RENAME b c", "SET b 9", "INCR other"]
    report = aoftool("replay", log(commands(*lines)), "--key", "c", "-o", out, "--json").json
    assert (values_in(out), report["commands"], report["commands_run"]) == ({"c": "2"}, 8, 4)


def replay_here(path):
    with open_log(path) as log, replayed_stretch(Stretch(log, log.end), Settings()) as result:
        result.write_rdb(len, None)


def test_a_repeated_key_in_a_large_base_is_damage(log, out, monkeypatch):
    monkeypatch.setattr("rdbtool.logs.replay.result._CHECKED_AT_ONCE_BYTES", 100)
    keys = [text_key(b"key:%d" % (number % 90), b"v") for number in range(91)]
    with pytest.raises(Error, match="occurs twice"):
        replay_here(log(base(*keys) + commands("SET a 1")))


def test_the_disk_space_is_checked_first(log, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=100, free=10))
    with pytest.raises(OSError, match="the replay needs"):
        replay_here(log(commands("SET a 1")))


@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="ASan reserves terabytes")
class TestAValueThatIsTooLarge:
    WRITES = commands("SET small 1", f"SETRANGE big {200 * MIB} x")

    def test_it_raises_the_budget(self, log, out):
        done = aoftool("replay", log(self.WRITES), "-o", out, "--max-memory", "100mb")
        assert "over its budget, because one value" in done.stderr
        with running(REDIS_7_4, out) as server:
            assert (server("STRLEN", "big"), server("GET", "small")) == (200 * MIB + 1, b"1")

    def test_it_is_refused_on_a_machine_without_room(self, log, out):
        def limit():
            resource.setrlimit(resource.RLIMIT_DATA, (180 * MIB, 180 * MIB))

        command = [*AOFTOOL, "replay", log(self.WRITES), "-o", out]
        done = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True)
        assert (done.returncode, "that this machine can spare" in done.stderr) == (4, True)
        assert not out.exists()


def test_a_filter_follows_more_links_than_fit_in_memory(saved, tmp_path):
    moves = (request("RENAME", "a", "b") + request("RENAME", "b", "a")) * 100_000
    log = saved(request("SET", "a", "1") + request("SET", "other", "2") + moves, "log.aof")
    aoftool("replay", log, "--key", "a", "-o", tmp_path / "out.rdb")
    assert values_in(tmp_path / "out.rdb") == {"a": "1"}
