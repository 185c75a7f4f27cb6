"""Loads the server's own files, and warns about any problems in them."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rdbkit.aof.flaws import LogDamage
from rdbkit.aof.log import Log, open_parts
from rdbkit.aof.manifest import Manifest
from rdbkit.aof.vocabulary import UnknownCommand, Vocabulary
from rdbkit.aof.writer import cut_tail
from rdbkit.errors import Unsupported
from rdbkit.io.inputs import open_input
from rdbkit.rdb.losses import Ledger
from rdbkit.rdb.read.facts import Facts
from rdbkit.rdb.read.reader import Reader
from rdbkit.text import counted
from server.core.engine import Engine
from server.dataset import Dataset, Replay
from server.persistence.bookmarks import Bookmark, bookmark_of_dump
from server.process import log


class Tail(NamedTuple):
    """A tail is the end of a file, from `offset` on, that was not loaded."""

    path: Path
    offset: int
    kind: str


def load_dump(engine: Engine, path: Path) -> tuple[int, Bookmark | None]:
    """Returns how many keys had expired, and where the dump ends in a replication stream."""
    with open_input(path) as source:
        expired = (dataset := Dataset(engine)).load(reader := Reader(source))
    _refuse_required_metadata(reader.facts, path)
    _report_losses(dataset.ledger)
    return expired, bookmark_of_dump(reader.facts.aux)


def load_log(engine: Engine, paths: Sequence[Path], manifest: Manifest) -> Tail | None:
    tail = None
    with open_parts(paths, Vocabulary()) as parts:
        replay = Replay(Log(parts, str(paths[0]), manifest), engine)
        try:
            replay.run_to(replay.log.end)
        except LogDamage as damage:
            if not damage.flaw.is_left_by_a_crash:
                raise
            tail = Tail(Path(str(damage.path)), damage.offset or 0, damage.flaw.words)
        except UnknownCommand as error:
            error.hint = "`aoftool replay` can skip the command or map it to another, and then write a dump."
            raise
        if facts := replay.log.base_facts:
            _refuse_required_metadata(facts, paths[0])
    _report_losses(replay.ledger)
    for place, _, _, message in replay.failures[:1]:
        failed, position = counted(replay.failure_count, "command"), replay.log.position(place)
        log.warning(
            "%s of the AOF failed, and changed nothing. The first, at %s: %s", failed, position, message
        )
    return tail


def _refuse_required_metadata(facts: Facts, path: Path) -> None:
    """Like Redis, the server drops only the metadata that its module has marked as safe to skip."""
    for name, use in facts.modules.items():
        if use.annotated_keys and use.required:
            hint = f"`rdbtool convert --drop-module {name}` writes the keys without it."
            raise Unsupported(
                f"module {name} has metadata on keys, which would be lost", path=str(path), hint=hint
            )


def _report_losses(ledger: Ledger) -> None:
    for loss in ledger.losses:
        log.warning("Not kept: %s", loss)


def cut(tail: Tail) -> None:
    side = tail.path.with_name(f"{tail.path.name}.cut-{tail.offset}-{time.time_ns() // 1_000_000}")
    with open_input(tail.path) as source:
        cut_tail(tail.path, tail.offset, source, side)
    log.warning(
        "%s ended in %s, and was cut at offset %d. The rest is in %s.",
        tail.path,
        tail.kind,
        tail.offset,
        side,
    )
