"""Tests filters, gates, outputs and exit codes."""

import gzip
import os
import pty
import re
import shlex
import signal
import subprocess
import time
from datetime import UTC, date, datetime, timedelta

import pytest

import rdbkit
from rdbkit.errors import BadArgument
from rdbtool.common.units import parse_duration_ms, parse_moment_ms, reading_notes
from tests.support.handmade import aux, function, key, length, rdb, select, strings, text_key
from tests.support.programs import RDBTOOL, rdbtool
from tests.support.servers import REDIS_7_4, REDIS_8_8

DUMP = rdb(
    function(b"#!lua name=lib\nredis.register_function('f', function() end)"),
    *map(text_key, [b"user:1", b"user:2", b"job:1", b"\xff"]),
    select(1),
    text_key(b"user:3"),
    key(2, b"tags", length(1), strings(b"a")),
    header=b"REDIS0010",
)
LARGE = rdb(*(text_key(b"key:%d" % number) for number in range(100_000)))


@pytest.mark.parametrize(
    ("flags", "chosen"),
    [
        ("--db 1", "user:3 tags"),
        ("--db 0 --db 1 --type SET", "tags"),
        ("--key job:1 --key base64:/w==", "job:1 base64:/w=="),
        ("--match user:* --match job:?", "user:1 user:2 job:1 user:3"),
        ("--match user:* --db 0", "user:1 user:2"),
        ("--match user:* --key user:2 --exclude *2", ""),
        ("--exclude user:[1-3] --exclude tags", "function job:1 base64:/w=="),
    ],
)
def test_filters(flags, chosen):
    lines = rdbtool("dump", "-", *flags.split(), stdin=DUMP).lines
    assert [line.get("key", line["type"]) for line in lines] == chosen.split()
    keys = sum("key" in line for line in lines)
    assert rdbtool("inspect", "-", "--json", *flags.split(), stdin=DUMP).json["keys"] == keys
    assert rdbtool("dump", "-", "--format=csv", *flags.split(), stdin=DUMP).text.count("\n") == keys + 1


def test_a_dump_line_is_as_documented():
    line = rdbtool("dump", "-", stdin=rdb(key(4, b"user:1", length(1), strings(b"name", b"a")))).text
    assert line == '{"db":0,"key":"user:1","type":"hash","expires_at_ms":null,"value":{"name":"a"}}\n'


def test_the_frozen_json_lines_are_what_dump_writes():
    frozen = REDIS_8_8.fixture.with_name("jsonl-v1")
    written = rdbtool("dump", frozen.with_suffix(".rdb"), "--framed").stdout
    # A module's line may end in `decoded`, which the fixture lacks. All else is the same to the byte.
    without_decoded = re.sub(rb'(?m)("type":"module".*?),"decoded":.*}$', rb"\1}", written)
    assert without_decoded == frozen.with_suffix(".jsonl").read_bytes()


def test_a_framed_dump_of_a_damaged_file_has_no_footer():
    header, *lines, footer = rdbtool("dump", "-", "--framed", stdin=LARGE).lines
    assert (header["version"], footer["count"]) == (1, len(lines))
    assert b"footer" not in rdbtool("dump", "-", "--framed", stdin=LARGE[:-1], expect=3).stdout


def aged(seconds):
    return rdb(aux(b"ctime", b"%d" % (time.time() - seconds)), text_key(b"k"))


@pytest.mark.parametrize(
    ("dump", "flags", "code", "message"),
    [
        (aged(3600), "--max-age 2h --min-keys 1 --target redis-6.2", 0, "redis-6.2 would load it"),
        (aged(3 * 3600), "--max-age 2h", 1, "old, and the limit is 2h"),
        (aged(-86400), "--max-age 2h", 1, "in the future"),
        (DUMP, "--max-age 2h", 1, "does not record when it was written"),
        (DUMP, "--min-keys 7", 1, "it has 6 keys, and the minimum is 7"),
        (REDIS_7_4.fixture.read_bytes(), "--target valkey-9.1", 1, "would not load it: RDB version 12"),
        (DUMP[:-1], "--min-keys 7", 3, "cut short"),
        (DUMP, "--max-age 2", 2, "not a duration"),
        (DUMP, "--min-keys many", 2, "--min-keys"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_gates(dump, flags, code, message):
    outcome = rdbtool("verify", "-", *flags.split(), stdin=dump, expect=code)
    assert message in outcome.text + outcome.stderr
    assert outcome.stderr.partition(":")[0] == {0: "", 1: "finding"}.get(code, "error")
    document = rdbtool("verify", "-", "--json", *flags.split(), stdin=dump, expect=code).json
    assert (document["ok"], "error" in document) == (code == 0, code != 0)


@pytest.mark.parametrize(
    ("text", "ms"), [("90s", 90_000), ("26H", 93_600_000), ("1d 1.5h", 91_800_000), ("0", 0)]
)
def test_durations(text, ms):
    assert parse_duration_ms(text) == ms


@pytest.mark.parametrize("text", ["", "5", "-1h", "1 fortnight", "h"])
def test_bad_durations(text):
    with pytest.raises(BadArgument, match="not a duration"):
        parse_duration_ms(text)


@pytest.mark.parametrize("command", ["inspect", "verify"])
def test_quiet_prints_nothing(command):
    outcome = rdbtool(command, "-", "--quiet", stdin=DUMP)
    assert (outcome.stdout, outcome.stderr) == (b"", "")


def test_outputs(saved, tmp_path):
    source, output = saved(DUMP), tmp_path / "out.jsonl.gz"
    assert rdbtool("dump", source, "-o", output, "--json").json["keys"] == 6
    assert gzip.decompress(output.read_bytes()) == rdbtool("dump", source).stdout
    assert "--force" in rdbtool("dump", source, "-o", output, expect=6).stderr
    rdbtool("dump", source, "-o", output, "--force")
    rdbtool("dump", source, "-o", source, "--format", "jsonl", "--force", expect=6)
    rdbtool("dump", "-", "-o", tmp_path / "never", stdin=DUMP[:-1], expect=3)
    assert sorted(tmp_path.iterdir()) == [source, output]
    assert source.read_bytes() == DUMP


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("inspect ''", "name is empty"),
        ("convert '' -o out.rdb", "name is empty"),
        ("dump dump.rdb -o ''", "no file name"),
        ("convert dump.rdb -o '' --split 2", "no file name"),
        ("convert dump.rdb -o backups/", "no file name"),
        ("convert dump.rdb -o out.rdb --ttl shift --snapshot-time '999999999999w ago'", "before 1970"),
        ("diff dump.rdb dump.rdb --ttl-tolerance ''", "not a duration"),
    ],
)
def test_odd_values_are_wrong_usage(saved, tmp_path, line, cause):
    source = saved(DUMP)
    done = subprocess.run([*RDBTOOL, *shlex.split(line)], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [source])
    assert cause in done.stderr


def test_any_number_of_changes_can_be_asked_for(saved):
    a, b = (saved(rdb(key(1, b"list", length(1), strings(item))), item.decode()) for item in (b"a", b"b"))
    assert '"a" -> "b"' in rdbtool("diff", a, b, "--max-changes", 10**30, expect=1).text


def test_a_full_disk_is_a_file_failure(saved):
    with open("/dev/full", "wb") as full:
        done = subprocess.run(
            [*RDBTOOL, "dump", saved(LARGE)], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert (done.returncode, done.stderr) == (5, "error: No space left on device\n")


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("verify dump.rdb --quiet <&- >&- 2>&-", 0),
        ("verify - <&-", 5),
        ("dump dump.rdb >&-", 5),
        ("verify cut.rdb 2>&-", 3),
        ("verify cut.rdb 2>/dev/full", 3),
        ("--help >/dev/full", 5),
    ],
)
def test_unusable_standard_streams_keep_the_exit_codes(saved, tmp_path, line, code):
    saved(DUMP)
    saved(DUMP[:-1], "cut.rdb")
    done = subprocess.run(["sh", "-c", f'"$@" {line}', "sh", *RDBTOOL], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout) == (code, b"")
    assert b"Traceback" not in done.stderr


def test_a_closed_pipe_ends_quietly(saved):
    with subprocess.Popen(
        [*RDBTOOL, "dump", saved(LARGE)], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_quietly_and_leaves_nothing(tmp_path, number):
    command = [*RDBTOOL, "dump", "-", "-o", tmp_path / "out"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(LARGE[:-100])  # That is more than a pipe holds, so the command is reading by now.
        process.stdin.flush()
        process.send_signal(number)
        process.stdin.close()
        assert (process.stderr.read().strip(), process.wait()) == (b"", 128 + number)
    assert not list(tmp_path.iterdir())


def test_long_work_shows_progress_on_a_terminal():
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    shown = b""
    with subprocess.Popen([*RDBTOOL, "inspect", "-"], stdin=subprocess.PIPE, stderr=terminal) as process:
        process.stdin.write(b"REDIS0009")
        while b"Reading" not in shown:
            process.stdin.write(LARGE[9:-9])
            shown += b"".join(iter(lambda: _waiting(screen), b""))
        process.kill()
    os.close(screen)
    os.close(terminal)
    assert b"MiB" in shown or b"GiB" in shown


def _waiting(descriptor):
    try:
        return os.read(descriptor, 4096)
    except BlockingIOError:
        return b""


def test_version_and_help():
    assert rdbtool("--version").text == f"rdbtool {rdbkit.__version__}\n"
    assert "Exit codes" in rdbtool("--help").text
    assert "inspect" in rdbtool(expect=2).stderr


def test_an_address_without_a_scheme_gets_a_hint(tmp_path):
    assert "redis://cache-1:6379" in rdbtool("backup", "cache-1:6379", tmp_path, expect=5).stderr
    assert "redis://" not in rdbtool("inspect", tmp_path / "12:30", expect=5).stderr


@pytest.mark.parametrize(
    ("text", "hours_ago"),
    [
        ("now", 0),
        ("yesterday", 24),
        ("{past:%H:%M:%S}", 1),
        ("{coming:%H:%M}", 23),
        ("{past:%I:%M %p}", 1),
        ("{utc:%H:%M} UTC", 1),
    ],
)
def test_times_of_day(text, hours_ago):
    now, hour = datetime.now(), timedelta(hours=1)
    text = text.format(past=now - hour, coming=now + hour, utc=now.astimezone(UTC) - hour)
    assert abs(parse_moment_ms(text) / 1000 - (now - hours_ago * hour).timestamp()) < 70
    assert text == "now" or "was read as" in reading_notes(text)[0]


def test_a_time_of_day_with_its_day():
    day = date.today() - timedelta(days=1)
    assert parse_moment_ms("Yesterday at 14:17") == parse_moment_ms(f"{day} 14:17")
    for text in ("25:00", "today", "14:7", "tomorrow"):
        with pytest.raises(BadArgument, match="not a time"):
            parse_moment_ms(text)
