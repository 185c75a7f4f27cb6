"""Opens the RDB file that a replay writes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

from rdbtool.cli.framework.outputs import open_outputs
from rdbtool.cli.printers.losses import refusing_losses
from rdbtool.common.outputs import require_rdb_name


@contextmanager
def dump_file(output: str, log_name: str, *, force: bool, as_json: bool) -> Iterator[BinaryIO]:
    require_rdb_name(output)
    with (
        refusing_losses(as_json=as_json),
        open_outputs([output], sources=[log_name], force=force, as_json=as_json, binary=True) as (file,),
    ):
        yield cast(BinaryIO, file)
