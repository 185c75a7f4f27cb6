"""Opens the AOF that a name stands for."""

from collections.abc import Iterator
from contextlib import contextmanager

from rdbkit.aof.log import Log
from rdbkit.errors import BadArgument
from rdbkit.io.inputs import OnProgress
from rdbtool.common.endpoints import Options
from rdbtool.common.notices import notify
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
    needs_writes: bool = False,
) -> Iterator[Log]:
    """`as_dataset` is for a job whose output stands for the server's data.

    It refuses a data directory whose AOF lacks the latest writes. A job that `joins_shards` gets a
    cluster's archive as one snapshot.
    """
    with identified([name], options, on_progress, Purpose.LOG) as (source,):
        tell_if_no_log(source, needs_writes=needs_writes)
        chosen = _current_log(source) if as_dataset else source
        with chosen.open_joined() if joins_shards else chosen.open_log() as log:
            yield log


def tell_if_no_log(source: Source, *, needs_writes: bool = False) -> None:
    """Servers keep no AOF by default, and their dump would pass for an AOF in which nothing has happened."""
    from rdbtool.sources.directories import DataDirectory

    if not isinstance(source, DataDirectory) or source.contents.log or not source.contents.dump:
        return
    dump = source.contents.dump.name
    if needs_writes:
        hint = (
            "Copy that dump before the server saves again. `rdbtool replay` loads keys from it or a backup."
        )
        raise BadArgument(f"there is no AOF, and {dump} records no writes", path=source.name, hint=hint)
    notify(f"{source.name} has no AOF, so {dump} is read, which lacks the writes since it was saved.")


def _current_log(source: Source) -> Source:
    from rdbtool.sources.directories import DataDirectory

    return source.current_log() if isinstance(source, DataDirectory) else source
