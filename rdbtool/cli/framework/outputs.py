"""Opens a command's outputs. Each is standard output, or a file that appears only when it is whole."""

import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from rdbkit.errors import BadArgument, Refused
from rdbtool.common.endpoints import Endpoint, Options
from rdbtool.common.outputs import open_files
from rdbtool.common.paths import STANDARD_STREAM, source_paths


@dataclass(frozen=True)
class StandardOutput(Endpoint):
    kind = "no file"


@contextmanager
def open_outputs(
    names: Sequence[str], *, sources: Sequence[str], force: bool, as_json: bool, binary: bool
) -> Iterator[list[io.BufferedIOBase]]:
    if list(names) == [STANDARD_STREAM]:
        options = Options({"--force": force})
        options.apply(StandardOutput("standard output"))
        options.refuse_unused()
        yield [_standard_output(source_paths(*sources), as_json=as_json, binary=binary)]
        return
    with open_files(names, sources=sources, replaces=force) as files:
        yield files


def _standard_output(inputs: Sequence[Path], *, as_json: bool, binary: bool) -> io.BufferedIOBase:
    if as_json:
        raise BadArgument("--json and the data cannot share standard output", hint="Name a file with -o.")
    if binary and sys.stdout.isatty():
        raise BadArgument("this output is binary, and would garble the terminal", hint="Pipe it, or use -o.")
    redirected = os.fstat(sys.stdout.fileno())
    if any(path.is_file() and os.path.samestat(path.stat(), redirected) for path in inputs):
        raise Refused("standard output is redirected to an input")
    return cast(io.BufferedIOBase, sys.stdout.buffer)
