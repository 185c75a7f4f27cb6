"""Compares module data by meaning."""

import pytest

from tests.support.modules import RECORDED, holding, running_with
from tests.support.programs import rdbtool


def details(a, b):
    result = rdbtool("diff", a, b, "--json", expect=1).json
    return {
        each.get("key", each.get("module")): [(d["kind"], *d["at"], d["a"], d["b"]) for d in each["details"]]
        for each in result["differences"]
    }


@pytest.mark.parametrize("name", ["vectorset", "redisbloom", "timeseries", "redisjson", "search"])
def test_a_restart_changes_nothing(name, saved):
    with running_with(name, path := RECORDED / f"{name}.rdb") as server:
        rdbtool("diff", path, saved(server.save()))


def test_the_addresses_in_a_top_k_do_not_count(saved):
    def top_k(address, count):
        heap = bytes(8) + address.to_bytes(8, "little") + count.to_bytes(8, "little")
        return saved(holding("TopK-TYPE", 0, 1, 1, 1, 0.9, bytes(8), heap, b"x\0"), f"{address}-{count}.rdb")

    rdbtool("diff", top_k(1, 5), top_k(2, 5))
    assert details(top_k(1, 5), top_k(2, 6)) == {"k": [("item", "x", 5, 6)]}


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (b'{"a":1e3,"b":[1.50,"\\u00e9"]}', '{"b":[1.5,"é"],"a":1000}'.encode(), None),
        (b'{"a":{"b c":[1,2]}}', b'{"a":{"b c":[1,2.5]}}', [("path", '$.a["b c"][1]', 2, 2.5)]),
        (b"[1,null]", b'[true,"null"]', [("path", "$[0]", 1, "true"), ("path", "$[1]", "null", "null")]),
        (b'{"a":[]}', b'{"a":{}}', [("path", "$.a", "[]", "{}")]),
        (b"9007199254740993", b"9007199254740992", [("path", "$", "9007199254740993", 9007199254740992)]),
    ],
)
def test_documents_are_compared_path_by_path(a, b, expected, saved):
    paths = [saved(holding("ReJSON-RL", 3, text), name) for text, name in ((a, "a.rdb"), (b, "b.rdb"))]
    if expected is None:
        rdbtool("diff", *paths)
    else:
        assert details(*paths) == {"k": expected}


def test_the_two_json_modules_differ_only_where_their_replies_do():
    assert details(RECORDED / "redisjson.rdb", RECORDED / "valkeyjson.rdb").keys() == {
        "j:int",
        "j:m1",
        "j:nums",
    }


@pytest.mark.parametrize(
    ("name", "command", "key", "expected"),
    [
        ("vectorset", "VSETATTR v:q8 b x", "v:q8", ("attributes", "b", None, "x")),
        ("vectorset", "VREM v:many e3", "v:many", ("element", "e3", True, None)),
        ("vectorset", "VADD v:q8 VALUES 5 2 4 6 8 10 a", "v:q8", ("element", "a", True, True)),
        ("timeseries", "TS.ADD ts:plain 20 1", "ts:plain", ("sample", 20, 100.5, 101.5)),
        ("timeseries", "TS.ALTER ts:plain LABELS a b", "ts:plain", ("label", "a", None, "b")),
        ("timeseries", "TS.DELETERULE ts:src ts:by:max", "ts:by:max", ("source", "ts:src", None)),
        ("redisbloom", "BF.ADD bf:default b", "bf:default", ("items", 1, 2)),
        ("redisbloom", "CMS.INCRBY cms:a x 1", "cms:a", ("counters", True, True)),
        ("search", "FT.ALIASDEL al", "ft_index0", ("alias", "idx", "al", True, None)),
        ("search", "FT.ALTER idx SCHEMA ADD more TAG", "ft_index0", ("module_data", "idx", True, True)),
        ("search", "FT.DICTADD dict new", "scdtype00", ("term", "dict", "new", None, True)),
    ],
)
def test_a_write_is_named(name, command, key, expected, saved):
    with running_with(name, path := RECORDED / f"{name}.rdb") as server:
        server(*command.split())
        assert expected in details(path, after := saved(server.save()))[key]
    assert expected[0].replace("_", " ") in rdbtool("diff", path, after, expect=1).text


def test_a_version_that_cannot_be_decoded_is_compared_as_fields(saved):
    a, b = (saved(holding("ReJSON-RL", version, b"1"), f"{version}.rdb") for version in (3, 5))
    assert details(a, b) == {"k": [("module_data", True, True)]}
