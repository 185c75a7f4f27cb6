import copy
import io
import pickle
import tarfile
import time

import pytest

import rdbkit
from rdbkit import Array, Consumer, Entry, Hash, Pending, StreamId
from tests.support.handmade import YEAR_2100, aux, key, length, rdb, strings, text_key
from tests.support.programs import rdbtool
from tests.support.servers import REDIS_8_8


@pytest.fixture(scope="module")
def keys():
    with rdbkit.open_rdb(REDIS_8_8.fixture) as file:
        return {record.key: record for record in file if isinstance(record, rdbkit.Record) and record.db == 0}


def test_the_file_describes_itself():
    with rdbkit.open_rdb(str(REDIS_8_8.fixture)) as file:
        assert (file.version, file.producer) == (14, "Redis 8.8.0")
        assert 1_700_000_000_000 < file.created_at_ms < YEAR_2100
        assert next(iter(file)).library == b"greetings"


def test_values_are_typed(keys):
    session = keys[b"session:1"]
    assert (session.type, session.value, session.expires_at_ms) == ("string", b"expires", YEAR_2100)
    assert keys[b"list:plain-node"].value == [b"small", b"p" * 200, b"small"]
    assert keys[b"set:int16"].value == {b"1", b"-2", b"300"}
    assert keys[b"zset:small"].value.scores[b"m3"] == 0.1
    assert keys[b"user:1:profile"].value == Hash({b"name": b"user 1", b"visits": b"1"})
    assert keys[b"hash:ttl-table"].value.expires_at_ms[b"soon"] == YEAR_2100
    assert keys[b"array:cursor"].value == Array({0: b"first", 1: b"second"}, next_index=2)
    assert keys[b"vectors"].value.module == "vectorset"


def test_streams_are_typed(keys):
    stream = keys[b"stream:groups"].value
    assert stream.entries[0] == Entry(StreamId(1, 1), [(b"kind", b"1")])
    assert (stream.last_id, stream.max_deleted_id, stream.entries_added) == ((7, 1), (7, 1), 7)
    workers = stream.groups[0]
    assert workers.pending[0] == Pending(StreamId(2, 1), 1700000000000, 7)
    assert workers.consumers[2] == Consumer(b"idle", workers.consumers[2].seen_at_ms, -1, [])
    assert keys[b"stream:nacked"].value.groups[0].nacked == [(3, 1), (1, 1)]


def test_a_huge_collection_comes_in_parts(saved):
    items = [b"element number %030d" % number for number in range(150_000)]
    with rdbkit.open_rdb(saved(rdb(key(1, b"big", length(len(items)), strings(*items))))) as file:
        (record,) = file.keys()
    parts = list(record.parts())
    assert max(map(len, parts)) < 10_000
    assert [item for part in parts for item in part] == items == record.value


def test_a_wrong_checksum_ends_the_iteration_with_an_error(saved):
    path = saved(REDIS_8_8.fixture.read_bytes()[:-1] + b"?")
    with pytest.raises(rdbkit.Damaged, match="wrong checksum") as caught, rdbkit.open_rdb(path) as file:
        list(file)
    assert (caught.value.path, caught.value.offset) == (str(path), path.stat().st_size - 8)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))]
)
def test_records_and_errors_can_be_copied_and_pickled(duplicate):
    def fields(record):
        names = ("db", "key", "type", "expires_at_ms", "idle_seconds", "frequency", "metadata", "value")
        return [getattr(record, name) for name in names]

    with rdbkit.open_rdb(REDIS_8_8.fixture) as file:
        records = list(file.keys())
    assert [fields(duplicate(each)) for each in records] == [*map(fields, records)]
    with (
        pytest.raises(rdbkit.Truncated) as cut,
        rdbkit.open_rdb(io.BytesIO(REDIS_8_8.fixture.read_bytes()[:3000])) as file,
    ):
        list(file)
    with pytest.raises(rdbkit.Unsupported) as loss:
        rdbkit.write_rdb(io.BytesIO(), records, target="redis-6.2")
    for error in (cut.value, loss.value):
        twin = duplicate(error)
        assert (type(twin), str(twin), twin.args, vars(twin)) == (
            type(error),
            str(error),
            error.args,
            vars(error),
        )


@pytest.mark.parametrize("mode", ["", "gz"])
def test_a_member_of_a_tar(tmp_path, mode):
    with tarfile.open(tmp_path / "t.tar", f"w:{mode}") as tar:
        tar.add(REDIS_8_8.fixture, "dump.rdb")
    with tarfile.open(tmp_path / "t.tar") as tar, rdbkit.open_rdb(tar.extractfile("dump.rdb")) as file:
        assert b"session:1" in {each.key for each in file if isinstance(each, rdbkit.Record)}


def test_written_data_keeps_its_age(saved, tmp_path):
    def age_of(records, **options):
        rdbkit.write_rdb(out := tmp_path / "out.rdb", records, target="redis-7.4", overwrite=True, **options)
        return rdbtool("verify", out, "--json").json["created_at_ms"]

    def read(seconds):
        with rdbkit.open_rdb(saved(rdb(aux(b"ctime", b"%d" % seconds), text_key(b"%d" % seconds)))) as file:
            return list(file)

    new, start_ms = [rdbkit.Record(b"new", b"v")], time.time_ns() // 1_000_000
    assert age_of(read(5000)) == age_of(read(9000) + read(5000)) == age_of(new + read(5000)) == 5_000_000
    assert rdbtool("convert", tmp_path / "out.rdb", "-o", tmp_path / "again.rdb").code == 0
    assert rdbtool("verify", tmp_path / "again.rdb", "--json").json["created_at_ms"] == 5_000_000
    assert (age_of(new) >= start_ms, age_of(read(5000), created_at_ms=7_000_000)) == (True, 7_000_000)


def test_a_second_iteration_does_not_hide_damage():
    with rdbkit.open_rdb(io.BytesIO(rdb(text_key(b"a"))[:-3])) as file:
        for again in (file.keys, file.keys, file.__iter__):
            with pytest.raises(rdbkit.Damaged):
                list(again())
