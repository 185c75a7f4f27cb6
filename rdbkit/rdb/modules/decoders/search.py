"""Reads the data of Search: index definitions and dictionaries, which belong to no key, and suggestions.

Indexes themselves are not saved. A server builds them again from the keys.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from rdbkit.rdb.modules._fields import Fields
from rdbkit.rdb.modules.decoded import PART_BYTES, Decoded, Decoder, Size
from rdbkit.rdb.modules.faults import BadContents, Unfamiliar
from rdbkit.values import Facet, Opaque

_CHECKED_INDEX_VERSION = 23
_HAS_STOP_WORDS, _HAS_SYNONYMS = 0x8, 0x100
_KEY_TYPES = (b"HASH\0", b"JSON\0")
_SUGGESTION_BYTES = 49


@dataclass(frozen=True)
class SearchIndex:
    key_type: str
    prefixes: list[bytes]
    aliases: list[bytes]
    definition: tuple[object, ...] = field(repr=False)
    stored: list[int | float | bytes] = field(repr=False, compare=False)


@dataclass(frozen=True)
class SearchIndexes(Decoded):
    indexes: dict[bytes, SearchIndex]

    def facets(self) -> Iterator[Facet]:
        for name, index in self.indexes.items():
            yield ("search_index", name), index.key_type
            yield from ((("prefix", name, prefix), True) for prefix in index.prefixes)
            yield from ((("alias", name, alias), True) for alias in index.aliases)
            yield ("module_data", name), Opaque(index.definition)  # An upgrade of the module changes this.


@dataclass(frozen=True)
class SearchDictionaries(Decoded):
    dictionaries: dict[bytes, list[bytes]]

    def facets(self) -> Iterator[Facet]:
        return ((("term", name, term), True) for name, terms in self.dictionaries.items() for term in terms)


@dataclass(frozen=True)
class Suggestion:
    score: float
    payload: bytes | None


@dataclass(frozen=True)
class Suggestions(Decoded):
    streamed = "suggestions"

    suggestions: dict[bytes, Suggestion]

    def size(self) -> Size:
        texts = sum(len(text) + len(each.payload or b"") for text, each in self.suggestions.items())
        return Size(len(self.suggestions), _SUGGESTION_BYTES * len(self.suggestions) + texts)


class _Values:
    """Steps through fields that were read ahead. Raises BadContents at one that is not of the given type."""

    def __init__(self, values: list[Any], at: int) -> None:
        self.values, self.at = values, at

    def take(self, kind: type) -> Any:
        if self.at == len(self.values) or not isinstance(self.values[self.at], kind):
            raise BadContents("the definition of a search index is malformed")
        self.at += 1
        return self.values[self.at - 1]

    def texts(self) -> list[bytes]:
        return [self.take(bytes).removesuffix(b"\0") for _ in range(self.take(int))]


def _read_indexes(fields: Fields) -> Iterator[SearchIndexes]:
    """Only one version was checked on a real module, so in the others a surprise is no sign of damage."""
    ahead = []
    while not fields.has_ended:
        ahead.append(fields.any())
    values = _Values(ahead, 0)
    try:
        indexes = dict(_index(values, fields.version) for _ in range(values.take(int)))
        if values.at < len(ahead):
            raise BadContents("fields follow the last search index")
    except BadContents:
        if fields.version == _CHECKED_INDEX_VERSION:
            raise
        raise Unfamiliar from None
    yield SearchIndexes(indexes)


def _index(values: _Values, version: int) -> tuple[bytes, SearchIndex]:
    """The schema's layout changes often, so it is passed over by looking for the rule that follows it."""
    name, flags = values.take(bytes).removesuffix(b"\0"), values.take(int)
    schema_at, start = values.at, values.at - 2
    for at in range(schema_at, len(values.values)):
        if values.values[at] in _KEY_TYPES and (prefixes := _rule(values, at, version)) is not None:
            break
    else:
        raise BadContents("a search index does not say which keys it covers")
    settled = values.values[schema_at : values.at]
    # The rest comes from hash tables, whose order a restart changes.
    stop_words = sorted(values.texts()) if flags & _HAS_STOP_WORDS else []
    count = values.take(int) if flags & _HAS_SYNONYMS else 0
    synonyms = sorted((values.take(bytes), sorted(values.texts())) for _ in range(count))
    values.take(int)  # This is the timeout of a temporary index.
    key_type = values.values[at][:-1].decode().lower()
    aliases, definition = sorted(values.texts()), (flags, settled, stop_words, synonyms)
    return name, SearchIndex(key_type, prefixes, aliases, definition, values.values[start : values.at])


def _rule(values: _Values, at: int, version: int) -> list[bytes] | None:
    """Reads the rule and returns its prefixes, or returns None if no rule starts here."""
    values.at = at + 1
    try:
        prefixes = values.texts()
        for _ in ("filter", "language field", "score field", "payload field"):
            if len(values.texts()) > 1:
                return None
        values.take(float)
        for _ in range(2 if version > _CHECKED_INDEX_VERSION else 1):
            values.take(int)
    except BadContents:
        return None
    return prefixes


def _read_dictionaries(fields: Fields) -> Iterator[SearchDictionaries]:
    dictionaries = {}
    for _ in range(0 if fields.has_ended else fields.unsigned()):
        name = fields.string()[:-1]
        dictionaries[name] = [(fields.string()[:-1], fields.double())[0] for _ in range(fields.unsigned())]
    yield SearchDictionaries(dictionaries)


def _read_suggestions(fields: Fields) -> Iterator[Suggestions]:
    """Each string ends with one byte more than its text."""
    entries = (
        (fields.string()[:-1], Suggestion(fields.double(), fields.string()[:-1] or None))
        for _ in range(fields.unsigned())
    )
    while len(part := [*islice(entries, count := PART_BYTES // _SUGGESTION_BYTES)]) == count:
        yield Suggestions(dict(part))
    yield Suggestions(dict(part))


DECODERS = [
    Decoder("ft_index0", "search", range(17, 28), _read_indexes),
    Decoder("scdtype00", "search", (1,), _read_dictionaries),
    Decoder("trietype0", "suggestions", (1,), _read_suggestions),
]
