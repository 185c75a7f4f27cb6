"""Tests Parquet, and the columns that it shares with CSV, by reading them with DuckDB."""

import csv
import io
import json
import re
import sys

import duckdb
import pytest

from rdbkit import Hash, Record, Stream
from rdbkit.errors import Unsupported
from rdbkit.kernels._filter import KeyFilter
from rdbkit.protocol._slots import slot_of
from rdbkit.text import from_text
from rdbtool.dump.parquet import dump_parquet
from tests.support.datasets import written
from tests.support.handmade import YEAR_2100, aux, key, length, rdb, strings, text_key
from tests.support.programs import rdbtool
from tests.support.reading import with_reader
from tests.support.servers import REDIS_7_4, ROOT, running

MANY = rdb(*(text_key(b"k:%d" % number, b"%d" % number) for number in range(140_000)))


def query(text):
    with duckdb.connect() as connection:
        return connection.execute(text).fetchall()


def rows_of(path):
    """Times are given in Unix milliseconds."""
    columns = [row[:2] for row in query(f"DESCRIBE FROM '{path}'")]
    chosen = ", ".join(f'epoch_ms("{name}")' if "TIME" in kind else f'"{name}"' for name, kind in columns)
    return [dict(zip(dict(columns), row, strict=True)) for row in query(f"SELECT {chosen} FROM '{path}'")]


def test_rows_are_those_of_the_csv_with_types(release, tmp_path):
    rdbtool("dump", release.fixture, "-o", path := tmp_path / "keys.parquet")
    texts = list(csv.DictReader(io.StringIO(rdbtool("dump", release.fixture, "--format", "csv").text)))
    for row, text in zip(rows_of(path), texts, strict=True):
        assert [*row] == [*text]
        assert row["slot"] == slot_of(from_text(row["key"]))
        for name, cell in row.items():
            assert from_text("" if cell is None else str(cell)) == from_text(text[name])
    assert dict(row[:2] for row in query(f"DESCRIBE FROM '{path}'")) == {
        **dict.fromkeys(["key", "type", "encoding", "prefix"], "VARCHAR"),
        **dict.fromkeys(["db", "slot", "frequency"], "INTEGER"),
        **dict.fromkeys(["bytes", "elements", "memory_bytes", "idle_seconds"], "BIGINT"),
        "expiry": "TIMESTAMP WITH TIME ZONE",
    }


def elements_in(line):
    """Yields the index, entry, field, value, score and expiry that a dump's line calls for."""
    value, kind = line["value"], line["type"]
    if kind in ("string", "set"):
        yield from ((None, None, None, each, None, None) for each in ([value] if kind == "string" else value))
    elif kind in ("list", "array"):
        places = enumerate(value) if kind == "list" else value.items()
        yield from ((int(index), None, None, each, None, None) for index, each in places)
    elif kind == "zset":
        yield from ((None, None, None, member, float(score), None) for member, score in value.items())
    elif kind == "hash":
        deadlines = line.get("field_expires_at_ms", {})
        yield from ((None, None, name, each, None, deadlines.get(name)) for name, each in value.items())
    elif kind == "stream":
        for index, entry in enumerate(value["entries"]):
            yield from ((index, entry["id"], name, each, None, None) for name, each in entry["fields"])
        if not value["entries"]:
            yield (None,) * 6
    else:
        yield None, None, None, line.get("decoded", value), None, None


@pytest.mark.parametrize(
    "name", ["redis-6.2.6", "redis-8.8.0", "valkey-9.1.0", "modules/redisjson", "modules/timeseries"]
)
def test_element_rows_hold_all_of_the_values(name, tmp_path):
    dump = ROOT / "fixtures" / f"{name}.rdb"
    rdbtool("dump", dump, "-o", path := tmp_path / "values.parquet", "--elements")
    lines = [line for line in rdbtool("dump", dump).lines if "key" in line]
    expected = [(line["db"], line["key"], *row) for line in lines for row in elements_in(line)]
    found = []
    for row in rows_of(path):
        row["value"] = json.loads(row["value"]) if row["type"] == "module" else row["value"]
        names = ("db", "key", "index", "entry", "field", "value", "score", "element_expiry")
        found.append(tuple(row[each] for each in names))
    assert found == expected


def test_odd_values_keep_their_rows(saved, tmp_path):
    records = [
        Record(b"\xff", b"\xfe", expires_at_ms=2**62, idle_seconds=7),
        Record(b"empty", Stream()),
        Record(b"hash", Hash({b"a": b"1", b"b": b"2"}, {b"b": YEAR_2100})),
    ]
    rdbtool("dump", dump := saved(written(records)), "-o", path := tmp_path / "v.parquet", "--elements")
    assert {(row["key"], row["value"], row["expiry"], row["element_expiry"]) for row in rows_of(path)} == {
        ("base64:/w==", "base64:/g==", 253402300799999, None),
        ("empty", None, None, None),
        ("hash", "1", None, None),
        ("hash", "2", None, YEAR_2100),
    }
    rdbtool("dump", dump, "-o", path, "--force")
    assert [row["idle_seconds"] for row in rows_of(path)] == [7, None, None]
    rdbtool("dump", dump, "-o", path, "--force", "--key", "absent")
    assert rows_of(path) == []


def test_keydbs_late_ttls_are_a_loss(saved, tmp_path):
    late = aux(b"keydb-subexpire-key", b"a") + aux(b"keydb-subexpire-when", b"4102444800000")
    arguments = ["dump", saved(rdb(key(2, b"set", length(2), strings(b"a", b"b")), late)), "--elements"]
    rdbtool(*arguments, "-o", path := tmp_path / "v.parquet", expect=4)
    rdbtool(*arguments, "-o", path, "--allow-loss")
    assert [(row["value"], row["element_expiry"]) for row in rows_of(path)] == [("a", None), ("b", None)]


@pytest.mark.parametrize("flags", [[], ["--elements"]], ids=["keys", "elements"])
def test_a_pipe_gets_all_batches_or_no_footer(flags, saved):
    path = saved(rdbtool("dump", "-", "--format", "parquet", *flags, stdin=MANY).stdout, "k.parquet")
    assert query(f"SELECT count(*), count(DISTINCT key), max(prefix) FROM '{path}'") == [
        (140_000, 140_000, "k:*")
    ]
    cut = rdbtool("dump", "-", "--format", "parquet", *flags, stdin=MANY[:-1] + b"?", expect=3).stdout
    assert len(cut) > 100_000
    with pytest.raises(duckdb.Error):
        query(f"FROM '{saved(cut, 'cut.parquet')}'")


def test_a_failed_write_is_raised_as_it_is():
    def full(_):
        raise OSError(28, "No space left on device")

    with pytest.raises(OSError, match="No space"):
        with_reader(MANY, lambda reader: dump_parquet(reader, KeyFilter(), full))


def test_without_pyarrow_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(Unsupported) as caught:
        with_reader(rdb(), lambda reader: dump_parquet(reader, KeyFilter(), print))
    assert "rdbkit[parquet]" in caught.value.hint


def test_the_documented_queries_sum_a_fleet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    memory = 0
    for shard, count in (("a", 100), ("b", 200), ("c", 300)):
        with running(REDIS_7_4) as server:
            server.pipeline([("SET", f"cache:{shard}{n:06}", "x" * 200, "EX", 999) for n in range(count)])
            server.pipeline([("HSET", f"user_{count + n}", "plan", "pro" if n else "free") for n in range(9)])
            memory += sum(server("MEMORY", "USAGE", key, "SAMPLES", 0) for key in server("KEYS", "*"))
            server("SAVE")
            rdbtool("dump", server.directory / "dump.rdb", "-o", f"keys-{shard}.parquet")
            rdbtool("dump", server.directory / "dump.rdb", "-o", f"values-{shard}.parquet", "--elements")
    texts = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/guides/fleet.md").read_text(), re.S)
    prefixes, plans = map(query, texts)
    assert [row[:4] for row in prefixes] == [("cache:*", 3, 600, 0), ("user_*", 3, 27, 27)]
    assert sum(row[4] for row in prefixes) == pytest.approx(memory, rel=0.05)
    assert plans == [("pro", 24), ("free", 3)]
