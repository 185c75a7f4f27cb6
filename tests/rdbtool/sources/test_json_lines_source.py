import json
import shutil
import subprocess

import pytest

from tests.support.oracle import held_by
from tests.support.programs import rdbtool
from tests.support.servers import REDIS_8_8, running

FROZEN = REDIS_8_8.fixture.with_name("jsonl-v1.jsonl")
GOOD = b'{"key":"ok","value":"1"}\n'


def same_as(original, lines):
    return rdbtool("diff", original, "-", "--bookkeeping", stdin=lines).text.startswith("No differences")


@pytest.mark.parametrize("framed", [[], ["--framed"]], ids=["plain", "framed"])
def test_dump_jq_convert_loses_nothing(release, framed):
    lines = rdbtool("dump", release.fixture, *framed).stdout
    if shutil.which("jq"):
        lines = subprocess.run(["jq", "-c", "."], input=lines, capture_output=True, check=True).stdout
    flags = [] if framed else ["--target", release.target]
    dump = rdbtool("convert", "-", "-o", "-", *flags, stdin=lines).stdout
    assert dump[:9] == release.fixture.read_bytes()[:9]
    assert same_as(release.fixture, dump)
    with running(release, release.fixture) as before, running(release, dump) as after:
        assert held_by(after) == held_by(before)


def test_version_1_keeps_opening():
    assert same_as(FROZEN.with_suffix(".rdb"), FROZEN.read_bytes())


def reordered(line):
    return json.dumps(dict(reversed(json.loads(line).items()))).encode()


@pytest.mark.parametrize(
    "saved_as",
    [
        lambda lines: b"\r\n".join(lines) + b"\r\n",
        lambda lines: b"\xef\xbb\xbf" + b"\n".join(lines),
        lambda lines: b"\n \n" + b" \n\n\t".join(lines) + b"\n\n",
        lambda lines: b"\n".join(map(reordered, lines)),
        lambda lines: b"\n".join(lines).replace(b'"db":0,', b"").replace(b'"expires_at_ms":null,', b""),
        lambda lines: (
            b"\n".join(lines).replace(b'"type":"hash"', b'"type":"Hash"').replace(b'"type":"string",', b"")
        ),
    ],
    ids=["CRLF", "BOM", "blank lines", "reordered", "optional fields", "types"],
)
def test_lines_as_people_save_them(saved_as):
    assert same_as(FROZEN.with_suffix(".rdb"), saved_as(FROZEN.read_bytes().splitlines()))


def test_lines_as_people_write_them():
    lines = b"""{"key": 7, "value": 1.50, "expires_at_ms": 4.1024448e12}
        {"key": "s", "type": "stream", "value": {"entries": [{"id": "2", "fields": {"f": 1}}, {"id": "1-1", "fields": [["g", "2"]]}]}}
        {"key": "emptied", "type": "hash", "value": {}, "field_expires_at_ms": {"deleted": 5}}"""  # noqa: E501
    outcome = rdbtool("convert", "-", "-o", "-", stdin=lines)
    assert "for redis-6.2" in outcome.stderr  # That is the oldest target that holds all of the data.
    assert "Left out 1 empty collection" in outcome.stderr
    with running(REDIS_8_8, outcome.stdout) as server:
        assert (server("GET", 7), server("PEXPIRETIME", 7), server("DBSIZE")) == (b"1.50", 4102444800000, 2)
        assert server("XRANGE", "s", "-", "+") == [[b"1-1", [b"g", b"2"]], [b"2-0", [b"f", b"1"]]]
        assert server("XADD", "s", "2-*", "f", "v") == b"2-1"


BAD_LINES = [
    (b'{"key":"k","value":"v"', "not valid JSON at column 23"),
    (b"{", "jq the -c flag"),
    (b"[1]", "expected an object, found an array"),
    (b'{"value":"v"}', '"key" is missing'),
    (b'{"key":"k"}', '"value" is missing'),
    (b'{"key":"k","value":["a"]}', '"type" is missing'),
    (b'{"key":"k","type":"sett","value":["a"]}', '"type" is not one of'),
    (b'{"key":"k","value":"v","expire_at_ms":5}', '"expire_at_ms" is not a field'),
    (b'{"key":"k","value":"v","expires_at_ms":-1}', "write null"),
    (b'{"key":"k","value":"v","expires_at_ms":"soon"}', "in .expires_at_ms: expected a whole number"),
    (b'{"key":"k","value":"v","db":-1}', "in .db: expected a whole number from 0"),
    (b'{"key":"ok","value":"again"}', "an earlier line has the same key"),
    (b'{"key":"base64:*","value":"v"}', "valid Base64"),
    (b'{"key":"\\ud800","value":"v"}', "valid text"),
    (b'{"key":"caf\xe9","value":"v"}', "not UTF-8"),
    (b'{"key":"k","type":"hash","value":{"a":"1","a":"2"}}', 'has "a" twice'),
    (b'{"key":"k","type":"list","value":["a",null]}', "in .value[1]: expected a string, found null"),
    (b'{"key":"k","type":"zset","value":{"m":"nan"}}', "in .value.m: expected a number"),
    (b'{"key":"k","type":"stream","value":{"last_id":"x"}}', "in .value.last_id: expected a stream id"),
    (b'{"key":"k","type":"stream","value":{"groups":[{"name":"g","last_id":"0","nacked":["1"]}]}}', "hold"),
    (b'{"key":"k","type":"module","value":{"module":"short","data":"base64:AA=="}}', "is not 9 letters"),
    (b'{"key":"k","type":"module","value":{"module":"elsewhere","data":"base64:BQ=="}}', "ends too soon"),
    (b'{"type":"function","source":"#!lua name=a\\n("}', "does not compile"),
    (b'{"type":"footer","count":5}', "counts 5 records, but 1"),
    (b'{"key":"k","value":' + b"[" * 100_000, "nested too deeply"),
]


@pytest.mark.parametrize(("line", "cause"), BAD_LINES, ids=[cause for _, cause in BAD_LINES])
def test_a_bad_line_is_named(tmp_path, line, cause):
    lines = GOOD + b"\n" + line + b'\n{"key":"later","value":"1"}\n'
    outcome = rdbtool("convert", "-", "-o", tmp_path / "out.rdb", "--json", stdin=lines, expect=3)
    assert "standard input, line 3" in outcome.stderr
    assert cause in outcome.stderr
    assert outcome.json["error"]["line"] == 3
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("lines", "code", "cause"),
    [
        (FROZEN.read_bytes().rpartition(b'{"type":"footer"')[0], 3, "no footer line"),
        (FROZEN.read_bytes()[:5000], 3, "cut short"),
        (b'{"type":"header","format":"rdbkit-jsonl","version":2}\n', 4, "version 2 is newer"),
        (GOOD.decode().encode("utf-16"), 3, "Save it as UTF-8"),
        (GOOD.replace(b"\n", b"\r") * 2, 3, "line 1: more follows the JSON value, from column 26"),
        (b"[" + GOOD + b"]", 3, "jq -c '.[]'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file(lines, code, cause):
    assert cause in rdbtool("verify", "-", stdin=lines, expect=code).stderr


def test_every_command_takes_json_lines():
    report = rdbtool("inspect", FROZEN, "--json").json
    assert (report["format"], report["loads_on"]) == ("jsonl", [])
    assert report["keys"] == rdbtool("verify", FROZEN, "--json").json["keys"] == 66
    assert rdbtool("dump", "-", "--format", "resp", stdin=GOOD).stdout.endswith(
        b"SET\r\n$2\r\nok\r\n$1\r\n1\r\n"
    )
