"""Shows one key to a person: a heading, and then a line or a block for each element."""

import json
from collections.abc import Iterator
from typing import Any

from rdbkit.content.findings import Gaps, Place, Unsearched
from rdbkit.content.view import Viewer
from rdbkit.jsonl.single import record_line
from rdbkit.rdb.read._records import Record
from rdbkit.text import counted, printable, quoted
from rdbkit.values import Array, ExpiringSet, Hash, PathHash, SortedSet, Stream, Value
from rdbtool.common.units import moment_text, now_ms
from rdbtool.explore.get import document_text

_NOUNS = {
    "list": ("element", None),
    "array": ("element", None),
    "set": ("member", None),
    "zset": ("member", None),
    "hash": ("field", None),
    "pathhash": ("field", None),
    "stream": ("entry", "entries"),
}


class ValuePrinter:
    def __init__(self, record: Record, gaps: Gaps, *, decodes: bool) -> None:
        self._record, self._gaps, self._decodes = record, gaps, decodes
        self._index = 0

    def lines(self) -> Iterator[str]:
        record, packed = self._record, self._record._packed
        if record.type in _NOUNS:
            yield self._heading(f"{record.type}, {counted(packed.elements, *_NOUNS[record.type])}")
            for part in packed.parts():
                yield from self._part(part)
        elif isinstance(text := packed.decode() if record.type == "string" else document_text(record), bytes):
            kind = "string" if record.type == "string" else "JSON document"
            yield self._heading(f"{kind}, {counted(len(text), 'byte')}")
            yield from self._item("", text)
        else:
            members = json.loads(record_line(record))
            yield self._heading(f"module {packed.module_id()[0]}" if record.type == "module" else record.type)
            yield from _tree_lines(members.get("decoded", members["value"]))

    def _heading(self, contents: str) -> str:
        record = self._record
        return f"db {record.db} {quoted(record.key)}: {printable(contents)}{_expiry(record.expires_at_ms)}"

    def _item(self, label: str, data: bytes, deadline: int | None = None) -> Iterator[str]:
        viewer = Viewer()
        shown = viewer.view(data) if self._decodes else None
        if viewer.gap:
            record = self._record
            self._gaps.add(Unsearched(Place(record.db, record.key, record.type, "value", None), viewer.gap))
        ending = f"  ({_expiry(deadline)[2:]})" if deadline is not None else ""
        if not viewer.opened:
            yield f"{label}{printable(data)}{ending}"
            return
        first, *rest = _tree_lines(shown)
        yield f"{label}({', '.join(viewer.encodings)}) {first}{ending}"
        indent = label[: len(label) - len(label.lstrip(" "))]
        yield from (indent + line for line in rest)

    def _part(self, part: Value) -> Iterator[str]:
        match part:
            case list():
                for index, item in enumerate(part, self._index):
                    yield from self._item(f"{index}: ", item)
                self._index += len(part)
            case set():
                deadlines = part.expires_at_ms if isinstance(part, ExpiringSet) else {}
                for member in sorted(part):
                    yield from self._item("", member, deadlines.get(member))
            case Hash():
                for name, value in part.fields.items():
                    yield from self._item(f"{printable(name)}: ", value, part.expires_at_ms.get(name))
            case SortedSet():
                for member, score in part.scores.items():
                    yield from self._item(f"{repr(score).removesuffix('.0')}: ", member)
            case Array():
                for index, item in part.items.items():
                    yield from self._item(f"{index}: ", item)
            case PathHash():
                for path, fields in part.paths.items():
                    yield from self._block(printable(path), [*fields.items()])
            case Stream():
                for entry in part.entries:
                    yield from self._block(str(entry.id), entry.fields)
                for group in part.groups:
                    state = f"read up to {group.last_id}, {len(group.pending):,} pending"
                    yield f"group {quoted(group.name)}: {state}"
                    for each in group.consumers:
                        yield f"  consumer {quoted(each.name)}: {len(each.pending):,} pending"

    def _block(self, title: str, fields: list[tuple[bytes, bytes]]) -> Iterator[str]:
        yield title
        for name, value in fields:
            yield from self._item(f"  {printable(name)}: ", value)


def _expiry(deadline: int | None) -> str:
    if deadline is None:
        return ""
    return f", {'expires' if deadline > now_ms() else 'expired'} {moment_text(deadline)}"


def _tree_lines(tree: Any) -> list[str]:
    return [*map(printable, json.dumps(tree, indent=2, ensure_ascii=False).split("\n"))]
