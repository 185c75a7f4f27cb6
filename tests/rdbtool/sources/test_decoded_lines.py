"""Lines with a `decoded`, read back as they were dumped, after a tool has respelled them, and edited."""

import json

import pytest

import rdbkit
from rdbkit.io.inputs import open_input
from rdbkit.jsonl import splitting
from rdbkit.jsonl.reader import read_json_lines
from tests.support.modules import DUMPS, RECORDED, holding, running_with
from tests.support.programs import rdbtool
from tests.support.reading import dumped


def contents(path):
    with rdbkit.open_rdb(path) as opened:
        return {getattr(each, "key", each): getattr(each, "value", None) for each in opened}


def through_doubles(line):
    """Does what `jq -S -c .` did up to version 1.6."""

    def number(text):
        return int(value) if (value := float(text)).is_integer() and abs(value) < 1e17 else value

    return json.dumps(json.loads(line, parse_int=number, parse_float=number), sort_keys=True).encode()


@pytest.mark.parametrize("respell", [lambda line: line + b"\r", through_doubles], ids=["crlf", "jq"])
@pytest.mark.parametrize("path", DUMPS, ids=lambda path: path.stem)
def test_lines_convert_back_exactly(path, respell, tmp_path):
    lines = b"\n".join(map(respell, dumped(path).splitlines()))
    rdbtool("convert", "-", "-o", tmp_path / "back.rdb", stdin=lines)
    assert contents(tmp_path / "back.rdb") == contents(path)


def edited(text, edit, tmp_path, expect=0):
    line = json.loads(through_doubles(dumped(holding("ReJSON-RL", 3, text))))
    line["decoded"] = edit(line["decoded"])
    outcome = rdbtool(
        "convert", "-", "-o", tmp_path / "out.rdb", stdin=json.dumps(line).encode(), expect=expect
    )
    return outcome.stderr if expect else rdbkit.decode_module(contents(tmp_path / "out.rdb")[b"k"]).text


@pytest.mark.parametrize(
    ("text", "edit", "expected"),
    [
        (b'{"a":1}', lambda old: None, b"null"),
        (b"1", lambda old: True, b"true"),
        (b"1", lambda old: "1", b'"1"'),
        (b"1", lambda old: 1.0, b"1.0"),
        (b"9223372036854775807", lambda old: 9223372036854775806, b"9223372036854775806"),
        (
            b'{"f":1.0,"id":9007199254740993,"n":"x"}',
            lambda old: old | {"n": 'é"\n'},
            '{"f":1.0,"id":9007199254740993,"n":"é\\"\\n"}'.encode(),
        ),
        (b"[0,1234567890123456789]", lambda old: {"moved": old[1:]}, b'{"moved":[1234567890123456789]}'),
    ],
)
def test_an_edit_is_applied_and_the_other_numbers_keep_their_digits(text, edit, expected, tmp_path):
    assert edited(text, edit, tmp_path) == expected


@pytest.mark.parametrize(
    ("text", "edit", "cause"),
    [
        (b"[0,1234567890123456789,1234567890123456790]", lambda old: old[2:], "was rounded, and could be"),
        (b'[[1234567890123456789,"b"],[1234567890123456790,"a"]]', lambda old: old[::-1], "and could be"),
        (b"1", lambda old: float("nan"), "not finite"),
        (b"1", lambda old: "\ud800", "not UTF-8"),
        (b"1", lambda old: json.loads("[" * 129 + "]" * 129), "nested deeper than the 128 levels"),
    ],
)
def test_an_edit_that_cannot_be_right_is_refused(text, edit, cause, tmp_path):
    message = edited(text, edit, tmp_path, expect=3)
    assert cause in message
    assert 'line 1, key "k"' in message


def test_a_server_loads_edited_and_new_documents(tmp_path):
    lines = dumped(RECORDED / "redisjson-v4.rdb").splitlines()[0].replace(b'"n":1,', b'"n":2,')
    lines += b'\n{"key":"new","type":"module","value":{"module":"ReJSON-RL"},"decoded":{"a":[1.5]}}'
    rdbtool("convert", "-", "-o", tmp_path / "out.rdb", stdin=lines)
    values = contents(tmp_path / "out.rdb")
    assert {value.version for value in values.values()} == {3}
    with running_with("redisjson", tmp_path / "out.rdb") as server:
        assert (server("JSON.GET", "j:00", "n"), server("JSON.GET", "new")) == (b"2", b'{"a":[1.5]}')


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("timeseries", b'"kitchen"', b'"hall"'),
        ("vectorset", b'{"year":1999}', b'{"year":2000}'),
        ("redisbloom", b'"y":11', b'"y":12'),
        ("search", b'"jidx":', b'"renamed":'),
    ],
)
def test_an_edit_of_any_other_module_is_refused(name, old, new, tmp_path):
    lines = dumped(RECORDED / f"{name}.rdb")
    message = rdbtool("convert", "-", "-o", tmp_path / "x", stdin=lines.replace(old, new), expect=3).stderr
    assert "only a JSON document can be edited" in message


def test_a_decoded_that_cannot_be_checked_is_refused(tmp_path):
    line = dumped(holding("ReJSON-RL", 5, b"?")).replace(b"}\n", b',"decoded":1}\n')
    assert "cannot check" in rdbtool("convert", "-", "-o", tmp_path / "x", stdin=line, expect=4).stderr


def test_an_untouched_decoded_does_not_count_towards_the_limit(saved, monkeypatch):
    line = dumped(holding("ReJSON-RL", 4, b"\xd8\x48\x5a\x00\x20\x00\x00" + b"\x80" * (2 << 20)))
    monkeypatch.setattr(splitting, "MAX_LINE_BYTES", 4 << 20)
    assert len(line) > 12 << 20
    with open_input(saved(line)) as opened, read_json_lines(opened) as reader:
        assert sum(map(len, reader.batches())) == 1
    with (
        open_input(saved(line.replace(b"-128]", b"-127]"))) as opened,
        pytest.raises(splitting.LineTooLong),
        read_json_lines(opened),
    ):
        pass
