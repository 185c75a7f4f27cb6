"""Times the tools on JSON documents, beside the same texts stored as strings."""

import json
import random
import struct
import tempfile
from pathlib import Path

import rdbkit
from benchmarks.measure import RDBTOOL, process, race, report, report_memory
from rdbkit.rdb.grammar._pack import pack_strings

DOCUMENTS = 200_000
MOST_DUMP_TIME = 2
_WORDS = "the quick order was shipped to a customer in the north on time with no damage".split()  # noqa: SIM905


def document(chance, number):
    orders = [
        {
            "sku": f"sku-{chance.getrandbits(24)}",
            "count": chance.randrange(9),
            "price": chance.randrange(9999) / 100,
        }
        for _ in range(chance.randrange(5))
    ]
    note = " ".join(chance.choices(_WORDS, k=12))
    user = {
        "id": number,
        "name": f"User {number}",
        "email": f"user{number}@example.com",
        "active": number % 3 > 0,
    }
    return user | {"tags": chance.sample(_WORDS, 3), "note": note, "orders": orders}


def cbor(value):
    def head(major, number):
        if number < 24:
            return bytes([major << 5 | number])
        return (
            struct.pack(">BB", major << 5 | 24, number)
            if number < 256
            else struct.pack(">BI", major << 5 | 26, number)
        )

    match value:
        case bool():
            return b"\xf5" if value else b"\xf4"
        case int():
            return head(0, value)
        case float():
            return struct.pack(">Bd", 0xFB, value)
        case str():
            return head(3, len(value)) + value.encode()
        case list():
            return head(4, len(value)) + b"".join(map(cbor, value))
    return head(5, len(value)) + b"".join(cbor(name) + cbor(item) for name, item in value.items())


def write_dumps(directory):
    chance = random.Random(1)
    documents = [document(chance, number) for number in range(DOCUMENTS)]
    texts = [json.dumps(each, separators=(",", ":")).encode() for each in documents]
    forms = {
        "strings": texts,
        "JSON 3": (rdbkit.JsonDocument(text).encoded() for text in texts),
        "JSON 4": (
            rdbkit.ModuleValue("ReJSON-RL", 4, b"\x05%b\x00" % pack_strings([cbor(each)]))
            for each in documents
        ),
    }
    for name, values in forms.items():
        records = (rdbkit.Record(b"user:%d" % number, value) for number, value in enumerate(values))
        rdbkit.write_rdb(directory / name, records, target="redis-8.8")
    return [*forms]


def main():
    with tempfile.TemporaryDirectory() as name:
        forms = write_dumps(directory := Path(name))
        costs = race(**{form: process(RDBTOOL, "dump", directory / form) for form in forms})
        peer = costs.pop("strings").seconds
        for form, cost in costs.items():
            detail = f"{cost.seconds:.2f} s against {peer:.2f} s"
            report(f"dump {form}: time", cost.seconds / peer, "x", at_most=MOST_DUMP_TIME, detail=detail)
            report_memory(f"dump {form}", cost)
