"""Prints results to standard output, and diagnostics to standard error."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TextIO

from rdbtool.common.paths import STANDARD_STREAM

_SHOWN_LINES = 30
_COLOURS = {"red": 31, "green": 32, "yellow": 33, "blue": 34, "magenta": 35, "cyan": 36}


def styled(text: str, *, fg: str | None = None, bold: bool = False) -> str:
    colour, weight = f"\x1b[{_COLOURS[fg]}m" if fg else "", "\x1b[1m" if bold else ""
    return f"{colour}{weight}{text}\x1b[0m"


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
    """A failure to write is ignored, because a log file on a full disk must not change the exit code."""
    try:
        print(message, file=sys.stderr, flush=True)
    except OSError:
        abandon(sys.stderr)


def abandon(stream: TextIO) -> None:
    """Sends the stream to /dev/null, because Python flushes it again at exit and would print an error."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_json(document: Mapping[str, object]) -> None:
    print(json.dumps(document, indent=2))


def warn_all(lines: Iterable[str]) -> None:
    for line in lines:
        warn(line)


def show_beside(output: str, lines: Iterable[str]) -> None:
    """Prints on standard error if the data itself goes to standard output."""
    if output == STANDARD_STREAM:
        warn_all(lines)
    else:
        show(lines)
