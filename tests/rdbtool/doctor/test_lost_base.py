"""An AOF has lost its base, or a part of it, and the server's dump lies beside it."""

import os
import time

import pytest

from tests.support.logs import logging_server
from tests.support.patients import HOUR, Patient
from tests.support.programs import aoftool, rdbtool
from tests.support.rdbserver import wait_for_children
from tests.support.servers import REDIS_8_8, running

LOSSES = {
    "missing": lambda base: base.unlink(),
    "emptied": lambda base: base.write_bytes(b""),
    "cut short": lambda base: os.truncate(base, 500),
}


def patient(tmp_path, *, is_dump_current, timestamps="yes"):
    """Of 100 users in the base, 50 have had a visit since. `late` is in the dump only if that is current."""
    it = Patient(tmp_path / "home", REDIS_8_8)
    it.set("appendonly yes")
    with logging_server(it.release, it.dir, appendfsync="always", aof_timestamp_enabled=timestamps) as server:
        server.pipeline([("HSET", n, "name", "Ada", "visits", 7) for n in range(100)])
        server.pipeline([("HEXPIRE", 99, HOUR, "FIELDS", 1, "name"), ("SAVE",), ("BGREWRITEAOF",)])
        wait_for_children(server)
        server.pipeline([*(("HINCRBY", n, "visits", 1) for n in range(50)), ("SET", "late", 1)])
        if is_dump_current:
            server("SAVE")
    earlier = it.file(".incr.aof") if is_dump_current else it.file("dump.rdb")
    os.utime(earlier, (time.time() - 60,) * 2)
    return it


def cure_all(it, *flags):
    """Runs the first fix until there is no finding. Returns the kinds that were cured."""
    cured = []
    while findings := it.doctor(*flags)["findings"]:
        cured.append(findings[0]["kind"])
        assert len(cured) < 4
        it.cure(findings[0]["fix"])
    return cured


def held_by_a_real_server(it):
    dump = rdbtool("convert", it.file(".manifest"), "-o", "-", "--target", it.release.target).stdout
    with running(it.release, dump) as server:
        users = [tuple(server("HMGET", n, "name", "visits")) for n in range(100)]
        return users, server("GET", "late"), server("HTTL", 99, "FIELDS", 1, "name")[0] > 0


@pytest.mark.parametrize("is_repaired_first", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_dump_that_has_every_write_is_installed(loss, is_repaired_first, tmp_path):
    it = patient(tmp_path, is_dump_current=True)
    LOSSES[loss](it.file(".base.rdb"))
    if is_repaired_first:
        aoftool("repair", it.file(".manifest"), "--in-place", expect=1)
    assert cure_all(it) == ["starts_stale"]
    assert held_by_a_real_server(it) == ([(b"Ada", b"8")] * 50 + [(b"Ada", b"7")] * 50, b"1", True)


@pytest.mark.parametrize("timestamps", ["yes", "no"])
@pytest.mark.parametrize("loss", LOSSES)
def test_the_whole_values_of_an_older_dump_win_over_fragments(loss, timestamps, tmp_path):
    it = patient(tmp_path, is_dump_current=False, timestamps=timestamps)
    LOSSES[loss](it.file(".base.rdb"))
    assert "dump.rdb may have them" in it.doctor()["findings"][0]["message"]
    assert cure_all(it, "-q")[1:] == ["starts_stale"]  # Without a target, the release comes from the dump.
    assert held_by_a_real_server(it) == ([(b"Ada", b"7")] * 100, b"1", True)


def test_after_a_small_loss_the_later_writes_win_and_every_fix_cures(tmp_path):
    it = patient(tmp_path, is_dump_current=False)
    it.change(".base.rdb", lambda content: content[:-100])
    it.cure(it.doctor()["findings"][0]["fix"])
    (finding,) = it.doctor()["findings"]
    for command in finding["other_fixes"]:
        with it.restored_afterwards():
            it.cure(command)
            assert it.doctor()["findings"] == []
    it.cure(finding["fix"])
    users, *_ = held_by_a_real_server(it)
    assert (it.real_keys(), users.count((b"Ada", b"8")) > 40) == (101, True)


def test_an_exact_repair_needs_no_dump(tmp_path):
    it = patient(tmp_path, is_dump_current=False)
    it.change(".base.rdb", lambda content: content.replace(b"Ada", b"Adc", 1))
    assert cure_all(it) == ["base_damaged"]
