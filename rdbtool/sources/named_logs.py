"""Opens the AOF that a name stands for."""

from collections.abc import Iterator
from contextlib import contextmanager

from rdbkit.aof.log import Log
from rdbkit.io.inputs import OnProgress
from rdbtool.common.endpoints import Options
from rdbtool.sources.base import Source
from rdbtool.sources.identify import Purpose, identified


@contextmanager
def open_named_log(
    name: str,
    options: Options,
    on_progress: OnProgress | None,
    *,
    as_dataset: bool,
    joins_shards: bool = False,
) -> Iterator[Log]:
    """`as_dataset` is for a job whose output stands for the server's data.

    It refuses a data directory whose AOF lacks the latest writes. A job that `joins_shards` gets a
    cluster's archive as one snapshot.
    """
    with identified([name], options, on_progress, Purpose.LOG) as (source,):
        chosen = _current_log(source) if as_dataset else source
        with chosen.open_joined() if joins_shards else chosen.open_log() as log:
            yield log


def _current_log(source: Source) -> Source:
    from rdbtool.sources.directories import DataDirectory

    return source.current_log() if isinstance(source, DataDirectory) else source
