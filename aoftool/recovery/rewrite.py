"""Rewrites an AOF as a base file with no commands after it."""

from pathlib import Path
from typing import TYPE_CHECKING

from aoftool.choices import Base
from aoftool.recovery.output import dataset_for
from rdbkit.aof.locate import USUAL_DIRECTORY
from rdbkit.aof.manifest import fresh_manifest
from rdbkit.aof.writer import present_manifest, publish_log
from rdbkit.errors import Unsupported
from rdbkit.io.inputs import Input
from rdbkit.io.ownership import hand_over
from rdbkit.kernels._buffer import Sink
from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb.losses import WouldLose
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import Target
from rdbkit.scratch import scratch_file
from rdbtool.common.units import now_ms
from rdbtool.convert.run import Converted, Plan, convert
from rdbtool.dump.formats import check_for_resp, dump_resp

if TYPE_CHECKING:
    from rdbtool.logs.replay.result import Replayed


def rewrite_log(
    result: "Replayed[None]", plan: Plan, base: Base, directory: Path, name: str | None
) -> tuple[Converted, list[str]]:
    """Also returns the names of the files. `name` is the server's appendfilename."""
    log = result.log
    name = name or (log.manifest_path or Path("appendonly.aof.manifest")).stem
    manifest_path = directory / f"{name}.manifest"
    # No file that the present manifest names is touched until the new manifest is in place.
    number = 1 + max((part.sequence for part in present_manifest(manifest_path).parts), default=0)
    manifest = fresh_manifest(name, number, "rdb" if base is Base.RDB else "aof")
    with dataset_for(result, plan, plan.target) as (reader, plan):
        target = plan.target or reader.facts.own_target
        names = [part.name for part in manifest.parts] if target.has_multi_part_aof else [name]
        paths = [directory / each for each in names]
        with publish_log(paths, manifest_path, manifest if target.has_multi_part_aof else None) as (file, *_):
            if base is Base.RDB:
                converted = convert([reader], [file.write], plan, now_ms())
            else:
                with scratch_file(directory) as scratch:
                    converted = convert([reader], [scratch.write], plan, now_ms())
                    scratch.seek(0)
                    _write_commands(Reader(Input(scratch, "the dataset")), Sink(file.write), target)
    if target.has_multi_part_aof:
        names.append(manifest_path.name)
    if directory.name == USUAL_DIRECTORY:  # A server will use the AOF where it lies.
        for path in (directory, *(directory / each for each in names)):
            hand_over(path, directory.absolute().parent)
    return converted, names


def _write_commands(reader: Reader, out: Sink, target: Target) -> None:
    if target.has_aof_annotations and (created_at_ms := reader.opening_facts().created_at_ms):
        out.write(b"#TS:%d\r\n" % (created_at_ms // 1000))
    try:
        check_for_resp(reader, KeyFilter(), allow_loss=False)
    except WouldLose:
        raise Unsupported("no command can carry a module's own data", remedy="rdb_base") from None
    dump_resp(reader.again(), KeyFilter(), out, replaces=False)
    out.drain()
