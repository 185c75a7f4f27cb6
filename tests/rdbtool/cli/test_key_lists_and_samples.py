"""Chooses keys with --keys-from, --exclude-from and --sample, in dumps and in AOFs."""

import json

import pytest

from rdbkit.kernels._filter import KeyFilter
from rdbkit.text import from_text
from tests.support.logs import T0, commands, logging_server, values_in
from tests.support.programs import aoftool, rdbtool
from tests.support.servers import REDIS_7_4

ODD = {b"", b" a", b"a ", b"a\nb", b"a\r", b"\xff", b"base64:YQ==", "\ufeffa".encode(), "zoë".encode(), b"a*"}
ODD |= {b'"a"'}
NAMES = ODD | {b"a", b"b", *(b"user:%d" % number for number in range(40))}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists") / "data"
    with logging_server(REDIS_7_4, folder) as server:
        for name in NAMES:
            server("SET", name, "odd" if name in ODD else "usual")
        server("SAVE")
    (folder / "dump.rdb").rename(folder.parent / "dump.rdb")
    return folder


def keys_in(source, *flags, **options):
    lines = rdbtool("dump", source, *flags, **options).stdout.splitlines()
    return {from_text(json.loads(line)["key"]) for line in lines}


def test_every_command_reads_a_list_as_grep_prints_it(data, saved, tmp_path):
    dump = data.parent / "dump.rdb"
    listed, empty = saved(rdbtool("grep", "-l", "^odd$", dump).stdout, "list"), saved(b"", "empty")
    for flags, expected in (
        (["--keys-from", listed], ODD),
        (["--exclude-from", listed], NAMES - ODD),
        (["--keys-from", empty], set()),
        (["--exclude-from", empty], NAMES),
        (["--keys-from", empty, "--keys-from", listed, "--key", "zoë", "--key", "b"], {"zoë".encode()}),
        (["--sample", "30%"], {name for name in NAMES if KeyFilter(sample=0.3).has_name(0, name)}),
    ):
        assert keys_in(dump, *flags) == keys_in(data, *flags) == expected
        aoftool("replay", data, "-o", tmp_path / "out.rdb", "--force", *flags)
        assert keys_in(tmp_path / "out.rdb") == expected
        logged = map(json.loads, aoftool("dump", data, "--format", "jsonl", *flags).stdout.splitlines())
        assert {from_text(each["argv"][1]) for each in logged if each["argv"][0] == "SET"} == expected


@pytest.mark.parametrize(
    "content", [b"a\nb", b"\xef\xbb\xbfa\r\n\r\n \r\nb\r\n", "a\r\nb\r\n".encode("utf-16")]
)
def test_a_list_as_editors_save_it(content, data):
    assert keys_in(data.parent / "dump.rdb", "--keys-from", "-", stdin=content) == {b"a", b"b"}


def test_mistakes_are_named(data, saved):
    for flags, code, cause in (
        (["--keys-from", saved(b"a\nb \n", "spaced")], 2, "line 2"),
        (["--keys-from", saved(b"base64:*", "marked")], 2, "not Base64"),
        (["--exclude-from", data.parent / "dump.rdb"], 2, "binary"),
        (["--exclude-from", data / "absent"], 5, "absent"),
        (["--keys-from", "-", "--exclude-from", "-"], 2, "only one"),
        (["--sample", "0.5"], 2, "with its sign"),
        (["--sample", "0%"], 2, "above 0%"),
        (["--sample", "101%"], 2, "at most 100%"),
    ):
        assert cause in rdbtool("dump", data, *flags, expect=code).stderr


def sampled(form, fraction=0.1, count=5000):
    selection = KeyFilter(sample=fraction)
    return [number for number in range(count) if selection.has_name(0, (form % number).encode())]


@pytest.mark.parametrize(
    "family",
    [
        ("user:%d", "user:%d:friends", "user:%d:order:12", "{user:%d}:cart", "user:{%d}:cart"),
        ("feed.%d", "feed.%d.items"),
        ("product_%d", "product_%d_price"),
        (":1:v2:session:%08xff12", ":1:v2:session:%08xff12:lock"),
        ("rate:10.0.0.%d", "rate:10.0.0.%d:minute"),
        ("{u%d}", "{u%d}:cart"),
        (":1:django.contrib.sessions.cache%d",),
        ("celery-task-meta-%d",),
    ],
)
def test_a_sample_has_its_size_and_keeps_families_whole(family):
    first, *others = map(sampled, family)
    assert 420 < len(first) < 580
    assert others == [first] * len(others)
    assert set(sampled(family[0], 0.01)) < set(first)


def test_a_sample_stays_the_same_in_every_release():
    assert sampled("user:%d", count=60) == [5, 9, 27, 29, 33, 35]


def test_a_revert_and_a_rewrite_take_lists_too(saved, tmp_path):
    log = saved(commands(0, "SET a old", "SET b old", 10, "SET a new", "RENAME b c"), "log.aof")
    for number, (flag, names, reverted) in enumerate(
        [
            ("--keys-from", b"", {"a": "new", "c": "old"}),
            ("--keys-from", b"a", {"a": "old", "c": "old"}),
            ("--exclude-from", b"a", {"a": "new", "b": "old"}),
        ]
    ):
        output = tmp_path / f"{number}.rdb"
        aoftool("revert", log, "--since", T0 + 5, "-o", output, flag, saved(names, "list"))
        assert values_in(output) == reverted
    aoftool("rewrite", log, "-o", tmp_path / "new", "--keys-from", saved(b"c", "list"))
    assert values_in(tmp_path / "new") == {"c": "old"}


@pytest.mark.parametrize("listed", [b'"a"\r\n"b"\r\n', b'1) "a"\n2) "b"\n', b'"a","b"\n'])
def test_a_list_as_a_terminal_shows_it_is_refused(listed, data):
    dump = data.parent / "dump.rdb"
    assert "in quotes" in rdbtool("dump", dump, "--exclude-from", "-", stdin=listed, expect=2).stderr
    quoted_alone = rdbtool("grep", "-l", '^"a"$', dump).stdout
    assert keys_in(dump, "--keys-from", "-", stdin=quoted_alone) == {b'"a"'}
