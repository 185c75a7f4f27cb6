"""Checks that the files of a set belong together, and joins their records as one RDB of Dragonfly."""

import io
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

from rdbkit.errors import Damaged, Error, WrongFormat
from rdbkit.io.inputs import Chunks, Input, OnProgress, joint_progress
from rdbkit.rdb.dialects import DRAGONFLY, DRAGONFLY_SHARD, HEADER_BYTES
from rdbkit.rdb.dragonfly.flatten import plain_records
from rdbkit.rdb.dragonfly.names import files_of_set, shard_path
from rdbkit.rdb.grammar._cursor import Cursor
from rdbkit.rdb.grammar._pack import pack_strings
from rdbkit.rdb.grammar._visitor import Visitor
from rdbkit.rdb.grammar._walk import Walker
from rdbkit.rdb.read.diagnosis import parse_header
from rdbkit.rdb.read.facts import Facts, Rendering
from rdbkit.rdb.read.reader import SHARD_FIELDS, Reader
from rdbkit.text import counted, printable

_VERSION = DRAGONFLY.versions[0]
_OBSTACLE = "Dragonfly's .dfs files, which `rdbtool convert` turns into an RDB"
_WHOLE_SET = "Each shard has its own keys, so fetch all the files of one snapshot."
_SET_FIELDS = tuple(b"\xfa" + pack_strings([name]) for name in SHARD_FIELDS)
_MOST_SECONDS_APART = 60  # Dragonfly begins all the files of a snapshot at once.


class _Part(NamedTuple):
    source: Input
    facts: Facts  # These are of the aux fields at the start.
    aux_records: list[bytes]  # These leave out the fields that describe the set.
    start: int  # The other records begin here.


@contextmanager
def open_set(summary_path: Path, name: str, on_progress: OnProgress | None = None) -> Iterator[Reader]:
    """All files are opened first, so that a save that replaces them meanwhile cannot mix two snapshots."""
    if not summary_path.exists():
        raise Damaged(f"the set has no {summary_path.name}", path=name, hint=_WHOLE_SET)
    report = joint_progress(on_progress)
    with ExitStack() as stack:
        *paths, _ = files_of_set(summary_path)
        *shards, summary = (
            _part(
                Input(
                    stack.enter_context(path.open("rb")), str(path), on_progress and partial(report, number)
                )
            )
            for number, path in enumerate([*paths, summary_path])
        )
        is_counted = _check_count(summary, summary_path, paths, name)
        for number, shard in enumerate(shards):
            _check_kinship(summary, shard, number)
        chunks = stack.enter_context(closing(_joined(summary, shards)))
        facts = Facts(DRAGONFLY, _VERSION, aux=summary.facts.aux)
        rendering = Rendering("dfs", facts.own_target, facts.producer, lambda *_: [_OBSTACLE], is_counted)
        yield Reader(Input(cast(io.BufferedIOBase, Chunks(chunks)), name), rendering=rendering)


def _part(source: Input) -> _Part:
    facts, records = Facts(DRAGONFLY_SHARD, _VERSION), []
    try:
        if source.size is None or parse_header(source.head, source.tail())[1] != _VERSION:
            raise WrongFormat("this has the name of a .dfs file, but is not one that Dragonfly wrote")
        cursor = Cursor.over_stream(source.section(HEADER_BYTES), size=source.size, offset=HEADER_BYTES)
        walker = Walker(cursor, DRAGONFLY_SHARD, facts, Visitor())
        while cursor.peek(1) == b"\xfa":
            start = cursor.offset
            walker.advance(1)
            record = source.section(start).read(cursor.offset - start) or b""
            if not record.startswith(_SET_FIELDS):
                records.append(record)
    except Error as error:
        error.path = source.name
        raise
    return _Part(source, facts, records, cursor.offset)


def _check_count(summary: _Part, summary_path: Path, paths: list[Path], name: str) -> bool:
    """Returns whether the summary gives the number of shards, which early releases leave out."""
    stated = summary.facts.aux.get(b"shard-count")
    if stated is not None and not (stated.isdigit() and 0 < int(stated) <= 10_000):
        raise Damaged(f"the number of shards is {printable(stated)}", path=summary.source.name)
    expected = [shard_path(summary_path, number) for number in range(int(stated or len(paths) or 1))]
    if missing := [path.name for path in expected if path not in paths]:
        others = f" and {counted(len(missing) - 1, 'other')}" if missing[1:] else ""
        raise Damaged(f"the set lacks the shard file {missing[0]}{others}", path=name, hint=_WHOLE_SET)
    if len(paths) > len(expected):
        cause = f"the summary counts {counted(len(expected), 'shard')}, but there is also {paths[-1].name}"
        raise Damaged(cause, path=name, hint="If that file is left from an earlier snapshot, move it away.")
    return stated is not None


def _check_kinship(summary: _Part, shard: _Part, number: int) -> None:
    own, theirs = shard.facts.aux, summary.facts.aux
    seconds_apart = abs((shard.facts.created_at_ms or 0) - (summary.facts.created_at_ms or 0)) // 1000
    if b"shard-count" in own:
        cause = "the file is a summary, but is named as a shard"
    elif (stated := own.get(b"shard-id", b"%d" % number)) != b"%d" % number:
        cause = f"the file is named as shard {number}, but it holds shard {printable(stated)}"
    elif any(own.get(field) != theirs.get(field) for field in (b"snapshot-id", b"df-ver")) or (
        b"snapshot-id" not in own and seconds_apart > _MOST_SECONDS_APART
    ):
        cause = "the shard is of another snapshot than its summary"
    else:
        return
    raise Damaged(cause, path=shard.source.name, hint=_WHOLE_SET)


def _joined(summary: _Part, shards: list[_Part]) -> Generator[bytes, None, None]:
    """Takes the aux fields of the summary, which has every search index. Like them, it has no checksum."""
    yield (
        DRAGONFLY.header(_VERSION)
        + b"\xfa"
        + pack_strings([b"df-ver", summary.facts.aux.get(b"df-ver", b"")])
    )
    yield from summary.aux_records
    for part in (summary, *shards):
        yield from plain_records(part.source, part.start)
    yield b"\xff" + bytes(8)
