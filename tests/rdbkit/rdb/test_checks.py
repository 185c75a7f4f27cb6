"""`verify` refuses whatever a loader does, and a few things that loaders miss."""

import random
import struct

import pytest

from rdbkit import Damaged, Error
from tests.support.handmade import (
    YEAR_2100,
    function,
    intset,
    key,
    length,
    listpack,
    milliseconds,
    raw_id,
    rdb,
    sealed,
    select,
    stream,
    stream_group,
    string,
    strings,
    text_key,
)
from tests.support.reading import verified
from tests.support.servers import REDIS_6_2, REDIS_7_4, REDIS_8_8, VALKEY_9_1, loads, running

NAN = struct.pack("<d", float("nan"))
ONE = struct.pack("<d", 1)
NODE = string(raw_id(1)) + listpack(1, 0, 1, b"f", 0, 2, 0, 0, b"v", 4)
LIBRARY = b"#!lua name=lib\nredis.register_function('f', function() end)"
MANY = [b"%d" % number for number in range(5000)]

REFUSED_BY_SERVERS = {
    "key twice": (text_key(b"k") + select(1) + select(0) + text_key(b"k"), "occurs twice in database 0"),
    "key twice, spelt two ways": (text_key(b"7") + b"\x00\xc0\x07\x01v", "occurs twice in database 0"),
    "key twice among many": (b"".join(map(text_key, [*MANY, b"17"])), 'key "17": the key occurs twice'),
    "member twice": (key(2, b"k", length(2), strings(b"a", b"a")), '"a" occurs twice'),
    "member twice among many": (key(2, b"k", length(5002), strings(b"x", *MANY, b"x")), '"x" occurs twice'),
    "member twice in a listpack": (key(20, b"k", listpack(b"1", 1)), '"1" occurs twice'),
    "zset member twice": (key(5, b"k", length(2), (string(b"a") + ONE) * 2), '"a" occurs twice'),
    "field twice": (key(4, b"k", length(2), strings(b"a", b"1", b"a", b"2")), '"a" occurs twice'),
    "field twice in a listpack": (key(16, b"k", listpack(b"a", 1, b"a", 2)), '"a" occurs twice'),
    "field without value": (key(16, b"k", listpack(b"a", 1, b"b")), "has no value"),
    "NaN score": (key(5, b"k", length(1), string(b"a"), NAN), "NaN"),
    "wrong listpack count": (key(16, b"k", listpack(b"a", 1, count=4)), "claims 4 entries but has 2"),
    "wrong back-length": (key(20, b"k", string(b"\x0a\0\0\0\x01\0\x81a\x03\xff")), "wrong back-length"),
    "unsorted intset": (key(11, b"k", intset(2, 1)), "misplaces the member 1"),
    "empty intset": (key(11, b"k", intset()), "intset is empty"),
    "empty zipmap": (key(9, b"k", string(b"\x00\xff")), "zipmap is empty"),
    "zipmap count 255": (key(9, b"k", string(b"\xff\x01f\x01\x00v\xff")), "claims 510 entries"),
    "wrong ziplist tail": (key(10, b"k", string(b"\x0d\0\0\0\x0b\0\0\0\x01\0\0\xf2\xff")), "wrong offset"),
    "empty array": (key(28, b"k", b"\x00\x00"), "array is empty"),
    "empty plain node": (key(18, b"k", length(1), length(1), string(b"")), "plain list node is empty"),
    "wrong LZF size": (key(0, b"k", b"\xc3\x02\x05\x00a"), "does not expand"),
    "LZF reference too far": (key(0, b"k", b"\xc3\x04\x04\x00a\x20\x05"), "before its own start"),
    "unknown type": (key(8, b"k", string(b"v")), "not a type or opcode"),
    "wrong stream length": (stream(claimed_length=2), "length is not its number of entries"),
    "stream node twice": (stream(nodes=[NODE, NODE], claimed_length=2), "repeated or out of order"),
    "short node id": (stream(nodes=[string(b"short") + NODE[17:]]), "5 bytes, not 16"),
    "empty stream node": (stream(nodes=[NODE[:17] + listpack()]), "stream node is empty"),
    "group twice": (stream(*[stream_group(b"g", [], [])] * 2), 'group "g" occurs twice'),
    "consumer twice": (stream(stream_group(b"g", [], [(b"c", [])] * 2)), 'consumer "c" occurs twice'),
    "pending twice": (stream(stream_group(b"g", [1, 1], [(b"c", [1])])), "pending twice"),
    "pending without owner": (stream(stream_group(b"g", [1], [])), "not the 0 that its consumers hold"),
    "owned but not pending": (stream(stream_group(b"g", [1], [(b"c", [2])])), "its consumers hold"),
    "function syntax": (function(b"#!lua name=lib\nfunction("), "does not compile"),
    "function without a name": (function(b"return 1"), "not `#!lua name=NAME`"),
    "library without functions": (function(b"#!lua name=lib\nlocal x = 1"), "registers no function"),
    "library twice": (function(LIBRARY) * 2, 'library "lib" occurs twice'),
    "function in two libraries": (
        function(LIBRARY) + function(LIBRARY.replace(b"=lib", b"=other").replace(b"'f'", b"'F'")),
        'function "f" occurs twice',
    ),
    "field deadline too far": (
        key(24, b"k", milliseconds(2**50), b"\x01\x01", strings(b"a", b"1")),
        "past the last",
    ),
    "deadlines out of order": (
        key(25, b"k", milliseconds(0), listpack(b"a", 1, YEAR_2100 + 1, b"b", 2, YEAR_2100)),
        "order of their expiry times",
    ),
}
MISSED_BY_SERVERS = {
    "zset out of order": (key(17, b"k", listpack(b"a", 2, b"b", 1)), '"b" is out of order'),
    "tie out of order": (key(17, b"k", listpack(b"b", 1, b"a", 1)), '"a" is out of order'),
    "NaN in a listpack": (key(17, b"k", listpack(b"a", b"nan")), "NaN"),
    "score that is a word": (key(17, b"k", listpack(b"a", b"many")), '"many" is not a number'),
}


@pytest.mark.parametrize(("record", "cause"), REFUSED_BY_SERVERS.values(), ids=REFUSED_BY_SERVERS)
def test_what_a_server_refuses(record, cause):
    dump = rdb(record, header=b"REDIS0014")
    with pytest.raises(Damaged, match=cause):
        verified(dump)
    assert not loads(REDIS_8_8, dump)


@pytest.mark.parametrize(("record", "cause"), MISSED_BY_SERVERS.values(), ids=MISSED_BY_SERVERS)
def test_what_a_server_misses(record, cause):
    dump = rdb(record, header=b"REDIS0012")
    with pytest.raises(Damaged, match=cause):
        verified(dump)
    assert loads(REDIS_7_4, dump)


def test_sound_twins_of_the_faults_pass():
    sound = rdb(
        function(LIBRARY),
        *map(text_key, MANY),
        key(2, b"k", length(5000), strings(*MANY)),
        stream(stream_group(b"g", [1, 2], [(b"c", [2]), (b"d", [1])])),
        select(1),
        text_key(b"k"),
        header=b"REDIS0014",
    )
    assert verified(sound) == 5003
    assert loads(REDIS_8_8, sound)


@pytest.mark.parametrize("release", [REDIS_6_2, REDIS_7_4, REDIS_8_8, VALKEY_9_1], ids=str)
def test_a_server_takes_every_mutated_value_that_passes(release):
    chance = random.Random(1)
    header, passed = release.fixture.read_bytes()[:9], 0
    with running(release, release.fixture, rdbcompression="no") as server:
        names = [name for name in sorted(server("KEYS", "*:*")) if not name.startswith(b"string")]
        payloads = [payload for name in names if len(payload := server("DUMP", name)) < 2000]
        for _ in range(6000):
            payload = bytearray(chance.choice(payloads)[:-8])
            position = chance.randrange(1, len(payload) - 2)
            payload[position] = chance.choice([0, 1, 0xFF, payload[position] ^ 1 << chance.randrange(8)])
            try:
                verified(rdb(key(payload[0], b"k", payload[1:-2]), header=header))
            except Error:
                continue
            passed += 1
            try:
                server("RESTORE", "mutant", 0, sealed(bytes(payload)), "REPLACE")
            except Exception as error:
                pytest.fail(f"{error}: byte {position} of {payload.hex(' ')}")
    assert 1000 < passed < 5000
