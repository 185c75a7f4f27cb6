import io

import pytest

from rdbkit.aof.opening import open_log
from rdbkit.errors import Unsupported
from rdbkit.io.inputs import Input
from rdbkit.rdb.losses import Ledger
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import LOSSLESS
from rdbkit.rdb.write.adapt import Adapter
from server.core.engine import Engine
from server.dataset import Dataset, Replay
from tests.support.logs import commands

NOW_MS = 5000


def apply(dataset, line, db=0):
    argv = line.encode().split()
    return dataset.apply(db, argv[0].decode().lower(), argv, None)


def rdb_of(dataset):
    (file := io.BytesIO()).write(b"REDIS0014")
    list(dataset.write_keys(file.write, Adapter(LOSSLESS, Ledger())))
    file.write(b"\xff" + bytes(8))
    return Reader(Input(io.BytesIO(file.getvalue()), "the dataset"))


def test_applying_tells_whether_a_command_changed_anything_or_failed():
    dataset = Dataset(now_ms=NOW_MS)
    assert apply(dataset, "SET a text") == (True, None)
    assert apply(dataset, "DEL b") == (False, None)
    assert apply(dataset, "LPUSH a 1").error.startswith(b"WRONGTYPE")


def test_a_tool_keeps_the_expired_keys_that_a_server_drops():
    dataset, loaded, engine = Dataset(now_ms=NOW_MS), Dataset(now_ms=NOW_MS), Engine()
    apply(dataset, "SET old 1 PXAT 1000")
    engine.shared.now_ms = NOW_MS
    assert (loaded.load(rdb_of(dataset)), Dataset(engine).load(rdb_of(dataset))) == (0, 1)
    assert (loaded.database(0).type_of(b"old"), loaded.count_expired(NOW_MS)) == (b"string", 1)


def test_only_a_tool_adds_databases():
    apply(dataset := Dataset(), "SET a 1", db=40)
    (loaded := Dataset()).load(rdb_of(dataset))
    assert list(loaded.database(40)) == [b"a"]
    with pytest.raises(Unsupported, match="database 40"):
        Dataset(Engine()).load(rdb_of(dataset))


def test_a_copied_key_does_not_follow_later_writes():
    apply(dataset := Dataset(), "HSET h field old")
    live, spare = dataset.database(0), dataset.spare_database(0)
    live.copy(b"h", spare)
    assert live.has_same(b"h", spare)
    apply(dataset, "HSET h field new")
    assert (live.has_same(b"h", spare), spare.field(b"h", b"field")) == (False, (b"old", None))


def test_a_replay_tells_which_keys_a_script_changed(tmp_path):
    (path := tmp_path / "appendonly.aof").write_bytes(commands("EVAL redis.call([[SET]],[[hidden]],1) 0"))
    with open_log(path) as log:
        assert Replay(log).run_and_watch(log.end) == ([(0, b"hidden")], frozenset())


@pytest.mark.parametrize(
    ("hungry", "script"),
    [
        ("server.core.commands.strings.editable", "redis.call('SETRANGE','a',9,'x')"),
        ("server.core.commands.strings.editable", "pcall(redis.call,'SETRANGE','a',9,'x')"),
        ("server.core.lua.cjson._encoded", "redis.call('SET','a',cjson.encode({}))"),
    ],
)
def test_a_replay_ends_when_memory_runs_out_in_a_script(tmp_path, monkeypatch, hungry, script):
    def run_out(*_):
        raise MemoryError

    monkeypatch.setattr(hungry, run_out)
    (path := tmp_path / "appendonly.aof").write_bytes(commands(f'EVAL "{script}" 0'))
    with open_log(path) as log, pytest.raises(MemoryError):
        Replay(log).run_to(log.end)
