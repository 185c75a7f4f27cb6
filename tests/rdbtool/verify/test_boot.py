"""Tests `rdbtool verify --boot`."""

import sys

import pytest

from tests.support.handmade import rdb, select, text_key
from tests.support.live import serving
from tests.support.programs import rdbtool
from tests.support.rdbserver import wait_for
from tests.support.servers import REDIS_7_4, REDIS_8_8, VALKEY_9_1


def test_each_server_boots_from_its_own_backup(release, tmp_path):
    rdbtool("backup", release.fixture, tmp_path / "backups")
    report = rdbtool("verify", tmp_path / "backups", "--boot", release.program("redis-server"), "--json").json
    boot = report["boot"]
    assert (boot["differences"], boot["keys"], report["gates"][0]["ok"]) == (0, report["keys"], True)
    assert boot["load_ms"] > 0 < boot["used_memory"]


@pytest.mark.parametrize("release", [REDIS_8_8, VALKEY_9_1], ids=str)
def test_what_has_expired_is_no_difference(release, saved):
    with serving(release) as server:
        server("DEBUG", "SET-ACTIVE-EXPIRE", 0)
        server("SET", "brief", 1, "PX", 300)
        for key in ("partly", "wholly"):
            server("HSET", key, "a", 1, *["b", 2] * (key == "partly"))
            server("HPEXPIRE", key, 300, "FIELDS", 1, "a")
        dump = saved(server.save())
        wait_for(lambda: not server("HEXISTS", "wholly", "a"))
    for binary in (release.program("redis-server"), "rdbserver"):
        assert "with no differences" in rdbtool("verify", dump, "--boot", binary).text


def test_a_server_that_cannot_load_it_or_holds_other_data_fails(saved, tmp_path):
    refusal = rdbtool("verify", REDIS_7_4.fixture, "--boot", VALKEY_9_1.program("redis-server"), expect=1)
    assert "did not start from it" in refusal.stderr
    assert "RDB format version 12" in refusal.stderr
    assert "WARNING" not in refusal.stderr
    dump, other = saved(rdb(select(20), text_key(b"wanted"))), saved(rdb(text_key(b"other")), "other.rdb")
    rdbtool("verify", dump, "--boot", "rdbserver", TMPDIR=str(tmp_path))
    liar = saved(f'#!/bin/sh\ncp {other} dump.rdb\nexec {sys.executable} -m server "$@"\n'.encode(), "liar")
    liar.chmod(0o700)
    boot = rdbtool("verify", dump, "--boot", liar, "--json", expect=1, TMPDIR=str(tmp_path)).json["boot"]
    assert (boot["differences"], boot["examples"]) == (2, ['"other" added', '"wanted" removed'])
    assert not list(tmp_path.glob("rdbkit-*"))
    rdbtool("verify", dump, "--boot", "no-such-server", expect=5)
