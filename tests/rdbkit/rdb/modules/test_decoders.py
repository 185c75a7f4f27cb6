"""Compares what is decoded with what the servers replied."""

import io
import json
import math
import pickle
import random
import re
import struct

import pytest

import rdbkit
from tests.support.modules import RECORDED, each_recording, fields, holding, recording, running_with
from tests.support.reading import dumped, summary, verified


def shown(dump):
    lines = map(json.loads, dumped(dump).splitlines())
    return {line.get("key", line.get("module")): line["decoded"] for line in lines if "decoded" in line}


def typed(dump):
    with rdbkit.open_rdb(io.BytesIO(dump)) as opened:
        return {record.key.decode(): record.decoded for record in opened.keys()}  # noqa: SIM118


def pairs(reply):
    return dict(zip(reply[::2], reply[1::2], strict=True))


def as_floats(samples):
    return [(time, repr(float(value))) for time, value in samples]


@each_recording("redisjson", "valkeyjson")
def test_a_document_is_what_json_get_gives(name):
    made = recording(name)
    lines, values = dumped(made.dump).decode(), typed(made.dump)
    for (key,), reply in made.asked("JSON.GET"):
        assert (key in values) == (reply is not None)
        if reply is not None:
            assert values[key] == rdbkit.JsonDocument(reply.encode())
            assert values[key].document == json.loads(reply)
            assert re.search(rf'"key":"{key}",.*"decoded":{re.escape(reply)}}}\n', lines)


def test_cbor_gives_the_text_of_its_makers_library():
    cases = re.findall(
        r"key +(.*)\ninput .*\ncbor .*\noutput (.*)", (RECORDED / "redisjson-v4.txt").read_text()
    )
    dump = (RECORDED / "redisjson-v4.rdb").read_bytes()
    assert len(cases) == 32
    assert {key: value.text.decode() for key, value in typed(dump).items()} == dict(cases)
    assert shown(dump) == {key: json.loads(text) for key, text in cases}


def cbor_floats(tag, data):
    value = rdbkit.ModuleValue("ReJSON-RL", 4, fields(tag + b"\x5a" + struct.pack(">I", len(data)) + data))
    return rdbkit.decode_module(value)


@pytest.mark.parametrize(("tag", "code", "most_digits"), [(b"\xd8\x54", "e", 5), (b"\xd8\x55", "f", 9)])
def test_a_narrow_float_reads_back_as_itself(tag, code, most_digits):
    size, chance = struct.calcsize(code), random.Random(1)
    items = [chance.randbytes(size) for _ in range(20_000)] + [b"\x01".ljust(size, b"\0"), bytes(size)]
    items = [item for item in items if math.isfinite(struct.unpack(code, item)[0])]
    decoded = cbor_floats(tag, b"".join(items))
    assert [struct.pack(code, number) for number in decoded.document] == items
    digits = (re.sub(rb"e.*|\D", b"", number).strip(b"0") for number in decoded.text.split(b","))
    assert max(map(len, digits)) == most_digits


def test_doubles_are_spelled_as_redisjson_spells_them():
    spellings = (
        b"[1e-7,1e-6,0.00001,0.0001234,1000000000000000.0,1e16,1.5e300,5e-324,0.30000000000000004,-0.0]"
    )
    numbers = json.loads(spellings)
    assert cbor_floats(b"\xd8\x56", struct.pack("<10d", *numbers)).text == spellings
    chance = random.Random(2)
    numbers += [chance.random() * 10 ** chance.randint(-30, 30) for _ in range(2000)]
    decoded = cbor_floats(b"\xd8\x56", struct.pack(f"<{len(numbers)}d", *numbers))
    assert decoded.document == numbers
    with running_with("redisjson") as server:
        server("JSON.SET", "k", "$", spellings)
        assert server("JSON.GET", "k") == spellings


def test_the_old_json_versions():
    tree = (32, 2, 128, b'a"\n', 64, 5, 1, 8, -5, 4, 2.0, 16, b"1", 16, b"0", 128, b"", 2, "é".encode())
    assert shown(holding("ReJSON-RL", 0, *tree)) == {"k": {'a"\n': [None, -5, 2.0, True, False], "": "é"}}
    assert shown(holding("ReJSON-RL", 2, b"[1]", 0)) == {"k": [1]}
    assert shown(holding("ReJSON-RL", 2, b"[1]", 1, b"index", b"name")) == {"k": [1]}


def test_a_document_stays_on_its_line_and_cannot_steer_a_terminal():
    line = dumped(holding("ReJSON-RL", 3, ' {\n "a b" : "\x7f\x9b\\" \xa0\\\\" }\r\n'.encode()))
    assert line.endswith(',"decoded":{"a b":"\\u007f\\u009b\\" \xa0\\\\"}}\n'.encode())


@each_recording("timeseries", "timeseries-v9")
def test_a_series_is_what_range_and_info_give(name):
    made = recording(name)
    lines, values = shown(made.dump), typed(made.dump)
    for (key, *_), reply in made.asked("TS.RANGE"):
        assert as_floats(lines[key]["samples"]) == as_floats(values[key].samples) == as_floats(reply)
    for (key,), reply in made.asked("TS.INFO"):
        info, line = pairs(reply), lines[key]
        rules = [
            [r["destination"], r["bucket_ms"], r["aggregator"].upper(), r["alignment_ms"]]
            for r in line["rules"]
        ]
        assert rules == info["rules"]
        assert line["labels"] == dict(info["labels"])
        assert (line["retention_ms"], line["source"]) == (info["retentionTime"], info["sourceKey"])
        assert (line["chunk_bytes"], line["duplicate_policy"]) == (info["chunkSize"], info["duplicatePolicy"])
        assert line["is_compressed"] == (info["chunkType"] == "compressed")
        assert line["ignore_value"] == float(info["ignoreMaxValDiff"])


def test_series_after_random_writes_and_deletions():
    chance = random.Random(3)
    with running_with("timeseries") as server:
        for key in range(12):
            settings = (
                "CHUNK_SIZE",
                chance.choice([48, 128, 1 << 20]),
                "RETENTION",
                chance.choice([0, 10**9]),
            )
            encoding = ("ENCODING", "UNCOMPRESSED" if key % 3 == 0 else "COMPRESSED")
            commands, now = [("TS.CREATE", key, *settings, *encoding, "DUPLICATE_POLICY", "LAST")], 10**12
            for _ in range(6000):
                now += chance.choice([1000, 1000, 1, 1 << chance.randrange(24)])
                value = chance.choice([0, 20.5, chance.random(), chance.randrange(99), -1e300])
                commands.append(
                    ("TS.ADD", key, now - (chance.random() < 0.01) * chance.randrange(10**6), value)
                )
                if chance.random() < 0.002:
                    commands.append(("TS.DEL", key, now - 10**6, now - chance.randrange(10**6)))
            server.pipeline(commands)
        lines = shown(dump := server.save())
        for key, value in typed(dump).items():
            expected = as_floats(server("TS.RANGE", key, "-", "+"))
            assert as_floats(lines[key]["samples"]) == as_floats(value.samples) == expected


def test_the_oldest_series_has_plain_pairs():
    line = shown(holding("TSDB-TYPE", 0, b"k", 0, 360, 1, b"a", b"b", 0, 2, 5, 1.5, 1 << 60, math.inf))["k"]
    assert line["samples"] == [[5, 1.5], [str(1 << 60), "inf"]]
    assert (line["labels"], line["chunk_bytes"]) == ({"a": "b"}, 5760)


def test_a_long_series_comes_whole():
    samples = [[time, float(time % 7)] for time in range(10_000)]
    rows = b"".join(struct.pack("<Qd", *sample) for sample in samples)
    chunks = (3, 0, 9000, 144_000, rows[:144_000], 0, 0, 16, bytes(16), 9000, 1000, 16_000, rows[144_000:])
    dump = holding("TSDB-TYPE", 8, b"k", 9989, 4096, 1, 9999, 0.0, 10_000, 0, 0, 0, 0.0, 0, 0, *chunks)
    assert shown(dump)["k"]["samples"] == [*map(list, typed(dump)["k"].samples)] == samples[10:]
    assert summary(dump)["module_kinds"]["timeseries"]["elements"] == 9990


@each_recording("vectorset")
def test_a_vector_is_what_vemb_gives(name):
    made = recording(name)
    lines, values = shown(made.dump), typed(made.dump)
    for (key, element, *raw), reply in made.asked("VEMB"):
        if not raw:
            expected = [*map(float, reply)]
            assert lines[key]["elements"][element]["vector"] == expected
            assert values[key].elements[element.encode()].vector == expected
    for (key, element), reply in made.asked("VGETATTR"):
        assert lines[key]["elements"][element]["attributes"] == (reply and json.loads(reply))
        assert values[key].elements[element.encode()].attributes == (reply and reply.encode())
    for (key,), reply in made.asked("VINFO"):
        info, line = pairs(reply), lines[key]
        assert (line["quantisation"], line["max_links"]) == (info["quant-type"], info["hnsw-m"])
        assert (line["dimension"], len(line["elements"])) == (info["vector-dim"], info["size"])
        assert (line["input_dimension"] or 0) == info["projection-input-dim"]


@pytest.mark.parametrize("quantisation", ["Q8", "NOQUANT", "BIN"])
def test_a_large_vector_set_after_updates_and_removals(quantisation):
    chance, attributes = random.Random(4), [b"not JSON", b'{ "a":\n1}', b"\xff", b""]
    with running_with("vectorset") as server:
        for _ in range(1500):
            vector, element = (
                struct.pack("70f", *(chance.gauss(0, 1) for _ in range(70))),
                chance.randrange(1200),
            )
            server("VADD", "k", "FP32", vector, element, quantisation, "M", 4, "EF", 10)
            if chance.random() < 0.1:
                server("VREM", "k", chance.randrange(1200))
        for number, text in enumerate(attributes):
            server(
                "VADD", "k", "FP32", b"\xff" * 280, b"\xfe%d" % number, quantisation, "M", 4, "SETATTR", text
            )
        dump, names = server.save(), server("VRANGE", "k", "-", "+", 9999)
        lines, value = [*shown(dump)["k"]["elements"].items()], typed(dump)["k"]
        assert sorted(value.elements) == names
        for (_, line), (name, element) in zip(lines, value.elements.items(), strict=True):
            expected = [repr(float(each)) for each in server("VEMB", "k", name)]
            assert [repr(float(each)) for each in line["vector"]] == [*map(repr, element.vector)] == expected
    odd = [line["attributes"] for name, line in sorted(lines) if name.startswith("base64:")]
    assert odd == ["not JSON", {"a": 1}, "base64:/w==", None]


@each_recording("redisbloom")
def test_filters_and_sketches_have_the_parameters_of_info(name):
    made = recording(name)
    lines = shown(made.dump)
    names = {
        "BF.INFO": {
            "capacity": "Capacity",
            "items": "Number of items inserted",
            "expansion": "Expansion rate",
        },
        "CF.INFO": {"items": "Number of items inserted", "deletions": "Number of items deleted"},
        "CMS.INFO": {"width": "width", "depth": "depth", "count": "count"},
        "TOPK.INFO": {"k": "k", "width": "width", "depth": "depth"},
        "TDIGEST.INFO": {
            "compression": "Compression",
            "capacity": "Capacity",
            "observations": "Observations",
        },
    }
    names["CF.INFO"] |= {"bucket_size": "Bucket size", "max_iterations": "Max iterations"}
    for command, columns in names.items():
        for (key,), reply in made.asked(command):
            assert [lines[key][ours] for ours in columns] == [pairs(reply)[each] for each in columns.values()]
            assert len(lines[key].get("stages", ())) == pairs(reply).get("Number of filters", 0)
    assert (lines["bf:grown"]["error_rate"], lines["bf:fixed"]["error_rate"]) == (0.01, 0.001)
    assert [*lines["topk:a"]["items"].items()] == [*pairs(made.asked("TOPK.LIST")[0][1]).items()]
    assert [each["mean"] for each in lines["td:sum"]["centroids"]] == [-7, 1, 2, 3, 4.5, 8, 100]
    assert (lines["td:sum"]["min"], lines["td:sum"]["max"], lines["td:empty"]["min"]) == (-7, 100, None)
    values = typed(made.dump)
    assert sum(struct.unpack("<60I", values["cms:sum"].counters)) == 3 * 27
    assert len(values["bf:grown"].stages[2].bitmap) == 160


def test_valkey_bloom_and_the_old_filters():
    bitmap = struct.pack("<BQI32x", 1, 8, 7) + bytes(8)
    line = shown(holding("bloomfltr", 1, 2, 2, 0.01, 0.5, 1, bitmap, 100, bitmap, 200, 5))["k"]
    assert (line["items"], line["capacity"], line["error_rate"], line["expansion"]) == (105, 300, 0.01, 2)
    assert [(stage["hashes"], stage["bitmap_bytes"]) for stage in line["stages"]] == [(7, 8), (7, 8)]
    line = shown(holding("MBbloom--", 0, 3, 1, 100, 0.005, 8, 11.0, bytes(138), 3))["k"]
    assert (line["items"], line["capacity"], line["expansion"]) == (3, 100, 2)
    assert shown(holding("MBbloomCF", 3, 1, 4, 2, bytes(8)))["k"]["stages"] == [{"buckets": 4}]


@each_recording("search")
def test_search_gives_its_indexes_dictionaries_and_suggestions(name):
    made = recording(name)
    lines, indexes = shown(made.dump), sorted(made.asked("FT._LIST")[0][1])
    assert sorted(lines["ft_index0"]["indexes"]) == summary(made.dump)["search_indexes"] == indexes
    assert lines["ft_index0"]["indexes"]["idx"] == {"key_type": "hash", "prefixes": ["h:"], "aliases": ["al"]}
    assert lines["scdtype00"]["dictionaries"] == {"dict": made.asked("FT.DICTDUMP")[0][1]}
    suggestions = lines["sug"]["suggestions"]
    assert {text: each["payload"] for text, each in suggestions.items()} == pairs(
        made.asked("FT.SUGGET")[0][1]
    )
    assert (suggestions["hello"]["score"], suggestions["help"]["score"]) == (1, 2)


def test_an_index_with_every_option_and_many_suggestions():
    schema = "HASH TEXT tag TAG v VECTOR HNSW 6 TYPE FLOAT32 DIM 2 DISTANCE_METRIC L2 g GEOSHAPE"
    with running_with("search") as server:
        for name in ("HASH", "b", "c"):
            server(*f"FT.CREATE {name} PREFIX 2 h: JSON FILTER @n>1 STOPWORDS 2 x y SCHEMA {schema}".split())
            server("FT.SYNUPDATE", name, "group", "hello", "hi")
        server.pipeline([("FT.SUGADD", "sug", f"text {number}", 1) for number in range(2000)])
        lines = shown(server.save())
    index = {"key_type": "hash", "prefixes": ["h:", "JSON"], "aliases": []}
    assert lines["ft_index0"]["indexes"] == dict.fromkeys(("HASH", "b", "c"), index)
    assert len(lines["sug"]["suggestions"]) == 2000


@pytest.mark.parametrize(
    "value",
    [
        ("ReJSON-RL", 5, 1, 2),
        ("ReJSON-RL", 1, b"[]"),
        ("ReJSON-RL", 3, b"[" * 201 + b"]" * 201),
        ("ReJSON-RL", 4, b"\x81" * 201 + b"\x00"),
        ("ReJSON-RL", 0, *(64, 1) * 202, 1),
        ("TSDB-TYPE", 10, 1.5),
        ("TSDB-TYPE", 9, b"k", 0, 48, 2, 0, 0.0, 0, 0, 0, 0, 0.0, 0, 1, b"to", 10, 0, 16, 0, 0, 1, 2, 0),
        ("vectorset", 0, 2, 0, 3, 0),
        ("elsewhere", 0, b"x"),
    ],
    ids=lambda value: f"{value[0]}-{value[1]}",
)
def test_what_is_unknown_passes_through_unread(value):
    dump = holding(*value)
    assert (verified(dump), shown(dump), typed(dump)) == (1, {}, {"k": None})
    assert summary(dump)["types"]["module"]["keys"] == 1


def test_typed_values_can_be_pickled_and_compared():
    for path in RECORDED.glob("*.rdb"):
        values = typed(path.read_bytes())
        assert pickle.loads(pickle.dumps(values)) == values
    series = typed((RECORDED / "timeseries.rdb").read_bytes())
    assert series["ts:by:min"] != series["ts:by:max"]
