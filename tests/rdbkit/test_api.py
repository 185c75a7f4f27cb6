import pytest

import rdbkit
from rdbkit import Array, Consumer, Entry, Hash, Pending, StreamId
from tests.support.handmade import YEAR_2100, key, length, rdb, strings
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
