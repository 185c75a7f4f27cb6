"""Finds the filter that undoes a text-mode copy, by trying each and checking its result."""

import codecs
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from rdbkit.aof.log import single_file
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.errors import Error
from rdbkit.io.inputs import Input

_BLOCK_BYTES = 1 << 20


def _pieces(file: BinaryIO) -> Iterator[bytes]:
    """No piece ends between a CR and its LF."""
    while piece := file.read(_BLOCK_BYTES):
        while piece.endswith(b"\r") and (more := file.read(1)):
            piece += more
        yield piece


def _without_mark(file: BinaryIO) -> Iterator[bytes]:
    file.seek(len(codecs.BOM_UTF8))
    return _pieces(file)


_FILTERS: dict[tuple[str, ...], Callable[[BinaryIO], Iterator[bytes]]] = {
    ("perl", "-C0", "-pe", r"s/\r\n/\n/"): lambda file: (
        each.replace(b"\r\n", b"\n") for each in _pieces(file)
    ),
    ("perl", "-C0", "-pe", r"s/\n/\r\n/"): lambda file: (
        each.replace(b"\n", b"\r\n") for each in _pieces(file)
    ),
    ("tail", "-c", "+4"): _without_mark,
    ("iconv", "-f", "UTF-8", "-t", "ISO-8859-1"): lambda file: (
        each.encode("latin-1") for each in codecs.iterdecode(_pieces(file), "utf-8")
    ),
}


def filter_that_mends(path: Path) -> Sequence[str] | None:
    """A dump counts as an AOF without commands. A snapshot's checksum must prove the result right."""
    for words, undo in _FILTERS.items():
        with suppress(Error, UnicodeError), path.open("rb") as file, tempfile.TemporaryFile() as copy:
            copy.writelines(undo(file))
            copy.seek(0)
            with single_file(Input(copy, path.name), Vocabulary()) as log:
                if not log.first_damage() and (log.base_facts is None or log.base_facts.checksum):
                    return words
    return None
