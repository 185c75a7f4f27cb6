"""Values as Python's collections, plain values in records, and what a record knows about itself."""

import csv
import io
import pickle

import pytest

import rdbkit
from rdbkit import Array, Entry, Hash, Record, SortedSet, Stream, StreamId
from tests.support.programs import rdbtool
from tests.support.servers import REDIS_7_4, running


def test_a_real_server_holds_plain_values_as_a_client_would_have_sent_them(tmp_path):
    late = Record("late", ["a"])
    late.value.append(2)
    stream = Stream([Entry(StreamId(1, 1), {"n": 1})], StreamId(1, 1))
    values = {"é": "ü", "n": -7, "f": 0.1, "h": {"a": 1}, "t": (1, "b"), "s": frozenset([1]), "x": stream}
    records = [*(Record(*each) for each in values.items()), Record("z", SortedSet({"m": 2})), late]
    rdbkit.write_rdb(tmp_path / "dump.rdb", records, target="redis-7.4")
    with running(REDIS_7_4, tmp_path / "dump.rdb") as server:
        assert server("MGET", "é", "n", "f") == ["ü".encode(), b"-7", b"0.1"]
        assert (server("HGET", "h", "a"), server("SISMEMBER", "s", 1), float(server("ZSCORE", "z", "m"))) == (
            b"1",
            1,
            2,
        )
        assert [server("LRANGE", key, 0, -1) for key in ("t", "late")] == [[b"1", b"b"], [b"a", b"2"]]
        assert server("XRANGE", "x", "-", "+") == [[b"1-1", [b"n", b"1"]]]


@pytest.mark.parametrize("value", [True, None, [None], {"a": [1]}, range(3), {1: "a", "1": "b"}])
def test_a_value_without_one_meaning_is_refused(value):
    with pytest.raises((TypeError, ValueError), match=r"not a Redis string|same bytes"):
        Record("k", value)


def test_values_behave_as_collections():
    fields = Hash({"a": 1, "b": 2, "c": 3}, {"a": 5, "b": 6, "c": 7})
    fields["a"] = "new"
    del fields[b"b"]
    assert (fields, fields.expires_at_ms, "c" in fields) == ({b"a": b"new", b"c": b"3"}, {b"c": 7}, True)
    assert fields != Hash(fields.fields)
    assert [*SortedSet({"b": 1, "c": 0, "a": 1}).items()] == [(b"c", 0), (b"a", 1), (b"b", 1)]
    assert (dict(array := Array({7: b"x"})), 7 in array, len(array)) == ({7: b"x"}, True, 1)
    entry = Entry(StreamId(1, 1), [(b"f", b"v")])
    assert ([*Stream([entry])], Stream([entry])[-1], len(Stream()), bool(Stream())) == (
        [entry],
        entry,
        0,
        True,
    )


def test_size_encoding_and_memory_are_those_of_a_dump_and_outlast_decoding(release):
    rows = csv.DictReader(io.StringIO(rdbtool("dump", release.fixture, "--format", "csv").text, newline=""))
    expected = [(int(row["bytes"]), row["encoding"], int(row["memory_bytes"])) for row in rows]
    with rdbkit.open_rdb(release.fixture) as file:
        records = list(file.keys())
    for step in (
        lambda each: each,
        lambda each: (each.value, each)[1],
        lambda each: pickle.loads(pickle.dumps(each)),
    ):
        assert [(each.size, each.encoding, each.memory) for each in map(step, records)] == expected
    assert ((new := Record("k", "v")).size, new.encoding, new.memory) == (None, None, None)
