"""Reads the frozen archive of each version, both whole and damaged."""

import json
import shutil

import lz4.frame
import pytest

from tests.support.following import following, recovered
from tests.support.handmade import text_key
from tests.support.live import serving
from tests.support.logs import base, commands, values_in
from tests.support.programs import aoftool, rdbtool
from tests.support.servers import REDIS_7_4, ROOT

FROZEN = ROOT / "fixtures" / "archive-v1"
AFTER_FIRST_PUSH = 1798280606676
AT_THE_END = {"base": "0", "2/list": ["a", "b", "late"], "2/x": "1", "2/open": "1"}


@pytest.fixture
def archive(tmp_path):
    return shutil.copytree(FROZEN, tmp_path / "archive")


def test_the_first_version_opens(out):
    summary = aoftool("inspect", FROZEN / "archive.json", "--json").json
    assert ([gap["kind"] for gap in summary["gaps"]], len(summary["spans"])) == (["untimed", "lost"], 3)
    assert values_in(FROZEN) == AT_THE_END
    replayed = aoftool("replay", FROZEN, "--until", AFTER_FIRST_PUSH, "-o", out, "--json").json
    assert (replayed["target"], values_in(out)) == ("redis-7.4", {"base": "0", "2/list": ["a"]})


def test_the_second_version_opens():
    frozen = ROOT / "fixtures" / "archive-v2"
    prompt, behind, caught_up, replaced = 1798590406039, 1798590406693, 1798590407804, 1798590408621
    assert aoftool("inspect", frozen, "--json").json["lag_ms"] == 702
    assert values_in(frozen) == {"base": "0", "a": "new", "b": "1", "c": "1"}
    assert recovered(frozen, prompt) == {"base": "0", "a": "prompt"}
    assert recovered(frozen, caught_up) == {"base": "0", "a": "slow"}
    assert (recovered(frozen, behind), recovered(frozen, replaced)) == (None, None)


@pytest.mark.parametrize(
    ("name", "first_host"),
    [("encrypted", None), ("encrypted-copy", 1798690830435), ("clear-copy", 1798690839587)],
)
def test_the_third_version_opens(name, first_host):
    frozen = ROOT / "fixtures" / "archive-v3"
    reading = frozen / name, *["--identity", frozen / "key.txt"] * ("encrypted" in name)
    aoftool("verify", *reading)
    assert values_in(*reading) == {"base": "0", "host": "2"}
    assert first_host is None or values_in(*reading, "--as-of", first_host) == {"base": "0", "host": "1"}


def test_the_first_version_of_a_clusters_archive_opens(tmp_path):
    frozen, in_migration = ROOT / "fixtures" / "cluster-archive-v1", 1798690846567
    assert values_in(frozen, "--as-of", in_migration) == {"a": "other", "{b}1": "one", "{b}2": "two"}
    assert values_in(frozen / "shards.json") == {"a": "other", "{b}1": "moved", "{b}2": "two"}
    assert aoftool("rewrite", frozen, "-o", tmp_path / "log", "--json").json["keys"] == 3
    assert "No differences" in aoftool("diff", frozen, tmp_path / "log").text
    rdbtool("restore", frozen, "--dir", tmp_path / "data", "--as-of", in_migration)
    assert values_in(tmp_path / "data")["{b}1"] == "one"


def test_a_follower_goes_on_with_the_first_version(archive):
    with serving(REDIS_7_4) as server, following(server.url, archive) as follower:
        follower.catch_up(server)
        server("SET", "a", 1)
        moment = follower.catch_up(server)
        follower.stop()
    aoftool("verify", archive)
    assert json.loads((archive / "archive.json").read_text())["version"] == 2
    assert values_in(archive, "--as-of", AFTER_FIRST_PUSH) == {"base": "0", "2/list": ["a"]}
    assert recovered(archive, moment) == {"a": "1"}


def test_a_position_reaches_into_a_gap_and_a_skip_across_a_base(out):
    aoftool("replay", FROZEN, "--before", "0000000003.aof:23", "-o", out)
    assert values_in(out)["2/list"] == ["a", "b"]
    aoftool("replay", FROZEN, "--skip", "0000000002.aof:46", "--until", 1798280607499, "-o", out, "--force")
    assert values_in(out) == {"base": "0", "2/list": ["b", "late"], "2/x": "1"}


def test_dump_reads_only_the_segments_of_its_times(archive):
    (archive / "0000000002.aof.lz4").unlink()
    lines = aoftool("dump", archive, "--since", 1798280607000, "--command", "set", "--format", "jsonl").lines
    assert [line["argv"][1] for line in lines] == ["x", "open"]


def rewritten(path, change):
    path.write_bytes(lz4.frame.compress(change(lz4.frame.decompress(path.read_bytes()))))


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "cut compressed": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "changed value": lambda path: rewritten(path, lambda data: data.replace(b"list", b"lost")),
    "cut at a seal": lambda path: rewritten(path, lambda data: data[:133]),
    "cut in a command": lambda path: rewritten(path, lambda data: data[:140]),
    "first write gone": lambda path: rewritten(path, lambda data: data[133:]),
    "unsealed command": lambda path: rewritten(path, lambda data: data + b"*1\r\n$8\r\nFLUSHALL\r\n"),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_segment_costs_only_the_time_up_to_the_next_base(archive, damage):
    damage(archive / "0000000002.aof.lz4")
    assert "0000000002.aof" in aoftool("verify", archive, expect=3).stderr
    rdbtool("dump", archive, "--as-of", 1798280606679, expect=3)
    aoftool("verify", archive, "--since", 1798280607000)
    assert values_in(archive) == AT_THE_END


def test_a_damaged_index_or_a_newer_one_is_named(archive):
    index = archive / "archive.json"
    document = json.loads(index.read_text())
    index.write_text(json.dumps(document | {"version": 4}))
    assert "newer rdbkit" in aoftool("inspect", archive, expect=4).stderr
    for segments in (document["segments"][1:], document["segments"][::2], [{"number": 1}], None):
        index.write_text(json.dumps(document | {"segments": segments}))
        assert "archive.json" in aoftool("inspect", archive, expect=3).stderr
    index.unlink()
    assert "archive.json is lost" in aoftool("inspect", archive, expect=3).stderr
    assert "only one segment" in rdbtool("dump", archive / "0000000004.aof").stderr


def test_without_the_index_a_base_and_its_segments_are_one_log(archive, saved):
    base = lz4.frame.decompress((archive / "0000000006.base.rdb.lz4").read_bytes())
    assert values_in(saved(base + (archive / "0000000007.aof").read_bytes(), "joined.aof")) == AT_THE_END


def test_an_archive_is_compared_with_an_archive_and_with_a_log(saved):
    assert "No differences" in aoftool("diff", FROZEN, FROZEN).text
    log = saved(base(text_key(b"other")) + commands("SET a 1"), "log.aof")
    for sides in ((FROZEN, log), (log, FROZEN)):
        assert aoftool("diff", *sides, "--json", expect=1).json["logs"]["common_start"] is False
