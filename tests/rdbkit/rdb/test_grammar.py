"""Records that no installable server writes, checked against one that reads them where there is one."""

import io
import json
import struct

import pytest

import rdbkit
from tests.support.handmade import (
    MODULE_FIELDS,
    YEAR_2100,
    aux,
    function,
    key,
    length,
    listpack,
    milliseconds,
    module_aux,
    module_id,
    rdb,
    select,
    string,
    strings,
    text_key,
)
from tests.support.oracle import described_by, held_by
from tests.support.reading import dumped, summary, verified
from tests.support.servers import REDIS_6_2, REDIS_7_4, REDIS_8_6, REDIS_8_8, VALKEY_9_1, running

V12, V14, VALKEY = b"REDIS0012", b"REDIS0014", b"VALKEY080"
METADATA = bytes.fromhex("f3 01 09 42 10 00 02 05 00")

LOADABLE = {
    "version 1": (
        REDIS_6_2,
        rdb(text_key(b"k"), key(1, b"l", length(2), strings(b"a", b"")), header=b"REDIS0001"),
    ),
    "deadline in seconds": (REDIS_6_2, rdb(b"\xfd" + struct.pack("<i", 2**31 - 1), text_key(b"k"))),
    "long forms of short lengths": (REDIS_6_2, rdb(b"\x00\x40\x01k\x81" + struct.pack(">Q", 1) + b"v")),
    "a database selected again": (
        REDIS_6_2,
        rdb(text_key(b"a"), select(3), text_key(b"a"), aux(b"new", b"?"), select(0), text_key(b"b")),
    ),
    "text scores": (REDIS_6_2, rdb(key(3, b"z", length(3), b"\x01a\xfe\x01b\xff\x01c\x041e-3"))),
    "zipmap with spare bytes": (REDIS_6_2, rdb(key(9, b"h", string(b"\x01\x01f\x01\x02vXX\xff")))),
    "empty collections are skipped": (
        REDIS_7_4,
        rdb(*(key(code, b"e%d" % code, length(0)) for code in (1, 2, 4, 5, 14)), key(16, b"h", listpack())),
    ),
    "empty list node": (
        REDIS_7_4,
        rdb(key(18, b"l", length(2), length(2), listpack(), length(2), listpack(b"a")), header=V12),
    ),
    "uncounted listpack": (REDIS_7_4, rdb(key(20, b"s", listpack(b"a", 1, count=65535)), header=V12)),
    "draft field TTL table": (
        REDIS_7_4,
        rdb(
            key(22, b"h", length(2), length(YEAR_2100), strings(b"a", b"1"), b"\0", strings(b"b", b"2")),
            header=V12,
        ),
    ),
    "draft field TTL listpack": (
        REDIS_7_4,
        rdb(key(23, b"h", listpack(b"a", 1, YEAR_2100, b"b", 2, 0)), header=V12),
    ),
    "Valkey's far field TTL": (
        VALKEY_9_1,
        rdb(key(22, b"h", length(1), strings(b"a", b"1"), milliseconds(9 * 10**18)), header=VALKEY),
    ),
    "slot info": (REDIS_7_4, rdb(b"\xf4\x4c\xe4\x01\x00", text_key(b"k"), header=V12)),
    "key metadata": (
        REDIS_8_6,
        rdb(b"\xfc" + milliseconds(YEAR_2100), METADATA, text_key(b"k"), header=b"REDIS0013"),
    ),
    "unsorted array": (REDIS_8_8, rdb(key(28, b"a", b"\x02\x00\x05\x00\x01x\x01\x03\x01y"), header=V14)),
}


@pytest.mark.parametrize(("release", "dump"), LOADABLE.values(), ids=LOADABLE)
def test_agrees_with_a_server(release, dump):
    described = described_by(dumped(dump))
    assert verified(dump) == len(described)
    with running(release, dump) as server:
        assert described == held_by(server)


def records(dump):
    with rdbkit.open_rdb(io.BytesIO(dump)) as file:
        return list(file)


def test_module_data_is_named_sized_and_carried():
    value = key(7, b"k", module_id("elsewhere", 3), MODULE_FIELDS)
    dump = rdb(module_aux("search-_9"), value, module_aux("search-_9", after_keys=True))
    before, record, after = records(dump)
    assert before == rdbkit.ModuleAux("search-_9", 0, False, MODULE_FIELDS)
    assert record.value == rdbkit.ModuleValue("elsewhere", 3, MODULE_FIELDS)
    assert after.after_keys
    assert summary(dump)["modules"] == [
        {
            "module": "elsewhere",
            "kind": "elsewhere",
            "version": 3,
            "keys": 1,
            "bytes": len(value),
            "aux_bytes": 0,
            "keys_with_metadata": 0,
        },
        {
            "module": "search-_9",
            "kind": "search-_9",
            "version": 0,
            "keys": 0,
            "bytes": 0,
            "aux_bytes": 2 * len(module_aux("search-_9")),
            "keys_with_metadata": 0,
        },
    ]


def test_key_metadata_is_carried():
    dump = rdb(METADATA, text_key(b"k"), header=V14)
    assert records(dump)[0].metadata == (rdbkit.KeyMetadata("ABBC", 1, 1, b"\x02\x05\x00"),)
    assert json.loads(dumped(dump))["metadata"] == [
        {"module": "ABBC", "version": 1, "flags": 1, "data": "base64:AgUA"}
    ]


@pytest.mark.parametrize(
    ("record", "header", "obstacle"),
    [
        (b"\xf3" + string(b"j" * 40) + b"\x01\x00\x3f", VALKEY, "slot import"),
        (b"\x6b\x05", b"REDIS0009", "Redis Enterprise"),
        (b"\x79\x05", b"REDIS0009", "Redis Enterprise"),
    ],
)
def test_records_that_are_stepped_over(record, header, obstacle):
    report = summary(rdb(record, text_key(b"k"), header=header))
    assert report["keys"] == 1
    assert obstacle in report["blocked_on"]["valkey-9.1"][0]


def test_draft_function_becomes_a_library():
    draft = b"\xf6" + strings(b"lib", b"LUA") + b"\x01" + strings(b"about", b"return 1")
    assert records(rdb(draft, header=b"REDIS0010")) == records(rdb(function(b"#!lua name=lib\nreturn 1")))


@pytest.mark.parametrize("size", [16378, 2097146])
@pytest.mark.parametrize("padded", [True, False])
def test_both_back_length_forms(size, padded):
    dump = rdb(
        key(18, b"l", length(1), length(2), listpack(b"x" * size, b"y", padded=padded)), header=b"REDIS0010"
    )
    assert records(dump)[0].value == [b"x" * size, b"y"]
    assert verified(dump) == 1
    assert ("redis-8.8" in summary(dump)["loads_on"]) != padded
    with running(REDIS_8_6 if padded else REDIS_8_8, dump) as server:
        assert server("LRANGE", "l", 0, -1) == [b"x" * size, b"y"]
