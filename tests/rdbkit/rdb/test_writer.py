import io
import random

import pytest

import rdbkit
from rdbkit import Array, Consumer, Entry, Group, Hash, ModuleValue, Record, SortedSet, Stream, StreamId
from rdbkit.rdb.targets import TARGETS
from tests.support.datasets import dataset, library, written
from tests.support.handmade import YEAR_2100
from tests.support.oracle import described_by, held_by, without
from tests.support.reading import converted, dumped, summary, verified
from tests.support.servers import REDIS_7_4, REDIS_8_8, VALKEY_9_1, running


def read(dump):
    with rdbkit.open_rdb(io.BytesIO(dump)) as file:
        return [record for record in file if isinstance(record, Record)]


def facts(records):
    return [(each.db, each.key, each.expires_at_ms, each.value) for each in records]


def test_a_server_holds_what_was_written(release):
    records = dataset(random.Random(8), 250, arrays=release.has_arrays, field_ttls=release.has_field_ttls)
    dump = written(records, release.target)
    assert verified(dump) == 250
    with running(release, dump) as server:
        held = held_by(server)
        assert len(dump) <= 1.1 * len(server.save())
    expected = described_by(dumped(written(records)))
    assert without(held, "counters", "idempotency") == without(expected, "counters", "idempotency")


def test_values_come_back_as_they_went_in():
    records = dataset(random.Random(9), 500)
    assert facts(read(written(records))) == facts(records)


@pytest.mark.parametrize("target", TARGETS)
def test_every_target_gets_a_file_that_it_loads(target):
    report = summary(written(dataset(random.Random(1), arrays=False, field_ttls=False), target))
    assert target in report["loads_on"]
    assert (report["checksum"], report["rdb_version"]) == ("ok", TARGETS[target].version)


@pytest.mark.parametrize("release", [REDIS_7_4, REDIS_8_8, VALKEY_9_1], ids=str)
def test_huge_collections_are_encoded_in_parts(release):
    names = [b"member:%d" % number for number in range(30_000)]
    records = [
        Record(b"list", names),
        Record(b"set", set(names)),
        Record(b"zset", SortedSet(dict.fromkeys(names, 0.5))),
        Record(b"hash", Hash(dict.fromkeys(names, b"v"), {names[-1]: YEAR_2100})),
        Record(
            b"stream",
            Stream([Entry(StreamId(1, seq), [(b"f", b"v")]) for seq in range(30_000)], StreamId(2, 0)),
        ),
    ]
    other = "valkey-9.0" if release.family == "redis" else "redis-7.4"
    there_and_back = converted(written(records, other), release.target)
    through_6_2 = converted(converted(there_and_back, "redis-6.2"), release.target)
    with running(release, there_and_back) as server:
        assert without(held_by(server), "counters", "idempotency") == described_by(dumped(there_and_back))
    assert facts(read(there_and_back)) == facts(records)
    records[3].value.expires_at_ms.clear()
    assert facts(read(through_6_2)) == facts(records)


def test_a_change_to_a_value_that_was_read_is_written():
    (record,) = read(written([Record(b"k", [b"a"])]))
    record.value.append(b"b")
    assert read(written([record]))[0].value == [b"a", b"b"]


def test_a_loss_leaves_no_file_unless_allowed(tmp_path):
    records = [library(1), Record(b"a", Array({0: b"x"})), Record(b"k", b"v")]
    with pytest.raises(rdbkit.Unsupported, match="functions, arrays"):
        rdbkit.write_rdb(tmp_path / "out.rdb", records, target="redis-6.2")
    assert not list(tmp_path.iterdir())
    losses = rdbkit.write_rdb(tmp_path / "out.rdb", records, target="redis-6.2", allow_loss=True)
    assert [(loss.kind, loss.count, loss.samples) for loss in losses] == [
        ("functions", 1, [b"lib"]),
        ("arrays", 1, [b"a"]),
    ]
    assert verified(tmp_path / "out.rdb") == 1


ID = StreamId(1, 0)


def with_none_appended(record):
    record.value.append(None)
    return record


@pytest.mark.parametrize(
    ("records", "error", "cause"),
    [
        ([Record(b"k", b"1"), Record(b"k", b"2")], rdbkit.Refused, "comes twice"),
        ([library(1), library(2)], rdbkit.Damaged, "occurs twice"),
        ([with_none_appended(Record(b"k", [b"a"]))], TypeError, "not a Redis string"),
        ([b"k"], TypeError, "not a Record"),
        ([Record(b"k", b"v", expires_at_ms=-1)], ValueError, "expiry time of -1"),
        ([Record(b"k", b"v", db=2**31)], ValueError, "out of range"),
        ([Record(b"k", SortedSet({b"m": float("nan")}))], ValueError, "NaN"),
        ([Record(b"k", Stream([Entry(ID, [(b"f", b"v")])] * 2))], rdbkit.Damaged, "repeated or out of order"),
        (
            [Record(b"k", Stream(groups=[Group(b"g", ID, consumers=[Consumer(b"c", pending=[ID])])]))],
            rdbkit.Damaged,
            "hold",
        ),
        ([Record(b"k", ModuleValue("elsewhere", 0, b"\x00\x00"))], rdbkit.Damaged, "bytes follow the end"),
        ([Record(b"k", b"v", frequency=256)], ValueError, 'a number in key "k"'),
        ([Record(b"k", Stream([Entry(StreamId(-1, 0), [(b"f", b"v")])]))], ValueError, 'a number in key "k"'),
    ],
)
def test_what_no_server_loads_is_not_written(records, error, cause):
    with pytest.raises(error, match=cause):
        written(records)


def test_empty_collections_are_left_out():
    empties = [[], set(), Hash(), SortedSet(), Array(), Stream(), b""]
    kept = read(written([Record(b"%d" % number, value) for number, value in enumerate(empties)]))
    assert [record.type for record in kept] == ["stream", "string"]
