"""Opens named outputs, on this machine or in a bucket. Each appears only when it is whole."""

import io
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

from rdbkit.errors import BadArgument
from rdbkit.io.compression import codec_of_name
from rdbkit.io.durable import already_exists, durable_files
from rdbkit.io.places import store_holding
from rdbkit.io.stores import is_store_url
from rdbtool.common.paths import keep_clear_of_sources, local_path, source_paths

# A user who gives a name this ending expects this format in the file.
_FORMATS_BY_ENDING = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **{
        f".{name}": name
        for name in ("rdb", "csv", "resp", "aof", "tsv", "xlsx", "parquet", "html", "tar", "zip", "age")
    },
}


def format_by_ending(output: str, formats: Collection[str], hint: str) -> str | None:
    """Returns the format that the output's name asks for, and refuses one that is not in `formats`."""
    path = Path(output)
    ending = Path(path.stem).suffix if codec_of_name(path.name) else path.suffix
    wanted = _FORMATS_BY_ENDING.get(ending.lower())
    if wanted is not None and wanted not in formats:
        raise BadArgument(
            f"the output's name ends in {ending}, but this command does not write that", hint=hint
        )
    return wanted


def require_rdb_name(output: str) -> None:
    """A dump is also an AOF that has no commands yet, so it may be named like one."""
    format_by_ending(
        output, ("rdb", "aof"), "It writes an RDB. `rdbtool dump` writes JSON Lines, CSV and RESP."
    )


@contextmanager
def open_files(
    names: Sequence[str], *, sources: Sequence[str], replaces: bool
) -> Iterator[list[io.BufferedIOBase]]:
    paths = [_file_named(name) for name in names if not is_store_url(name)]
    with (
        durable_files(paths, replace=replaces, inputs=source_paths(*sources)) as files,
        ExitStack() as uploads,
    ):
        local = iter(files)
        yield [
            uploads.enter_context(_uploaded(name, sources, replaces)) if is_store_url(name) else next(local)
            for name in names
        ]


@contextmanager
def _uploaded(url: str, sources: Sequence[str], replaces: bool) -> Iterator[io.BufferedIOBase]:
    store, name = store_holding(url)
    if not name or url.endswith("/"):
        raise BadArgument(f"the output {url!r} has no file name")
    keep_clear_of_sources(url, sources)
    if not replaces and store.size(name) is not None:
        raise already_exists(url)
    codec = codec_of_name(name)
    with (
        store.publish(name, replace=replaces) as file,
        codec.writing(file) if codec else nullcontext(file) as stream,
    ):
        yield stream


def _file_named(name: str) -> Path:
    path = local_path(name, "the output") if name else None
    if path is None or not os.path.basename(name):  # Path would drop the slash of `name/`.
        raise BadArgument(f"the output {name!r} has no file name")
    return path
