"""Records a plan in the rollback file, applies it, and plans again for the keys that have moved on."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

from aoftool.recovery.conflict import Conflict
from aoftool.recovery.swaps.live_server import (
    LiveServer,
    live_server,
    require_any_of,
    require_kinship,
    some_names_in,
)
from aoftool.recovery.swaps.swap_file import Swap, made_swaps, rollback_file
from aoftool.recovery.swaps.swapper import BUSY, DIFFERS, SWAPPED, WAS_SO, Swapper
from rdbkit.aof.log import Log
from rdbkit.errors import Error
from rdbkit.protocol.reach import KeyName
from rdbkit.rdb.targets import Target
from rdbkit.text import quoted
from rdbtool.live.servers import Server
from rdbtool.logs.replay.settings import Settings

Plan = Callable[[], Iterator[Swap]]  # Each call reads the swaps from the first.

_ROUNDS = 4
_SAMPLED = 200


@dataclass
class Applied:
    swapped: int = 0
    unchanged: int = 0  # These keys had the wanted value already.
    left: dict[KeyName, str] = field(default_factory=dict)  # Each of these has the reason.
    rollback: Path | None = None

    def conflicts_with(self, planned: Iterable[Conflict]) -> list[Conflict]:
        """Returns the conflicts that the AOF showed, and those that the server did."""
        found = {(each.db, each.key, each.kind): each for each in planned}
        for (db, key), reason in self.left.items():
            conflict = found.setdefault((db, key, Conflict(db, key).kind), Conflict(db, key))
            conflict.outcome, conflict.problem = "kept-new", reason
        return [*found.values()]


@contextmanager
def server_of(
    log: Log, server: Server, target: Target | None, settings: Settings, *, is_trusted: bool
) -> Iterator[LiveServer]:
    log = log.window(len(log.parts) - 1, len(log.parts) - 1)
    names = some_names_in(log)
    with live_server(server, target, names) as live:
        if not is_trusted:
            require_kinship(live, log, names, settings)
        yield live


def reversed_plan(rollback: Path) -> Iterator[Swap]:
    return (swap.reversed() for swap in made_swaps(rollback))


def roll_back(
    path: Path, server: Server, rollback: Path, on_recorded: Callable[[], None], *, is_trusted: bool
) -> Applied:
    sample = {(each.db, each.key): bool(each.wanted.payload) for each in islice(made_swaps(path), _SAMPLED)}
    with live_server(server, None, sample) as live:
        if not is_trusted:
            require_any_of(live, {name for name, exists in sample.items() if exists})
        plan = partial(reversed_plan, path)
        return apply_plan(plan, live, rollback, on_recorded, tied_to=partial(_moved_into, plan))


def _moved_into(plan: Plan, staying: Collection[KeyName]) -> dict[KeyName, str]:
    """A rollback file records no moves. But if just one key loses what another was to get, that is one."""
    missed = {
        hash(swap.wanted.payload): swap.key
        for swap in (plan() if staying else ())
        if (swap.db, swap.key) in staying and not swap.expected.payload
    }
    losers = defaultdict[int, list[KeyName]](list)
    for swap in plan() if missed else ():
        if not swap.wanted.payload and (mark := hash(swap.expected.payload)) in missed:
            losers[mark].append((swap.db, swap.key))
    return {
        names[0]: f"its value was to move to {quoted(missed[mark])}, which stays"
        for mark, names in losers.items()
        if len(names) == 1 and names[0] not in staying
    }


def apply_plan(
    plan: Plan,
    live: LiveServer,
    rollback: Path,
    on_recorded: Callable[[], None],
    catch_up: Callable[[set[KeyName]], Plan | None] = lambda _: None,
    tied_to: Callable[[Collection[KeyName]], dict[KeyName, str]] = lambda _: {},
) -> Applied:
    """`catch_up` returns a newer plan for those keys, or None. A key that it leaves out needs no swap.

    `tied_to` returns the keys that must stay if those do, with the reasons. They are swapped back.
    """
    applied, first_plan = Applied(), plan
    if next(plan(), None) is None:
        return applied
    live.destination.wake()
    live.destination.line.is_bound = True  # A server that has restarted may have lost some swaps.
    swapper = Swapper(live.destination, in_cluster=live.in_cluster)
    with rollback_file(rollback) as file:
        for round_number in range(1, _ROUNDS + 1):
            numbers = file.record(plan())
            if applied.rollback is None:
                applied.rollback = rollback
                on_recorded()
            try:
                file.withdraw(_tally(swapper.swap_all(zip(numbers, plan(), strict=False)), applied))
            except Error as error:
                error.cause += f", after {applied.swapped:,} of the keys were changed, each whole"
                error.hint = f"{error.hint or ''} The same command can be run again.".strip()
                raise
            behind = {name for name, reason in applied.left.items() if reason in (DIFFERS, BUSY)}
            if not behind or round_number == _ROUNDS or (newer := catch_up(behind)) is None:
                break
            plan = newer
            applied.left = {name: reason for name, reason in applied.left.items() if name not in behind}
        if tied := tied_to(applied.left):

            def way_back() -> Iterator[Swap]:
                return (swap.reversed() for swap in first_plan() if (swap.db, swap.key) in tied)

            numbers, back = file.record(way_back()), Applied()
            file.withdraw(_tally(swapper.swap_all(zip(numbers, way_back(), strict=False)), back))
            applied.swapped = max(applied.swapped - back.swapped, 0)
            applied.left |= {(swap.db, swap.key): tied[swap.db, swap.key] for swap in way_back()} | back.left
    return applied


def _tally(endings: Iterable[tuple[int, Swap, str]], applied: Applied) -> Iterator[int]:
    """Yields the numbers of the swaps that were not made."""
    for number, swap, ending in endings:
        applied.swapped += ending == SWAPPED
        applied.unchanged += ending == WAS_SO
        if ending in (SWAPPED, WAS_SO):
            applied.left.pop((swap.db, swap.key), None)
        else:
            applied.left[swap.db, swap.key] = ending
        if ending != SWAPPED:
            yield number
