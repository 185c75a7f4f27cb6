"""Converts a replayed dataset for a target server."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from rdbkit.io.stores import is_store_url
from rdbkit.rdb.module_builds import TYPES_OF_COMMAND_GROUPS
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import Target
from rdbtool.common.paths import STANDARD_STREAM
from rdbtool.common.units import now_ms
from rdbtool.convert.run import Converted, Plan, Written, convert, notes_on_needs
from rdbtool.logs.datasets import dataset_of
from rdbtool.logs.replay.settings import Settings
from rdbtool.logs.targets import module_commands

if TYPE_CHECKING:
    from rdbtool.logs.replay.result import Replayed


def settings_for(settings: Settings, plan: Plan, output_name: str | None) -> Settings:
    """Temporary files are as large as the output, so they are put beside it. None stands for a server."""
    is_file = output_name not in (None, STANDARD_STREAM) and not is_store_url(output_name or "")
    scratch = Path(output_name or "").parent if is_file else None
    is_lossless = plan.target is not None or output_name is None
    return replace(settings, selection=plan.selection, scratch=scratch, is_lossless=is_lossless)


@contextmanager
def dataset_for(result: "Replayed[Any]", plan: Plan, target: Target | None) -> Iterator[tuple[Reader, Plan]]:
    """Yields the dataset as a temporary RDB, and the plan with the AOF's modules added."""
    with dataset_of(result) as reader:
        # The server that wrote an AOF has the modules that the AOF uses.
        if (base := result.log.base_facts) is not None and target in (None, base.own_target):
            logged = (
                name for group in module_commands(result.log) for name in TYPES_OF_COMMAND_GROUPS[group]
            )
            plan = replace(
                plan,
                assumed_modules=[*(f"{name}:{use.version}" for name, use in base.modules.items()), *logged],
            )
        yield reader, plan


def write_rdb_of(result: "Replayed[Any]", plan: Plan, file: BinaryIO) -> Converted:
    if not plan.changes_nothing:
        with dataset_for(result, plan, plan.target) as (reader, plan):
            return convert([reader], [file.write], plan, now_ms())
    target, keys, size, highest_db, modules = result.write_rdb(
        file.write, result.time_ms, allows_loss=plan.allow_loss
    )
    notes = [*notes_on_needs(highest_db, modules)]
    return Converted(target, [Written(keys, size)], 0, result.ledger.losses, notes, highest_db)
