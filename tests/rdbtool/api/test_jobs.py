"""The functions of `rdbtool.api` and `aoftool.api`, beside the commands that do the same jobs."""

import gc
import gzip
import io
import pickle
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

import rdbkit
from aoftool import api as logs
from rdbkit import Record
from rdbtool import api
from rdbtool.api import Filter, Source
from tests.support.backups import key_pair
from tests.support.clusters import cluster_of
from tests.support.live import serving
from tests.support.logs import commands, sealed_at
from tests.support.programs import aoftool, rdbtool
from tests.support.servers import REDIS_7_4, REDIS_8_8

T = 1_700_000_000_000
TIMED = sealed_at(0, "SELECT 0", "SET a 1", "SET b 1") + sealed_at(5000, "set a 2", "FLUSHALL", "SET c 3")


@pytest.fixture
def dump(tmp_path):
    def write(values, name="dump.rdb"):
        rdbkit.write_rdb(tmp_path / name, [Record(*each) for each in values.items()], target="redis-7.4")
        return tmp_path / name

    return write


def held(source, **filters):
    with api.open_source(source, only=Filter(**filters)) as data:
        return {record.key: record.value for record in data.keys()}  # noqa: SIM118


def test_files_streams_logs_and_encrypted_backups_are_sources(dump, saved, tmp_path):
    path, keys, expected = dump({"a": 1}), key_pair(tmp_path / "key"), {b"a": b"1"}
    taken = api.backup(path, tmp_path / "store", name="one", encrypt_to=keys.public).taken
    api.backup(dump({"z": 1}, "z.rdb"), tmp_path / "store", name="two", encrypt_to=keys.public)
    encrypted = io.BytesIO((tmp_path / "store" / taken.file).read_bytes())
    assert held(str(path)) == held(io.BytesIO(gzip.compress(path.read_bytes()))) == expected
    assert held(Source(tmp_path / "store", name="one", identity=tmp_path / "key")) == expected
    assert held(Source(encrypted, identity=[tmp_path / "key"])) == expected
    assert held(io.BytesIO(TIMED)) == {b"c": b"3"}
    moment = datetime.fromtimestamp(T / 1000 + 1, UTC)
    assert held(Source(saved(TIMED, "log.aof"), as_of=moment), match="a") == expected


def test_a_bucket_is_a_store_a_source_and_an_output(dump, bucket, monkeypatch):
    for name, value in bucket.environment.items():
        monkeypatch.setenv(name, value)
    api.backup(dump({"a": 1}), f"{bucket.url}/backups")
    api.convert(f"{bucket.url}/backups", f"{bucket.url}/copy.rdb.gz")
    assert held(f"{bucket.url}/copy.rdb.gz") == {b"a": b"1"}


def test_a_filter_takes_one_name_or_many_and_an_empty_list_chooses_nothing(dump):
    path = dump({"ab": 1, "a": [1], "b": 2})
    assert [*held(path, keys="ab")] == [*held(path, match=["a*"], types="string")] == [b"ab"]
    assert [*held(path, exclude="a*")] == [*held(path, exclude_keys=[b"a", "ab"], dbs=0)] == [b"b"]
    assert [held(path, **{name: []}) for name in ("dbs", "keys", "match", "types")] == [{}] * 4
    once = Filter(exclude=iter(["a*"]))
    assert [api.convert(path, io.BytesIO(), only=once).keys for _ in range(2)] == [1, 1]


def test_results_are_what_the_commands_print(dump, tmp_path):
    a, b = dump({"same": 1, "old": 1, "k": {"f": 1}}), dump({"same": 1, "new": 1, "k": {"f": 2}}, "b.rdb")
    printed, found = rdbtool("verify", a, "--json").json, api.verify(a)
    assert printed == {"ok": True} | {name: getattr(found, name) for name in printed if name != "ok"}
    printed, found = rdbtool("diff", a, b, "--summary", "--json", expect=1).json, api.diff(a, b, limit=1)
    assert (found.added, found.removed, found.changed, found.prefixes) == (1, 1, 1, printed["prefixes"])
    assert ([each.name for each in found.differences], bool(found), bool(api.diff(a, a))) == (
        [b"k"],
        True,
        False,
    )
    assert api.diff_memory(a, b).items() <= rdbtool("diff", a, b, "--memory", "--json", expect=1).json.items()
    flags = ("-o", out := tmp_path / "n.rdb", "--split", "2", "--on-conflict", "last", "--json")
    printed = rdbtool("convert", a, b, *flags).json
    written = api.convert([a, b], out, split=2, on_conflict="last", overwrite=True)
    assert ([each._asdict() for each in written.outputs], written.conflicts) == (printed["outputs"], 2)


def test_findings_are_raised_with_their_results(dump, tmp_path):
    with pytest.raises(rdbkit.Finding, match="minimum is 2") as gate:
        api.verify(dump({"a": 1}), min_keys=2)
    assert pickle.loads(pickle.dumps(gate.value)).result.keys == 1
    api.backup(dump(dict.fromkeys(map(str, range(500)), "v" * 20), "full.rdb"), tmp_path / "store", name="n")
    with pytest.raises(rdbkit.Finding) as shrunk:
        api.backup(tmp_path / "dump.rdb", tmp_path / "store", name="n", keep={"last": 1})
    assert (shrunk.value.result.taken.shrunk, len([*(tmp_path / "store").glob("*.json")])) == (True, 2)
    cut = dump(
        {"cut": gzip.compress(bytes(range(256)) * 9, mtime=0)[:-30], "k": gzip.compress(b"ada", mtime=0)},
        "cut.rdb",
    )
    with pytest.raises(api.Incomplete) as search:
        api.grep("ada", cut)
    assert search.value.result.matches == api.grep("ada", cut, allow_unsearched=True).matches != []
    with pytest.raises(api.Incomplete):
        api.convert(cut, tmp_path / "clean.rdb", exclude_value="ada")
    assert not (tmp_path / "clean.rdb").exists()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda path: api.verify(Source(path, as_of="now")), "as_of has no effect on"),
        (lambda path: api.verify(Source(path, password="secret")), "password has no effect on"),
        (lambda path: Source(path, from_replicas=True), "without cluster"),
        (lambda path: api.convert(path, path, overwrite=True), "input"),
        (lambda path: api.convert(path, path.with_name("x.csv")), "ends in .csv"),
        (lambda path: api.convert(path, io.BytesIO(), exclude_value=""), "every key"),
        (lambda path: api.convert(path, io.BytesIO(), exclude_value=[]), "no pattern"),
        (lambda path: api.convert(path, io.BytesIO(), on_conflict="newest"), "on_conflict is one of"),
        (lambda path: api.backup(path, path.with_name("store"), keep={"dayly": 7}), "keep takes"),
        (lambda path: api.backup(path, path.with_name("store"), max_shrink=50), "share from 0 to 1"),
        (lambda path: api.backup(path, path.with_name("store"), encrypt_to=[]), "clear text"),
        (lambda path: api.get(REDIS_8_8.fixture, "k", db=-1), "database"),
        (lambda path: held(path, sample=10), "sample"),
    ],
)
def test_mistakes_are_refused_without_naming_flags(dump, call, cause):
    with pytest.raises(rdbkit.Error, match=cause) as caught:
        call(dump({"a": 1}))
    assert "--" not in f"{caught.value} {caught.value.hint}"


def test_an_open_file_cannot_be_replaced_by_its_own_conversion(dump):
    with (path := dump({"a": 1})).open("rb") as file, pytest.raises(rdbkit.Refused):
        api.convert(file, path, overwrite=True)


def test_a_password_is_not_shown():
    assert "secret" not in repr(Source("redis://user:secret@localhost", password="secret"))


def test_commands_are_the_lines_of_a_dump(saved):
    path = saved(TIMED, "log.aof")
    with logs.open_log(path) as log:
        lines = [{**each._asdict(), "argv": [word.decode() for word in each.argv]} for each in log]
        assert lines == aoftool("dump", path, "--format", "jsonl").lines
        assert [each.argv[2] for each in log.commands(names="set", since=T + 1000)] == [b"2", b"3"]
        assert [*log.commands(names=[])] == [*log.commands(only=Filter(dbs=[]))] == []
        with pytest.warns(api.Notice, match="FLUSHALL at"):
            assert [each.name for each in log.commands(only=Filter(keys="a"))] == ["SET", "SET"]
    with logs.open_log(io.BytesIO(commands("SET a 1", "SET b 2")[:-3])) as log:
        each = iter(log)
        assert next(each).time_ms is None
        with pytest.raises(rdbkit.Damaged):
            next(each)


def test_replays_into_a_file_and_a_server(saved, tmp_path):
    path = saved(TIMED, "log.aof")
    printed = aoftool("replay", path, "--until", str(T + 1000), "-o", tmp_path / "cli.rdb", "--json").json
    done = logs.replay(Source(path, as_of=T + 1000), tmp_path / "api.rdb")
    assert (done.written.keys, done.reached.reached_ms) == (2, printed["reached_ms"])
    assert not api.diff(tmp_path / "cli.rdb", tmp_path / "api.rdb")
    with logs.open_log(path) as log, serving(REDIS_7_4) as server:
        url, (flush,) = f"unix://{server.socket}", log.commands(names="flushall")
        assert logs.replay_into(path, url, skip=flush.position).loaded.keys == 3
        assert held(url) == {b"a": b"2", b"b": b"1", b"c": b"3"}
        with pytest.raises(rdbkit.Refused) as refusal:
            api.replay(tmp_path / "api.rdb", url)
        assert sorted(refusal.value.result.conflicts) == [(0, b"a"), (0, b"b")]


def test_replays_in_threads_leave_the_process_as_it_was(saved, capfd, monkeypatch):
    def state():
        return gc.get_threshold(), [*map(signal.getsignal, (signal.SIGINT, signal.SIGTERM))]

    path, before = saved(commands(*(f"SET {n} {'v' * 5000}" for n in range(1500))), "log.aof"), state()
    monkeypatch.delattr(resource, "setrlimit"), monkeypatch.delattr("os.fork")
    with ThreadPoolExecutor(3) as pool:
        assert [each.keys for each in pool.map(api.verify, [Source(path, max_memory="8mb")] * 3)] == [
            1500
        ] * 3
    assert (state(), *capfd.readouterr()) == (before, "", "")


def test_a_script_without_a_main_guard_reads_a_cluster(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import sys\nfrom rdbtool import api\nprint('started')\n"
        "print(api.verify(api.Source(sys.argv[1], cluster=True)).keys)\n"
    )
    with cluster_of(REDIS_7_4, 2) as cluster:
        for name in "abcd":
            cluster("SET", name, 1)
        done = subprocess.run(
            [sys.executable, script, cluster.url], capture_output=True, text=True, timeout=60
        )
        with pytest.warns(api.Notice, match="one node of a cluster"):
            api.verify(cluster.url)
    assert (done.stdout, done.stderr) == ("started\n4\n", "")


def test_a_binary_name_from_a_result_can_be_passed_back(dump):
    before, after = dump({"a": 1}, "before.rdb"), dump({"a": 1, b"\xffk": "large" * 100})
    name = api.diff_memory(before, after)["grown"][0]["key"]
    assert api.get(after, name).key == b"\xffk"
    with api.open_source(after, only=Filter(exclude_keys=name)) as file:
        assert [each.key for each in file] == [b"a"]


class Trickle(io.RawIOBase):
    """Takes a part of each write, as a socket does."""

    def __init__(self):
        self.taken = b""

    def writable(self):
        return True

    def write(self, data):
        self.taken += bytes(data[:50])
        return len(data[:50])


def test_an_unbuffered_file_gets_every_byte(dump):
    values = {b"%d" % n: b"%d" % 7**n for n in range(300)}
    api.convert(dump(values), converted := Trickle())
    rdbkit.write_rdb(written := Trickle(), [Record(*each) for each in values.items()], target="redis-7.4")
    for output in (converted, written):
        with rdbkit.open_rdb(io.BytesIO(output.taken)) as file:
            assert ({each.key: each.value for each in file}, output.closed) == (values, False)
