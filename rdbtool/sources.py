"""Opens whatever a command was given as SOURCE."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from rdbkit.errors import BadArgument, WrongFormat
from rdbkit.inputs import OnProgress, copied, open_input
from rdbkit.jsonl.shapes import is_json_lines
from rdbkit.rdb.reader import Reader

STANDARD_STREAM = "-"


@contextmanager
def open_source(
    name: str, on_progress: OnProgress | None = None, *, rereadable: bool = False
) -> Iterator[Reader]:
    """`rereadable` first copies a pipe or a compressed file to a temporary file."""
    if name == STANDARD_STREAM:
        if sys.stdin.isatty():
            raise BadArgument("`-` means standard input, but nothing is piped in")
        opening = open_input(sys.stdin.buffer, name="standard input", on_progress=on_progress)
    else:
        _refuse_non_files(name)
        opening = open_input(name, on_progress=on_progress)
    with opening as opened, ExitStack() as stack:
        if is_json_lines(opened.head):
            from rdbkit.jsonl.reader import read_json_lines

            yield stack.enter_context(read_json_lines(opened))
        elif rereadable and opened.size is None:
            Reader(opened)  # refuses what is no dump before any of it is copied
            yield Reader(stack.enter_context(copied(opened)))
        else:
            yield Reader(opened)


@contextmanager
def open_sources(
    names: Sequence[str], on_progress: OnProgress | None = None, *, rereadable: bool = False
) -> Iterator[list[Reader]]:
    """Their progress is reported as that of one input."""
    if list(names).count(STANDARD_STREAM) > 1:
        raise BadArgument("only one source can be `-`", hint="Give the other as a file, or as <(command).")
    states: dict[int, tuple[int, int | None]] = {}

    def report(number: int, done: int, total: int | None) -> None:
        states[number] = (done, total)
        dones, totals = zip(*states.values(), strict=True)
        if on_progress is not None:
            on_progress(sum(dones), None if None in totals else sum(totals))

    with ExitStack() as stack:
        yield [
            stack.enter_context(
                open_source(name, on_progress and partial(report, number), rereadable=rereadable)
            )
            for number, name in enumerate(names)
        ]


def source_paths(*names: str) -> list[Path]:
    """The files that no output may touch, one that was redirected to standard input included."""
    return [Path("/dev/stdin" if name == STANDARD_STREAM else name) for name in names if name]


def _refuse_non_files(name: str) -> None:
    if not name:
        raise BadArgument("the source's name is empty")
    scheme, is_url, _ = name.partition("://")
    if is_url and scheme.isalpha():  # the rest is left out, since it can hold a password
        raise BadArgument(
            f"a {scheme}:// address is not a file", hint="Fetch a dump first, as with `redis-cli --rdb FILE`."
        )
    if Path(name).is_dir():
        dumps = sorted(Path(name).glob("*.rdb*"))
        hint = f"Name a file in it, such as {dumps[0]}." if dumps else None
        raise WrongFormat("this is a directory, not a dump", path=name, hint=hint)
