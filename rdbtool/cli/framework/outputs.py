"""Opens a command's outputs. Each is standard output, or a file that appears only when it is whole."""

import io
import os
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from rdbkit.errors import BadArgument, Refused
from rdbkit.io.compression import codec_of_name
from rdbkit.io.durable import already_exists, durable_files
from rdbkit.io.stores import is_store_url, store_holding
from rdbtool.common.endpoints import Endpoint, Options, option
from rdbtool.common.paths import STANDARD_STREAM, keep_clear_of_sources, local_path, source_paths

# A user who gives a name this ending expects this format in the file.
_FORMATS_BY_ENDING = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **{
        f".{name}": name
        for name in ("rdb", "csv", "resp", "aof", "tsv", "xlsx", "parquet", "html", "tar", "zip", "age")
    },
}


@dataclass(frozen=True)
class FileOutput(Endpoint):
    kind = "a file"
    replaces: bool = option("--force", default=False)


@dataclass(frozen=True)
class StandardOutput(Endpoint):
    kind = "no file"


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
def open_outputs(
    names: Sequence[str], *, sources: Sequence[str], force: bool, as_json: bool, binary: bool
) -> Iterator[list[io.BufferedIOBase]]:
    options, inputs = Options({"--force": force}), source_paths(*sources)
    if list(names) == [STANDARD_STREAM]:
        options.apply(StandardOutput("standard output"))
        options.refuse_unused()
        yield [_standard_output(inputs, as_json=as_json, binary=binary)]
        return
    paths = [_file_named(name) for name in names if not is_store_url(name)]
    outputs = [options.apply(FileOutput(name)) for name in names]
    options.refuse_unused()
    replaces = all(each.replaces for each in outputs)
    with durable_files(paths, replace=replaces, inputs=inputs) as files, ExitStack() as uploads:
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


def _standard_output(inputs: Sequence[Path], *, as_json: bool, binary: bool) -> io.BufferedIOBase:
    if as_json:
        raise BadArgument("--json and the data cannot share standard output", hint="Name a file with -o.")
    if binary and sys.stdout.isatty():
        raise BadArgument("this output is binary, and would garble the terminal", hint="Pipe it, or use -o.")
    redirected = os.fstat(sys.stdout.fileno())
    if any(path.is_file() and os.path.samestat(path.stat(), redirected) for path in inputs):
        raise Refused("standard output is redirected to an input")
    return cast(io.BufferedIOBase, sys.stdout.buffer)
