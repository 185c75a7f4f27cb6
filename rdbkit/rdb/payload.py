"""What DUMP gives and RESTORE takes: [key metadata], type, value, u16 RDB version, CRC-64."""

from collections.abc import Sequence
from itertools import chain

from rdbkit._buffer import Spilled, Spool, chunks_of
from rdbkit.rdb._pack import pack_length
from rdbkit.rdb._packed import Packed
from rdbkit.rdb.checksum import crc64
from rdbkit.rdb.modules import metadata_spec
from rdbkit.values import KeyMetadata


def metadata_record(metadata: Sequence[KeyMetadata]) -> bytes:
    if not metadata:
        return b""
    classes = b"".join(metadata_spec(each).to_bytes(4, "little") + each.data for each in metadata)
    return b"\xf3" + pack_length(len(metadata)) + classes


def restore_payload(packed: Packed, metadata: Sequence[KeyMetadata], rdb_version: int) -> bytes | Spilled:
    payload, crc = Spool(), 0
    start = metadata_record(metadata) + bytes([packed.encoding.code])
    for chunk in chain([start], chunks_of(packed.body), [rdb_version.to_bytes(2, "little")]):
        payload.write(chunk)
        crc = crc64(chunk, crc)
    payload.write(crc.to_bytes(8, "little"))
    return payload.finish()
