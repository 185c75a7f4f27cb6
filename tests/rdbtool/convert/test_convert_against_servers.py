"""Each server starts on every other's converted fixture, and holds all but the listed losses."""

import copy
import functools
import subprocess
import sys

import pytest

from tests.support import handmade
from tests.support.oracle import held_by, without
from tests.support.programs import rdbtool
from tests.support.reading import converted, summary
from tests.support.servers import (
    REDIS_6_2,
    REDIS_7_4,
    REDIS_8_8,
    RELEASES,
    ROOT,
    VALKEY_9_1,
    free_port,
    running,
)


@functools.cache
def original(release):
    with running(release, release.fixture) as server:
        return held_by(server)


def as_held_by(target, dataset):
    """The dataset without what the target lacks, and the names that each kind of loss touches."""
    kept, losses = copy.deepcopy(dataset), {}
    lacking = {"function": ("functions", target.has_functions), "array": ("arrays", target.has_arrays)}
    lacking["module"] = ("module_keys", target.has_vector_sets)
    for place, key in list(kept.items()):
        kinds = []
        kind, is_held = lacking.get(key["type"], (None, True))
        if not is_held:
            kinds.append(kind)
            del kept[place]
        if key.get("field_deadlines") and not target.has_field_ttls:
            kinds.append("field_ttls")
            key["field_deadlines"] = {}
        if key.get("idempotency", [0, 0, 0])[2] and not target.has_idempotency:
            kinds.append("stream_idempotency")
        for group in key.get("groups", {}).values():
            if not target.has_nack and (
                released := [row for row in group["pending"].values() if row[0] is None]
            ):
                kinds.append("stream_nacks")
                group["consumers"].append(b"rdbkit-released")
                key["seen_at_ms"][b"workers", b"rdbkit-released"] = 0
                for row in released:
                    row[0] = b"rdbkit-released"
        for kind in kinds:
            losses.setdefault(kind, set()).add(place[1].decode())
    return kept, losses


@pytest.mark.parametrize("target", RELEASES, ids=str)
def test_fixture(release, target, tmp_path):
    expected, losses = as_held_by(target, original(release))
    output = tmp_path / "out.rdb"
    command = ["convert", release.fixture, "-o", output, "--target", target.target, "--json"]
    report = rdbtool(*command, expect=4 if losses else 0).json
    if losses:
        assert not list(tmp_path.iterdir())
        assert rdbtool(*command, "--allow-loss").json["losses"] == report["losses"]
    assert {loss["kind"]: set(loss["samples"]) for loss in report["losses"]} == losses

    ignored = ["counters"] * (REDIS_6_2 in (release, target))
    ignored += ["idempotency"] * (not (release.has_idempotency and target.has_idempotency))
    with running(target, output, sanitize_dump_payload="yes") as server:
        assert without(held_by(server), *ignored) == without(expected, *ignored)
        assert output.stat().st_size <= 1.1 * len(server.save()) + _eviction_bytes(release)


def _eviction_bytes(release):
    """Two a key, which the server would write too under the same policy."""
    return (
        2 * len(original(release)) * (b"idle_seconds" in (lines := _lines(release)) or b"frequency" in lines)
    )


@functools.cache
def _lines(release):
    return rdbtool("dump", release.fixture).stdout


@pytest.mark.parametrize("target", [REDIS_6_2, REDIS_8_8, VALKEY_9_1], ids=str)
def test_sample(sample, target):
    dump = converted(sample, target.target)
    if summary(sample)["modules"]:
        # The file's own target keeps its modules, and Redis 8 bundles JSON.
        is_bundled = target.has_vector_sets and sample.stem == "redis_40_with_module"
        assert bool(summary(dump)["modules"]) == (target is REDIS_6_2 or is_bundled)
        return
    with running(REDIS_6_2, sample) as source, running(target, dump) as server:
        assert without(held_by(server), "counters", "idempotency") == held_by(source)


@pytest.mark.parametrize("compression", ["yes", "no"])
def test_size_of_a_workload(release, compression):
    commands = subprocess.check_output([sys.executable, ROOT / "benchmarks/workloads.py", "mixed", "3000"])
    with running(REDIS_7_4, rdbcompression=compression) as source, running(release) as server:
        source.pipe(commands)
        server.pipe(commands)
        ours = converted(source.save(), release.target)
        assert len(ours) <= 1.1 * len(server.save())
        with running(release, ours) as loaded:
            assert loaded("DEBUG", "DIGEST") == server("DEBUG", "DIGEST")


@pytest.mark.parametrize(
    ("policy", "question", "answer"), [("allkeys-lru", "IDLETIME", 5000), ("allkeys-lfu", "FREQ", 77)]
)
def test_eviction_data_reaches_the_server(policy, question, answer):
    dump = handmade.rdb(b"\xf8" + handmade.length(5000), b"\xf9\x4d", handmade.text_key(b"k"))
    with running(
        VALKEY_9_1, converted(dump, "valkey-9.1"), maxmemory_policy=policy, lfu_decay_time=0
    ) as server:
        assert answer <= server("OBJECT", question, "k") < answer + 30


def test_a_field_deadline_past_what_redis_holds(saved, tmp_path):
    with running(VALKEY_9_1) as server:
        server("HSET", "h", "f", "v")
        server("HPEXPIREAT", "h", 9 * 10**18, "FIELDS", 1, "f")
        source = saved(server.save())
    command = ["convert", source, "-o", tmp_path / "out.rdb", "--target", "redis-7.4", "--json"]
    assert rdbtool(*command, expect=4).json["losses"][0]["kind"] == "far_field_ttls"
    rdbtool(*command, "--allow-loss")
    with running(REDIS_7_4, tmp_path / "out.rdb") as server:
        assert server("HPEXPIRETIME", "h", "FIELDS", 1, "f") == [2**48 - 1]


def test_a_split_follows_the_servers_slots(saved, tmp_path):
    names = [b"key:%d" % number for number in range(500)]
    names += [b"{user:1}:a", b"{user:1}:b", b"{}x", b"a{}{b}", b"a{{b}}", b"a{b", b"}{a}", b"", b"\xff{\x00}"]
    library = handmade.function(b"#!lua name=lib\nredis.register_function('f', function() end)")
    source = saved(handmade.rdb(library, *map(handmade.text_key, names), header=b"REDIS0010"))
    outputs = rdbtool("convert", source, "-o", tmp_path / "node.rdb", "--split", 3, "--json").json["outputs"]
    assert [output["slots"] for output in outputs] == ["0-5460", "5461-10922", "10923-16383"]
    found = []
    for output in outputs:
        first, last = map(int, output["slots"].split("-"))
        assert output["path"] == str(tmp_path / f"node.{first}-{last}.rdb")
        settings = {"cluster_enabled": "yes", "bind": "127.0.0.1", "cluster_port": free_port()}
        with running(REDIS_7_4, output["path"], **settings) as node:
            found += (keys := node("KEYS", "*"))
            assert all(first <= node("CLUSTER", "KEYSLOT", key) <= last for key in keys)
            assert len(node("FUNCTION", "LIST")) == 1
    assert sorted(found) == sorted(names)
