"""Opens whatever a command was given as SOURCE."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import BinaryIO

from rdbkit.aof.locate import archive_at, files_of, is_manifest, manifest_naming, may_be_log
from rdbkit.errors import BadArgument
from rdbkit.inputs import Input, OnProgress, copied, joint_progress, open_input
from rdbkit.jsonl.shapes import is_json_lines
from rdbkit.protocol.addresses import is_url
from rdbkit.rdb.reader import Reader
from rdbtool.access import Access

STANDARD_STREAM = "-"
FORMAT_NAMES = {"jsonl": "JSON Lines", "aof": "an append-only log"}


@contextmanager
def open_source(
    name: str, on_progress: OnProgress | None = None, *, access: Access, rereadable: bool = False
) -> Iterator[Reader]:
    """`rereadable` first copies a server's snapshot, a pipe or a compressed file to a temporary file."""
    if not is_url(name):
        refuse_non_files(name)
        name = _file_of_backup(name, access)
    if (stream := _stream_of(name, access, on_progress)) is not None:
        with stream as once, copied(once) if rereadable else nullcontext(once) as opened:
            yield Reader(opened)
        return
    path = Path(name)
    with ExitStack() as stack:
        if name != STANDARD_STREAM and (path.is_dir() or is_manifest(path) or archive_at(path)):
            from rdbtool.logs import open_named_log, replayed

            log = stack.enter_context(open_named_log(name, None, on_progress))
            yield stack.enter_context(replayed(log, access.as_of_ms))
            return
        opened = stack.enter_context(open_file(name, on_progress))
        manifest = None if name == STANDARD_STREAM else manifest_naming(path)
        if is_json_lines(opened.head):
            from rdbkit.jsonl.reader import read_json_lines

            yield stack.enter_context(read_json_lines(opened))
        elif manifest or may_be_log(opened.head, opened.tail()):
            from rdbtool.logs import log_or_its_base

            yield stack.enter_context(log_or_its_base(opened, manifest))
        elif rereadable and opened.size is None:
            Reader(opened)  # refuses what is no dump before any of it is copied
            yield Reader(stack.enter_context(copied(opened)))
        else:
            yield Reader(opened)


def _stream_of(
    name: str, access: Access, on_progress: OnProgress | None
) -> AbstractContextManager[Input] | None:
    """Of a server, a cluster, or a cluster's backup."""
    if is_url(name):
        from rdbtool.cluster.live import open_server_or_cluster

        return open_server_or_cluster(name, access, on_progress)
    if not (Path(name).is_dir() or name.endswith(".json")):
        return None
    from rdbtool.cluster.sets import open_set, read_set, set_at

    directory = set_at(Path(name))
    return None if directory is None else open_set(directory, read_set(directory), name, on_progress)


def _file_of_backup(name: str, access: Access) -> str:
    """Any other source stays as it is."""
    if name == STANDARD_STREAM or not Path(name).is_dir():
        return name
    from rdbtool.backups.catalog import choose_backup, has_backups

    return str(choose_backup(Path(name), access.name, access.as_of_ms)) if has_backups(Path(name)) else name


def open_file(name: str, on_progress: OnProgress | None) -> AbstractContextManager[Input]:
    if name != STANDARD_STREAM:
        return open_input(name, on_progress=on_progress)
    return open_input(piped_input(), name="standard input", on_progress=on_progress)


def piped_input() -> BinaryIO:
    if sys.stdin.isatty():
        raise BadArgument("`-` means standard input, but nothing is piped in")
    return sys.stdin.buffer


@contextmanager
def open_sources(
    names: Sequence[str], on_progress: OnProgress | None = None, *, access: Access, rereadable: bool = False
) -> Iterator[list[Reader]]:
    """Their progress is reported as that of one input."""
    if list(names).count(STANDARD_STREAM) > 1:
        raise BadArgument("only one source can be `-`", hint="Give the other as a file, or as <(command).")
    report = joint_progress(on_progress)
    with ExitStack() as stack:
        yield [
            stack.enter_context(
                open_source(
                    name, on_progress and partial(report, number), access=access, rereadable=rereadable
                )
            )
            for number, name in enumerate(names)
        ]


def source_paths(*names: str) -> list[Path]:
    """The files that no output may touch, one that was redirected to standard input included."""
    paths = [
        Path("/dev/stdin" if name == STANDARD_STREAM else name) for name in names if name and not is_url(name)
    ]
    return [file for path in paths for file in files_of(path)]


def refuse_non_files(name: str) -> None:
    if not name:
        raise BadArgument("the source's name is empty")
    if is_url(name):  # the rest of it is left out, since it can hold a password
        hint = "`rdbtool backup` fetches a server's data; a log is read from its data directory."
        raise BadArgument(f"a {name.partition(':')[0]}:// address is not a file", hint=hint)
