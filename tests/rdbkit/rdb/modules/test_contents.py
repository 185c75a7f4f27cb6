"""Damage inside a module's value, in a file whose checksum is right."""

import json
import random
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rdbkit
from rdbkit.rdb.read._packed import module_fields
from rdbkit.rdb.read.verification import check_for_keeping
from tests.support.handmade import key, module_id, rdb, text_key
from tests.support.modules import DUMPS, fields, holding
from tests.support.programs import rdbtool
from tests.support.reading import converted, dumped, summary, verified, with_reader

SERIES = ("TSDB-TYPE", 8, b"k", 0, 48, 2, 1, 1.0, 1, 0, 0, 0, 0.0, 0, 0, 1)
PLAIN_SERIES = (*SERIES[:5], 1, *SERIES[6:])


def vectors(*elements):
    """Each element is a name, the number of its node, and the nodes that it links to."""
    nodes = ((name, b"ab", 6 + len(to), node, 1 << 24, len(to), 8, *to, 0, 0) for name, node, to in elements)
    return ("vectorset", 0, 2, len(elements), 1, 0, *(value for node in nodes for value in node))


DAMAGED = [
    (("ReJSON-RL", 3, b'{"a":1'), "lacks a comma or a closing bracket at byte 6"),
    (("ReJSON-RL", 3, b"[1,]"), "has no value at byte 3"),
    (("ReJSON-RL", 3, b""), "has no value"),
    (("ReJSON-RL", 3, b"1e999"), "out of range"),
    (("ReJSON-RL", 3, b'"\\ud800"'), "half of a surrogate"),
    (("ReJSON-RL", 3, b'"\xff"'), "not UTF-8"),
    (("ReJSON-RL", 3, b"1", b"2"), "a string in place of its end"),
    (("ReJSON-RL", 3, 1), "an integer in place of a string"),
    (("ReJSON-RL", 4, b"\x9b" + b"\xff" * 8), "ends too soon"),
    (("ReJSON-RL", 4, b"\xa1\x01\x01"), "name is not text"),
    (("ReJSON-RL", 4, b"\xd8\x55\x43abc"), "malformed array"),
    (("ReJSON-RL", 4, b"\xf9\x7c\x00"), "not finite"),
    (("ReJSON-RL", 4, b"\x00\x00"), "goes on after its end"),
    (("ReJSON-RL", 0, 64, 1 << 60), "its end in place of an integer"),
    ((*SERIES, 8, 1 << 60, 64, 0, 1, 1, 0, 0, 0, 0, bytes(8)), "ends before its samples do"),
    ((*SERIES, 8, 2, 65, 0, 1, 1, 0, 0, 0, 0, bytes(8)), "more bits than it has"),
    ((*SERIES, 8, 2, 3, 0, 1, 1, 0, 0, 0, 0, bytes(8)), "does not end where it claims to"),
    ((*SERIES, 9, 1, 0, 0, 1, 1, 0, 0, 0, 0, bytes(8)), "not of the size that it claims"),
    ((*PLAIN_SERIES, 2, 2, 32, struct.pack("<QdQd", 2, 0, 1, 0)), "out of order"),
    (vectors((b"a", 1, [2]), (b"b", 2, [])), "link without its reverse"),
    (vectors((b"a", 1, []), (b"a", 2, [])), 'element "a" twice'),
    (vectors((b"a", 1, []), (b"b", 1, [])), "node 1 twice"),
    (("vectorset", 0, 1 << 60, 1, 0, 0, b"a", b"abcd"), "does not have"),
    (("MBbloom--", 4, 0, 1, 5, 2, 10, 0.01, 8, 11.0, 128, 0, bytes(15), 0), "does not fit"),
    (("MBbloomCF", 4, 1, 4, 0, 0, 2, 20, 1, 4, bytes(7)), "does not fit"),
    (("CMSk-TYPE", 0, 2, 2, 0, bytes(12)), "do not fit"),
    (("TopK-TYPE", 0, 2, 1, 1, 0.9, bytes(8), bytes(24), b"\0"), "do not fit"),
    (("TDIS-TYPE", 0, 100.0, 0.0, 0.0, 1, 2, 0, 0, 2.0, 0.0), "more centroids than room"),
    (("bloomfltr", 1, 1, 2, 0.01, 0.5, 1, bytes(50), 100, 1), "does not fit"),
    (("trietype0", 1, 2, b"a\0", 1.0, b""), "its end in place of a string"),
]


def test_the_models_of_the_damaged_values_are_sound():
    assert verified(holding(*vectors((b"a", 1, [2]), (b"b", 2, [1])))) == 1
    assert verified(holding(*SERIES, 8, 1, 0, 0, 1, 1, 0, 0, 0, 0, bytes(8))) == 1


@pytest.mark.parametrize(("value", "cause"), DAMAGED, ids=[f"{value[0]} {cause}" for value, cause in DAMAGED])
def test_every_reader_names_the_key(value, cause):
    dump = holding(*value)
    for read in (verified, summary, dumped, lambda dump: converted(dump, "redis-8.8")):
        with pytest.raises(rdbkit.Damaged, match=cause) as raised:
            read(dump)
        assert raised.value.key == b"k"
    # A backup must not be refused for it, in case the decoder is what is wrong.
    assert with_reader(dump, check_for_keeping) == (1, ['key "k" at offset 9: the value is malformed'])


def test_the_commands_exit_with_3_and_repair_keeps_the_rest(saved, tmp_path):
    broken = key(7, b"doc", module_id("ReJSON-RL", 3), fields(b'{"a":'))
    before, after = ([text_key(b"%s:%d" % (name, number)) for number in range(20)] for name in (b"a", b"b"))
    path = saved(rdb(b"\xfe\x00", *before, broken, *after))
    for arguments in (["verify"], ["inspect"], ["dump"], ["diff", path], ["convert", "-o", tmp_path / "x"]):
        assert 'key "doc": the JSON document has no value' in rdbtool(*arguments, path, expect=3).stderr
    rdbtool("repair", path, "-o", tmp_path / "repaired.rdb", expect=1)
    assert rdbtool("verify", tmp_path / "repaired.rdb", "--json").json["keys"] == 40


def changed(value, chance):
    if isinstance(value, bytes):
        at = chance.randrange(len(value) + 1)
        return value[:at] + chance.randbytes(chance.randrange(2)) + value[at + chance.randrange(2) :]
    return chance.choice([0, 1, 1 << chance.randrange(64), -1, chance.randrange(200), 1.5, b""])


@pytest.mark.parametrize("path", DUMPS, ids=lambda path: path.stem)
def test_a_changed_field_is_damage_or_gives_valid_json(path):
    with rdbkit.open_rdb(path) as opened:
        values = [
            getattr(each, "value", each) for each in opened if getattr(each, "type", "module") == "module"
        ]
    chance, refused = random.Random(5), 0
    for value in chance.choices(values, k=400):
        items = [
            each
            if isinstance(each, bytes)
            else each[1]
            if each[0] == 2
            else struct.unpack("d", struct.pack("Q", each[1]))[0]
            for each in module_fields(value.data)
        ] or [0]
        at = chance.randrange(len(items))
        items[at : at + 1] = [changed(items[at], chance)][: chance.randrange(8)]
        dump = holding(value.module, value.version, *items)
        try:
            lines = dumped(dump)
        except rdbkit.Damaged:
            refused += 1
            with pytest.raises(rdbkit.Damaged):
                verified(dump)
        else:
            json.loads(lines, parse_constant=pytest.fail)
            assert verified(dump) == summary(dump)["keys"] == 1
            rdbkit.decode_module(rdbkit.ModuleValue(value.module, value.version, fields(*items)))
    assert 40 < refused < 400


TOKENS = [
    "[",
    "]",
    "{",
    "}",
    ",",
    ":",
    '"',
    '"a"',
    "\\",
    "u",
    "d83d",
    "0",
    "1",
    "-",
    ".",
    "e",
    "true",
    "null",
    " ",
    "é",
]


@given(st.lists(st.sampled_from(TOKENS), max_size=8).map("".join))
def test_json_text_is_judged_as_python_judges_it(text):
    try:
        expected = json.loads(text)
        json.dumps(expected, ensure_ascii=False, allow_nan=False).encode()
    except ValueError:
        with pytest.raises(rdbkit.Damaged):
            verified(holding("ReJSON-RL", 3, text.encode()))
    else:
        assert json.loads(dumped(holding("ReJSON-RL", 3, text.encode())))["decoded"] == expected


SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
)


@given(
    st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner)), st.booleans()
)
def test_any_document_comes_out_as_it_went_in(document, is_spread):
    text = json.dumps(document, ensure_ascii=is_spread, indent=1 if is_spread else None).encode()
    assert json.loads(dumped(holding("ReJSON-RL", 3, text)))["decoded"] == document
