"""Looks into strings that the real libraries encoded, and into strings that only seem encoded."""

import base64
import bz2
import gzip
import importlib
import io
import json
import lzma
import os
import pickle
import random
import uuid
import zipfile
import zlib
from contextlib import suppress
from functools import partial
from urllib.parse import quote

import lz4.block
import lz4.frame
import msgpack
import pytest
import re2
from hypothesis import given, settings
from hypothesis import strategies as st

from rdbkit import open_rdb
from rdbkit.content import layers
from rdbkit.content._armour import unescaped
from rdbkit.content._search import Matcher
from rdbkit.content._signs import opening_of
from rdbkit.content.patterns import Pattern
from rdbkit.content.view import Viewer
from rdbkit.errors import BadArgument
from rdbkit.io.compression import CODECS
from rdbkit.text import to_text
from tests.support.servers import ROOT

ADDRESS = "zoë.o/hara@example.com"
zstd = importlib.import_module(next(each.module for each in CODECS if each.name == "zstd"))
gzipped = partial(gzip.compress, mtime=0)
WRAPPERS = {
    "gzip": gzipped,
    "gzip members": lambda data: gzipped(data[:25]) + gzipped(data[25:]),
    "zlib": zlib.compress,
    "zlib with a small window": lambda data: zlib.compress(data, wbits=10),
    "zlib after a header": lambda data: b"\x00\x11v2" + zlib.compress(data, 1),
    "zstd": zstd.compress,
    "lz4": lz4.frame.compress,
    "xz": lzma.compress,
    "bzip2": bz2.compress,
    "Base64": base64.b64encode,
    "Base64 in lines": base64.encodebytes,
    "Base64 for URLs": lambda data: base64.urlsafe_b64encode(data).rstrip(b"="),
    "Base64 in JSON": lambda data: (
        json.dumps([base64.encodebytes(data).decode()]).replace("/", "\\/").encode()
    ),
    "msgpack": lambda data: msgpack.packb({1: [1.5, None, msgpack.ExtType(5, data)]}),
    **{f"pickle {n}": lambda data, n=n: pickle.dumps({"a": (data, 1.5, 2**80)}, n) for n in range(6)},
}
DOCUMENT = json.dumps({"id": 7, "email": ADDRESS, "note": "the same words " * 9}).encode()


def search(data, text=ADDRESS, **options):
    """Returns whether it is found, and otherwise the reason for any gap."""
    matcher = Matcher(Pattern([text.encode()], **({"is_fixed": True} | options)), decodes=True)
    return matcher.finds(data) or (matcher.gap.reason if matcher.gap else False)


@pytest.mark.parametrize("outer", WRAPPERS)
def test_every_encoding_inside_every_other(outer):
    for name, inner in WRAPPERS.items():
        data = WRAPPERS[outer](inner(DOCUMENT))
        assert search(data) is True, name
        assert search(data, "max@example.org") is False, name
        assert ADDRESS in json.dumps(Viewer().view(data), ensure_ascii=False), name


@pytest.mark.parametrize("compress", [lz4.block.compress, lambda data: zlib.compress(data, wbits=-15)])
def test_compression_without_a_header(compress):
    assert Viewer().view(compress(DOCUMENT)) == json.loads(DOCUMENT)
    assert search(pickle.dumps(compress(DOCUMENT))) is True
    assert Viewer().view(base64.b64encode(compress(DOCUMENT))) == json.loads(DOCUMENT)
    assert search(b"SAMLRequest=" + quote(base64.b64encode(compress(DOCUMENT))).encode()) is True


@pytest.mark.parametrize(("opening", "window"), [("pickle", 10), ("pickle", 13), ("PHP", 9), ("PHP", 14)])
def test_zlib_that_has_the_signs_of_a_serialisation(opening, window):
    texts = (
        f"{ADDRESS} {random.Random(n).randbytes(n % 30).hex()} {ADDRESS}".encode() for n in range(50_000)
    )
    data = next(each for text in texts if opening_of(each := zlib.compress(text, wbits=window)) == opening)
    assert search(data) is search(base64.b64encode(data)) is True
    assert ADDRESS in Viewer().view(data)


def test_raw_deflate_that_is_valid_msgpack_too():
    data = bytes.fromhex(
        "95ca510ac2300c00d0ab847ccb4c17d73abf3c883f699bb2c16a649b288a77771ec1cf07ef8d63c613b00fec77805a659c36e3"
        "cb2e77228d8ded0799e5ac4fa9b7499b6415b777b5557f6d1d1416a90a0f9bf3027f31a6d239d283cbc7d407a7547a1fba4291"
        "dbccdc06fc7c01"
    )
    assert (opening_of(data), search(data)) == ("msgpack", True)


def test_raw_deflate_of_any_size_and_strategy_is_recognised():
    chance = random.Random(3)
    for _ in range(400):
        alphabet = chance.choice((b"ab", b"etaoin shrdlu", bytes(range(256))))
        padding = bytes(chance.choices(alphabet, k=chance.choice((0, 3, 40, 700, 5000))))
        stream = zlib.compressobj(chance.randrange(10), wbits=-15, strategy=chance.randrange(5))
        data = stream.compress(padding) + stream.flush(chance.choice((zlib.Z_NO_FLUSH, zlib.Z_SYNC_FLUSH)))
        data += stream.compress(b"ada@example.com" + padding) + stream.flush()
        assert search(data, "ada@example") is search(base64.b64encode(data), "ada@example") is True


@pytest.mark.parametrize("codec", ["utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", [ADDRESS, "Иван Петров", "a@b.cd"])
def test_utf_16(codec, text):
    data = text.encode(codec)
    assert Viewer().view(data) == text
    for wrapped in (data, base64.b64encode(data), gzipped(data), b"\xf3" + data + b"\xff" * 30):
        assert search(wrapped, text) is True


def test_millions_of_items_are_a_gap_and_take_no_gigabytes(monkeypatch):
    count = layers.MAX_ITEMS + 1
    assert search(gzipped(b"\xdd" + count.to_bytes(4, "big") + b"\x90" * count, 1)) == "too_large"
    viewer = Viewer()
    viewer.view(b"[" + b"[]," * count + b"0]")
    assert viewer.gap.reason == "too_large"
    monkeypatch.setattr(layers, "MAX_ITEMS", 100)
    for data in (pickle.dumps([*range(200)]), b"YWJjZGVmZ2g= " * 200, zlib.compress(b"a") * 200):
        assert search(data) == "too_large"


@pytest.mark.parametrize(
    "pattern",
    [
        r"\d{3}",
        r"\d{2,}[ab]",
        r"[ab]+\d?",
        r"\d{0,2}[k]",
        r"\d{3}|[ab]{2}",
        r"(\d{3})?\w",
        r"[^a]{3}",
        r"\d+?a",
    ],
)
def test_the_shortcut_for_classes_agrees_with_re2(pattern):
    chance = random.Random(4)
    for ignores_case in (False, True):
        matcher = Matcher(Pattern([pattern.encode()], False, ignores_case), decodes=False)
        expected = re2.compile("(?i)" * ignores_case + pattern)
        for _ in range(500):
            text = "".join(chance.choices("112aBk é\u212a", k=chance.randrange(9)))
            assert matcher.finds(text.encode()) == bool(expected.search(text)), text


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_is_read_and_never_run(protocol, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    data = pickle.dumps([Trap(), f"{ADDRESS}", ADDRESS.encode(), "😀\n", -70000, {1, 2}, True], protocol)
    shown = Viewer().view(data)
    assert (shown.count(ADDRESS), "😀\n" in shown, -70000 in shown) == (2, True, True)
    assert search(data, f"^{ADDRESS}$", is_fixed=False) is True
    assert not list(tmp_path.iterdir())


def test_json_is_shown_by_the_rules_of_a_dump_line():
    for text, shown in (
        (b'{"a": [1, 2.5, null]}', {"a": [1, 2.5, None]}),
        (b"[9007199254740993, 1e999]", ["9007199254740993", "inf"]),
        (b"[1e999]", ["inf"]),
        (b'["base64:"]', ["base64:YmFzZTY0Og=="]),
        (b"[no JSON", "[no JSON"),
        (b'["\xff"]', to_text(b'["\xff"]')),
    ):
        assert Viewer().view(text) == shown


def test_a_pickle_of_python_2():
    assert Viewer().view(b"(lp0\nS'zo\\xc3\\xab\\'s'\np1\naI5\naL7L\na.") == ["zoë's", 5, 7]


@pytest.mark.parametrize("prefix", ["", "t_", "ab-", "https://example.com/confirm/", "data:;base64,"])
def test_base64_anywhere_in_a_text(prefix):
    for content in (ADDRESS.encode(), zlib.compress(DOCUMENT), b"\x0a\x97\x01" + DOCUMENT + b"\xff\x00"):
        assert search(prefix.encode() + base64.urlsafe_b64encode(content) + b" and more") is True
    for name in ("Иван Петров", "Zoë Müller"):
        assert search(prefix.encode() + base64.b64encode(f'{{"e":"{name}"}}'.encode()), name[-6:]) is True


def test_the_limits(monkeypatch):
    monkeypatch.setattr(layers, "MAX_EXPANDED_BYTES", 1 << 20)
    for name in ("gzip", "zlib", "zstd", "lz4", "xz", "bzip2"):
        assert search(WRAPPERS[name](bytes((1 << 20) - 100) + ADDRESS.encode())) is True, name
        assert search(WRAPPERS[name](bytes(1 << 20) + ADDRESS.encode() * 9), "max@") == "too_large", name
    assert search(pickle.dumps([zlib.compress(bytes(300_000 + n)) for n in range(4)])) == "too_large"
    assert search(gzipped(b" " * 900_000 + b"%" + b"25" * 9)) == "too_large"
    data = ADDRESS.encode()
    for _ in range(layers.MAX_LAYERS):
        data = base64.b64encode(data)
    assert (search(data), search(base64.b64encode(data))) == (True, "too_deep")
    assert search(b"\x91" * 5000 + b"\x01") == "too_deep"
    viewer = Viewer()
    assert "..." in str(viewer.view(b"[" * 200 + b"]" * 200))
    assert viewer.gap.reason == "too_deep"


@pytest.mark.parametrize("name", ["gzip", "zlib", "zstd", "lz4", "xz", "bzip2", "pickle 2", "pickle 5"])
def test_a_value_that_is_cut_short_is_a_gap(name):
    data = WRAPPERS[name](json.dumps([*range(300)]).encode())
    assert search(data[:-9]) == search(base64.b64encode(data[:-9])) == "damaged"


def test_bytes_after_a_stream():
    assert search(zlib.compress(DOCUMENT) + b"x\x9c") is True
    assert search(zlib.compress(b"a") + base64.b64encode(DOCUMENT)) is True
    assert search(b"\x1f\x8b\x08\x08a name without an end" * 20_000) in ("damaged", "too_deep")


def test_a_format_that_is_only_recognised_is_a_gap():
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a", DOCUMENT)
    assert search(file.getvalue()) == "unsupported"


def test_an_image_is_no_gap():
    pixels = zlib.compress(json.dumps([*range(3000)]).encode())
    pixels = (
        pixels[:900] + b"\\n" + pixels[900:]
    )  # Undoing this chance escape must not bring the stream back.
    header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(17)
    chunks = (b"\0\0\4\0IDAT" + pixels[at : at + 1024] + bytes(4) for at in range(0, len(pixels), 1024))
    assert search(header + b"".join(chunks)) is False


def test_tokens_and_words_are_neither_gaps_nor_decoded():
    chance, viewer, false_alarms = random.Random(1), Viewer(), 0
    texts = [
        b"november",
        b"UserName",
        b"(see. This.",
        b"C:\\new",
        b"100%ab",
        b"x^2 + y^2 = z^2",
        b"a|b;",
        b"",
    ]
    for _ in range(3000):
        token = chance.randbytes(chance.choice((16, 32, 200)))
        assert search(token) is search(base64.b64encode(token)) is False
        false_alarms += search(b"\x78\x9c" + token) is not False
        texts += token.hex().encode(), str(uuid.UUID(bytes=token[:16])).encode()
    assert false_alarms < 3  # Only one random token in 16,384 begins like zlib at all.
    assert [text for text in texts if viewer.view(text) != to_text(text)] == []


def test_no_damage_raises_an_error():
    chance = random.Random(2)
    with open_rdb(ROOT / "fixtures/applications/applications.rdb") as dump:
        values = [each.value for each in dump if each.type == "string" and b"with" in each.key]
    for value in [*values, *(wrap(DOCUMENT) for wrap in WRAPPERS.values())]:
        for _ in range(40):
            at = chance.randrange(len(value))
            data = value[:at] + chance.choice((b"", chance.randbytes(1) + value[at + 1 :], value[at + 2 :]))
            assert search(data, "nobody@nowhere") is not True
            json.dumps(Viewer().view(data), allow_nan=False)


@given(st.text())
def test_escapes_are_undone_as_json_does(text):
    assert unescaped(json.dumps(text).encode())[1:-1] == text.encode()


@given(
    st.recursive(
        st.none() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary(max_size=300),
        lambda inner: st.lists(inner, max_size=20) | st.dictionaries(st.text(), inner),
    )
)
def test_msgpack_is_recognised_by_its_whole_length(tree):
    data = msgpack.packb([tree, "end", msgpack.ExtType(1, b"abc"), msgpack.ExtType(1, b"abcd")])
    assert (opening_of(data), opening_of(data[:-1]), opening_of(data + b"\0")) == ("msgpack", None, None)


PIECES = [
    *"abkSé.+*?|()^$]{\n",
    "\\.",
    "\\w",
    "[ab]",
    "[]a]",
    "{0,2}",
    "{2}",
    "(?i)",
    "(ab)",
    "(?:a|k)",
    "\\x61",
    "\u212a",
]


@settings(max_examples=600)
@given(st.lists(st.sampled_from(PIECES), max_size=5), st.booleans(), st.booleans(), st.randoms())
def test_the_shortcut_agrees_with_re2(pieces, is_fixed, ignores_case, chance):
    expression = "".join(pieces)
    with suppress(BadArgument):
        matcher = Matcher(Pattern([expression.encode()], is_fixed, ignores_case), decodes=False)
        flags = "(?mi)" if ignores_case else "(?m)"
        expected = re2.compile(flags + (re2.escape(expression) if is_fixed else expression))
        for text in (
            expression,
            expression.upper(),
            "",
            "a",
            "ab",
            "Bk",
            "\u212a\u017f",
            "É",
            "b\na.",
            "aaé",
        ):
            text += chance.choice(["", *pieces])
            assert matcher.finds(text.encode()) == bool(expected.search(text)), text
