"""Reads and writes the manifest of a multi-part AOF: one line `file NAME seq N type b|i|h` for each part."""

import codecs
import os
import re
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from rdbkit.errors import Damaged
from rdbkit.protocol.quoted_words import joined_words, split_words

_MAX_BYTES = 16 << 20
_RESTORE_IT = "`aoftool repair` rebuilds the manifest from the parts that are there."


class Part(NamedTuple):
    name: str
    sequence: int

    @classmethod
    def of_log(cls, log_name: str, sequence: int, ending: str) -> "Part":
        """`ending` is `base.rdb`, `base.aof` or `incr.aof`."""
        return cls(f"{log_name}.{sequence}.{ending}", sequence)


@dataclass(frozen=True)
class Manifest:
    base: Part | None = None
    incrementals: tuple[Part, ...] = ()
    history: tuple[Part, ...] = ()  # These parts are superseded, but not yet deleted.
    has_offsets: bool = field(default=False, compare=False)  # Only Redis 8 notes replication offsets.

    @property
    def parts(self) -> list[Part]:
        """The parts are in the order in which a server loads them."""
        return [*([self.base] if self.base else ()), *self.incrementals]

    def encode(self) -> bytes:
        kinds = ((b"b", [self.base] if self.base else ()), (b"h", self.history), (b"i", self.incrementals))
        return b"".join(
            joined_words([b"file", os.fsencode(name), b"seq", b"%d" % sequence, b"type", kind]) + b"\n"
            for kind, parts in kinds
            for name, sequence in parts
        )


def fresh_manifest(name: str, sequence: int, ending: str) -> Manifest:
    """Returns a manifest with one base, whose ending is `rdb` or `aof`, and one incremental file."""
    return Manifest(Part.of_log(name, sequence, f"base.{ending}"), (Part.of_log(name, sequence, "incr.aof"),))


def read_manifest(path: Path) -> Manifest:
    with path.open("rb") as file:
        content = file.read(_MAX_BYTES + 1).removeprefix(codecs.BOM_UTF8)
    if not content.strip() or len(content) > _MAX_BYTES:
        raise Damaged("the manifest is empty, or far too large", path=str(path), hint=_RESTORE_IT)
    found: dict[bytes, list[Part]] = {b"b": [], b"i": [], b"h": []}
    for number, line in enumerate(content.splitlines(), 1):
        try:
            if line.strip() and not line.startswith(b"#"):
                kind, part = _entry(line)
                found[kind].append(part)
            if len(found[b"b"]) > 1:
                raise ValueError("there is a second base")
            if any(a.sequence >= b.sequence for a, b in pairwise(found[b"i"][-2:])):
                raise ValueError("the incremental files are out of order")
        except ValueError as error:
            raise Damaged(str(error), path=str(path), line=number, hint=_RESTORE_IT) from None
    live = {part.name for part in (*found[b"b"], *found[b"i"])}
    history = tuple(part for part in found[b"h"] if part.name not in live)
    return Manifest(next(iter(found[b"b"]), None), tuple(found[b"i"]), history, b" startoffset " in content)


def _entry(line: bytes) -> tuple[bytes, Part]:
    words = split_words(line)
    fields = dict(zip(map(bytes.lower, words[::2]), words[1::2], strict=False))
    name, sequence, kind = (fields.get(key, b"") for key in (b"file", b"seq", b"type"))
    if len(words) % 2 or not re.fullmatch(rb"0*[1-9]\d{0,17}", sequence) or kind not in (b"b", b"i", b"h"):
        raise ValueError("the line is not `file NAME seq N type b|i|h`")
    if name in (b"", b".", b"..") or re.search(rb"[/\0]", name):
        raise ValueError("a part's name must be a bare file name")
    return kind, Part(os.fsdecode(name), int(sequence))


def fatal_to_redis(content: bytes) -> str | None:
    """Describes an edit to the manifest that we tolerate, but that stops a real server from starting."""
    if content.startswith(codecs.BOM_UTF8):
        return "it begins with a byte order mark"
    if not content.endswith(b"\n"):
        return "its last line has no line break"
    return None if all(line.strip() for line in content.splitlines()) else "it has a blank line"
