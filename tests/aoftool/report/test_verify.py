"""Tests what `verify` says about damage, and whether a real server does as it predicts."""

import pytest

from tests.support.handmade import text_key
from tests.support.logs import base, commands, directory_log, logging_server, rewrite, sealed_at
from tests.support.programs import aoftool, rdbtool
from tests.support.servers import REDIS_6_2, REDIS_7_4, VALKEY_9_1, RefusedToStart
from tests.support.wire import Wire

SOUND, LAST = commands("SET a 1"), commands("SET b 22")
PREAMBLE = base(text_key(b"a"))
SEALED = sealed_at(0, "SET a 1")
REFUSES = None

# The sound start, what follows, the kind of error, words of the prediction, and the keys that Redis has
# after it has started, been given the key z, and started again.
CASES = {
    "torn": (SOUND, LAST[:-3], "torn_tail", "cuts it off and starts", "az"),
    "open transaction": (SOUND, commands("MULTI") + LAST, "torn_tail", "cuts it off and starts", "az"),
    "torn transaction": (
        SOUND,
        commands("MULTI") + LAST + LAST[:9],
        "torn_tail",
        "leaves the MULTI open",
        REFUSES,
    ),
    "torn first write": (PREAMBLE, LAST[:9], "torn_tail", "cuts the file to nothing", "z"),
    "zeros": (SOUND, bytes(100), "zero_tail", "refuses to start", REFUSES),
    "zeroed value": (SOUND, LAST[:-4] + bytes(4), "zero_tail", "takes the zeros", "abz"),
    "garbage": (SOUND, b"junk", "garbage_tail", "refuses to start", REFUSES),
    "hole": (SOUND, bytes(100) + LAST, "corrupt", "refuses to start", REFUSES),
    "length": (SOUND, LAST.replace(b"$2", b"$999") + LAST, "corrupt", "cuts off all later commands", "az"),
    "arity": (SOUND, commands("SET b"), "corrupt", "refuses to start", REFUSES),
    "stray EXEC": (commands(0) + SOUND, commands("EXEC"), "corrupt", "Redis starts", "az"),
    "seal": (
        SEALED,
        sealed_at(1, "SET b 2").replace(b"\nb", b"\nc"),
        "checksum",
        "would load whatever",
        "acz",
    ),
}


def keys_after_two_starts(release, data):
    try:
        with logging_server(release, data) as server:
            server("SET", "z", 1)
        with logging_server(release, data) as server:
            return b"".join(sorted(server("KEYS", "*"))).decode()
    except RefusedToStart:
        return REFUSES


@pytest.mark.parametrize(("sound", "rest", "kind", "prediction", "keys"), CASES.values(), ids=CASES)
def test_each_flaw_and_what_a_server_does(data, sound, rest, kind, prediction, keys):
    for release in (REDIS_7_4, VALKEY_9_1):
        (folder := data / release.name).mkdir(parents=True)
        (folder / "appendonly.aof").write_bytes(sound + rest)
        report = aoftool("verify", folder, "--json", expect=3).json
        assert (report["error"]["kind"], report["error"]["offset"]) == (kind, len(sound))
        assert report["sound_until"] == f"appendonly.aof:{len(sound)}"
        assert prediction in report["server_would"]
        assert keys_after_two_starts(release, folder) == keys


def test_the_lone_exec_that_redis_6_writes_is_no_damage(data):
    with logging_server(REDIS_6_2, data, appendfsync="always") as server, Wire(server.socket) as client:
        client("XGROUP", "CREATE", "s", "g", 0, "MKSTREAM")
        client("XADD", "s", 1, "f", "v")
        for argv in (["MULTI"], ["XREADGROUP", "GROUP", "g", "ann", "NOACK", "STREAMS", "s", "0"], ["EXEC"]):
            client(*argv)
        for argv in (["MULTI"], ["XREADGROUP", "GROUP", "g", "ann", "STREAMS", "s", "0"], ["EXEC"]):
            client(*argv)
    counts = aoftool("inspect", data, "--json").json["commands_by_name"]
    assert counts["EXEC"] > counts.get("MULTI", 0)
    aoftool("verify", data)


def test_a_torn_annotation(data):
    log = directory_log(data, PREAMBLE, SOUND + b"#TS:17")
    assert "next start fails" in aoftool("verify", log, expect=3).stderr
    assert keys_after_two_starts(REDIS_7_4, data) is REFUSES


@pytest.mark.parametrize(("following", "kind"), [(b"", "torn_tail"), (LAST, "corrupt")])
def test_a_torn_part_that_is_not_the_last(data, following, kind):
    report = aoftool(
        "verify", directory_log(data, PREAMBLE, SOUND + LAST[:5], following), "--json", expect=3
    ).json
    assert (report["error"]["kind"], "refuses to start" in report["server_would"]) == (kind, True)
    assert keys_after_two_starts(REDIS_7_4, data) is REFUSES


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda text: text + b"\n", "a blank line"),
        (bytes.rstrip, "no line break"),
        (lambda text: b"\xef\xbb\xbf" + text, "byte order mark"),
        (lambda text: text.replace(b"\n", b"\r\n"), None),
    ],
    ids=range(4),
)
def test_a_manifest_as_an_editor_saves_it(data, edit, cause):
    manifest = directory_log(data, PREAMBLE, SOUND) / "appendonly.aof.manifest"
    manifest.write_bytes(edit(manifest.read_bytes()))
    assert (cause or "") in aoftool("verify", manifest, expect=3 if cause else 0).stderr
    assert rdbtool("verify", manifest, "--json").json["keys"] == 1
    assert keys_after_two_starts(REDIS_7_4, data) == (REFUSES if cause else "az")


@pytest.mark.parametrize(
    "first", [PREAMBLE[:-3], PREAMBLE[:-1] + b"x", base(text_key(b"a"), text_key(b"a"))], ids=range(3)
)
def test_the_base_is_checked_deeply(data, first):
    report = aoftool("verify", directory_log(data, first, SOUND), "--json", expect=3).json
    assert report["error"]["path"].endswith("base")


@pytest.mark.parametrize("command", ["MOD.SET k $ 1", "XGROUP FORGET k g", "'SET k' v"])
def test_an_unknown_command(log, command):
    report = aoftool("verify", log(SOUND + commands(command)), "--json", expect=4).json
    assert (report["error"]["offset"], len(report["unknown_commands"])) == (len(SOUND), 1)
    aoftool(
        "verify", log(SOUND + commands(command)), "--skip-command", report["unknown_commands"][0][:3] + "*"
    )


def test_no_command_succeeds_on_damage_or_leaves_an_output(log, out):
    torn = log(SOUND + commands("FLUSHALL") + LAST[:-1])
    for command, *flags in (
        ("replay",),
        ("undo", "--last", "flushall"),
        ("rewrite",),
        ("backup",),
        ("dump", "--format", "text"),
    ):
        assert "torn tail" in aoftool(command, torn, *flags, "-o", out, expect=3).stderr
        assert not list(out.parent.iterdir())
    assert "FLUSHALL" in aoftool("inspect", torn, expect=3).text
    assert len(aoftool("dump", torn, expect=3).text.splitlines()) == 2
    rdbtool("inspect", torn, expect=3)


@pytest.mark.parametrize("preamble", ["yes", "no"])
def test_a_real_log_passes(release, data, preamble):
    with logging_server(release, data, aof_use_rdb_preamble=preamble) as server:
        server("HSET", "h", "f", "v")
        if release.has_field_ttls:
            server("HEXPIRE", "h", 10_000, "FIELDS", 1, "f")
        rewrite(server)
        server("EVAL", "redis.call('set', 'a', 1); redis.call('xadd', 's', '*', 'f', 'v')", 0)
        assert aoftool("verify", data, "-q").stdout == b""
