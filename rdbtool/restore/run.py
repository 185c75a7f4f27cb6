"""One run of `restore` converts a source, checks the result, and installs it."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

from rdbkit.errors import Damaged, Unsupported
from rdbkit.io.durable import sync_file
from rdbkit.io.inputs import Input
from rdbkit.rdb.dialects import DRAGONFLY
from rdbkit.rdb.losses import Loss
from rdbkit.rdb.read._checks import Checker
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.read.verification import check_for_keeping
from rdbkit.rdb.targets import Target
from rdbtool.common.notices import notify
from rdbtool.common.units import now_ms
from rdbtool.convert.run import Plan, convert
from rdbtool.data_directory.config import vocabulary_of
from rdbtool.data_directory.verdict import Ambiguous, LogLacksKeys, judge
from rdbtool.restore.install import claimed, install, staged
from rdbtool.restore.layout import Layout
from rdbtool.restore.node_slots import check_slots
from rdbtool.sources.base import Source
from rdbtool.sources.directories import DataDirectory
from rdbtool.sources.identify import open_dataset


class Dataset(NamedTuple):
    source: str
    target: Target
    # These are the keys that a server would keep. None means that the records are too new to be counted.
    keys: int | None
    expired: int
    losses: list[Loss]
    notes: list[str]


class Restored(NamedTuple):
    dataset: Dataset
    files: list[str]
    aside: Path | None  # The files that were there before have been moved here.


def restore(
    source: Source, plan: Plan, layout: Layout, inputs: Sequence[Path], *, force: bool, dry_run: bool
) -> Restored:
    with claimed(layout, inputs, force=force):
        return _restore(source, plan, layout, as_it_is=False, dry_run=dry_run)


def overlooked_data(layout: Layout) -> Path | None:
    """Returns the dump or AOF that holds the directory's latest data, if the server would not load it."""
    contents, config = layout.contents, layout.config
    if layout.writes_dump:
        is_log_ignored = config is not None and config.appendonly is False
        if contents.named_dump is None:
            return contents.log if is_log_ignored else None
        return (
            contents.named_dump
            if layout.writes_log and not is_log_ignored and not contents.has_log_data
            else None
        )
    if contents.named_dump is None or not contents.has_log_data:
        return contents.named_dump
    try:
        verdict = judge(contents, None, vocabulary_of(config, None))
    except LogLacksKeys as doubt:
        doubt.hint = "Compare them with `rdbtool diff`, and move away the one that is out of date."
        doubt.remedy = None
        raise
    except Ambiguous:  # The server is said to use an AOF, and nothing shows otherwise.
        return None
    return contents.named_dump if verdict.is_log_stale else None


def adopt(layout: Layout, overlooked: Path, target: Target | None, *, dry_run: bool) -> Restored:
    """Builds the file that the server loads from the file that it would overlook. That one is not changed."""
    is_dump = overlooked == layout.contents.named_dump
    layout = replace(layout, writes_dump=not is_dump, writes_log=is_dump, kept=overlooked)
    own = DataDirectory(str(layout.directory), layout.directory, config=layout.config)
    with claimed(layout, (), force=True):
        return _restore(
            own.source_at(overlooked), Plan(target), layout, as_it_is=is_dump and not target, dry_run=dry_run
        )


def _restore(source: Source, plan: Plan, layout: Layout, *, as_it_is: bool, dry_run: bool) -> Restored:
    with _scratch() if dry_run else staged(layout.directory) as path:
        with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600), "r+b") as file:
            dataset = _write(source, plan, layout, file, as_it_is=as_it_is)
            file.flush()
            if dataset.keys and layout.kept is None:
                check_slots(path, layout)
            if dry_run:
                return Restored(dataset, [], None)
            sync_file(file.fileno())
        # Every later server can take over a single-file AOF, so that form is safe if the server may be Redis
        # 6.2.
        may_be_old = plan.target is None and layout.contents.log == layout.directory / layout.log
        return Restored(
            dataset,
            *install(layout, path, is_single_file=may_be_old or not dataset.target.has_multi_part_aof),
        )


@contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="rdbkit-") as name:
        yield Path(name, "dataset")


def _write(source: Source, plan: Plan, layout: Layout, file: BinaryIO, *, as_it_is: bool) -> Dataset:
    """If no change was asked for and the dump's own server loads it, a dump that cannot be converted is
    copied.
    """
    with open_dataset(source) as reader:
        can_be_copied = plan.changes_nothing and reader.facts.rendering is None
        # A dump of Dragonfly is restored for Redis or Valkey, which may not load it as it is.
        can_be_copied &= reader.facts.dialect is not DRAGONFLY
        if as_it_is or (can_be_copied and reader.facts.is_newer):
            return _copied(reader, layout, file)
        try:
            converted = convert([reader], [file.write], plan, now_ms())
        except (Damaged, Unsupported):
            if not (can_be_copied and source.can_be_reopened):
                raise
            if reader.facts.is_keydb:
                notify("The dump is installed as it is, and only KeyDB is sure to load all of it.", "target")
        else:
            dataset = _checked(file, reader.source.name, layout)
            return dataset._replace(target=converted.target, losses=converted.losses, notes=converted.notes)
    with open_dataset(source) as reader:
        return _copied(reader, layout, file)


def _copied(reader: Reader, layout: Layout, file: BinaryIO) -> Dataset:
    file.seek(0)
    file.truncate()
    shutil.copyfileobj(reader.source, file)
    return _checked(file, reader.source.name, layout)


def _checked(file: BinaryIO, name: str, layout: Layout) -> Dataset:
    file.seek(0)
    reader, checker = Reader(Input(file, name)), Checker(allows_flaws=True, now_ms=now_ms())  # type: ignore[arg-type]
    keys, faults = check_for_keeping(reader, checker)
    # In the base of an AOF, padding or a replication marker would count as damage.
    file.truncate(reader.facts.size)
    if layout.config is not None and (cause := layout.config.too_few_databases(reader.facts.highest_db)):
        raise Unsupported(
            cause, path=layout.config.path, hint="Change that setting.", remedy="other_databases"
        )
    notes = [
        f"The dump is copied as it is, with a fault that its own server loads: {each}." for each in faults
    ]
    if keys is None:
        return Dataset(
            name,
            reader.facts.own_target,
            None,
            0,
            [],
            ["The dump is copied as it is, checked by its checksum alone."],
        )
    return Dataset(
        name, reader.facts.own_target, keys - checker.expired_count, checker.expired_count, [], notes
    )
