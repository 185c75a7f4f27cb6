"""Reads vector sets: settings, an optional projection, and then each element with its node in the graph."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from rdbkit.kernels._fingerprints import FingerprintSet
from rdbkit.rdb.modules._fields import Fields, allocated
from rdbkit.rdb.modules._json_text import measure_json
from rdbkit.rdb.modules._vectors import Graph, components
from rdbkit.rdb.modules.decoded import PART_BYTES, Decoded, Decoder, Size, plain
from rdbkit.rdb.modules.faults import BadContents, Unfamiliar, require
from rdbkit.text import quoted
from rdbkit.values import Facet, Opaque

_QUANTISATIONS = ("f32", "int8", "bin")
# Each entry says whether the set has a projection, and whether it has attributes.
_FLAGS = ((False, False), (True, False), (False, True), (True, True))
_USUAL_LINKS = 16
_SET_BYTES, _ELEMENT_BYTES = 700, 90


@dataclass(frozen=True, slots=True)
class VectorElement:
    attributes: bytes | None
    # These are the stored bytes, their quantisation, the dimension, and the bits of the two scales.
    stored: tuple[bytes, str, int, int] = field(repr=False)

    @property
    def vector(self) -> list[float]:
        """This is what VEMB gives: the vector after any projection and quantisation."""
        return components(*self.stored)

    def plain(self) -> dict[str, Any]:
        vector = self.vector
        return {
            "vector": vector if math.isfinite(sum(vector)) else plain(vector),
            "attributes": self._shown(),
        }

    def _shown(self) -> Any:
        """Attributes are meant to be JSON, but servers take any text."""
        try:
            measure_json(self.attributes or b"")
        except (BadContents, Unfamiliar):
            return plain(self.attributes)
        return msgspec.Raw(self.attributes or b"")


@dataclass(frozen=True)
class VectorSet(Decoded):
    """`input_dimension` is that before REDUCE, and `projection` holds its matrix as 32-bit floats."""

    streamed = "elements"

    dimension: int
    quantisation: str
    max_links: int
    input_dimension: int | None
    projection: bytes = field(repr=False)
    elements: dict[bytes, VectorElement]
    memory_bytes: int = field(default=0, repr=False, compare=False)

    def size(self) -> Size:
        return Size(len(self.elements), self.memory_bytes)

    def facets(self) -> Iterator[Facet]:
        """The graph does not count, since a restart changes it."""
        for name, fact in super().facets():
            if name[0] != "element":
                yield name, fact
                continue
            yield name, Opaque(fact["stored"])
            if fact["attributes"] is not None:
                yield ("attributes", name[1]), fact["attributes"]


def _read(fields: Fields) -> Iterator[VectorSet]:
    dimension, count, config = fields.unsigned(), fields.unsigned(), fields.unsigned()
    quantisation = fields.choice("quantisation", _QUANTISATIONS, config & 255)
    has_projection, has_attributes = fields.choice("flags", _FLAGS)
    input_dimension, projection, memory = None, b"", _SET_BYTES
    if has_projection:
        input_dimension, (size, projection) = fields.unsigned(), fields.bulk()
        require(size == 4 * input_dimension * dimension, "the vector set's projection is of the wrong size")
        memory += size
    settings = (dimension, quantisation, config >> 8 & 0xFFFF or _USUAL_LINKS, input_dimension, projection)
    vector_bytes = {"f32": 4 * dimension, "int8": dimension, "bin": (dimension + 63) // 64 * 8}[quantisation]
    element_bytes = _ELEMENT_BYTES + allocated(vector_bytes)
    graph, names, elements, weight = Graph(), FingerprintSet(), dict[bytes, VectorElement](), 0
    for _ in range(count):
        name = fields.string()
        attributes = fields.string() if has_attributes else b""
        if len(vector := fields.string()) != vector_bytes:
            raise BadContents(f"the vector of element {quoted(name)} does not have {dimension:,} components")
        if not names.add(0, name):
            raise BadContents(f"the vector set has the element {quoted(name)} twice")
        scales, node_bytes = graph.read_node(fields)
        elements[name] = VectorElement(attributes or None, (vector, quantisation, dimension, scales))
        texts = len(name) + len(attributes)
        memory += element_bytes + node_bytes + texts + (24 if attributes else 0)
        if (weight := weight + dimension + texts + 50) >= PART_BYTES:
            yield VectorSet(*settings, elements, memory)
            elements, weight, memory = {}, 0, 0
    graph.finish()
    yield VectorSet(*settings, elements, memory)


DECODERS = [Decoder("vectorset", "vectorset", (0,), _read, changes_on_restart=True)]
