"""One run of `cut` writes its files on a stage, and moves them into the data directory once all are whole."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from aoftool.recovery.cut.copying import Contents, Write, copy_piece
from aoftool.recovery.cut.layout import Shape
from aoftool.recovery.selection import Selection
from rdbkit.io.durable import start_writeback, sync_directory, sync_file
from rdbkit.rdb.read.compatibility import DEFAULT_DATABASES
from rdbkit.text import counted
from rdbtool.common.disk_space import require_space
from rdbtool.common.units import moment_text
from rdbtool.data_directory.contents import USUAL_NAMES
from rdbtool.restore.install import claimed, install_files, staged
from rdbtool.restore.layout import Layout, plan_layout

_BUFFER_BYTES = 32 << 10
_WRITEBACK_BYTES = 8 << 20


class Cut(NamedTuple):
    contents: Contents
    files: dict[str, int]  # This maps each path in the data directory to its size.
    settings: dict[str, str]  # A server needs these directives to load the files.
    aside: Path | None  # The files that were there before have been moved here.
    warnings: list[str]


def cut_log(selection: Selection, shape: Shape, directory: Path, names: Mapping[str, str]) -> Cut:
    """`names` has the server's settings for its file names, where they may not be the usual ones."""
    layout = plan_layout(directory, None, USUAL_NAMES | dict(names), appendonly=True)
    contents = Contents()
    with claimed(layout, (), force=True), staged(directory) as new:
        _require_space(selection, directory)
        _write_files(selection, shape, layout, new, contents)
        warnings = [*selection.warnings, *_warnings(selection, shape, contents)]
        written = sorted(path for path in new.rglob("*") if path.is_file())
        files = {str(path.relative_to(new)): path.stat().st_size for path in written}
        _, aside = install_files(layout, new)
    return Cut(contents, files, _settings(layout, shape, contents), aside, warnings)


def _require_space(selection: Selection, directory: Path) -> None:
    parts, stop = selection.log.parts, selection.stop
    needed = sum(stop.offset if index == stop.part else parts[index].size for index in selection.parts)
    needed -= sum(unit.end - unit.start.offset for unit in selection.skipped)
    require_space(directory, needed, "the cut")


def _write_files(selection: Selection, shape: Shape, layout: Layout, new: Path, contents: Contents) -> None:
    folder = new if shape.manifest is None else new / layout.log_directory
    folder.mkdir(0o700, parents=True)
    for piece in shape.pieces:
        with _synced(folder / piece.name) as write:
            copy_piece(selection, piece, write, contents, has_annotations=shape.has_annotations)
    if shape.manifest is not None:
        with _synced(folder / f"{layout.log}.manifest") as write:
            write(shape.manifest.encode())
    sync_directory(folder)


@contextmanager
def _synced(path: Path) -> Iterator[Write]:
    started = written = 0

    def write(data: bytes | memoryview) -> None:
        nonlocal started, written
        written += file.write(data)
        if written - started >= _WRITEBACK_BYTES:
            start_writeback(file.fileno(), started, written)
            started = written

    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb", _BUFFER_BYTES) as file:
        yield write
        file.flush()
        sync_file(file.fileno())


def _settings(layout: Layout, shape: Shape, contents: Contents) -> dict[str, str]:
    names = {"appendfilename": layout.log} | (
        {"appenddirname": layout.log_directory} if shape.manifest else {}
    )
    settings = {"dir": str(layout.directory.absolute()), "appendonly": "yes"}
    settings |= {name: value for name, value in names.items() if value != USUAL_NAMES[name]}
    if contents.highest_db >= DEFAULT_DATABASES:
        settings["databases"] = str(contents.highest_db + 1)
    return settings


def _warnings(selection: Selection, shape: Shape, contents: Contents) -> Iterator[str]:
    log, parts = selection.log, selection.parts
    if (torn := contents.torn_tail) is not None:
        yield f"Left out the last {counted(contents.torn_bytes, 'byte')} of {torn.path}: {torn.flaw.words}."
    elif damage := next(filter(None, map(log.damage_in, range(selection.stop.part, len(log.parts)))), None):
        yield f"The AOF is damaged past the place that was copied: {damage}"
    if log.is_loadable:
        return
    if not shape.has_annotations:
        if contents.commands:
            yield (
                "Redis 6.2 sends relative TTLs to an archive, so those that were set after the base count "
                "from the server's start. `aoftool replay` gives them their true deadlines."
            )
        return
    first_ms = log.parts[parts[0]].created_at_ms or 0
    last_ms = max(log.parts[index].survey.totals.last_ms for index in parts)
    for gap in log.gaps:
        if gap.kind == "untimed" and first_ms <= gap.first_ms < last_ms:
            yield (
                f"The times from {moment_text(gap.first_ms)} to {moment_text(gap.last_ms)} are not reliable, "
                "and only the archive records that. To go back to such a time, use the archive."
            )
