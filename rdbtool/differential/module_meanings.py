"""Gives the meaning of the module values whose bytes a mere restart changes."""

from collections.abc import Iterator
from functools import cache

from rdbkit.io.inputs import Chunks
from rdbkit.kernels._buffer import Spilled, chunks_of
from rdbkit.rdb.grammar._cursor import Cursor
from rdbkit.rdb.grammar.module_ids import split_module_id
from rdbkit.rdb.modules._fields import Fields
from rdbkit.rdb.modules.decoded import Decoded
from rdbkit.rdb.modules.registry import decoders, read_parts


def lasting_facts(module_id: int, body: bytes | Spilled, id_bytes: int) -> Iterator[bytes] | None:
    """Returns None if the value's bytes stand for its meaning. The order of the facts does not count."""
    if not _changes_on_restart(module_id):
        return None
    cursor = Cursor.over_stream(Chunks(iter(chunks_of(body))), size=len(body))
    cursor.read_up_to(id_bytes)
    parts = read_parts(Fields(cursor, *split_module_id(module_id), True))
    return None if parts is None else _facts_of(parts)


@cache
def _changes_on_restart(module_id: int) -> bool:
    decoder = decoders().get(split_module_id(module_id)[0])
    return decoder is not None and decoder.changes_on_restart


def _facts_of(parts: Iterator[Decoded]) -> Iterator[bytes]:
    """Each part repeats the settings, whose names have one word."""
    for number, part in enumerate(parts):
        yield from (repr(each).encode() for each in part.facets() if not number or len(each[0]) > 1)
