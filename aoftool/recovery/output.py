"""Converts a replayed dataset for a target server."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import Target
from rdbtool.common.paths import STANDARD_STREAM
from rdbtool.common.units import now_ms
from rdbtool.convert.run import Converted, Plan, convert
from rdbtool.logs.datasets import dataset_of

if TYPE_CHECKING:
    from server.dataset import Replay


@contextmanager
def dataset_for(
    replay: "Replay", plan: Plan, target: Target | None, scratch: Path | None = None
) -> Iterator[tuple[Reader, Plan]]:
    """Yields the dataset as a temporary RDB in `scratch`, and the plan with the AOF's modules added."""
    base = replay.log.base_facts
    gc.freeze()  # Otherwise the dataset would be freed key by key at exit.
    with dataset_of(replay, lossless=target is not None, directory=scratch) as reader:
        # The server that wrote an AOF has the modules that the AOF uses.
        if base is not None and target in (None, base.own_target):
            own = (f"{name}:{use.version}" for name, use in base.modules.items())
            plan = replace(plan, modules=[*own, *plan.modules])
        yield reader, plan


def write_rdb_of(replay: "Replay", plan: Plan, file: BinaryIO, output_name: str) -> Converted:
    """The temporary RDB is as large as the output, so it is put beside the output."""
    scratch = None if output_name == STANDARD_STREAM else Path(output_name).parent
    with dataset_for(replay, plan, plan.target, scratch) as (reader, plan):
        return convert([reader], [file.write], plan, now_ms())
