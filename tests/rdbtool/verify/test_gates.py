"""A gate passes only what a real server then loads, and counts only what it keeps."""

import shlex
from datetime import UTC, datetime, timedelta

import pytest

from rdbkit.aof.opening import open_log
from rdbkit.protocol.signatures import SIGNATURES
from rdbkit.rdb.targets import TARGETS
from rdbtool.logs.targets import LogObstacles
from tests.rdbtool.backups.test_backup import dated
from tests.support.handmade import (
    MODULE_FIELDS,
    YEAR_2100,
    aux,
    key,
    listpack,
    milliseconds,
    module_id,
    rdb,
    sealed,
    text_key,
)
from tests.support.logs import commands, logging_server
from tests.support.modules import fields
from tests.support.programs import aoftool, rdbtool
from tests.support.servers import REDIS_7_4, REDIS_8_8, loads, running
from tests.support.wire import request

WITH_OPTIONS = [
    *("SET k v IFEQ v", "SET k v IFNE w", "SET k v IFDNE 0123456789abcdef", "SET k ifeq", "SET k v KEEPTTL"),
    *("BITOP DIFF d k k", "BITOP ONE d k k", "BITOP AND diff k k", "PEXPIREAT k 4102444800000 NX"),
    *("XADD s DELREF MAXLEN = 5 2-1 f v", "XADD s MAXLEN = 5 KEEPREF 3-1 f v", "XADD s 4-1 acked idmp"),
    *("XADD s IDMP p i * f v", "XTRIM s MAXLEN 9 ACKED", "XSETID s 9999999999999-9 ENTRIESADDED 99"),
    *("XGROUP CREATE s g 0 ENTRIESREAD 1", "XGROUP CREATE s entriesread 0"),
    *(
        "ZUNIONSTORE d 1 z AGGREGATE COUNT",
        "ZINTERSTORE d 1 count",
        "GEOSEARCHSTORE d z BYPOLYGON 3 0 0 1 1 1 0",
    ),
]


def is_said_to_run(release, content, path):
    path.write_bytes(content)
    with open_log(path) as log:
        return not LogObstacles(log)(TARGETS[release.target], ["bundled:none"])


def test_the_commands_and_options_of_each_release(release, tmp_path):
    path, wrong = tmp_path / "log.aof", []
    with running(release) as server:
        known = {each[0].decode().lower() for each in server("COMMAND")}
        for name, signature in SIGNATURES.items():
            argv = request(name, *["1"] * (abs(signature.arity) - 1))
            if "write" in signature.flags and "|" not in name and "restore" not in name:
                wrong += [name] * (is_said_to_run(release, argv, path) != (name in known))
        server("SET", "k", "v"), server("XADD", "s", "1-1", "f", "v"), server("ZADD", "z", 1, "m")
        payloads = [
            ["RESTORE", "r", "0", sealed(b"\0\1v" + bytes([each, 0])), "REPLACE"]
            for each in (9, 11, 12, 14, 80)
        ]
        for argv in [*map(shlex.split, WITH_OPTIONS), *payloads]:
            try:
                runs = server(*argv) is not NotImplemented
            except Exception:
                runs = False
            wrong += [argv] * (is_said_to_run(release, request(*argv), path) != runs)
    assert not wrong


@pytest.mark.parametrize("later", ["HSETEX h FIELDS 1 f v", "SET k new IFEQ old"])
def test_a_log_that_a_later_server_went_on_with(tmp_path, later):
    data = tmp_path / "data"
    for release, write in ((REDIS_7_4, "SET k old"), (REDIS_8_8, later)):
        with logging_server(release, data, appendfsync="always") as server:
            server(*write.split())
    for tool in (rdbtool, aoftool):
        assert later.split()[0] in tool("verify", data, "--target", "redis-7.4", expect=1).stderr
        tool("verify", data, "--target", "redis-8.8")
    assert "redis-7.4" not in rdbtool("inspect", data, "--json").json["loads_on"]
    before = {path: path.read_bytes() for path in data.glob("*/*")}
    rdbtool("verify", data, "--boot", REDIS_7_4.program("redis-server"), expect=1)
    rdbtool("verify", data, "--boot", REDIS_8_8.program("redis-server"))
    assert {path: path.read_bytes() for path in data.glob("*/*")} == before


def test_only_the_commands_up_to_the_moment_are_judged(saved):
    log = saved(commands(0, "SET a 1", 10, "HSETEX h FIELDS 1 f v"))
    rdbtool("verify", log, "--target", "redis-7.4", "--as-of", 1_700_000_005)
    rdbtool("verify", log, "--target", "redis-7.4", expect=1)


def test_a_boot_gets_the_dumps_own_bytes(saved):
    draft_function = b"\xf6\x03lib\x03LUA\x00" + (lambda code: bytes([len(code)]) + code)(
        b"redis.register_function('f', function() end)"
    )
    dump = saved(rdb(draft_function, text_key(b"k"), header=b"REDIS0010"))
    assert not loads(REDIS_7_4, dump)
    rdbtool("verify", dump, "--boot", REDIS_7_4.program("redis-server"), expect=1)


def test_module_data_is_judged_by_its_encoding_version(saved, tmp_path):
    def holding(module, version):
        series = fields(b"k", 0, 48, 2, 0, 0.0, 0, 0, 0, 0, 0.0, 0, 0, 0)
        data = {"ReJSON-RL": fields(b"1" if version == 3 else b"\x01"), "TSDB-TYPE": series}.get(
            module, MODULE_FIELDS
        )
        return saved(rdb(key(7, b"k", module_id(module, version), data), header=b"REDIS0011"))

    with running(REDIS_8_8) as server:
        server("VADD", "v", "VALUES", 2, 1, 2, "e")
        newer = sealed(server.save()[:-8].replace(module_id("vectorset"), module_id("vectorset", 1)))
    assert not loads(REDIS_8_8, newer)
    assert "encoding version 1" in rdbtool("verify", saved(newer), "--target", "redis-8.8", expect=1).stderr
    for module, version, target, added, code in (
        ("ReJSON-RL", 3, "valkey-9.1", "ReJSON-RL", 0),
        ("ReJSON-RL", 4, "valkey-9.1", "ReJSON-RL", 1),
        ("ReJSON-RL", 4, "redis-8.8", "ReJSON-RL", 0),
        ("TSDB-TYPE", 9, "redis-7.4", "TSDB-TYPE", 1),
        ("TSDB-TYPE", 9, "redis-7.4", "TSDB-TYPE:9", 0),
        ("unheard-0", 77, "redis-7.4", "unheard-0", 0),
    ):
        flags = [holding(module, version), "--target", target, "--with-module", added]
        rdbtool("verify", *flags, expect=code)
        lost = ["module_version"] if code and module != "ReJSON-RL" else []  # A document is rewritten.
        output = ["-o", tmp_path / "out.rdb", "--force", "--json"]
        report = rdbtool("convert", *flags, *output, expect=4 if lost else 0).json
        assert [each["kind"] for each in report["losses"]] == lost


def test_only_the_keys_that_a_server_keeps_count(saved, tmp_path):
    def expiring_hash(name, *deadlines):
        fields = (each for number, at in enumerate(deadlines) for each in (b"f%d" % number, b"v", at))
        return key(25, name, milliseconds(deadlines[0]), listpack(*fields))

    gone = text_key(b"a", expires_at_ms=5000) + expiring_hash(b"b", 5000)
    kept = text_key(b"c", expires_at_ms=YEAR_2100) + expiring_hash(b"d", 5000, YEAR_2100)
    dump = saved(rdb(aux(b"ctime", b"1"), gone, kept, header=b"REDIS0012"))
    report = rdbtool("verify", dump, "--min-keys", 3, "--json", expect=1).json
    assert (report["keys"], report["expired"]) == (4, 2)
    rdbtool("verify", dump, "--min-keys", 2)
    report = rdbtool("restore", dump, "--dir", tmp_path / "data", "--json").json
    with running(REDIS_7_4, dir=tmp_path / "data") as server:
        assert sum(bool(server("HGETALL" if name in "bd" else "GET", name)) for name in "abcd") == 2
    assert (report["keys"], report["expired"]) == (2, 2)
    assert rdbtool("restore", dump, "--dir", tmp_path / "other", "--ttl", "drop", "--json").json["keys"] == 4


def test_a_backup_dated_in_the_future_shadows_none(saved, tmp_path):
    folder, metrics = tmp_path / "backups", tmp_path / "m.prom"
    future = dated(folder, datetime.now(UTC) + timedelta(days=365))
    assert rdbtool("verify", folder, "--json").json["source"] == str(folder / future.file)
    dump = saved(rdb(text_key(b"a"), text_key(b"b")))
    taken = rdbtool("backup", dump, folder, "--name", "db", "--metrics", metrics, "--json").json["path"]
    for command in (["verify"], ["restore", "--dir", tmp_path / "data"]):
        done = rdbtool(*command, folder, "--json")
        assert (done.json["source"], done.json["keys"], "dated in the future" in done.stderr) == (
            taken,
            2,
            True,
        )
    assert "DATED IN THE FUTURE" in rdbtool("backups", folder).text
    assert 'rdbkit_backup_keys{name="db"} 2\n' in metrics.read_text()
