"""A log as a source: it is replayed, and its dataset is read from a temporary RDB like any other."""

import gc
import io
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from rdbkit.aof.archive.index import FILE_NAME
from rdbkit.aof.archive.reading import Archive
from rdbkit.aof.locate import PART_NAME
from rdbkit.aof.log import Log, Place, one_part_only, open_log, single_file
from rdbkit.aof.vocabulary import UnknownCommand, Vocabulary
from rdbkit.inputs import Input, OnProgress
from rdbkit.rdb.compatibility import obstacles
from rdbkit.rdb.facts import Rendering
from rdbkit.rdb.reader import Reader
from rdbkit.rdb.targets import LOSSLESS, TARGETS, Target
from rdbkit.text import counted
from rdbtool.log_times import part_at, place_after
from rdbtool.notices import notify
from rdbtool.sources import STANDARD_STREAM, open_file, refuse_non_files
from rdbtool.units import now_ms

if TYPE_CHECKING:  # the server's core takes longer to import than most logs take to scan
    from server.persistence.replay import Replay

# One moment for all of a run's replays, so that what depends on the clock comes out the same in each.
_started_ms = cache(now_ms)


class ReplayedLog(Reader):
    log: Log


@contextmanager
def open_named_log(name: str, vocabulary: Vocabulary | None, on_progress: OnProgress | None) -> Iterator[Log]:
    refuse_non_files(name)
    vocabulary = vocabulary or Vocabulary()
    with ExitStack() as stack:
        if name == STANDARD_STREAM:
            opening = single_file(stack.enter_context(open_file(name, on_progress)), vocabulary)
        else:
            opening = open_log(Path(name), vocabulary, on_progress)
        log = stack.enter_context(opening)
        _warn_of_lone_part(log)
        yield log


@contextmanager
def log_or_its_base(source: Input, manifest: Path | None) -> Iterator[Reader]:
    """A base with no commands after it is a dump, even where a manifest names it."""
    with single_file(source, Vocabulary()) as log:
        (part,) = log.parts
        if part.facts is not None and part.facts.size == part.size:
            if manifest is not None:
                notify(f"{source.name} is only the base of a log. For the later writes too, name {manifest}.")
            yield Reader(part.source.reopened())
        elif manifest is not None:
            raise one_part_only(Path(source.name), manifest)
        else:
            _warn_of_lone_part(log)
            with replayed(log) as reader:
                yield reader


def _warn_of_lone_part(log: Log) -> None:
    if FILE_NAME.fullmatch(Path(log.name).name):
        notify(f"{log.name} is only one segment of an archive. For all of the data, name its directory.")
    if log.manifest is None and PART_NAME.fullmatch(log.parts[0].name):
        notify(f"{log.name} is named like one part of a multi-part log, but no manifest beside it names it.")


@contextmanager
def replayed(log: Log, until_ms: int | None = None) -> Iterator[Reader]:
    log = log.window(last := part_at(log, until_ms), last)
    replay = begin_replay(log)
    try:
        replay.run_to(log.end if until_ms is None else place_after(log, until_ms))
    except UnknownCommand as error:
        error.hint = "`aoftool replay` can skip it or take it for another, and makes a dump of the rest."
        raise
    for message in (*replay_warnings(replay), *(f"Not kept: {loss}" for loss in replay.ledger.losses)):
        notify(message)
    with dataset_of(replay) as reader:
        for db in replay.engine.databases:
            db.detach()
        yield reader


def begin_replay(log: Log) -> "Replay":
    from server.core.engine import Engine
    from server.persistence.replay import Replay

    gc.set_threshold(5000, 1 << 30, 1 << 30)  # a full collection would walk every key, and find nothing
    engine = Engine()
    engine.shared.now_ms = _started_ms()
    return Replay(engine, log, adds_databases=True)


def replay_warnings(replay: "Replay") -> Iterator[str]:
    log = replay.log
    for place, _, _, message in replay.failures[:1]:
        failed, position = counted(replay.failure_count, "command"), log.position(place)
        yield f"{failed} failed and changed nothing, as in a server; the first, at {position}: {message}"
    for index in range(len(log.parts)):
        if stray := log.stray_in(index):
            position = log.position(Place(index, stray[0]))
            yield f"The {stray[1].name.decode()} at {position} is out of turn: a transaction is not whole."


@contextmanager
def dataset_of(
    replay: "Replay", *, lossless: bool = False, directory: Path | None = None
) -> Iterator[Reader]:
    """Unless `lossless`, it has no more bookkeeping than the server that wrote the log would have kept."""
    log = replay.log
    with tempfile.TemporaryFile(dir=directory) as file:
        target = write_dataset(replay, file, lossless=lossless)
        file.seek(-8, io.SEEK_END)
        file.write(bytes(8))  # it vouches for nothing in the log
        file.seek(0)
        target, producer = TARGETS[target.name], log.base_facts.producer if log.base_facts else None
        rendering = Rendering("aof", target, producer, partial(_obstacles, log, target))
        reader = ReplayedLog(Input(file, log.name), rendering=rendering)
        reader.log = log
        yield reader


def write_dataset(replay: "Replay", file: BinaryIO, *, lossless: bool = False) -> Target:
    from server.persistence.snapshot import write_for_first

    targets = [LOSSLESS] if lossless else [*_likely_producers(replay.log), LOSSLESS]
    return write_for_first(
        replay.engine, file, targets, created_at_ms=replay.time_ms, has_idle_times=replay.has_idle_times
    )


def _likely_producers(log: Log) -> list[Target]:
    """A server can be upgraded after it has written the base, and only an RDB base names it at all."""
    oldest = log.base_facts.own_target if log.base_facts else _oldest_by_traces(log)
    later = [each for each in TARGETS.values() if each.version > oldest.version]
    found = [oldest, *sorted(later, key=lambda each: each.family != oldest.family)]
    return [each for each in found if each.has_functions or not _needs_redis_7(log)]


def _oldest_by_traces(log: Log) -> Target:
    """Only Redis 8 has offsets in its manifest, and besides it only Valkey 9 has HSETEX."""
    uses_hsetex = any(b"HSETEX" in part.survey.totals.verbs for part in log.parts)
    is_valkeys = uses_hsetex and log.manifest is not None and not log.manifest.has_offsets
    return TARGETS["valkey-9.0" if is_valkeys else "redis-6.2"]


def _needs_redis_7(log: Log) -> bool:
    if isinstance(log, Archive):  # no server loads that as it is
        return False
    totals = (part.survey.totals for part in log.parts)
    return log.manifest is not None or any(each.seals or each.stamps for each in totals)


def _obstacles(log: Log, producer: Target, target: Target) -> list[str]:
    found = obstacles(log.base_facts, target) if log.base_facts else []
    if not target.has_functions and _needs_redis_7(log):
        found.append("a manifest or annotations")
    if not found and not target.reads_version(producer.dialect, producer.version):
        found.append(f"commands of {producer.name}")
    return found
