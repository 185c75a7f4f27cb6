"""Finds the files of a data directory that may hold data, whatever their names."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rdbkit.aof.locate import PART_NAME, has_preamble, may_be_log
from rdbkit.errors import Error
from rdbkit.io.inputs import open_input
from rdbkit.rdb.read.reader import Reader
from rdbtool.common.units import SECOND
from rdbtool.data_directory.contents import ASIDE_PREFIX

_TEMPORARY = re.compile(r"temp-.*\.rdb|temp-rewriteaof-.*\.aof")
_PUT_ASIDE = re.compile(rf"\.|{ASIDE_PREFIX}|.*\.(cut|damaged)-")


def is_temporary(path: Path) -> bool:
    return bool(_TEMPORARY.fullmatch(path.name))


def entries(folder: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(each for each in folder.iterdir() if not _PUT_ASIDE.match(each.name))
    return []


def files_of_log(manifest: Path) -> list[Path]:
    """Returns the parts that are named after the manifest, which may be lost."""
    return [
        each
        for each in entries(manifest.parent)
        if each.name == manifest.stem or (PART_NAME.fullmatch(each.name) and _log_name(each) == manifest.stem)
    ]


def written_ms(path: Path) -> float:
    """A multi-part AOF was last written when one of its parts was."""
    files = (files_of_log(path) if path.suffix == ".manifest" else []) or [path]
    return max((each.stat().st_mtime_ns / 1e6 for each in files if os.path.exists(each)), default=0)


def data_ms(path: Path, *, is_log: bool) -> float:
    """Returns when the file's data was current. Copying a dump changes its file's time, but not its own."""
    if not is_log and os.path.isfile(path):
        with suppress(Error, OSError), open_input(path) as opened:
            if created_ms := Reader(opened).opening_facts().created_at_ms:
                return min(written_ms(path), created_ms + SECOND)
    return written_ms(path)


def data_files(directory: Path) -> Iterator[tuple[Path, bool]]:
    """Yields each dump and each AOF, and whether it is an AOF. A multi-part AOF is named by its manifest."""
    for path in entries(directory):
        if os.path.isdir(path):
            inside = entries(path)
            names = {each.stem for each in inside if each.suffix == ".manifest"}
            names |= {_log_name(each) for each in inside if PART_NAME.fullmatch(each.name)}
            yield from (
                (path / f"{name}.manifest", True) for name in sorted(names) if not name.startswith("temp-")
            )
        elif os.path.isfile(path):
            with suppress(Error, OSError), open_input(path) as opened:
                if has_preamble(opened.head):
                    yield path, may_be_log(opened.head, opened.tail())
                # Commands have no ending, so only the name that a finished rewrite gets shows them whole.
                elif may_be_log(opened.head, b"") and (not is_temporary(path) or "-bg-" in path.name):
                    yield path, True


def nested_data_files(directory: Path) -> Iterator[tuple[Path, bool]]:
    """Looks one directory further down, where `cp -r` puts a copy if its destination exists."""
    for folder in filter(os.path.isdir, entries(directory)):
        has_parts = any(PART_NAME.fullmatch(each.name) for each in entries(folder))
        yield from (each for each in data_files(folder) if not (has_parts and each[0].parent == folder))


def _log_name(part: Path) -> str:
    return part.name.rsplit(".", 3)[0]
