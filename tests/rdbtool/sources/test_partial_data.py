"""Part of a dataset must not pass for all of it."""

import shutil
import subprocess

import pytest

import rdbkit
from tests.support.clusters import cluster_of
from tests.support.following import following
from tests.support.handmade import (
    MODULE_FIELDS,
    aux,
    key,
    length,
    module_aux,
    module_id,
    rdb,
    select,
    strings,
    text_key,
)
from tests.support.logs import commands, directory_log
from tests.support.programs import aoftool, rdbtool
from tests.support.rdbserver import our_process
from tests.support.servers import REDIS_6_2, REDIS_7_4, VALKEY_9_1, RefusedToStart

KEYS = [text_key(b"key:%d" % number, b"x" * 50) for number in range(20_000)]
LONG_LIST = key(1, b"list", length(100_000), strings(*[b"element"] * 100_000))
KEYDB = rdb(
    text_key(b"plain"),
    key(2, b"set", length(2), strings(b"a", b"b")),
    *(
        aux(b"keydb-subexpire-key", member) + aux(b"keydb-subexpire-when", b"4102444800000")
        for member in (b"a", b"b")
    ),
)


def annotated(flags):
    spec = (0x1042 << 8 | 1 << 3 | flags).to_bytes(4, "little")
    return rdb(b"\xf3\x01" + spec + MODULE_FIELDS + text_key(b"k"), header=b"REDIS0013")


@pytest.mark.parametrize(
    "damaged",
    [rdb(*KEYS)[:900_000], rdb(*KEYS)[:-1] + b"?", rdb(*KEYS, LONG_LIST)[:-1000]],
    ids=["cut", "checksum", "inside a long line"],
)
def test_a_failed_dump_ends_in_a_line_that_convert_refuses(saved, tmp_path, damaged):
    done = rdbtool("dump", path := saved(damaged), expect=3)
    assert (len(done.lines) > 1000, done.lines[-1]["type"]) == (True, "error")
    assert "failed" in rdbtool("convert", "-", "-o", tmp_path / "out.rdb", stdin=done.stdout, expect=3).stderr
    assert (
        rdbtool("dump", path, "--format", "csv", expect=3)
        .text.splitlines()[-1]
        .lstrip('"')
        .startswith("error: ")
    )
    if shutil.which("jq") is None:
        pytest.skip("no jq command")
    for program in (".", "select(.db == 0)", 'select(.key != "broken")'):
        filtered = subprocess.run(["jq", "-c", program], input=done.stdout, capture_output=True).stdout
        rdbtool("convert", "-", "-o", tmp_path / "out.rdb", stdin=filtered, expect=3)
    assert not (tmp_path / "out.rdb").exists()


def test_a_dump_of_a_missing_file_ends_in_that_line_too(tmp_path):
    assert [each["type"] for each in rdbtool("dump", tmp_path / "none", expect=5).lines] == ["error"]


def test_no_command_comes_from_a_file_that_then_fails(saved):
    damaged = rdb(*KEYS)[:-1] + b"?"
    assert rdbtool("dump", saved(damaged), "--format", "resp", expect=3).stdout == b""
    assert rdbtool("dump", "-", "--format", "resp", stdin=damaged, expect=3).stdout == b""
    assert (
        aoftool("dump", saved(commands("SET a 1") + b"*3\r\n$3"), "--format", "resp", expect=3).stdout == b""
    )


@pytest.mark.parametrize("release", [REDIS_6_2, REDIS_7_4, VALKEY_9_1], ids=str)
def test_a_merge_of_shards_needs_all_of_them(release, saved, tmp_path):
    with cluster_of(release, 3) as cluster:
        for number in range(150):
            cluster("SET", f"key:{number}", 1)
        shards = [saved(node.save(), f"{number}.rdb") for number, node in enumerate(cluster.masters)]
    out = ["-o", tmp_path / "out.rdb", "--force", "--json"]
    assert rdbtool("convert", *shards, *out).json["keys"] == 150
    for missing in shards:
        (loss,) = rdbtool("convert", *(each for each in shards if each != missing), *out, expect=4).json[
            "losses"
        ]
        assert (loss["kind"], 5461 <= loss["count"] < 6500) == ("missing_slots", True)
    assert rdbtool("convert", *shards[:2], *out, "--allow-loss").json["losses"]
    assert not rdbtool("convert", *shards[:2], *out, "--slots", "0-10921").json["losses"]
    assert not rdbtool("convert", shards[0], shards[0], *out, "--on-conflict", "last").json["losses"]


def test_a_merge_of_archives_needs_all_shards(tmp_path):
    archives = [tmp_path / str(number) for number in range(3)]
    with cluster_of(REDIS_7_4, 3) as cluster:
        for number in range(150):
            cluster("SET", f"key:{number}", 1)
        for node, archive in zip(cluster.masters, archives, strict=True):
            with following(node.url, archive) as follower:
                follower.catch_up(node)
    assert "about 109" in rdbtool(
        "convert", *archives[:2], "-o", tmp_path / "out.rdb", expect=4
    ).stderr.replace("108", "109")
    assert rdbtool("convert", *archives, "-o", tmp_path / "out.rdb", "--json").json["keys"] == 150


def test_ordinary_dumps_are_not_taken_for_shards(saved, tmp_path):
    for count in (1, 8, 100, 3000):
        sources = [
            saved(rdb(*(text_key(b"%b:%d" % (name, n)) for n in range(count))), name.decode())
            for name in (b"a", b"b")
        ]
        assert not rdbtool("convert", *sources, "-o", tmp_path / "out.rdb", "--force", "--json").json[
            "losses"
        ]


@pytest.mark.parametrize(
    ("dump", "kind"), [(KEYDB, "member_ttls"), (annotated(1), "key_metadata")], ids=["keydb", "metadata"]
)
def test_what_a_replay_cannot_keep_is_a_loss(tmp_path, dump, kind):
    log = directory_log(tmp_path / "data", dump, commands("PERSIST set", "PERSIST k"))
    for tool, command, *flags in (
        (rdbtool, "convert", "-o", tmp_path / "a.rdb"),
        (rdbtool, "dump", "-o", tmp_path / "a.jsonl"),
        (rdbtool, "restore", "--dir", tmp_path / "restored"),
        (aoftool, "replay", "-o", tmp_path / "b.rdb"),
        (aoftool, "rewrite", "-o", tmp_path / "rewritten"),
    ):
        for more, code in (([], 4), (["--allow-loss"], 0)):
            report = tool(command, log, *flags, *more, "--json", expect=code).json
            assert [(each["kind"], each["count"]) for each in report["losses"]] == [(kind, 1)]
    assert "aoftool backup" in rdbtool("backup", log, tmp_path / "backups", expect=4).stderr


def test_a_key_that_no_command_touches_keeps_its_metadata(tmp_path):
    out = tmp_path / "out.rdb"
    aoftool("replay", directory_log(tmp_path / "data", annotated(1), commands("SET later 1")), "-o", out)
    assert [bool(line.get("metadata")) for line in rdbtool("dump", out).lines] == [True, False]


def test_an_untouched_key_that_the_target_cannot_hold_is_a_loss(tmp_path):
    out = tmp_path / "out.rdb"
    log = directory_log(tmp_path / "data", KEYDB, commands("SET later 1"))
    for more, code in (([], 4), (["--allow-loss"], 0)):
        report = aoftool("replay", log, "-o", out, *more, "--json", expect=code).json
        assert [each["kind"] for each in report["losses"]] == ["member_ttls"]


def test_keydb_deadlines_on_members(saved, tmp_path):
    path, out = saved(KEYDB), tmp_path / "out.rdb"
    assert rdbtool("convert", path, "-o", out, "--json", expect=4).json["losses"][0]["samples"] == ["set"]
    assert any(line.get("member_expires_at_ms") for line in rdbtool("dump", path).lines)
    assert rdbtool("dump", path, "--format", "resp", expect=4).stdout == b""
    assert "KeyDB" in rdbtool("inspect", path, "--json").json["warnings"][0]
    with pytest.raises(rdbkit.Unsupported, match="member ttls"), rdbkit.open_rdb(path) as dump:
        rdbkit.write_rdb(out, dump, target="redis-7.4")
    rdbtool("convert", path, "-o", out, "--exclude", "set")
    rdbtool("backup", path, tmp_path / "backups")
    rdbtool("restore", tmp_path / "backups", "--dir", tmp_path / "data")
    assert (tmp_path / "data" / "dump.rdb").read_bytes() == KEYDB


def test_no_command_carries_a_modules_own_data(saved):
    path = saved(rdb(module_aux("ft_index0"), select(0), text_key(b"k")))
    assert rdbtool("dump", path, "--format", "resp", expect=4).stdout == b""
    assert "lost: module ft_index0" in rdbtool("dump", path, "--format", "resp", "--allow-loss").stderr
    no_indexes = b"\xf7" + module_id("ft_index0") + b"\x02\x01\x02\x00\x00"
    assert b"SET" in rdbtool("dump", saved(rdb(no_indexes, text_key(b"k"))), "--format", "resp").stdout


def test_rdbserver_drops_only_the_metadata_that_may_be_skipped(saved, tmp_path):
    saved(annotated(1))
    with our_process(dir=tmp_path) as server:
        assert server("GET", "k") == b"v"
    saved(annotated(0))
    with pytest.raises(RefusedToStart, match="would be lost"), our_process(dir=tmp_path):
        pass


def test_a_restore_says_that_only_keydb_keeps_all_of_its_dump(saved, tmp_path):
    assert "only KeyDB" in rdbtool("restore", saved(KEYDB), "--dir", tmp_path / "data", "-q").stderr
    assert (tmp_path / "data" / "dump.rdb").read_bytes() == KEYDB
