"""Takes Search's own data apart into its indexes or dictionaries, and puts it together again."""

import struct
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from rdbkit.rdb.grammar._pack import pack_length, pack_strings
from rdbkit.rdb.modules.registry import decode_module
from rdbkit.values import ModuleAux


class Definition(NamedTuple):
    names: frozenset[bytes]  # No other definition may have this name, or any of these aliases.
    meaning: object
    data: bytes


def holds_definitions(aux: ModuleAux) -> bool:
    return aux.module == "ft_index0" or (aux.module == "scdtype00" and aux.after_keys)


def definitions_in(aux: ModuleAux) -> dict[bytes, Definition] | None:
    """Returns None if the data cannot be decoded."""
    if (decoded := decode_module(aux)) is None:
        return None
    found = {}
    for name, index in getattr(decoded, "indexes", {}).items():
        found[name] = Definition(frozenset({name, *index.aliases}), index, _encoded(index.stored))
    for name, terms in getattr(decoded, "dictionaries", {}).items():
        scored = (each for term in terms for each in (term + b"\0", 1.0))
        found[name] = Definition(frozenset({name}), terms, _encoded([name + b"\0", len(terms), *scored]))
    return found


def with_definitions(aux: ModuleAux, definitions: Mapping[bytes, Definition]) -> ModuleAux:
    entries = b"".join(each.data for each in definitions.values())
    return replace(aux, data=_encoded([len(definitions)]) + entries + b"\0")


def after_flush(records: Iterable[ModuleAux]) -> list[ModuleAux]:
    """A flush of any database drops every index and every dictionary."""
    return [with_definitions(each, {}) if holds_definitions(each) else each for each in records]


def _encoded(fields: Iterable[int | float | bytes]) -> bytes:
    def tagged(field: int | float | bytes) -> bytes:
        if isinstance(field, bytes):
            return b"\x05" + pack_strings([field])
        return b"\x04" + struct.pack("<d", field) if isinstance(field, float) else pack_length(2, field)

    return b"".join(map(tagged, fields))
