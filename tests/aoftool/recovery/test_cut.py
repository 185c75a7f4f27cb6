"""Cuts handmade AOFs, and compares the result with what `replay` makes of the same flags."""

import gzip
import json
import random
import shutil
import subprocess
import sys
from itertools import count

import lz4.frame
import pytest

from aoftool.recovery.cut.layout import shape_of
from aoftool.recovery.cut.run import cut_log
from aoftool.recovery.selection import select
from rdbkit.aof.archive.batches import sealed_batch
from rdbkit.aof.archive.index import Base, Index, Segment
from rdbkit.aof.opening import open_log
from tests.support.handmade import aux, rdb, text_key
from tests.support.logs import T0, base, commands, directory_log, position_of, sealed_at, values_in
from tests.support.programs import AOFTOOL, aoftool
from tests.support.servers import ROOT
from tests.support.wire import request

MIB = 1 << 20
FIXTURES = ROOT / "fixtures"
LATER = commands("SET a 1", "FLUSHALL", "SET b 1")


@pytest.fixture
def cut(tmp_path_factory):
    def run(log, *flags, **options):
        directory = tmp_path_factory.mktemp("cut") / "data"
        done = aoftool("cut", log, "-o", directory, "--json", *flags, **options)
        if done.code:
            assert not directory.exists()
        return directory, done.json

    return run


def files_in(directory):
    return {
        str(each.relative_to(directory)): each.read_bytes() for each in directory.rglob("*") if each.is_file()
    }


def writes_in(log):
    """Returns the position of each command that is not a SELECT, with its database, time and words."""
    lines = aoftool("dump", log, "--format", "jsonl").lines
    return {each.pop("position"): each for each in lines if each["argv"][0] != "SELECT"}


def is_all_sealed(log):
    done = aoftool("verify", log)
    return "No seal covers" not in done.text + done.stderr


def random_write(chance, numbers):
    def one():
        return [f"SELECT {chance.randrange(3)}"] * (chance.random() < 0.3) + [f"RPUSH list {next(numbers)}"]

    return one() if chance.random() < 0.6 else ["MULTI", *one(), *one(), "EXEC"]


def random_part(chance, numbers, seconds, *, is_sealed):
    content = b""
    for second in seconds:
        lines = [line for _ in range(chance.randint(1, 3)) for line in random_write(chance, numbers)]
        if not is_sealed:
            lines.insert(chance.randrange(len(lines)) if second > 1 else 0, second)  # It can be in a MULTI.
        content += sealed_at(1000 * second, *lines) if is_sealed else commands(*lines)
    return content


@pytest.mark.parametrize("is_sealed", [False, True], ids=["timestamps", "seals"])
@pytest.mark.parametrize("seed", range(8))
def test_it_chooses_what_replay_does_and_keeps_times(cut, tmp_path, out, seed, is_sealed):
    chance, numbers = random.Random(seed), count()
    parts = [random_part(chance, numbers, each, is_sealed=is_sealed) for each in (range(1, 5), range(5, 9))]
    log = directory_log(tmp_path, base(text_key(b"old")), *parts)
    writes = writes_in(log)
    flags = [word for each in chance.sample(list(writes), seed) for word in ("--skip", each)]
    flags += ["--until", T0 + chance.randrange(2, 9)] if seed % 2 else []
    flags += ["--before", chance.choice(list(writes)[3:])] if seed % 4 > 1 else []
    directory, report = cut(log, *flags)
    replayed = aoftool("replay", log, "-o", out, "--json", *flags).json
    assert values_in(directory) == values_in(out)
    for field in ("commands", "stopped_at", "skipped", "warnings"):
        assert report[field] == replayed[field]
    assert is_all_sealed(directory) == is_sealed
    pushes = [each for each in writes_in(directory).values() if each["argv"][0] == "RPUSH"]
    assert [each for each in pushes if each not in writes.values()] == []


def test_a_cut_can_be_cut_again_by_time(cut, log):
    path = log(
        sealed_at(1, "SET a 1", "SET b 1") + sealed_at(2, "SET c 1") + sealed_at(3, "SET d 1", "SET e 1")
    )
    first, _ = cut(path, "--skip", position_of(path, "SET a 1"), "--before", position_of(path, "SET e 1"))
    expected = sealed_at(1, "SET b 1") + sealed_at(2, "SET c 1") + sealed_at(3, "SET d 1")
    assert files_in(first) == {"appendonly.aof": expected}
    assert values_in(cut(first, "--until", 1000 * T0 + 2)[0]) == {"b": "1", "c": "1"}


def test_a_position_deep_in_a_long_file_still_finds_its_transaction(cut, log):
    """The search begins at an offset that the survey noted, which must never be inside a transaction."""
    large = request("SET", "large", bytes(3 * MIB))
    unit = commands("MULTI") + large * 2 + commands("SET a 1", "EXEC")
    path = log(large + unit + commands("SET b 1") + unit + commands("SET c 1"))
    skips = [
        len(large + unit) - len(commands("EXEC")),
        path.stat().st_size - len(commands("EXEC", "SET c 1")),
    ]
    directory, _ = cut(path, *(f"--skip=log.aof:{each}" for each in skips))
    assert files_in(directory) == {"appendonly.aof": large + commands("SET b 1", "SET c 1")}


def test_without_bounds_it_is_the_same_files(cut):
    directory, report = cut(FIXTURES / "bookmarked-v1")
    assert files_in(directory / "appendonlydir") == files_in(FIXTURES / "bookmarked-v1")
    assert {each["name"]: each["bytes"] for each in report["files"]} == {
        name: len(content) for name, content in files_in(directory).items()
    }


@pytest.mark.parametrize("form", ["plain", "compressed", "piped"])
def test_a_single_file_stays_one(cut, saved, form):
    content = base(text_key(b"old")) + LATER
    path = saved(gzip.compress(content), "log.gz") if form == "compressed" else saved(content, "log")
    source, name = ("-", "-") if form == "piped" else (path, path.name)
    offset = len(content) - len(commands("FLUSHALL", "SET b 1"))
    directory, report = cut(source, f"--before={name}:{offset}", stdin=content)
    assert (files_in(directory), report["commands"]) == ({"appendonly.aof": content[:offset]}, 1)


@pytest.mark.parametrize(
    "tail", [b"*3\r\n$3\r\nSE", commands("MULTI", "SET x 1"), commands("MULTI") + b"*3", b"#TS:17", bytes(99)]
)
def test_what_a_crash_left_is_left_out_with_a_warning(cut, log, tail):
    directory, report = cut(log(LATER + tail))
    assert (files_in(directory), report["commands"]) == ({"appendonly.aof": LATER}, 3)
    assert (report["torn_bytes"], "Left out the last" in report["warnings"][0]) == (len(tail), True)


def test_a_torn_text_base_lacks_keys_and_is_refused(cut, tmp_path):
    (tmp_path / "a.1.base.aof").write_bytes(LATER[:-2])
    (tmp_path / "a.1.incr.aof").touch()
    (tmp_path / "a.manifest").write_text("file a.1.base.aof seq 1 type b\nfile a.1.incr.aof seq 1 type i\n")
    assert cut(tmp_path, expect=3)[1]["error"]["kind"] == "torn_tail"
    (tmp_path / "a.1.base.rdb").touch()
    (tmp_path / "a.manifest").write_text("file a.1.base.rdb seq 1 type b\nfile a.1.incr.aof seq 1 type i\n")
    assert "snapshot is empty" in cut(tmp_path, expect=3)[1]["error"]["message"]


@pytest.mark.parametrize(
    "parts",
    [
        [base(text_key(b"old")).replace(b"old", b"odd"), LATER],
        [base(), LATER + b"junk" + LATER],
        [base(), LATER[:-1], LATER],
        [base(), sealed_at(1, "SET a 1").replace(b"\na\r", b"\nb\r")],
        [base(), commands("SET a", "SET b 1")],
        [base(), commands("MULTI", "MULTI", "SET b 1", "EXEC")],
    ],
    ids=["base", "hole", "torn middle", "seal", "arguments", "nested"],
)
def test_damage_among_the_chosen_commands_gives_no_output(cut, tmp_path, parts):
    cut(directory_log(tmp_path, *parts), expect=3)


def test_damage_that_is_not_chosen_is_no_obstacle(cut, log):
    directory, report = cut(log(LATER + b"junk" + LATER), "--before", f"log.aof:{len(LATER)}")
    assert (values_in(directory), "damaged past" in report["warnings"][0]) == ({"b": "1"}, True)
    path = log(commands("SET a", "SET b 1", "SET c"))
    assert cut(path, "--skip", "log.aof:0", expect=3)[1]["error"]["offset"] == len(
        commands("SET a", "SET b 1")
    )
    directory, _ = cut(path, "--skip", "log.aof:0", "--before", position_of(path, "SET c"))
    assert values_in(directory) == {"b": "1"}


@pytest.mark.parametrize("is_single", [False, True])
def test_a_base_that_is_too_new_is_checked_by_its_checksum(cut, tmp_path, saved, is_single):
    def log_with(first):
        shutil.rmtree(tmp_path / "appendonlydir", ignore_errors=True)
        return saved(first + LATER, "log.aof") if is_single else directory_log(tmp_path, first, LATER)

    newer = rdb(b"\x63 a new type \xff12345678" + LATER + bytes(100_000), header=b"REDIS0099")
    path = log_with(newer)
    directory, report = cut(path, "--before", position_of(path, "FLUSHALL"))
    copied = b"".join(
        each for name, each in sorted(files_in(directory).items(), reverse=True) if "manifest" not in name
    )
    assert (copied, "checksum alone" in report["notes"][-1]) == (newer + commands("SET a 1"), True)
    cut(log_with(newer.replace(b"new type", b"now type")), expect=4)


def test_unknown_and_renamed_commands_are_copied(cut, log):
    path = log(commands("MY.SET a $ 1", "BEGIN", "PICK 2", "SET b 1", "EXEC", "SET c 1"))
    renames = ("--map-command", "BEGIN=MULTI", "--map-command", "PICK=SELECT")
    directory, report = cut(path, "--skip", position_of(path, "SET b 1"), *renames)
    assert files_in(directory) == {"appendonly.aof": commands("MY.SET a $ 1", "PICK 2", "SET c 1")}
    assert report["unknown_commands"] == ["MY.SET"]


def test_the_output_says_how_to_start_the_server(tmp_path, log):
    path = log(commands("SELECT 20", "SET a 1", "FLUSHDB"))
    done = aoftool("cut", path, "-o", tmp_path / "my data", "--appendfilename", "x.aof")
    flags = f"--dir '{tmp_path}/my data' --appendonly yes --appendfilename x.aof --databases 21"
    assert f"redis-server {flags}\n" in done.text
    assert ("1 FLUSHDB" in done.text, "starts empty" in done.stderr) == (True, True)
    quiet = aoftool("cut", path, "-o", tmp_path / "quiet", "--quiet")
    assert (quiet.text, quiet.stderr) == ("", "")


def test_force_leaves_nothing_that_a_server_would_load_instead(tmp_path, log):
    source, data = directory_log(tmp_path / "source", base(), LATER), tmp_path / "data"
    aoftool("cut", source, "-o", data)
    (data / "dump.rdb").write_bytes(base(text_key(b"stale")))
    before = files_in(data)
    aoftool("cut", source, "-o", data, expect=6)
    aoftool("cut", log(LATER + b"junk" + LATER), "-o", data, "--force", expect=3)
    assert files_in(data) == before
    report = aoftool(
        "cut", source, "--before", position_of(source, "FLUSHALL"), "-o", data, "--force", "--json"
    ).json
    assert (values_in(data), files_in(data / report["moved_to"])) == ({"a": "1"}, before)
    aoftool("cut", log(commands("SET c 1")), "-o", data, "--force")
    assert [each.name for each in data.iterdir() if "before" not in each.name] == ["appendonly.aof"]


def test_the_input_is_never_the_output(tmp_path):
    source = directory_log(tmp_path, base(), LATER)
    before = files_in(tmp_path)
    for output in (tmp_path, source):
        aoftool("cut", source, "-o", output, "--force", expect=6)
    assert files_in(tmp_path) == before


def test_a_cut_that_cannot_fit_does_not_begin(log, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=len(LATER) - 1)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with open_log(log(LATER)) as opened:
        selection = select(opened, until_ms=None, before=None, skips=())
        with pytest.raises(OSError, match="the cut needs"):
            cut_log(selection, shape_of(selection, {}), tmp_path / "data", {})
    assert files_in(tmp_path / "data") == {}


@pytest.mark.parametrize("version", ["archive-v1", "archive-v2"])
def test_an_archive_is_cut_or_refused_at_the_same_moments_as_it_is_replayed(cut, out, version):
    archive, codes = FIXTURES / version, set()
    segments = json.loads((archive / "archive.json").read_text())["segments"]
    times = {each["time_ms"] for each in writes_in(archive).values()} | {
        each["first_ms"] - 2 for each in segments
    }
    bounds = [
        [],
        *(["--until", each] for each in sorted(times)),
        *(["--skip", each] for each in writes_in(archive)),
    ]
    for flags in bounds:
        replayed = aoftool("replay", archive, "-o", out, "--force", "--json", *flags, expect=None)
        directory, report = cut(archive, *flags, expect=replayed.code)
        codes.add(replayed.code)
        if replayed.code:
            assert report["error"] == replayed.json["error"]
        else:
            assert (values_in(directory), report["commands"]) == (values_in(out), replayed.json["commands"])
            assert is_all_sealed(directory)
    assert codes == {0, 2}


def test_a_cut_across_an_untimed_gap_says_that_it_does_not_record_it(cut):
    assert cut(FIXTURES / "archive-v1", "--until", 1798280606676)[1]["warnings"] == []
    (warning,) = cut(FIXTURES / "archive-v1", "--skip", "0000000002.aof:46", "--until", 1798280607499)[1][
        "warnings"
    ]
    assert "not reliable" in warning


def archive_of(directory, first, *batches):
    """Each batch is a closed segment, and is dated one second after the previous one."""
    directory.mkdir()
    segments = []
    for number, batch in enumerate(batches, 1):
        last_ms = 1000 * (T0 + number)
        content = sealed_batch(batch, number, last_ms - 1, last_ms)
        (directory / f"{number:010}.aof.lz4").write_bytes(lz4.frame.compress(content))
        own = Base(len(first), 0, "server", None) if number == 1 else None
        segments.append(Segment(number, last_ms - 1000, "id", 0, 0, False, own, last_ms, len(content), 1, 1))
    (directory / "0000000001.base.rdb.lz4").write_bytes(lz4.frame.compress(first))
    (directory / "archive.json").write_bytes(Index(segments).as_json())
    return directory


def test_each_segment_begins_in_database_0(cut, tmp_path):
    archive = archive_of(
        tmp_path / "archive", base(), commands("SELECT 3", "SET a 1"), b"", commands("SET b 1")
    )
    assert values_in(cut(archive)[0]) == values_in(archive) == {"3/a": "1", "b": "1"}


def test_the_base_of_an_archive_is_checked_too(cut, tmp_path):
    cut(archive_of(tmp_path / "damaged", base(text_key(b"old")).replace(b"old", b"odd"), LATER), expect=3)
    newer = rdb(aux(b"redis-ver", b"99.0.0"), b"\x63 a new type", header=b"REDIS0099")
    directory, _ = cut(archive_of(tmp_path / "newer", newer, LATER))
    assert (directory / "appendonlydir/appendonly.aof.1.base.rdb").read_bytes() == newer


@pytest.mark.parametrize("kind", ["file", "archive"])
def test_memory_does_not_grow_with_a_command(tmp_path, log, kind):
    def peak_bytes(size):
        large, first = request("SET", "large", b"v" * size), base(text_key(b"old", b"v" * size))
        batch, directory = commands("SET a 1") + large + commands("SET b 1"), tmp_path / str(size)
        if kind == "file":
            source, start = log(first + sealed_batch(batch, 0, 0, 1000 * T0 + 1000)), f"log.aof:{len(first)}"
        else:
            source, start = archive_of(directory.with_suffix(".archive"), first, batch), "0000000001.aof:0"
        launch = [sys.executable, "-S", ROOT / "benchmarks/launch.py", *AOFTOOL]
        flags = ["-o", directory, "--until", str(T0 + 1), "--skip", start]
        code, _, peak = subprocess.check_output([*launch, "cut", source, *flags]).split()
        assert code == b"0"
        assert large in b"".join(files_in(directory).values())
        return int(peak)

    assert peak_bytes(48 * MIB) - peak_bytes(256) < 16 * MIB
