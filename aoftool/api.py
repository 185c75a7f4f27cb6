"""Reads and replays AOFs from Python. docs/reference/library.md describes the names in `__all__`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from aoftool.choices import Format
from aoftool.dump._lines import Printer
from aoftool.dump.run import left_out, scanners_of
from aoftool.recovery.output import dataset_for, settings_for, write_rdb_of
from aoftool.recovery.replay import recovered
from aoftool.recovery.report import Reached, doubt_about_target, warnings_about
from rdbkit.aof.log import Log
from rdbkit.errors import BadArgument
from rdbkit.kernels._buffer import Sink
from rdbkit.protocol.signatures import table_name
from rdbkit.text import printable
from rdbtool.api.arguments import (
    Edits,
    Filter,
    Moment,
    Names,
    Texts,
    bytes_of,
    choice,
    each_of,
    key_filter,
    moment_ms,
    plan_of,
    unless,
)
from rdbtool.api.endpoints import AnySource, Location, Server, destination_of, name_and_options, rdb_outputs
from rdbtool.common.notices import notify
from rdbtool.convert.choices import OnExisting
from rdbtool.convert.report import Conversion
from rdbtool.convert.run import Plan
from rdbtool.load.run import Loaded, load_into, receiver_at
from rdbtool.logs.replay.result import Replayed
from rdbtool.logs.replay.settings import USUAL_MAX_MEMORY, Settings
from rdbtool.sources.named_logs import open_named_log

__all__ = [
    "Command",
    "LoadedReplay",
    "LogFile",
    "Reached",
    "WrittenReplay",
    "open_log",
    "replay",
    "replay_into",
]


class Command(NamedTuple):
    """Has the fields of a line of `aoftool dump --format jsonl`."""

    position: str
    db: int
    time_ms: int | None
    argv: list[bytes]

    @property
    def name(self) -> str:
        """An AOF keeps the letter case that the client sent, but this is in upper case."""
        return printable(self.argv[0].upper())


class LogFile:
    """Iterates over an AOF's commands. The keys of a base that is an RDB are not among them."""

    def __init__(self, log: Log) -> None:
        self._log = log

    def __iter__(self) -> Iterator[Command]:
        return self.commands()

    def commands(
        self,
        *,
        names: Texts | None = None,
        only: Filter | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> Iterator[Command]:
        """Each call starts at the beginning. Damage is raised after the commands that precede it."""
        only, since_ms, until_ms = only or Filter(), moment_ms(since), moment_ms(until)
        if only.types is not None:
            raise BadArgument("commands cannot be chosen by the types of their keys")
        if since_ms is not None and until_ms is not None and since_ms > until_ms:
            raise BadArgument("since is later than until")
        wanted = _command_names(names)
        if only.dbs == () or (names is not None and not wanted):
            return
        selection = key_filter(replace(only, dbs=None))
        chooser = Printer(Sink(len), Format.TEXT, selection, wanted, each_of(only.dbs), since_ms, until_ms)
        for scanner, file in scanners_of(self._log, (since_ms, until_ms)):
            shown = printable(file)
            for at in chooser.admitted(scanner, file):
                yield Command(f"{shown}:{at.start}", at.db, None if at.time_ms < 0 else at.time_ms, at.argv())
        for note in left_out(chooser):
            notify(note)


@contextmanager
def open_log(source: AnySource) -> Iterator[LogFile]:
    """Opens an AOF's file, manifest or directory, a data directory, an archive, a tar or a binary file."""
    name, options = name_and_options(source)
    if options.peek("--as-of") is not None:
        raise BadArgument("as_of has no effect on a log's commands", hint="Give `commands` an `until`.")
    with open_named_log(name, options, None, as_dataset=False) as log:
        yield LogFile(log)


@dataclass(frozen=True)
class WrittenReplay:
    reached: Reached
    written: Conversion


@dataclass(frozen=True)
class LoadedReplay:
    reached: Reached
    loaded: Loaded


def replay(
    source: AnySource,
    output: Location,
    *,
    until: Moment | None = None,
    before: str | None = None,
    skip: Names = (),
    skip_commands: Texts = (),
    target: str | None = None,
    modules: Names = (),
    only: Filter | None = None,
    edits: Edits | None = None,
    allow_loss: bool = False,
    overwrite: bool = False,
) -> WrittenReplay:
    """Replays an AOF into an RDB. `before` and `skip` take the positions of commands."""
    plan = plan_of(only, edits, target, modules, allow_loss)
    path = os.fspath(output) if isinstance(output, str | os.PathLike) else None
    with (
        rdb_outputs([output], [source], overwrite=overwrite) as (file,),
        _replayed(source, plan, path or "-", until, before, skip, skip_commands) as result,
    ):
        converted = write_rdb_of(result, plan, file)
    if doubt := doubt_about_target(result, plan, converted.target):
        notify(doubt, "target")
    return WrittenReplay(Reached.by(result), Conversion.of(converted, [result.log.name], [path], None))


def replay_into(
    source: AnySource,
    to: str | Server,
    *,
    until: Moment | None = None,
    before: str | None = None,
    skip: Names = (),
    skip_commands: Texts = (),
    on_conflict: Literal["fail", "skip", "replace"] = "fail",
    target: str | None = None,
    modules: Names = (),
    only: Filter | None = None,
    edits: Edits | None = None,
    allow_loss: bool = False,
    dry_run: bool = False,
) -> LoadedReplay:
    """Replays an AOF into a running server or cluster. A key that is refused or evicted raises Finding."""
    plan, policy = (
        plan_of(only, edits, target, modules, allow_loss),
        choice(OnExisting, on_conflict, "on_conflict"),
    )
    with (
        receiver_at(destination_of(to), plan.target) as receiver,
        _replayed(source, plan, None, until, before, skip, skip_commands) as result,
        dataset_for(result, plan, receiver.target) as (reader, plan),
    ):
        load, problem = load_into(receiver, reader, plan, policy, None, dry_run=dry_run)
    for warning in (loaded := load.report(dry_run=dry_run)).warnings:
        notify(warning)
    return unless(problem, LoadedReplay(Reached.by(result), loaded))


@contextmanager
def _replayed(
    source: AnySource,
    plan: Plan,
    output_name: str | None,
    until: Moment | None,
    before: str | None,
    skip: Names,
    skip_commands: Texts,
) -> Iterator[Replayed[None]]:
    """The warnings come before anything is written, so a program that makes errors of them gets no output."""
    name, options = name_and_options(source)
    if (until_ms := options.peek("--as-of")) is None:
        options.offer("--until", until_ms := moment_ms(until))
    elif until is not None:
        raise BadArgument("the source's as_of cannot go with until")
    options.offer("--skip-command", _command_names(skip_commands))
    max_memory = options.peek("--max-memory") or USUAL_MAX_MEMORY
    settings = Settings(max_memory, options.peek("--server"), options.peek("--config"))
    settings = settings_for(settings, plan, output_name)
    with (
        open_named_log(name, options, None, as_dataset=True, joins_shards=not (before or skip)) as log,
        recovered(log, settings, until_ms=until_ms, before=before, skips=each_of(skip)) as (result, warnings),
    ):
        for warning in (*warnings, *warnings_about(result)):
            notify(warning)
        yield result


def _command_names(given: Texts | None) -> list[bytes]:
    return [*map(table_name, bytes_of(given))]
