"""Plans how to take back the chosen writes of a window."""

import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap
from pathlib import Path

from aoftool.choices import OnConflict
from aoftool.recovery.conflict import Conflict
from aoftool.recovery.revert.share import InShare, revert_share
from aoftool.recovery.revert.window import Window
from aoftool.recovery.swaps.swap_file import Swap, planned_swaps
from rdbkit.aof._scan import Verb
from rdbkit.aof.log import Place
from rdbkit.errors import Refused
from rdbkit.kernels._filter import KeyFilter
from rdbkit.protocol.reach import DEFINITIONS, SWEEPS, KeyName
from rdbtool.logs.replay.result import Replayed
from rdbtool.logs.replay.run import replayed_by
from rdbtool.logs.replay.settings import Settings
from rdbtool.logs.stretch import Stretch
from rdbtool.logs.writes import Write, writes_after

_NO_CHECKSUM = bytes(8)


@dataclass
class Reversal:
    window: Window
    result: Replayed[InShare]

    def swaps(self) -> Iterator[Swap]:
        return planned_swaps(path for each in self.result.values for path in each.plans)

    @property
    def conflicts(self) -> list[Conflict]:
        return sorted(
            (each for share in self.result.values for each in share.conflicts), key=lambda c: c.rank
        )

    @property
    def writes(self) -> Counter[str]:
        return sum((each.writes for each in self.result.values), Counter())

    def tied_to(self, staying: Collection[KeyName]) -> dict[KeyName, str]:
        found = (each.moves.tied_to(staying) for each in self.result.values)
        return {name: reason for each in found for name, reason in each.items()}

    def partly_reverted(self, conflicts: Iterable[Conflict]) -> list[Place]:
        """Returns the transactions, and the commands with several keys, that only partly go back."""
        window, shares = self.window, self.result.values
        staying = {(each.db, each.key) for each in conflicts if each.outcome == "kept-new"}
        taken = set[Place]().union(*(each.taken_units for each in shares))
        passed, changing = set[Place]().union(*(each.passed_units for each in shares)), set[Place]()
        if not (taken and (window.keys or window.commands or staying)):
            return []
        for write in _writes_in(window):
            if (unit := Place(write.place.part, write.unit)) in taken:
                is_chosen = window.chooses(write)
                goes = [
                    is_chosen and window.keys.has_name(*each) and each not in staying
                    for each in write.written
                ]
                changing.update([unit] if any(goes or [is_chosen]) else ())
                passed.update(() if all(goes or [is_chosen]) else [unit])
        return sorted(changing & passed)

    def absent_commands(self) -> list[bytes]:
        """Returns the chosen names that no command of the window has."""
        window = self.window
        logged = [(verb.name, verb.signature.name if verb.signature else "") for verb in _verbs(window)]
        alone = {name: replace(window, commands=frozenset([name])) for name in sorted(window.commands)}
        return [name for name, each in alone.items() if not any(starmap(each.chooses_names, logged))]

    def has_lost_definitions(self) -> bool:
        """Says whether a chosen write changed a function library or Search's definitions."""
        if any(each.has_lost_definitions for each in self.result.values):
            return True
        names = {
            name for name in _chosen_names(self.window) if name.startswith("function|") or name in DEFINITIONS
        }
        if self.window.keys.narrows or not names:
            return False
        return any(write.name in names for write in _writes_in(self.window))


@contextmanager
def reversal(
    window: Window, policy: OnConflict, settings: Settings, *, keeps_keys: bool
) -> Iterator[Reversal]:
    """With `keeps_keys`, the result is the whole dataset with the writes taken back."""
    settings = replace(settings, selection=KeyFilter() if keeps_keys else window.keys)
    touches_all = not SWEEPS.isdisjoint(_chosen_names(window))
    with tempfile.TemporaryDirectory(prefix=".rdbkit-", dir=settings.scratch) as folder:
        task, stretch = (
            partial(revert_share, window, policy, Path(folder)),
            Stretch(window.log, window.log.end),
        )
        with replayed_by(task, stretch, settings, touches_all=touches_all, keeps_keys=keeps_keys) as result:
            yield Reversal(window, result)


def refuse_imports(window: Window) -> None:
    """A node that imports whole slots logs their keys as ordinary writes, which a revert would delete."""
    if not any(
        verb.signature and verb.signature.name in ("restore", "cluster|syncslots") for verb in _verbs(window)
    ):
        return
    for part in window.parts:
        scanner = window.log.commands(part)
        scanner.end = window.start.offset if part == window.start.part else 0
        scanner.skip_all()
        scanner.end = min(window.stop, Place(part, window.log.parts[part].survey.end)).offset
        for argv in scanner:
            name = scanner.verb.signature and scanner.verb.signature.name
            is_import = name == "restore" and len(argv) > 3 and argv[3].endswith(_NO_CHECKSUM)
            if is_import or name == "cluster|syncslots":
                raise Refused(
                    f"slots moved to this node at {window.log.position(Place(part, scanner.start))}",
                    hint="Its keys would count as new, and be deleted. Leave them out of the selection.",
                    remedy="insist",
                )


def _verbs(window: Window) -> Iterator[Verb]:
    """Yields every verb that the window can have."""
    return window.log.verbs_before(window.stop, window.parts)


def _chosen_names(window: Window) -> set[str]:
    named = ((verb.name, verb.signature.name) for verb in _verbs(window) if verb.signature)
    return {usual for logged, usual in named if window.chooses_names(logged, usual)}


def _writes_in(window: Window) -> Iterator[Write]:
    return writes_after(window.log, window.start, 0, window.stop)
