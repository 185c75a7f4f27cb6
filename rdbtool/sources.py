"""Opens whatever a command was given as SOURCE."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rdbkit.errors import BadArgument, WrongFormat
from rdbkit.inputs import OnProgress, open_input
from rdbkit.rdb.reader import Reader

STANDARD_STREAM = "-"


@contextmanager
def open_source(name: str, on_progress: OnProgress | None = None) -> Iterator[Reader]:
    if name == STANDARD_STREAM:
        if sys.stdin.isatty():
            raise BadArgument("`-` means standard input, but nothing is piped in")
        opening = open_input(sys.stdin.buffer, name="standard input", on_progress=on_progress)
    else:
        _refuse_non_files(name)
        opening = open_input(name, on_progress=on_progress)
    with opening as opened:
        yield Reader(opened)


def source_paths(*names: str) -> list[Path]:
    """The files that no output may touch, one that was redirected to standard input included."""
    return [Path("/dev/stdin" if name == STANDARD_STREAM else name) for name in names]


def _refuse_non_files(name: str) -> None:
    scheme, is_url, _ = name.partition("://")
    if is_url and scheme.isalpha():  # the rest is left out, since it can hold a password
        raise BadArgument(
            f"a {scheme}:// address is not a file", hint="Fetch a dump first, as with `redis-cli --rdb FILE`."
        )
    if Path(name).is_dir():
        dumps = sorted(Path(name).glob("*.rdb*"))
        hint = f"Name a file in it, such as {dumps[0]}." if dumps else None
        raise WrongFormat("this is a directory, not a dump", path=name, hint=hint)
