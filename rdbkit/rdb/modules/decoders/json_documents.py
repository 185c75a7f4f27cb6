"""Reads the documents of RedisJSON and valkey-json.

Version 0 is a tree of fields. Versions 2 and 3 are JSON text, and version 4 is CBOR.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from rdbkit.rdb.grammar._pack import pack_strings
from rdbkit.rdb.modules._cbor import cbor_as_json
from rdbkit.rdb.modules._fields import Fields
from rdbkit.rdb.modules._json_text import DEEPEST_DOCUMENT, json_scalar, measure_json
from rdbkit.rdb.modules.decoded import Decoded, Decoder, Size
from rdbkit.rdb.modules.faults import BadContents, Unfamiliar, require
from rdbkit.values import Facet, ModuleValue

MODULE = "ReJSON-RL"

_NULL, _STRING, _DOUBLE, _INTEGER, _BOOLEAN, _OBJECT, _ARRAY, _MEMBER = (1 << bit for bit in range(8))
_parse_exactly = json.JSONDecoder(parse_int=Decimal, parse_float=Decimal).decode


@dataclass(frozen=True)
class JsonDocument(Decoded):
    text: bytes

    @property
    def document(self) -> Any:
        """This is a new Python object on each use."""
        return json.loads(self.text)

    def encoded(self) -> ModuleValue:
        """Returns the value to write, in the version that RedisJSON 2.0 and later and valkey-json load."""
        return ModuleValue(MODULE, 3, b"\x05" + pack_strings([self.text]) + b"\x00")

    def size(self) -> Size:
        return Size(*measure_json(self.text)[:2])

    def json_text(self) -> bytes:
        return self.text

    def facet_count(self) -> int:
        return self.size().elements

    def facets(self) -> Iterator[Facet]:
        """The order of members and the spelling of numbers do not count."""
        waiting = [("$", _parse_exactly(self.text.decode()))]
        while waiting:
            path, value = waiting.pop()
            if value and isinstance(value, dict):
                waiting += ((path + _step(name), item) for name, item in value.items())
            elif value and isinstance(value, list):
                waiting += ((f"{path}[{index}]", item) for index, item in enumerate(value))
            else:
                yield ("path", path.encode()), _leaf(value)


def _step(name: str) -> str:
    return f".{name}" if name.isidentifier() else f"[{json.dumps(name, ensure_ascii=False)}]"


def _leaf(value: Any) -> object:
    """`true`, `null` and empty containers become their spelling, since Python takes True for 1."""
    return (
        value.encode()
        if isinstance(value, str)
        else value
        if isinstance(value, Decimal)
        else json.dumps(value)
    )


def _read(fields: Fields) -> Iterator[JsonDocument]:
    if fields.version == 0:
        text = _tree(fields, 0)
    else:
        text = cbor_as_json(fields.string()) if fields.version == 4 else fields.string()
    if fields.version == 2 and fields.unsigned():  # These strings name a search index, which no release has.
        fields.string()
        fields.string()
    measure_json(text)
    yield JsonDocument(text)


def _tree(fields: Fields, depth: int) -> bytes:
    if depth > DEEPEST_DOCUMENT:
        raise Unfamiliar
    code = fields.unsigned()
    if code == _NULL:
        return b"null"
    if code in (_STRING, _DOUBLE):
        return json_scalar(fields.string() if code == _STRING else fields.double())
    if code == _INTEGER:
        return b"%d" % fields.signed()
    if code == _BOOLEAN:
        return b"true" if fields.string() == b"1" else b"false"
    if code == _ARRAY:
        return b"[%b]" % b",".join([_tree(fields, depth + 1) for _ in range(fields.unsigned())])
    if code == _OBJECT:
        return b"{%b}" % b",".join(
            [_name(fields) + _tree(fields, depth + 1) for _ in range(fields.unsigned())]
        )
    raise BadContents(f"the JSON document has a node of the unknown kind {code}")


def _name(fields: Fields) -> bytes:
    require(fields.unsigned() == _MEMBER, "an object in the JSON document has a member without a name")
    return json_scalar(fields.string()) + b":"


DECODERS = [Decoder(MODULE, "json", (0, 2, 3, 4), _read, portable=JsonDocument.encoded, rare_versions=(2,))]
