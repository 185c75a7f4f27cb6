"""Runs grep, get and dump --decode on what real applications and servers stored."""

import gzip
import json
import pickle
import zlib

import pytest

from rdbkit import Record
from tests.support.datasets import written
from tests.support.handmade import rdb, text_key
from tests.support.logs import logging_server
from tests.support.programs import rdbtool
from tests.support.servers import REDIS_7_4, REDIS_8_8, ROOT, running

APPLICATIONS = ROOT / "fixtures/applications/applications.rdb"
MODULES = ROOT / "fixtures/modules"
ADDRESS = "zoë.o/hara@example.com"
HIDDEN = gzip.compress(json.dumps({"to": ADDRESS}).encode(), mtime=0)
BROKEN = gzip.compress(bytes(range(256)), mtime=0)[:-20]


def lines_of(*arguments, **options):
    return [json.loads(line) for line in rdbtool("dump", *arguments, **options).stdout.splitlines()]


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    path = tmp_path_factory.mktemp("grep") / "dump.rdb"
    with running(REDIS_8_8) as server:
        server("SET", f"by:{ADDRESS}", 1), server("SET", "text", f"\x1b[2J{ADDRESS}", "PXAT", 4102444800000)
        server("HSET", "hash", ADDRESS, 1, "cart", HIDDEN), server("RPUSH", "list", "a", HIDDEN, 4711)
        (
            server("SADD", "set", ADDRESS),
            server("ZADD", "zset", 1.5, HIDDEN),
            server("ARSET", "array", 9, ADDRESS),
        )
        server("XADD", "stream", "5-1", "to", HIDDEN), server("XGROUP", "CREATE", "stream", "mailers", 0)
        server("XGROUP", "CREATECONSUMER", "stream", "mailers", ADDRESS)
        server("VADD", "vectors", "VALUES", 2, 1, 2, "one", "SETATTR", json.dumps({"to": ADDRESS}))
        server("SET", "plain", "ada+shop@example.com"), server("SET", "bytes", bytes(range(255, 0, -1)))
        server("SELECT", 3), server("SET", "plain", "three")
        path.write_bytes(server.save())
    return path


@pytest.mark.parametrize("flags", [("-F", ADDRESS), ("-i", r"ZOË\.\w/hara@"), ("-iF", ADDRESS.upper())])
def test_every_application_gives_up_the_address(flags):
    holders = sorted(line["key"] for line in lines_of(APPLICATIONS) if "with" in line["key"])
    assert len(holders) == 39
    assert sorted(rdbtool("grep", "-l", *flags, APPLICATIONS).text.splitlines()) == holders
    assert int(rdbtool("grep", "-c", "--no-decode", *flags, APPLICATIONS).text) < 10


def test_the_view_shows_the_address_and_converts_back(tmp_path):
    viewed = rdbtool("dump", APPLICATIONS, "--decode", "--framed").stdout
    lines = [json.loads(line) for line in viewed.splitlines()[1:-1]]
    lacking = {
        each["key"] for each in lines if ADDRESS not in str(each.get("decoded")) and "with" in each["key"]
    }
    assert lacking == {"php:query:with"}  # A URL is readable as it is.
    rdbtool("diff", "-", APPLICATIONS, stdin=viewed)
    edited = viewed.replace(f'"email":"{ADDRESS}"'.encode(), b'"email":null')
    assert "only a view" in rdbtool("convert", "-", "-o", tmp_path / "x", stdin=edited, expect=3).stderr


def test_a_form_has_plus_signs_for_spaces_and_a_list_of_lines_gets_a_warning(saved):
    path = saved(rdb(text_key(b"form", b"name=Jos%C3%A9+M%C3%BCller&to=a%2Bb%40example.com")))
    for text in ("José Müller", "a+b@example.com"):
        assert rdbtool("grep", "-lF", text, path).text == "form\n"
    assert "line break" in rdbtool("grep", "-F", "José\nMüller", path, expect=1).stderr


def test_each_part_of_each_type_is_searched(dump):
    found = rdbtool("grep", "-F", ADDRESS, dump, "--json").json
    assert sorted(
        (each["key"], each["part"], each["at"], *each["encodings"]) for each in found["matches"]
    ) == [
        ("array", "element", "9"),
        (f"by:{ADDRESS}", "name", None),
        ("hash", "field", "cart", "gzip", "JSON escapes"),
        ("hash", "field_name", None),
        ("list", "element", "1", "gzip", "JSON escapes"),
        ("set", "member", None),
        ("stream", "consumer", None),
        ("stream", "entry", "5-1", "gzip", "JSON escapes"),
        ("text", "value", None),
        ("vectors", "value", None, "JSON escapes"),
        ("zset", "member", None, "gzip", "JSON escapes"),
    ]
    assert (found["keys"], found["searched_keys"], found["unsearched"], found["opaque_values"]) == (
        9,
        12,
        0,
        1,
    )
    assert rdbtool("grep", "^4711$", dump).text == 'db 0 "list" element 2: 4711\n'
    assert rdbtool("grep", "hara", dump, "--key", "text").text == f'db 0 "text": \\x1b[2J{ADDRESS}\n'


@pytest.mark.parametrize("name", ["redisjson", "redisjson-v4", "valkeyjson"])
def test_json_documents(name):
    path = MODULES / f"{name}.rdb"
    line = next(each for each in lines_of(path) if isinstance(each.get("decoded"), dict) and each["decoded"])
    assert line["key"] in rdbtool("grep", "-lF", next(iter(line["decoded"])), path).text.splitlines()
    assert json.loads(rdbtool("get", path, line["key"], "--raw").stdout) == line["decoded"]
    assert "JSON document" in rdbtool("get", path, line["key"]).text


def test_exit_codes(dump, saved):
    assert rdbtool("grep", "-c", "nobody", dump, expect=1).text == "0\n"
    assert rdbtool("grep", "-q", "three", dump).stdout == b""
    assert "add -F" in rdbtool("grep", "ada+shop", dump, expect=1).stderr
    assert "not valid" in rdbtool("grep", "(a", dump, expect=2).stderr
    damaged = saved(dump.read_bytes()[:-3])
    assert rdbtool("grep", "three", damaged, "--json", expect=3).json["ok"] is False
    assert rdbtool("get", damaged, "text", expect=3).stdout == b""


def test_an_incomplete_search_claims_nothing(saved):
    with running(REDIS_7_4) as server:
        server("HSET", "h", "broken", BROKEN, "name", "ada"), server("SET", "other", "max")
        path = saved(server.save())
    for pattern, code in (("nobody", 1), ("max", 0)):
        done = rdbtool("grep", pattern, path, "--json", expect=4)
        assert (done.json["unsearched"], done.json["error"]["kind"]) == (1, "unsearched")
        assert [(each["key"], each["at"]) for each in done.json["unsearched_values"]] == [("h", "broken")]
        accepted = rdbtool("grep", pattern, path, "-q", "--allow-unsearched", expect=code)
        assert 'not searched: db 0 "h" field "broken"' in accepted.stderr
    assert rdbtool("grep", "-l", "ada", path).text == "h\n"  # That list is complete.
    assert "not decoded" in rdbtool("get", path, "h").stderr
    assert "not decoded" in rdbtool("dump", path, "--decode").stderr


def test_get_prints_for_people_and_for_programs(dump):
    assert rdbtool("get", dump, "list").text.splitlines() == [
        'db 0 "list": list, 3 elements',
        "0: a",
        "1: (gzip, JSON) {",
        f'  "to": "{ADDRESS}"',
        "}",
        "2: 4711",
    ]
    assert rdbtool("get", dump, "text").text.endswith(f"expires 2100-01-01 00:00:00 UTC\n\\x1b[2J{ADDRESS}\n")
    assert "gzip" not in rdbtool("get", dump, "list", "--no-decode").text
    assert rdbtool("get", dump, "bytes", "--raw").stdout == bytes(range(255, 0, -1))
    assert "of type hash" in rdbtool("get", dump, "hash", "--raw", expect=2).stderr
    assert rdbtool("get", dump, "absent", "--json", expect=1).json["error"]["kind"] == "missing"
    for line in lines_of(dump, "--decode"):
        assert rdbtool("get", dump, line["key"], "--db", line["db"], "--json").json == {"ok": True, **line}
        assert rdbtool("get", dump, line["key"]).text.count("\n") > 1


def test_a_key_in_two_databases(dump):
    assert rdbtool("get", dump, "plain").text.splitlines()[1::2] == ["ada+shop@example.com", "three"]
    assert "databases 0, 3" in rdbtool("get", dump, "plain", "--raw", expect=2).stderr
    assert rdbtool("get", dump, "plain", "--raw", "--db", 3).stdout == b"three"


def test_an_aof_is_a_source(tmp_path):
    value = zlib.compress(pickle.dumps(ADDRESS))
    with logging_server(REDIS_7_4, tmp_path / "data", appendfsync="always") as server:
        server("SET", "old", value), server("RENAME", "old", "new")
    assert rdbtool("grep", "-l", "hara", tmp_path / "data").text == "new\n"
    assert rdbtool("get", tmp_path / "data", "new", "--raw").stdout == value


def test_a_key_or_a_pattern_may_look_like_a_login(saved, tmp_path):
    with running(REDIS_7_4) as server:
        server("SET", name := "user:ada@example.com", "https://example.com/ada")
        path = saved(server.save())
    assert "https" in rdbtool("get", path, name).text
    assert "1 version" in rdbtool("history", path, name).text
    assert rdbtool("grep", "-l", "https://example.com", path).text == f"{name}\n"
    assert "Removed 1 key." in rdbtool("convert", path, "-o", tmp_path / "x", "--exclude-value", name).text


def test_an_address_with_a_plus_is_not_taken_for_a_regular_expression(saved, tmp_path):
    path = saved(written([Record("a", "ada+shop@example.com"), Record("b", "adashop@example.com")]))
    line = ("convert", path, "-o", tmp_path / "clean.rdb", "--exclude-value", "ada+shop@example.com")
    assert "add -F" in rdbtool(*line, expect=2).stderr
    for pattern in (["-F", "ada+shop@example.com"], [r"ada\+shop@example.com"], [".+[+]shop@example.com"]):
        assert rdbtool("grep", "-l", *pattern, path).text == "a\n"
