"""Counts module values by kind, and compares their estimates with real servers."""

import json
import random
import struct

import pytest

from tests.support.modules import RECORDED, running_with
from tests.support.programs import rdbtool
from tests.support.reading import summary


def test_keys_are_counted_by_kind():
    path = RECORDED / "redisbloom.rdb"
    report = rdbtool("inspect", path, "--json").json
    kinds = report["module_kinds"]
    assert {kind: totals["keys"] for kind, totals in kinds.items()} == {
        "bloom": 3,
        "cuckoo": 2,
        "cms": 4,
        "topk": 1,
        "tdigest": 4,
    }
    assert (
        sum(totals["memory_bytes"] for totals in kinds.values()) == report["types"]["module"]["memory_bytes"]
    )
    assert (kinds["bloom"]["elements"], report["heaviest_keys"][0]["module_kind"]) == (52, "tdigest")
    assert rdbtool("inspect", path, "--json", "--match", "cf:*").json["module_kinds"].keys() == {"cuckoo"}
    assert "\ncuckoo " in rdbtool("inspect", path).text


def document(chance, number):
    user = {"id": number, "name": f"user {chance.random()}", "active": True, "score": chance.random()}
    orders = [
        {"sku": f"sku-{chance.getrandbits(40)}", "count": chance.randrange(9)} for _ in range(number % 6)
    ]
    return json.dumps(user | {"orders": orders})


def vector(chance):
    return struct.pack("96f", *(chance.gauss(0, 1) for _ in range(96)))


WORKLOADS = {
    "json": ("redisjson", 5000, lambda r, n: ("JSON.SET", f"user:{n}", "$", document(r, n))),
    "timeseries": (
        "timeseries",
        40_000,
        lambda r, n: ("TS.ADD", f"s:{n % 400}", n, r.random(), "LABELS", "host", n % 400),
    ),
    "vectorset": ("vectorset", 3000, lambda r, n: ("VADD", "v", "FP32", vector(r), f"item:{n}", "EF", 20)),
    "bloom": ("redisbloom", 300, lambda r, n: ("BF.RESERVE", f"b:{n}", 0.01, 100 + 30 * n)),
    "cuckoo": ("redisbloom", 300, lambda r, n: ("CF.RESERVE", f"c:{n}", 100 + 30 * n)),
    "cms": ("redisbloom", 300, lambda r, n: ("CMS.INITBYDIM", f"c:{n}", 100 + n, 5)),
    "topk": ("redisbloom", 300, lambda r, n: ("TOPK.RESERVE", f"t:{n}", 50, 100 + n, 5, 0.9)),
    "tdigest": ("redisbloom", 300, lambda r, n: ("TDIGEST.CREATE", f"t:{n}", "COMPRESSION", 50 + n)),
    "suggestions": ("search", 20_000, lambda r, n: ("FT.SUGADD", "s", f"item {r.getrandbits(40):x}", 1)),
}


@pytest.mark.parametrize("kind", WORKLOADS)
def test_the_estimate_is_near_what_a_server_uses(kind):
    (name, count, command), chance = WORKLOADS[kind], random.Random(1)

    def used(server):
        return int(server("INFO", "memory").split(b"used_memory:")[1].split()[0])

    with running_with(name) as server:
        before = used(server)
        server.pipeline([command(chance, number) for number in range(count)])
        grown, report = used(server) - before, summary(server.save())
        if kind == "tdigest":  # The module takes this memory from the C library, where the server misses it.
            grown += sum(server("TDIGEST.INFO", key)[-1] for key in server("KEYS", "*"))
    assert report["module_kinds"].keys() == {kind}
    assert report["memory_bytes"] == pytest.approx(grown, rel=0.1)
