"""What `dump` says of a file is what a real server holds after loading it."""

import csv
import io
import time

import pytest

from tests.support import handmade
from tests.support.oracle import described_by, held_by, without
from tests.support.programs import rdbtool
from tests.support.reading import summary, verified, with_reader
from tests.support.servers import REDIS_6_2, REDIS_7_4, REDIS_8_8, RELEASES, free_port, running

MODULE_SAMPLES = {"redis_40_with_module": "ReJSON-RL", "redis_60_with_module_aux": "test__rdb"}


def unexpired(dataset):
    now = time.time() * 1000
    return {place: key for place, key in dataset.items() if (key["expires_at_ms"] or now) >= now}


def test_json_lines_of_a_fixture(release):
    with running(release, release.fixture) as server:
        assert described_by(rdbtool("dump", release.fixture).stdout) == held_by(server)


def test_json_lines_of_a_sample(sample):
    described = described_by(rdbtool("dump", sample).stdout)
    assert verified(sample) == len(described) == summary(sample)["keys"]
    if module := MODULE_SAMPLES.get(sample.stem):  # No installable server loads these two samples.
        assert [use["module"] for use in summary(sample)["modules"]] == [module]
        assert ("redis-8.8" in summary(sample)["loads_on"]) == (module == "ReJSON-RL")
        assert "redis-7.4" not in summary(sample)["loads_on"]
        return
    with running(REDIS_6_2, sample) as server:
        assert unexpired(described) == held_by(server)


def test_fixtures_cover_every_type_that_the_servers_write():
    def codes(release):
        return {encoding.code for encoding in with_reader(release.fixture, _facts).encodings}

    since_7_0 = {0, 2, 4, 5, 11, 16, 17, 18}
    assert [codes(release) for release in RELEASES] == [
        {0, 2, 4, 5, 11, 12, 13, 14, 15},
        since_7_0 | {19},
        since_7_0 | {20, 21},
        since_7_0 | {20, 21, 24, 25},
        since_7_0 | {7, 20, 24, 25, 26},
        since_7_0 | {7, 20, 24, 25, 27, 28},
        since_7_0 | {20, 21, 22},
        since_7_0 | {20, 21, 22},
    ]


def _facts(reader):
    list(reader.batches())
    return reader.facts


def test_resp_rebuilds_a_fixture(release):
    commands = rdbtool("dump", release.fixture, "--format", "resp").stdout
    with running(release, release.fixture) as loaded, running(release) as rebuilt:
        rebuilt("RPUSH", "list:small", "an old element that must go")
        rebuilt.pipe(commands)
        assert without(held_by(rebuilt), "seen_at_ms") == without(held_by(loaded), "seen_at_ms")
        assert rebuilt("DEBUG", "DIGEST") == loaded("DEBUG", "DIGEST")


def test_resp_rebuilds_a_sample(sample):
    outcome = rdbtool("dump", sample, "--format", "resp", *["--allow-loss"] * (sample.stem in MODULE_SAMPLES))
    if sample.stem in MODULE_SAMPLES:
        assert b"RESTORE" in outcome.stdout or "of its own data: left out" in outcome.stderr
        return
    with running(REDIS_6_2, sample) as loaded, running(REDIS_6_2) as rebuilt:
        rebuilt.pipe(outcome.stdout)
        assert without(held_by(rebuilt), "seen_at_ms") == without(held_by(loaded), "seen_at_ms")


def test_values_larger_than_every_buffer(saved):
    with running(REDIS_8_8) as server:
        server("SET", "compressed", b"0123456789" * 700_000)
        server("SET", "binary", handmade.sealed(b"") + bytes(n * n % 251 for n in range(3_000_000)))
        server("SET", b"\xff" * 600_000, "a long name")
        fields = [f"field:{number}" for number in range(200_000)]
        server("HSET", "hash", *(text for field in fields for text in (field, field * 2)))
        server("HPEXPIREAT", "hash", handmade.YEAR_2100, "FIELDS", len(fields), *fields)
        server("RPUSH", "list", *fields, "é" * 2_000_000)
        path = saved(server.save())
        assert described_by(rdbtool("dump", path).stdout) == held_by(server)
        with running(REDIS_8_8) as rebuilt:
            rebuilt.pipe(rdbtool("dump", path, "--format", "resp").stdout)
            assert held_by(rebuilt) == held_by(server)
    assert verified(path) == 5


def test_csv_rows_match_the_server():
    rows = list(csv.DictReader(io.StringIO(rdbtool("dump", REDIS_7_4.fixture, "--format", "csv").text)))
    assert (
        ",".join(rows[0])
        == "db,key,type,encoding,bytes,elements,expiry,memory_bytes,prefix,slot,idle_seconds,frequency"
    )
    with running(REDIS_7_4, REDIS_7_4.fixture) as server:
        held = {place: key for place, key in held_by(server).items() if place[0] is not None}
        assert len(rows) == len(held)
        for row in (row for row in rows if row["key"].startswith(("list", "set", "zset", "hash", "stream"))):
            key = held[0, row["key"].encode()]
            assert (row["type"], int(row["elements"])) == (key["type"], len(key["value"]))
            assert row["expiry"] == str(key["expires_at_ms"] or "")
            if row["type"] != "list":  # A short list is one listpack in memory, but a quicklist on disk.
                assert row["encoding"] == server("OBJECT", "ENCODING", row["key"]).decode()
    assert sum(int(row["bytes"]) for row in rows) == summary(REDIS_7_4.fixture)["bytes"]


@pytest.mark.parametrize(
    "release", [release for release in RELEASES if release.since((7, 4), valkey=True)], ids=str
)
def test_dump_of_a_cluster_node(release):
    with running(release, cluster_enabled="yes", bind="127.0.0.1", cluster_port=free_port()) as server:
        server("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        server("DEBUG", "POPULATE", 50)
        dump = server.save()
    assert len(described_by(rdbtool("dump", "-", stdin=dump).stdout)) == verified(dump) == 50
