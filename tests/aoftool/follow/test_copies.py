"""Tests `aoftool follow --copy-to`, with a directory and with a real S3 server."""

import json
import random
import select
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import replace

import pytest

from rdbkit.aof.archive.reading import open_archive
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.errors import OutOfRange
from rdbkit.io.encryption import identities_in
from rdbkit.io.places import open_store
from rdbtool.logs.datasets import replayed
from tests.support.backups import holed
from tests.support.buckets import APPENDER, CUT, CUT_ANSWER, faulty
from tests.support.following import following, gauges_in, now_ms, pass_ms, recovered, segments_of
from tests.support.forking import started
from tests.support.live import fill
from tests.support.logs import values_in
from tests.support.programs import AOFTOOL, aoftool, rdbtool
from tests.support.rdbserver import info, wait_for
from tests.support.servers import ROOT


@pytest.fixture
def copy(tmp_path):
    return tmp_path / "copy"


def chunks_reach(names, moment):
    return any(int(name.split("-")[-2]) >= moment for name in names if ".tail/0" in name)


def names_in(directory):
    return [str(each.relative_to(directory)) for each in directory.glob("*/0*")]


def test_a_lost_host_is_restored_from_the_bucket_alone(server, archive, bucket, out):
    url, environment = f"{bucket.url}/live", bucket.environment
    fill(server, 20_000)
    with following(
        server.url, archive, "--copy-to", url, "--segment-size", "64kb", **environment
    ) as follower:
        wait_for(lambda: "has caught up" in follower.messages)
        follower.catch_up(server)
        fill(server, 30_000, "more")
        before = follower.settle(server)
        server("FLUSHALL")
        server("SET", "after", 1)
        written = now_ms()
        moment = follower.settle(server)
        wait_for(lambda: values_in(url, "--key", "after", **environment))
        assert now_ms() - written < 10_000
        assert values_in(url, "--as-of", moment, **environment) == {"after": "1"}
        follower.kill()
    shutil.rmtree(archive)
    assert len(values_in(url, "--as-of", before, **environment)) == 50_000
    # So little memory makes a replay fork its workers.
    small = "--max-memory", "2mb", "--json", "-o", out, "--force"
    assert aoftool("undo", url, "--last", "FLUSHALL", *small, **environment).json["keys"] == 50_001
    aoftool("revert", url, "--since", before, *small, **environment)
    # On a busy machine the follower can fall behind a burst, whose commands it then keeps without times.
    gaps = aoftool("inspect", f"{url}/archive.json", "--json", **environment).json["gaps"]
    assert [each for each in gaps if each["kind"] != "untimed" or each["last_ms"] > before] == []
    assert len(rdbtool("history", url, "more:1", "--json", **environment).json["versions"]) == 2
    aoftool("verify", url, **environment)
    aoftool("cut", url, "--until", before, "-o", out.with_name("cut"), **environment)
    assert len(values_in(out.with_name("cut"))) == 50_000


@pytest.mark.parametrize("is_encrypted", [False, True])
def test_a_new_host_goes_on_after_the_history_in_the_copy(server, archive, copy, keys, is_encrypted):
    flags = "--copy-to", copy, "--retain", "1d", *["--encrypt-to", keys.public] * is_encrypted
    reading = ["--identity", keys.file] * is_encrypted
    with following(server.url, archive, *flags) as follower:
        follower.catch_up(server)
        server("SET", "a", "old")
        old = follower.settle(server)
        wait_for(lambda: chunks_reach(names_in(copy), old))
        wait_for(lambda: values_in(copy, *reading, expect=None) == {"a": "old"})
        follower.kill()
        assert "this archive lacks" not in follower.messages
    held = {each: each.read_bytes() for each in copy.glob("0*/*")}
    shutil.move(archive, lost := archive.with_name("lost"))
    server("FLUSHALL")
    with following(server.url, archive, *flags) as follower:
        follower.catch_up(server)
        server("SET", "b", "new")
        new = follower.settle(server)
        follower.stop()
        assert "this archive lacks" in follower.messages
    assert held == {each: each.read_bytes() for each in held}
    assert [each["kind"] for each in aoftool("inspect", copy, *reading, "--json").json["gaps"]] == ["lost"]
    # The old host comes back, and its archive is behind the copy.
    with following(server.url, lost, *flags) as follower:
        wait_for(lambda: "has caught up" in follower.messages)
        server("SET", "c", "newest")
        newest = follower.settle(server)
        follower.stop()
    aoftool("verify", copy, *reading)
    assert [values_in(copy, *reading, "--as-of", each) for each in (old, new, newest)] == [
        {"a": "old"},
        {"b": "new"},
        {"b": "new", "c": "newest"},
    ]


@pytest.mark.parametrize("fault", [CUT, (403, "ExpiredToken")], ids=["cut", "denied"])
def test_a_store_that_is_away_stops_nothing_and_is_caught_up(server, archive, bucket, tmp_path, fault):
    is_away, metrics = threading.Event(), tmp_path / "follow.prom"
    flags = "--copy-to", bucket.url, "--segment-size", "1kb", "--metrics", metrics, "--json"
    with (
        faulty(bucket, lambda _: fault if is_away.is_set() else None) as proxy,
        following(server.url, archive, *flags, **proxy.environment) as follower,
    ):
        wait_for(lambda: gauges_in(metrics).get("copy_up"))
        is_away.set()
        for number in range(5):
            server("SET", number, "x" * 1000)
            moment = follower.settle(server)
        wait_for(lambda: gauges_in(metrics)["copy_lag_seconds"] > 6)
        assert (gauges_in(metrics)["up"], gauges_in(metrics)["gaps"]) == (1, 0)
        assert gauges_in(metrics)["lag_seconds"] < 1
        is_away.clear()
        wait_for(lambda: gauges_in(metrics)["copy_lag_seconds"] < 5)
        assert json.loads(follower.stop())["is_copied"] is True
    assert values_in(bucket.url, "--as-of", moment, **bucket.environment) == recovered(archive, moment)


def test_a_store_that_never_answers_holds_up_neither_the_start_nor_the_end(server, archive, bucket):
    with following(server.url, archive) as follower:
        follower.catch_up(server)
        follower.stop()
    done = threading.Event()
    with (
        faulty(bucket, lambda _: done.wait(60) and CUT) as proxy,
        following(server.url, archive, "--copy-to", bucket.url, "--json", **proxy.environment) as follower,
    ):
        try:
            server("SET", "a", 1)
            assert recovered(archive, follower.settle(server)) == {"a": "1"}
            assert json.loads(follower.stop())["is_copied"] is False
            assert "lacks the end of the archive" in follower.messages
        finally:
            done.set()


@pytest.mark.parametrize("is_encrypted", [False, True])
def test_the_copy_restores_whole_after_each_request_and_each_kill(
    server, archive, bucket, keys, is_encrypted, monkeypatch
):
    """Each run is killed one change later than the last, with that change made and its answer lost."""
    for name, value in bucket.environment.items():
        monkeypatch.setenv(name, value)
    left, is_due, counts = [0], threading.Event(), [0]

    def judge(request):
        if request.command in ("PUT", "DELETE") and ".lock" not in request.path:
            left[0] -= 1
            if left[0] == 0:
                is_due.set()
                return CUT_ANSWER
        return CUT if left[0] <= 0 else None

    def count_in_copy():
        try:
            with (
                open_archive(
                    open_store(bucket.url), Vocabulary(), None, identities_in(keys.file.as_posix())
                ) as log,
                replayed(log) as reader,
            ):
                assert log.first_damage() is None
                found = {each.key for batch in reader.batches() for each in batch}
        except OutOfRange:
            return 0
        assert found == {b"%d" % each for each in range(len(found))}
        return len(found)

    flags = "--copy-to", bucket.url, *["--encrypt-to", keys.public] * is_encrypted
    with following(server.url, archive, *flags[2:]) as follower:
        follower.catch_up(server)
    with faulty(bucket, judge) as proxy:
        for step in range(8):
            server("SET", step, "value")
            left[0] = step + 1
            is_due.clear()
            with following(server.url, archive, *flags, **proxy.environment) as follower:
                follower.catch_up(server)
                follower.process.terminate()
                wait_for(lambda follower=follower: is_due.is_set() or follower.process.poll() is not None)
                follower.kill()
            wait_for(lambda: "archive.json" in bucket.names())
            counts.append(count_in_copy())
    with following(server.url, archive, *flags, **bucket.environment) as follower:
        follower.catch_up(server)
        follower.stop()
    assert counts == sorted(counts)
    assert count_in_copy() == 8
    assert bucket.uploads() == []


def test_retention_reaches_the_copy_after_a_grace_for_readers(server, archive, copy):
    def index():
        newest = max(copy.glob("index/*/*.json"), default=None)
        return json.loads(newest.read_text()) if newest and newest.exists() else {"segments": [{"number": 1}]}

    flags = "--copy-to", copy, "--retain", "2s", "--base-every", "500ms"
    with following(server.url, archive, *flags) as follower:
        follower.catch_up(server)
        wait_for(lambda: [server("INCR", "n"), time.sleep(0.05)] and index()["segments"][0]["number"] > 1)
        assert any(copy.glob("0000000001-*.base.rdb.lz4"))
        wait_for(lambda: not any(copy.glob("0000000001-*")))
        moment = follower.settle(server)
        follower.stop()
    aoftool("verify", copy)
    assert recovered(copy, moment) == {"n": server("GET", "n").decode()}
    assert len([*copy.glob("index/*/*")]) <= 2


def test_credentials_that_can_neither_delete_nor_overwrite_still_ship(server, archive, bucket):
    written, listings = set(), set()

    def judge(request):
        if "list-type" in request.path:
            listings.add(request.path)
        if request.command == "PUT" and request.path in written:
            return 403, "AccessDenied"
        written.update([request.path] * (request.command == "PUT"))
        return None

    with faulty(replace(bucket, key_id=APPENDER), judge) as proxy:
        for number in range(2):
            listings.clear()
            with following(
                server.url, archive, "--copy-to", f"{bucket.url}/p", **proxy.environment
            ) as follower:
                follower.catch_up(server)
                wait_for(lambda follower=follower: "has caught up" in follower.messages)
                server("SET", number, 1)
                follower.catch_up(server)
                follower.stop()
                assert "lacks the end" not in follower.messages
        assert values_in(f"{bucket.url}/p", **proxy.environment) == {"0": "1", "1": "1"}
    # The folder with a file for each segment is listed only before the first one.
    assert listings
    assert not any(each.partition("prefix=")[2].partition("&")[0] in ("p/", "p%2F") for each in listings)


def test_dump_follows_an_encrypted_copy_from_chunk_to_closed_file(server, archive, copy, keys):
    flags = "--copy-to", copy, "--encrypt-to", keys.public, "--segment-size", "1kb"
    with following(server.url, archive, *flags) as follower:
        wait_for(lambda: "has caught up" in follower.messages)
        command = [
            *AOFTOOL,
            "dump",
            copy,
            "-f",
            "--identity",
            keys.file,
            "--command",
            "set",
            "--format",
            "jsonl",
        ]
        with started(command, stdout=subprocess.PIPE) as tail:
            try:
                for number, size in enumerate((1, 2000)):
                    server("SET", number, "x" * size)
                    assert select.select([tail.stdout], [], [], 30)[0]
                    assert json.loads(tail.stdout.readline())["argv"][1] == str(number)
            finally:
                tail.kill()


def test_two_followers_never_write_one_prefix(server, archive, bucket, tmp_path):
    with following(server.url, archive, "--copy-to", bucket.url, **bucket.environment) as follower:
        wait_for(lambda: "has caught up" in follower.messages)
        second = aoftool(
            "follow", server.url, tmp_path / "other", "--copy-to", bucket.url, expect=6, **bucket.environment
        )
    assert "another follower" in second.stderr
    assert segments_of(tmp_path / "other") == []


def test_a_wrong_store_is_refused_at_the_start(server, archive, copy, bucket, tmp_path):
    bucket.put("notes.txt", b"mine")
    assert (
        "neither empty"
        in aoftool(
            "follow", server.url, archive, "--copy-to", bucket.url, expect=6, **bucket.environment
        ).stderr
    )
    assert bucket.names() == ["notes.txt"]
    stranger = replace(bucket, key_id="nobody").environment
    assert (
        "denied"
        in aoftool("follow", server.url, archive, "--copy-to", bucket.url, expect=5, **stranger).stderr
    )
    aoftool("follow", server.url, archive, "--copy-to", archive / "inside", expect=6)
    with following(server.url, archive, "--copy-to", copy) as follower:
        follower.catch_up(server)
        follower.stop()
    assert "is the copy" in aoftool("follow", server.url, copy, expect=6).stderr
    assert (
        "not a copy" in aoftool("follow", server.url, tmp_path / "new", "--copy-to", archive, expect=6).stderr
    )


def test_a_base_in_the_copy_is_mended_from_its_parity(server, archive, copy):
    fill(server, 20_000)
    with following(server.url, archive, "--copy-to", copy) as follower:
        follower.catch_up(server)
        follower.stop()
    (base,) = copy.glob("*.base.rdb.lz4")
    base.write_bytes(bytes(50) + holed(base.read_bytes(), random.Random(1), 2, 0.005)[50:])
    read = rdbtool("dump", copy)
    assert (len(read.lines), "mended" in read.stderr) == (20_000, True)


def test_a_missing_chunk_is_damage(server, archive, copy):
    with following(server.url, archive, "--copy-to", copy) as follower:
        for number in range(3):
            server("SET", number, 1)
            moment = follower.settle(server)
            wait_for(lambda moment=moment: chunks_reach(names_in(copy), moment))
        pass_ms(50)
        follower.kill()
    sorted(copy.glob("*.tail/0*"))[-2].unlink()
    assert "missing" in aoftool("verify", copy, expect=3).stderr


@pytest.mark.parametrize("is_encrypted", [False, True])
def test_a_host_that_is_lost_between_a_closed_file_and_its_index(server, archive, copy, keys, is_encrypted):
    flags = "--copy-to", copy, *["--encrypt-to", keys.public] * is_encrypted
    reading, sent = ["--identity", keys.file] * is_encrypted, copy.with_name("sent")
    with following(server.url, archive, *flags) as follower:
        follower.catch_up(server)
        server("SET", "a", "old")
        old = follower.settle(server)
        wait_for(lambda: chunks_reach(names_in(copy), old))
        wait_for(lambda: values_in(copy, *reading, expect=None) == {"a": "old"})
        server("SET", "late", 1)
        follower.settle(server)
        follower.kill()
    shutil.copytree(copy, sent)
    for chunk in sent.glob("*.tail/0*"):  # The host had yet to send whatever came after the first write.
        if int(chunk.name.split("-")[3]) > 1:
            chunk.unlink()
    with following(server.url, archive, *flags) as follower:
        follower.catch_up(server)
        follower.stop()
    for file in (*copy.glob("*.aof.lz4*"), *copy.glob("*.pieces")):
        if not (sent / file.name).exists() and any(sent.glob(f"{file.name.partition('.')[0]}.tail")):
            shutil.copy(file, sent)
    with following(server.url, archive.with_name("new"), "--copy-to", sent, *flags[2:]) as follower:
        follower.catch_up(server)
        follower.stop()
    aoftool("verify", sent, *reading)
    assert values_in(sent, *reading, "--as-of", old) == {"a": "old"}
    assert values_in(sent, *reading) == {"a": "old", "late": "1"}


def test_a_copy_with_another_history_costs_the_server_one_full_sync(server, archive, copy):
    for directory in (archive, archive.with_name("other")):
        with following(server.url, directory, "--copy-to", copy) as follower:
            follower.settle(server)
            follower.stop()
    server("CONFIG", "SET", "repl-diskless-sync-delay", 5)  # The copy is tried again in the meantime.
    syncs = int(info(server, "sync_full"))
    with following(server.url, archive, "--copy-to", copy) as follower:
        wait_for(lambda: "has caught up" in follower.messages)
        follower.settle(server)
        follower.stop()
    assert int(info(server, "sync_full")) == syncs + 1


def test_a_base_that_the_archive_has_lost_is_not_listed_in_the_copy(server, archive, copy):
    with following(server.url, archive, "--base-every", "1s") as follower:
        follower.catch_up(server)
        wait_for(lambda: server("SET", "a", 1) and "Made a base" in follower.messages)
        moment = follower.settle(server)
        follower.stop()
    max(archive.glob("*.base.rdb.lz4")).unlink()
    with following(server.url, archive, "--copy-to", copy) as follower:
        wait_for(lambda: "is missing" in follower.messages)
        follower.stop()
    assert values_in(copy, "--as-of", moment) == {"a": "1"}


def test_without_the_library_for_parity_the_copy_is_still_made(server, archive, copy):
    script = "import runpy, sys; sys.modules['reed_solomon_leopard'] = None; "
    program = sys.executable, "-c", script + "runpy.run_module('aoftool', run_name='__main__')"
    server("SET", "a", 1)
    with following(server.url, archive, "--copy-to", copy, "--json", program=program) as follower:
        follower.catch_up(server)
        assert json.loads(follower.stop())["is_copied"] is True
        assert "cannot heal" in follower.messages
    assert values_in(copy) == {"a": "1"}


@pytest.mark.parametrize("fixture", ["archive-v3/clear-copy", "cluster-archive-v1"])
def test_backups_and_archives_never_share_a_place(fixture, server, copy, bucket):
    shutil.copytree(ROOT / "fixtures" / fixture, copy)
    for file in copy.glob("*.json"):
        bucket.put(file.name, file.read_bytes())
    before = sorted(copy.rglob("*")), bucket.names()
    for place in (copy, bucket.url):
        for words in (("backups", place), ("prune", place, "--keep-last", 1), ("backup", server.url, place)):
            assert "is an archive" in rdbtool(*words, expect=6, **bucket.environment).stderr
    assert (sorted(copy.rglob("*")), bucket.names()) == before
    rdbtool("backup", server.url, backups := copy.with_name("backups"))
    aoftool("follow", server.url, copy.with_name("new"), "--copy-to", backups, expect=6)
