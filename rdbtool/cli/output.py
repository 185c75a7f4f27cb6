"""Where results go: standard output, or files that appear only when they are whole."""

import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO, cast

from rdbkit.durable import durable_files
from rdbkit.errors import BadArgument, Refused
from rdbtool.sources import STANDARD_STREAM, source_paths

_SHOWN_LINES = 30


def show(lines: Iterable[str]) -> None:
    """Styles are dropped in a pipe, and under NO_COLOR."""
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    text = "".join(f"{line}\n" for line in lines)
    sys.stdout.write(text if coloured else re.sub("\x1b\\[[0-9;]*m", "", text))


def abridged(lines: Sequence[str]) -> Iterator[str]:
    yield from lines[:_SHOWN_LINES]
    if len(lines) > _SHOWN_LINES:
        yield f"... and {len(lines) - _SHOWN_LINES:,} more, which --json lists"


def warn(message: str) -> None:
    """A log on a full disk must not change the exit code."""
    try:
        print(message, file=sys.stderr, flush=True)
    except OSError:
        abandon(sys.stderr)


def abandon(stream: TextIO) -> None:
    """Python flushes once more on the way out, and would complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_json(document: Mapping[str, object]) -> None:
    print(json.dumps(document, indent=2))


@contextmanager
def open_outputs(
    names: Sequence[str], *, sources: Sequence[str], force: bool, as_json: bool, binary: bool
) -> Iterator[list[io.BufferedIOBase]]:
    for name in names:
        if not os.path.basename(name):  # Path would read these as "." and as a file without the slash
            raise BadArgument(f"the output {name!r} has no file name")
    inputs = source_paths(*sources)
    if list(names) != [STANDARD_STREAM]:
        with durable_files([Path(name) for name in names], replace=force, inputs=inputs) as files:
            yield files
        return
    if as_json:
        raise BadArgument("--json and the data cannot share standard output", hint="Name a file with -o.")
    if binary and sys.stdout.isatty():
        raise BadArgument("this output is binary, and would garble the terminal", hint="Pipe it, or use -o.")
    redirected = os.fstat(sys.stdout.fileno())
    if any(path.is_file() and os.path.samestat(path.stat(), redirected) for path in inputs):
        raise Refused("standard output is redirected to an input")
    yield [cast(io.BufferedIOBase, sys.stdout.buffer)]
