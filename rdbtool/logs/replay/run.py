"""Replays a stretch of an AOF."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rdbkit.rdb.module_builds import EVERY_MODULE, usual_version
from rdbkit.rdb.read.compatibility import missing_features, newer_version_note
from rdbkit.rdb.targets import LOSSLESS, TARGETS, Target
from rdbkit.scratch import scratch_file
from rdbtool.common.machine import memory_limited, process_bytes
from rdbtool.common.notices import inform, notify
from rdbtool.common.units import size_text
from rdbtool.logs.replay.budget import Budget, TooLarge
from rdbtool.logs.replay.real_server import RealServer
from rdbtool.logs.replay.result import Replayed
from rdbtool.logs.replay.settings import Settings
from rdbtool.logs.replay.shares import Shares
from rdbtool.logs.replay.workers import Value, Workers
from rdbtool.logs.stretch import Stretch
from rdbtool.logs.targets import likely_producers
from server.dataset import Replay

_NEGLIGIBLE_BYTES = 64 << 20
_VERSIONED_MODULES = ("ReJSON-RL", "TSDB-TYPE")


@contextmanager
def replayed_stretch(stretch: Stretch, settings: Settings) -> Iterator[Replayed[None]]:
    with replayed_by(
        lambda replay: replay.run_to(stretch.stop), stretch, settings, has_history=False
    ) as result:
        yield result


@contextmanager
def replayed_by(
    task: Callable[[Replay], Value],
    stretch: Stretch,
    settings: Settings,
    *,
    has_history: bool = True,
    touches_all: bool = False,
    keeps_keys: bool = True,
    is_rough: bool = False,
) -> Iterator[Replayed[Value]]:
    """Calls `task` with the replay of each share, perhaps in another process.

    The untouched keys of the result are as the stretch leaves them, so a task that changes the effect of a
    flush or a swap needs `touches_all`. Only a result that `keeps_keys` can write an RDB. A replay that
    `is_rough` starts no server.
    """
    log, budget = stretch.log, Budget.of(settings.max_memory)
    if log.base_facts is not None and log.base_facts.is_newer:
        inform(newer_version_note(log.base_facts))
    if (damaged := log.first_damage()) and damaged[0] < stretch.stop:
        raise damaged[1]
    with ExitStack() as stack:
        spill, *files = (
            stack.enter_context(scratch_file(settings.scratch)) for _ in range(1 + budget.workers)
        )
        shares = Shares(
            stretch,
            settings,
            budget,
            spill,
            has_history=has_history,
            touches_all=touches_all,
            is_rough=is_rough,
        )
        if not settings.selection:
            shares.check_space(settings.scratch)
        _fill(shares, budget)
        targets = (
            [(each, _modules_for(each, shares)) for each in _targets(shares, settings)] if keeps_keys else []
        )
        with ExitStack() as serving:
            server = None
            if settings.server is not None and not is_rough:
                folder = serving.enter_context(
                    tempfile.TemporaryDirectory(prefix=".rdbkit-", dir=settings.scratch)
                )
                server = RealServer(settings, Path(folder), shares.routes.foreign_verbs, budget.spare)
            workers = Workers(
                shares,
                task,
                budget,
                files,
                targets,
                server,
                settings.clock_ms,
                settings.script_seconds,
                is_rough,
            )
            outcomes = workers.run()
        spill.truncate(0)
        yield Replayed(shares, outcomes, files, targets, settings)


def _fill(shares: Shares, budget: Budget) -> None:
    """The names that commands list together are all in memory, and can raise the budget."""
    before, what = process_bytes(), "finding the keys that depend on each other"
    try:
        with memory_limited(budget.spare):
            shares.fill()
    except MemoryError:
        raise TooLarge(what, budget.spare) from None
    if (grown := process_bytes() - before) > max(budget.total, _NEGLIGIBLE_BYTES):
        notify(f"The replay took {size_text(grown)}, over its budget, for {what}.")


def _targets(shares: Shares, settings: Settings) -> list[Target]:
    """Lists the servers that the result can be written for, the best first."""
    likely, facts = likely_producers(shares.log), shares.base_facts
    if settings.is_lossless:
        likely = [
            LOSSLESS,
            *(each for each in likely if each.version > LOSSLESS.version),
            TARGETS["valkey-9.2"],
        ]
    candidates = list(dict.fromkeys([*likely, LOSSLESS]))
    return [
        each for each in candidates if facts is None or not any(missing_features(facts, each))
    ] or candidates


def _modules_for(target: Target, shares: Shares) -> list[str]:
    """The AOF's server has every module, but a scratch server may write newer encodings than it loads."""
    used = shares.base_facts.modules if shares.base_facts else {}
    newest = {
        name: max(usual_version(target, name), used[name].version if name in used else 0)
        for name in _VERSIONED_MODULES
    }
    lacking = LOSSLESS.modules - target.modules - used.keys()
    return [
        EVERY_MODULE,
        *(f"{name}:{version}" for name, version in newest.items()),
        *(f"{name}:none" for name in lacking),
    ]
