"""Takes back the chosen writes among the keys of one share."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from aoftool.choices import OnConflict
from aoftool.recovery.conflict import Conflict
from aoftool.recovery.revert.moves import Moves
from aoftool.recovery.revert.walk import Walk
from aoftool.recovery.revert.window import Window
from aoftool.recovery.swaps.changer import changing
from rdbkit.aof.log import Place
from rdbtool.logs.writes import writes_after
from server.dataset import Replay


class InShare(NamedTuple):
    plans: list[Path]
    conflicts: list[Conflict]
    writes: Counter[str]  # A command counts once for each of its chosen keys.
    taken_units: set[Place]  # These are the transactions and commands with several keys that were chosen.
    passed_units: set[Place]  # These have a key of another type than was asked for.
    has_lost_definitions: bool
    moves: Moves


def revert_share(window: Window, policy: OnConflict, folder: Path, replay: Replay) -> InShare:
    log, walk = replay.log, Walk(window, policy, replay)
    replay.run_to(window.start)
    definitions = replay.module_data
    for part in range(window.start.part, len(log.parts)):
        if part > window.start.part and log.parts[part].replaces_all:
            walk.cross_gap(part)
        for write in writes_after(log, max(window.start, Place(part, 0)), replay.now_ms, Place(part + 1, 0)):
            if not (walk.changed or write.place < window.stop):
                break
            walk.take(write)
    replay.run_to(log.end)
    with changing(replay, folder) as changer:
        for name, source in walk.settle().items():
            changer.put(name, source)
    conflicts = [*(changer.loose_ends() | walk.conflicts).values()]
    has_lost = walk.has_flush and definitions != replay.module_data
    return InShare(
        changer.plans, conflicts, walk.writes, walk.taken_units, walk.passed_units, has_lost, walk.moves
    )
