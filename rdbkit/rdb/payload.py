"""Reads and writes the payload of DUMP and RESTORE: [key metadata], type, value, u16 RDB version, CRC-64.

FUNCTION DUMP has function records before the same ending.
"""

from collections.abc import Iterable, Sequence
from itertools import chain

from rdbkit.errors import BadChecksum, Damaged
from rdbkit.kernels._buffer import Spilled, Spool, chunks_of
from rdbkit.kernels.crc64 import crc64
from rdbkit.rdb.dialects import PAYLOAD_ENDING_BYTES, REDIS, VALKEY, Dialect
from rdbkit.rdb.grammar._cursor import Cursor
from rdbkit.rdb.grammar._pack import pack_length, pack_strings
from rdbkit.rdb.grammar._rewrite import Rewriter
from rdbkit.rdb.grammar._visitor import Encoding
from rdbkit.rdb.grammar._walk import Walker
from rdbkit.rdb.grammar.module_ids import metadata_spec
from rdbkit.rdb.read._checks import Checker
from rdbkit.rdb.read._packed import Packed
from rdbkit.rdb.read._records import Collector
from rdbkit.rdb.read.facts import Facts
from rdbkit.values import Function, KeyMetadata

_FUNCTION = b"\xf5"
_SMALL_BYTES = 1 << 16


def metadata_record(metadata: Sequence[KeyMetadata]) -> bytes:
    if not metadata:
        return b""
    classes = b"".join(metadata_spec(each).to_bytes(4, "little") + each.data for each in metadata)
    return b"\xf3" + pack_length(len(metadata)) + classes


def function_record(source: bytes) -> bytes:
    return _FUNCTION + pack_strings([source])


def restore_payload(packed: Packed, metadata: Sequence[KeyMetadata], rdb_version: int) -> bytes | Spilled:
    start = metadata_record(metadata) + bytes([packed.encoding.code])
    if type(packed.body) is bytes and len(packed.body) < _SMALL_BYTES:
        payload = start + packed.body + rdb_version.to_bytes(2, "little")
        return payload + crc64(payload, 0).to_bytes(8, "little")
    return _with_ending(chain([start], chunks_of(packed.body)), rdb_version)


def functions_payload(sources: Iterable[bytes], rdb_version: int) -> bytes:
    return b"".join(chunks_of(_with_ending(map(function_record, sources), rdb_version)))


def payload_value(payload: bytes, *, is_from_server: bool = False) -> Packed:
    """Returns the payload's value, after checking that it is valid and not empty."""
    dialect, body = opened_payload(payload, is_from_server=is_from_server)
    if not body or (encoding := dialect.encoding_table(payload_version(payload)[1])[body[0]]) is None:
        raise Damaged("the payload does not begin with a type")
    packed = _rewritten(dialect, encoding, body[1:]) if encoding.is_rewritten else Packed(encoding, body[1:])
    packed.check(Checker())
    if not packed.elements and encoding.type != "stream":
        raise Damaged("the payload holds an empty collection")
    return packed


def _rewritten(dialect: Dialect, encoding: Encoding, body: bytes) -> Packed:
    """A payload has no templates to refer to, so a hash must bring its own field names."""
    rewriter = Rewriter(cursor := Cursor.over_bytes(body), {}, dialect.plain_forms)
    plain = rewriter.rewritten(encoding)
    if cursor.peek(1):
        raise Damaged("bytes follow the end of the value")
    return Packed(rewriter.encoding, plain)


def payload_functions(payload: bytes, *, is_from_server: bool = False) -> list[Function]:
    dialect, body = opened_payload(payload, is_from_server=is_from_server)
    cursor, collector = Cursor.over_bytes(body), Collector()
    walker = Walker(cursor, dialect, Facts(dialect, dialect.versions[-1]), collector)
    while following := cursor.peek(1):
        if following != _FUNCTION:
            raise Damaged("the payload holds more than functions")
        walker.advance(1)
    return [record for record in collector.batch if isinstance(record, Function)]


def _with_ending(chunks: Iterable[bytes], rdb_version: int) -> bytes | Spilled:
    payload, crc = Spool(), 0
    for chunk in chain(chunks, [rdb_version.to_bytes(2, "little")]):
        payload.write(chunk)
        crc = crc64(chunk, crc)
    payload.write(crc.to_bytes(8, "little"))
    return payload.finish()


def payload_version(payload: bytes) -> tuple[Dialect, int]:
    version = int.from_bytes(payload[-PAYLOAD_ENDING_BYTES:-8], "little")
    return VALKEY if version >= VALKEY.versions.start else REDIS, version


def opened_payload(payload: bytes, *, is_from_server: bool = False) -> tuple[Dialect, bytes]:
    """A payload that a server has sent or logged may be of a newer version, and may have no checksum.

    A Redis 8 node that imports slots writes payloads with no checksum to its AOF.
    """
    dialect, version = payload_version(payload)
    stored = int.from_bytes(payload[-8:], "little")
    is_vouched_for = (is_from_server and not stored) or crc64(payload[:-8], 0) == stored
    is_readable = version in dialect.versions or (is_from_server and version > 0)
    if len(payload) >= PAYLOAD_ENDING_BYTES and is_vouched_for and is_readable:
        return dialect, payload[:-PAYLOAD_ENDING_BYTES]
    raise BadChecksum("the payload's version or checksum is wrong")
