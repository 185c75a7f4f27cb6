"""Decides which files a cut has, and which parts of the AOF go into each."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from aoftool.recovery.selection import Selection
from rdbkit.aof.log import Log
from rdbkit.aof.manifest import Manifest, Part, fresh_manifest
from rdbtool.data_directory.config import USUAL_LOG_NAME


class Piece(NamedTuple):
    """Describes one file of the output. It has the snapshot of one part, and then the commands of others."""

    name: str
    snapshot_of: int | None
    commands_of: Sequence[int]


class Shape(NamedTuple):
    pieces: list[Piece]
    manifest: Manifest | None  # A single file has none.
    has_annotations: bool = True


def names_in_use(log: Log, source: Path | None) -> dict[str, str]:
    """Returns the server's settings, as far as the AOF's place shows them. `source` is what the user named.

    A file or an AOF directory that was named by itself may be a copy, so its name says nothing.
    """
    if not log.is_loadable:
        return {}
    is_directory = source is not None and source.is_dir()
    if (manifest := log.manifest_path) is None:
        name = log.parts[0].name
        return {"appendfilename": name} if is_directory and not name.endswith(".rdb") else {}
    is_below = source is not None and is_directory and manifest.absolute().parent.parent.samefile(source)
    return {"appendfilename": manifest.stem} | ({"appenddirname": manifest.parent.name} if is_below else {})


def shape_of(selection: Selection, names: Mapping[str, str]) -> Shape:
    """A server's own AOF keeps its form, and an archive gets the form that its server would have written."""
    log, parts, name = selection.log, selection.parts, names.get("appendfilename", USUAL_LOG_NAME)
    if not log.is_loadable:
        base, segments = parts[0], parts[1:]
        if (producer := log.producer_of(base)) is not None and not producer.has_multi_part_aof:
            return Shape([Piece(name, base, segments)], None, has_annotations=False)
        manifest = fresh_manifest(name, 1, "rdb")
        first, second = (part.name for part in manifest.parts)
        return Shape([Piece(first, base, ()), Piece(second, None, segments)], manifest)
    if log.manifest is None or log.manifest_path is None or not parts:
        return Shape([Piece(name, parts[0] if parts else None, parts)], None)
    kept = [_renamed(part, log.manifest_path.stem, name) for part in log.manifest.parts[: parts.stop]]
    manifest = Manifest(kept[0], tuple(kept[1:])) if log.manifest.base else Manifest(None, tuple(kept))
    return Shape([Piece(part.name, index, [index]) for index, part in enumerate(kept)], manifest)


def _renamed(part: Part, old: str, new: str) -> Part:
    is_named_after = part.name == old or part.name.startswith(f"{old}.")
    return part._replace(name=new + part.name.removeprefix(old)) if is_named_after else part
