"""Compares the compiled escaping with the same rules, written out for one character at a time."""

import json
import random
import re
import sys
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rdbkit.text import printable, quoted, to_text
from tests.support.handmade import rdb, text_key
from tests.support.programs import aoftool
from tests.support.reading import dumped
from tests.support.wire import request

PIECE_BYTES = 32 << 10  # The kernels work on this much at a time.
EDGE_BYTES = (
    b"\x00A\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xdf\xe0\xe1\xec\xed\xee\xef\xf0\xf1\xf3\xf4\xf5\xff"
)
CHARACTERS = ["é", "\x85", "\xad", "漢", "\u200b", "😀", "\U000e0001", "\n", '"', "\\"]
mixtures = st.lists(
    st.one_of(st.binary(max_size=5), st.text(max_size=5).map(str.encode), st.sampled_from([b'"', b"\\"]))
).map(b"".join)


def expected_printable(data):
    text = data.decode(errors="surrogateescape") if isinstance(data, bytes) else data
    return "".join(map(expected_character, text))


def expected_character(character):
    if character.isprintable():
        return character
    raw = character.encode(errors="surrogateescape" if "\udc80" <= character <= "\udcff" else "surrogatepass")
    return {"\n": "\\n", "\r": "\\r", "\t": "\\t"}.get(character) or "\\x%02x" * len(raw) % tuple(raw)


def expected_quoted(data, limit):
    shown = expected_printable(data[:limit].replace(b"\\", b"\\\\").replace(b'"', b'\\"'))
    return f'"{shown}"' if len(data) <= limit else f'"{shown}"...'


def expected_json(data):
    text = json.dumps(to_text(data), ensure_ascii=False)
    text = (
        text.replace("\\\\", "\0").replace("\\b", "\\u0008").replace("\\f", "\\u000c").replace("\0", "\\\\")
    )
    return re.sub("[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", text).encode()


def long_values():
    """Each character lies at every place around the end of a piece, and at the very end."""
    for character, before in product(CHARACTERS, range(PIECE_BYTES - 4, PIECE_BYTES + 2)):
        yield b" " * before + character.encode()
        yield b" " * before + character.encode() * 3
    noise = random.Random(1).randbytes(600_000)
    yield from (noise, noise.decode("latin-1").encode())


@given(mixtures, st.integers(0, 40))
@settings(max_examples=400)
def test_bytes_are_escaped_by_the_rules(data, limit):
    assert printable(data) == expected_printable(data)
    assert quoted(data, limit) == expected_quoted(data, limit)


def test_every_character_is_escaped_by_the_rules():
    text = "".join(map(chr, range(sys.maxunicode + 1)))
    assert printable(text) == expected_printable(text)
    data = text.encode(errors="surrogatepass")
    assert printable(data) == expected_printable(data)
    assert printable("\udcc3\udca9") == "\\xc3\\xa9"


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_every_kind_of_broken_character(width):
    values = [bytes(each) for each in product(EDGE_BYTES, repeat=min(width, 3))]
    if width == 4:
        values = [value + bytes([last]) for value in values if value[0] >= 0xF0 for last in b"A\x80\xbf\xc0"]
    assert [printable(value) for value in values] == [expected_printable(value) for value in values]
    lines = dumped(rdb(*map(text_key, values))).splitlines()
    assert [json.loads(line)["key"] for line in lines] == [to_text(value) for value in values]


def test_long_values_in_the_lines_of_a_log(saved):
    values = list(long_values())
    log = saved(b"".join(request("SET", "k", value) for value in values), "log.aof")
    texts = aoftool("dump", log).stdout.splitlines()
    objects = aoftool("dump", log, "--format", "jsonl").stdout.splitlines()
    for value, text, document in zip(values, texts, objects, strict=True):
        assert text.partition(b" SET k ")[2] == expected_quoted(value, len(value)).encode()
        assert document.partition(b'["SET","k",')[2] == expected_json(value) + b"]}"
