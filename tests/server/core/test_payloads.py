"""Tests DUMP and RESTORE to and from real servers."""

import random
import shutil

from server.core import registry
from tests.support.core import Core
from tests.support.handmade import sealed
from tests.support.oracle import held_by, without
from tests.support.rdbserver import our_process, our_thread
from tests.support.servers import REDIS_7_4, REDIS_8_8, ROOT, running
from tests.support.wire import OK, Typed


def copy_keys(source, destination):
    for key in source("KEYS", "*"):
        destination("RESTORE", key, 0, source("DUMP", key))


def data_of(server, *ignored):
    found = without(held_by(server), "expires_at_ms", *ignored)
    return {place: key for place, key in found.items() if place[0] == 0}


def test_every_servers_payloads_come_in_and_go_on_to_redis_7_4(release):
    with running(release, release.fixture) as source, our_thread() as ours, running(REDIS_7_4) as last:
        source("DEL", "vectors", "stream:nacked", "stream:idempotent", *source("KEYS", "array:*"))
        copy_keys(source, ours)
        copy_keys(ours, last)
        assert data_of(ours) == data_of(last)
        assert ours("DEBUG", "DIGEST") == last("DEBUG", "DIGEST")
        assert data_of(ours, "counters") == data_of(source, "counters", "idempotency")


def test_what_redis_7_4_lacks_is_held_and_given_back():
    names = ["vectors", "array:cursor", "stream:idempotent"]
    with running(REDIS_8_8, REDIS_8_8.fixture) as source, our_thread() as ours, running(REDIS_8_8) as last:
        for name in names:
            ours("RESTORE", "new", 0, source("DUMP", name))
            ours("RENAME", "new", name)
        assert [ours("TYPE", name) for name in names] == [b"vectorset", b"array", b"stream"]
        assert ours("SCAN", 0, "TYPE", "vectorset") == [b"0", [b"vectors"]]
        copy_keys(ours, last)
        assert last("DEBUG", "DIGEST-VALUE", *names) == source("DEBUG", "DIGEST-VALUE", *names)
        assert data_of(last).items() <= data_of(source).items()
        assert ours("DEL", *names) == 3


def test_functions_cross_both_ways():
    with running(REDIS_7_4, REDIS_7_4.fixture) as real, our_thread() as ours:
        ours("FUNCTION", "RESTORE", real("FUNCTION", "DUMP"))
        assert ours("FUNCTION", "LIST", "WITHCODE") == real("FUNCTION", "LIST", "WITHCODE")
        real("FUNCTION", "RESTORE", ours("FUNCTION", "DUMP"), "FLUSH")
        assert real("FCALL", "hello", 0) == b"hi"


def test_a_mutated_payload_is_refused_or_sound():
    chance, core = random.Random(15), Core()
    with running(REDIS_8_8, REDIS_8_8.fixture, rdbcompression="no") as real:
        payloads = [
            payload for name in sorted(real("KEYS", "*:*")) if len(payload := real("DUMP", name)) < 1500
        ]
    accepted = 0
    for _ in range(4000):
        payload = bytearray(chance.choice(payloads)[:-8])
        payload[chance.randrange(len(payload) - 2)] = chance.choice([0, 1, 0xFF, chance.randrange(256)])
        reply = core("RESTORE", "k", 0, sealed(bytes(payload)), "REPLACE")
        assert reply in (OK, Typed("-", b"ERR Bad data format")), payload.hex()
        if reply == OK:
            accepted += 1
            assert core("RESTORE", "again", 0, core("DUMP", "k"), "REPLACE") == OK, payload.hex()
    assert 500 < accepted < 3500


def test_an_unexpected_exception_is_logged_and_answered(monkeypatch, caplog):
    core = Core()
    caplog.set_level("ERROR", "rdbserver")
    monkeypatch.setattr("server.core.commands.payloads.payload_of", lambda *_: 1 / 0)
    core("SET", "k", "v")
    failed = registry.COMMANDS["dump"].failed
    assert core("DUMP", "k").value.startswith(b"ERR internal error in 'dump' (ZeroDivisionError)")
    assert "Traceback" in caplog.text
    assert (registry.COMMANDS["dump"].failed, core("GET", "k")) == (failed + 1, b"v")


def test_a_dumped_time_series_keeps_its_own_name(tmp_path):
    shutil.copy(ROOT / "fixtures/modules/timeseries-v9.rdb", tmp_path / "dump.rdb")
    with our_process(dir=tmp_path) as ours:
        assert b"ts:counter2" in ours("DUMP", "ts:counter2")
