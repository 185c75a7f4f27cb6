"""Tests the documented limits. A length is only declared, or a limit is lowered, so files stay small."""

import gzip
import io
import json
import subprocess
import sys
import tracemalloc

import pytest

from aoftool.follow._stream import StreamFilter
from rdbkit import Damaged, Unsupported
from rdbkit.aof.archive.batches import sealed_batch
from rdbkit.aof.archive.index import Segment
from rdbkit.aof.archive.segments import survey_segment
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.damage.ranges import InMemory
from rdbkit.io.inputs import open_input
from rdbkit.jsonl import splitting
from rdbkit.jsonl.reader import read_json_lines
from rdbkit.rdb.grammar import _cursor
from rdbkit.rdb.grammar._visitor import Visitor
from rdbkit.rdb.read.reader import Reader
from tests.support.handmade import key, length, rdb, text_key
from tests.support.logs import base, commands, directory_log, values_in
from tests.support.programs import AOFTOOL, aoftool, rdbtool
from tests.support.rdbserver import our_process
from tests.support.servers import ROOT, RefusedToStart
from tests.support.wire import request

MIB = 1 << 20
FIRST, LAST = commands("SET first 1"), commands("SET last 1")
DECLARED = b"*3\r\n$3\r\nSET\r\n$3\r\nbig\r\n$%d\r\n" % (5 << 30) + b"x" * 1000
READERS = [
    ("aoftool", "verify"),
    ("aoftool", "inspect"),
    ("aoftool", "dump", "--format", "text", "-o", "OUT"),
    ("aoftool", "replay", "-o", "OUT"),
    ("aoftool", "undo", "--last", "set", "-o", "OUT"),
    ("aoftool", "rewrite", "-o", "OUT"),
    ("aoftool", "backup", "-o", "OUT"),
    ("rdbtool", "verify"),
    ("rdbtool", "convert", "-o", "OUT"),
]


def with_limit(tool, limit):
    """Returns the command of the program with a lower limit for one string."""
    lowering = f"import {_cursor.__name__} as cursor; cursor.MAX_STRING_BYTES = {limit}"
    return [sys.executable, "-c", f"{lowering}; from {tool}.__main__ import main; main()"]


def refusal(reader, source, out, *, limit=4 << 30, stdin=b""):
    tool, command, *flags = (out if word == "OUT" else word for word in reader)
    done = rdbtool(command, source, *flags, "--json", program=with_limit(tool, limit), stdin=stdin, expect=4)
    assert not out.exists()
    return done.json["error"]


@pytest.mark.parametrize("reader", READERS, ids=lambda words: " ".join(words[:2]))
def test_every_reader_refuses_a_string_past_the_limit(log, out, reader):
    declared = refusal(reader, log(FIRST + DECLARED), out)
    assert "5,368,709,120 bytes, past the limit of 4 GiB" in declared["message"]
    whole = refusal(reader, log(FIRST + request("SET", "big", b"x" * (MIB + 1)) + LAST), out, limit=MIB)
    assert "past the limit of 1,048,576 bytes" in whole["message"]
    for error in (declared, whole):
        assert (error["offset"], error["path"].endswith("log.aof")) == (len(FIRST), True)


def test_a_string_of_just_the_limit_is_read(log):
    path = log(FIRST + request("SET", "big", b"x" * MIB) + LAST)
    assert values_in(path, program=with_limit("rdbtool", MIB))["big"] == "x" * MIB


def test_pipes_compressed_logs_and_later_parts(tmp_path, log, out):
    content, verify = FIRST + DECLARED, READERS[0]
    errors = [
        refusal(verify, "-", out, stdin=content),
        refusal(verify, log(gzip.compress(content)), out),
        refusal(verify, directory_log(tmp_path, base(), LAST, content), out),
    ]
    assert [("limit of 4 GiB" in each["message"], each["offset"]) for each in errors] == [
        (True, len(FIRST))
    ] * 3


def test_a_declared_length_is_damage_if_sound_commands_follow(log, out):
    path = log(FIRST + DECLARED + b"\r\n" + LAST)
    error = aoftool("verify", path, "--json", expect=3).json["error"]
    assert (error["kind"], error["offset"], "limit of 4 GiB" in error["message"]) == (
        "corrupt",
        len(FIRST),
        True,
    )
    aoftool("replay", path, "--before", f"log.aof:{len(FIRST)}", "-o", out)
    assert values_in(out) == {"first": "1"}


@pytest.mark.parametrize(("rest", "kept"), [(b"", ["first"]), (b"\r\n" + LAST, ["first", "last"])])
def test_a_repair_passes_over_a_declared_length(log, out, rest, kept):
    assert aoftool("repair", log(FIRST + DECLARED + rest), "-o", out, expect=None).code in (0, 1)
    assert sorted(values_in(out)) == kept


def test_a_wrong_length_that_fits_in_the_file_is_damage(log, out):
    wrong = request("SET", "big", "x").replace(b"$1\r\nx", b"$%d\r\nx" % (MIB + 5))
    later = [request("SET", f"k{number}", "v" * 1000) for number in range(1100)]
    path, program = log(FIRST + wrong + b"".join(later)), with_limit("aoftool", MIB)
    assert "does not end there" in rdbtool("verify", path, program=program, expect=3).stderr
    rdbtool("repair", path, "-o", out, program=program, expect=1)
    assert len(values_in(out)) == 1 + len(later)


def test_a_repair_does_not_drop_a_sound_string_past_the_limit(log, out):
    path = log(FIRST + request("SET", "big", b"x" * (MIB + 1)) + LAST)
    assert refusal(("aoftool", "repair", "-o", "OUT"), path, out, limit=MIB)["offset"] == len(FIRST)


def test_rdbserver_does_not_start_and_cuts_nothing(tmp_path):
    directory = directory_log(tmp_path, base(), FIRST + DECLARED)
    with pytest.raises(RefusedToStart, match=f"offset {len(FIRST)}.*limit of 4 GiB"):  # noqa: SIM117
        with our_process(dir=tmp_path, appendonly="yes"):
            pass
    assert (directory / "1").read_bytes() == FIRST + DECLARED


def test_a_follower_refuses_before_the_string_has_arrived():
    with pytest.raises(Unsupported, match="limit of 4 GiB"):
        StreamFilter(0).filter(FIRST + DECLARED)


def test_a_segment_of_an_archive(monkeypatch):
    monkeypatch.setattr(_cursor, "MAX_STRING_BYTES", MIB)
    writes = [sealed_batch(each, 1, 1000, 1000) for each in (FIRST, request("SET", "big", b"x" * (MIB + 1)))]
    source = InMemory(b"".join(writes), "segment", origin=500)
    with pytest.raises(Unsupported, match=f"segment, offset {500 + len(writes[0])}: .* past the limit"):
        survey_segment(source, Segment(1, 0, "id", 0, 0, False, None, None, 0, 0), Vocabulary())


@pytest.mark.parametrize("is_piped", [False, True])
def test_a_dump(monkeypatch, saved, is_piped):
    def read(content):
        with open_input(io.BytesIO(content) if is_piped else saved(content)) as source:
            Reader(source).visit(Visitor())

    with pytest.raises(Damaged, match="past the limit of 4 GiB for one string, but only 9 bytes follow"):
        read(rdb(key(0, b"k", length(5 << 30))))
    monkeypatch.setattr(_cursor, "MAX_STRING_BYTES", MIB)
    read(rdb(text_key(b"k", b"x" * MIB)))
    with pytest.raises(Unsupported, match=r'offset 9, key "k": .* past the limit of 1,048,576 bytes'):
        read(rdb(text_key(b"k", b"x" * (MIB + 1))))


@pytest.mark.parametrize(
    "words",
    ["inspect", "verify", "dump --format jsonl -o OUT", "convert -o OUT", "diff SOURCE"],
    ids=lambda text: text.split()[0],
)
def test_every_reader_of_a_dump_refuses_a_string_past_the_limit(saved, out, words):
    path = saved(rdb(text_key(b"k", b"x" * (MIB + 1))))
    error = refusal(
        ["rdbtool", *(path if word == "SOURCE" else word for word in words.split())], path, out, limit=MIB
    )
    assert ("past the limit of 1,048,576 bytes" in error["message"], error["offset"]) == (True, 9)


def json_line(name, size):
    frame = json.dumps({"key": name, "value": ""}).encode() + b"\n"
    return frame.replace(b'""', b'"%b"' % (b"x" * (size - len(frame))))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_json_lines_up_to_the_limit_are_read(monkeypatch, saved, pack):
    monkeypatch.setattr(splitting, "MAX_LINE_BYTES", 3 * MIB)
    sizes = [100, MIB - 1, MIB, MIB + 1, 3 * MIB, 100, 2 * MIB + 1]
    lines = [json_line(str(number), size) for number, size in enumerate(sizes)]
    with open_input(saved(pack(b"".join(lines)[:-1]))) as source, read_json_lines(source) as reader:
        values = [record.value for batch in reader.batches() for record in batch]
    assert values == [json.loads(line)["value"].encode() for line in lines]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_an_overlong_json_line_is_refused_without_being_held(monkeypatch, saved, pack):
    monkeypatch.setattr(splitting, "MAX_LINE_BYTES", 24 * MIB)
    path = saved(pack(json_line("a", 100) + json_line("b", 24 * MIB + 1)))
    tracemalloc.start()
    try:
        with pytest.raises(Unsupported) as caught, open_input(path) as source, read_json_lines(source):
            pass
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "offset 100 is past the limit of 25,165,824 bytes" in str(caught.value)
    assert (caught.value.line, caught.value.offset, peak < 12 * MIB) == (2, 100, True)


@pytest.mark.parametrize("form", ["text", "jsonl", "resp"])
def test_dump_holds_a_binary_value_once(log, form):
    def peak_bytes(size):
        path = log(request("SET", "k", bytes(range(256)) * (size // 256)))
        command = [
            sys.executable,
            "-S",
            ROOT / "benchmarks/launch.py",
            *AOFTOOL,
            "dump",
            path,
            "--format",
            form,
        ]
        code, _, peak = subprocess.check_output(command).split()
        assert code == b"0"
        return int(peak)

    assert peak_bytes(32 * MIB) - peak_bytes(256) < 48 * MIB
