"""A dataset as a fresh log: a base, and nothing after it."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, cast

from aoftool.choices import Base
from rdbkit.aof.manifest import fresh_manifest
from rdbkit.aof.writer import present_manifest, publish_log
from rdbkit.errors import Unsupported
from rdbkit.io.inputs import Input
from rdbkit.kernels._buffer import Sink
from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb.losses import WouldLose
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import Target
from rdbtool.dump.formats import check_for_resp, dump_resp


def write_log(
    convert: Callable[[BinaryIO], object], target: Target, base: Base, directory: Path, name: str
) -> list[str]:
    """`convert` writes the dataset as an RDB for the target. Returns the names of the files."""
    manifest_path = directory / f"{name}.manifest"
    # With --force, no file that the present manifest names is touched until the new one is in place.
    number = 1 + max((part.sequence for part in present_manifest(manifest_path).parts), default=0)
    manifest = fresh_manifest(name, number, "rdb" if base is Base.RDB else "aof")
    is_multi_part = target.has_functions  # both came with Redis 7.0
    names = [part.name for part in manifest.parts] if is_multi_part else [name]
    paths = [directory / each for each in names]
    with publish_log(paths, manifest_path, manifest if is_multi_part else None) as files:
        file = cast(BinaryIO, files[0])
        convert(file) if base is Base.RDB else _as_commands(convert, file, directory, is_multi_part)
    return [*names, manifest_path.name] if is_multi_part else names


def _as_commands(
    convert: Callable[[BinaryIO], object], file: BinaryIO, directory: Path, has_annotations: bool
) -> None:
    with tempfile.TemporaryFile(dir=directory) as scratch:
        convert(scratch)
        scratch.seek(0)
        reader, out = Reader(Input(scratch, "the dataset")), Sink(file.write)
        if has_annotations and (created_at_ms := reader.opening_facts().created_at_ms):
            out.write(b"#TS:%d\r\n" % (created_at_ms // 1000))
        try:
            check_for_resp(reader, KeyFilter(), allow_loss=False)
        except WouldLose:
            raise Unsupported("no command carries a module's own data", remedy="rdb_base") from None
        dump_resp(reader.again(), KeyFilter(), out, replaces=False)
        out.drain()
