import gzip
import os
import subprocess
from dataclasses import replace

import pytest

from rdbkit import Consumer, Entry, Group, Hash, ModuleValue, Pending, Record, SortedSet, Stream, StreamId
from tests.support.datasets import library, written
from tests.support.handmade import YEAR_2100, rdb, text_key
from tests.support.programs import RDBTOOL, rdbtool
from tests.support.servers import REDIS_7_4, VALKEY_9_1

ID = StreamId(1, 0)


@pytest.fixture
def diff(saved):
    def run(a, b, flags="", expect=1):
        dumps = [each if isinstance(each, bytes) else written(each) for each in (a, b)]
        return rdbtool("diff", saved(dumps[0], "a"), saved(dumps[1], "b"), *flags.split(), expect=expect)

    return run


def test_text(diff):
    before = [
        Record(b"user:1", Hash({b"name": b"Ann", b"plan": b"free", b"old": b"1"})),
        Record(b"gone\x1b[2J", b"v"),
        Record(b"board", SortedSet({b"a": 1.0}), db=2, expires_at_ms=YEAR_2100),
    ]
    after = [
        library(1),
        Record(b"board", SortedSet({b"a": 2.5}), db=2),
        Record(b"user:1", Hash({b"name": b"Ann", b"plan": b"pro"}, {b"name": YEAR_2100})),
    ]
    assert diff(before, after).text.splitlines() == [
        '+ library "lib" (function)',
        '- db 0 "gone\\x1b[2J" (string)',
        '~ db 0 "user:1" (hash)',
        '    - field "old": "1"',
        '    ~ field "plan": "free" -> "pro"',
        '    + field ttl "name": 2100-01-01 00:00:00 UTC',
        '~ db 2 "board" (zset)',
        "    - ttl: 2100-01-01 00:00:00 UTC",
        '    ~ member "a": 1 -> 2.5',
        "1 added, 1 removed, 2 changed",
    ]


def test_json_caps_the_changes_and_counts_the_rest(tmp_path, diff):
    members = {b"m%02d" % number for number in range(25)}
    document = diff(
        [Record(b"s", {b"kept"})], [Record(b"s", {b"kept", *members})], "--json --max-changes 2"
    ).json
    assert [document[field] for field in ("ok", "added", "removed", "changed")] == [False, 0, 0, 1]
    details = [
        {"change": "added", "kind": "member", "at": [name], "a": None, "b": True} for name in ("m00", "m01")
    ]
    assert document["differences"] == [
        {
            "change": "changed",
            "db": 0,
            "key": "s",
            "type": "set",
            "kinds": ["member"],
            "details": details,
            "more": 23,
        }
    ]
    assert diff([], [], "--json", expect=0).json == {
        "ok": True,
        "sources": [str(tmp_path / "a"), str(tmp_path / "b")],
        "added": 0,
        "removed": 0,
        "changed": 0,
        "differences": [],
    }


@pytest.mark.parametrize("size", [50, 5000])
@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda items: [b"new", *items], ['+ position 0: "new"']),
        (lambda items: [*items[:7], b"new", *items[8:]], ['~ position 7: "7" -> "new"']),
        (lambda items: [*items[1:], b"new"], ['- position 0: "0"', '+ position LAST: "new"']),
        (lambda items: [b"new", *items[:-1]], ['+ position 0: "new"', '- position LAST: "LAST"']),
    ],
)
def test_a_push_is_one_change(diff, size, edit, expected):
    items = [b"%d" % number for number in range(size)]
    lines = diff([Record(b"l", items)], [Record(b"l", edit(items))]).text.splitlines()
    assert [line.strip() for line in lines[1:-1]] == [
        line.replace("LAST", str(size - 1)) for line in expected
    ]


def test_a_long_string_shows_where_it_changes(diff):
    text = "é".encode() * 5000
    (detail,) = diff([Record(b"k", text + b"a" + text)], [Record(b"k", text + b"b" + text)], "--json").json[
        "differences"
    ][0]["details"]
    assert (detail["kind"], detail["at"], detail["truncated"]) == ("from_byte", [9984], True)
    assert (detail["a"][:10], detail["b"][:10]) == ("ééééééééaé", "éééééééébé")


def test_a_long_binary_string_shows_where_it_changes(diff):
    bitmap = b"\xaa" * 5000
    report = diff([Record(b"k", bitmap + b"a")], [Record(b"k", bitmap + b"b")], "--json").json
    (detail,) = report["differences"][0]["details"]
    assert (detail["at"], detail["a"] != detail["b"]) == ([4981], True)


def test_a_huge_collection(diff):
    fields = {b"field:%d" % number: b"value" for number in range(150_000)}
    changed = fields | {b"field:77777": b"other", b"new": b""}
    assert diff([Record(b"h", Hash(fields))], [Record(b"h", Hash(changed))]).text.splitlines()[1:-1] == [
        '    ~ field "field:77777": "value" -> "other"',
        '    + field "new": ""',
    ]


def test_deadlines_can_be_ignored_or_tolerated(diff):
    def expiring(at):
        return [
            Record(b"k", b"v", expires_at_ms=at),
            Record(b"h", Hash({b"f": b"v"}, {b"f": at} if at else {})),
        ]

    before, later = expiring(YEAR_2100), expiring(YEAR_2100 + 2000)
    assert diff(before, later, "--ttl-tolerance 1999ms --json").json["changed"] == 2
    diff(before, later, "--ttl-tolerance 2s", expect=0)
    assert diff(before, expiring(None), "--ttl-tolerance 9999999w --json").json["changed"] == 2
    diff(before, expiring(None), "--ignore-ttl", expect=0)


def test_bookkeeping_counts_only_when_asked(diff):
    group = Group(b"g", ID, 1, [Pending(ID, 5, 1)], [Consumer(b"c", 5, 5, [ID])])
    stream = Stream([Entry(ID, [(b"f", b"v")])], ID, StreamId(0, 0), 1, [group])
    later = replace(group, entries_read=None, consumers=[Consumer(b"c", 6, 6, [ID])])
    before = [Record(b"s", stream, idle_seconds=1)]
    after = [Record(b"s", replace(stream, entries_added=9, groups=[later]), frequency=3)]
    diff(before, after, expect=0)
    assert diff(before, after, "--bookkeeping --json").json["differences"][0]["kinds"] == [
        *("active_at_ms", "entries_added", "entries_read", "frequency", "idle_seconds", "seen_at_ms")
    ]


def test_compression_inside_module_data_is_no_difference(diff):
    def vectors(field):
        return [Record(b"v", ModuleValue("trietype0", 9, b"\x05" + field + b"\x00"))]

    compressed = vectors(bytes.fromhex("c3 09 1e 01 61 61 e0 11 00 01 61 61"))
    diff(compressed, vectors(b"\x1e" + b"a" * 30), expect=0)
    assert "~ module data" in diff(compressed, vectors(b"\x1e" + b"b" * 30)).text


def test_summary_and_filters(diff):
    before = [Record(b"user:%d:cart" % number, b"v") for number in range(30)]
    after = [library(1), *before[5:28], Record(b"user:29:cart", b"w")]
    after += [Record(b"job:%d" % number, b"v") for number in range(9)]
    assert [line.split() for line in diff(before, after, "--summary").text.splitlines()[1:4]] == [
        ["PREFIX", "ADDED", "REMOVED", "CHANGED", "MEMORY"],
        ["job:*", "9", "0", "0", "+288", "B"],
        ["user:*:cart", "0", "6", "1", "-240", "B"],
    ]
    assert diff(before, after, "--summary --json --match job:*").json["prefixes"] == [
        {"pattern": "job:*", "added": 9, "removed": 0, "changed": 0, "delta_bytes": 288}
    ]
    assert diff(before, after, "--match user:1?:* --quiet", expect=0).stdout == b""


def test_vendors_make_no_difference():
    # The two servers delivered the pending entries at different times.
    rdbtool("diff", REDIS_7_4.fixture, VALKEY_9_1.fixture, "--exclude", "stream:groups")
    document = rdbtool("diff", REDIS_7_4.fixture, VALKEY_9_1.fixture, "--json", expect=1).json
    assert [(each["key"], each["kinds"]) for each in document["differences"]] == [
        ("stream:groups", ["pending"])
    ]


def test_two_pipes():
    reading, writing = os.pipe()
    os.write(writing, gzip.compress(rdb(text_key(b"k", b"1"))))
    os.close(writing)
    command = [*RDBTOOL, "diff", f"/dev/fd/{reading}", "-"]
    done = subprocess.run(command, input=rdb(text_key(b"k", b"2")), pass_fds=[reading], capture_output=True)
    os.close(reading)
    assert (done.returncode, done.stdout.splitlines()[1]) == (1, b'    ~ value: "1" -> "2"')
    assert "only one source" in rdbtool("diff", "-", "-", expect=2).stderr


@pytest.mark.parametrize(
    "damaged", [rdb(text_key(b"k"))[:-1] + b"?", rdb(text_key(b"k") * 2), rdb(text_key(b"new") * 2)]
)
def test_damage_is_no_difference_but_an_error(diff, damaged):
    sound = rdb(text_key(b"k"))
    assert "/a, offset" in diff(damaged, sound, expect=3).stderr
    assert diff(sound, damaged, expect=3).stdout == b""
