"""Formats the JSON lines that are not keys, and the rare parts of keys."""

import json
import re
from collections.abc import Iterable

from rdbkit.kernels._buffer import Spilled, Spool, chunks_of
from rdbkit.rdb.modules._reader import write_json
from rdbkit.rdb.modules.registry import json_pieces, parts_of
from rdbkit.text import to_base64, to_text
from rdbkit.values import Bitmap, Extra, ForeignValue, Function, KeyMetadata, ModuleAux, ModuleValue

FORMAT_NAME = "rdbkit-jsonl"
FORMAT_VERSION = 1
DECODED_MEMBER = b',"decoded":'


def is_json_lines(head: bytes) -> bool:
    return re.match(rb'(\xef\xbb\xbf)?\s*{\s*"[^\0]', head) is not None


def header_line(created_at_ms: int | None, target: str | None) -> bytes:
    return _line(
        type="header", format=FORMAT_NAME, version=FORMAT_VERSION, created_at_ms=created_at_ms, target=target
    )


def footer_line(count: int) -> bytes:
    return _line(type="footer", count=count)


def failure_line(db: int, message: str) -> bytes:
    return _line(type="error", db=db, message=message)


def extra_line(record: Extra) -> bytes:
    if isinstance(record, Function):
        return _line(type="function", library=to_text(record.library), source=to_text(record.source))
    line = _line(
        type="module_aux",
        module=record.module,
        version=record.version,
        when="after_keys" if record.after_keys else "before_keys",
        data=to_base64(record.data),
    )
    if (decoded := decoded_text(record)) is None:
        return line
    return line[:-2] + DECODED_MEMBER + b"".join(chunks_of(decoded)) + b"}\n"


def decoded_text(data: ModuleValue | ModuleAux) -> bytes | Spilled | None:
    """Returns the `decoded` of a dump line, or None if the line has none."""
    if (parts := parts_of(data, keeps_bulk=False)) is None:
        return None
    write_json(spool := Spool(), json_pieces(parts))
    return spool.finish()


def metadata_json(metadata: Iterable[KeyMetadata]) -> bytes:
    return _compact(
        [
            {
                "module": each.module,
                "version": each.version,
                "flags": each.flags,
                "data": to_base64(each.data),
            }
            for each in metadata
        ]
    )


def opaque_json(value: Bitmap | ForeignValue) -> bytes:
    if isinstance(value, Bitmap):
        return _compact({"size": str(value.size), "roaring": to_base64(value.roaring)})
    return _compact({"format": value.format, "data": to_base64(value.data)})


def _line(**members: object) -> bytes:
    return _compact(members) + b"\n"


def _compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
