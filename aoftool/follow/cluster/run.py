"""One run of `aoftool follow --cluster` keeps a follower on each shard, as shards come, fail over and go."""

import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import wait

from aoftool.follow.archive_files import ANOTHER_FOLLOWER, is_a_copy, require_empty, require_same_secrecy
from aoftool.follow.cluster.gossip import Gossip
from aoftool.follow.cluster.processes import ShardProcess
from aoftool.follow.cluster.retention import drop_ended_shards
from aoftool.follow.cluster.shards import Shards
from aoftool.follow.metrics import forget, measured
from aoftool.follow.run import STOP_SIGNALS, Plan, Totals
from rdbkit.aof.archive.clusters import Roster, read_roster, write_roster
from rdbkit.aof.locate import SHARDS_NAME
from rdbkit.errors import Denied, Error, Unreachable
from rdbkit.io.durable import make_directory
from rdbkit.io.places import open_store
from rdbkit.io.stores import LocalStore, Store
from rdbtool.common.notices import notify
from rdbtool.live.servers import Server

_POLL_SECONDS = 0.05
_RESTART_SECONDS = 2
_LONGEST_PRUNING_PAUSE_SECONDS = 600


def follow_cluster(plan: Plan, tell: Callable[[str], None]) -> Totals:
    """Runs until a signal stops it."""
    make_directory(plan.directory)
    store = LocalStore(plan.directory)
    with store.lock(SHARDS_NAME, *ANOTHER_FOLLOWER):
        try:
            supervisor = _Supervisor(plan, store, _roster_in(store, plan), tell)
        except (Error, OSError):
            with measured(plan.metrics, str(plan.directory)):  # No shard is there to report the failure.
                raise
        if plan.metrics is not None:
            forget(plan.metrics, str(plan.directory))
        return supervisor.run()


def _roster_in(store: Store, plan: Plan) -> Roster:
    if store.size(SHARDS_NAME) is None:
        require_empty(store)
        return Roster(is_encrypted=bool(plan.recipients))
    if (roster := read_roster(store)).is_copy:
        raise is_a_copy(store)
    require_same_secrecy(store, roster.is_encrypted, bool(plan.recipients))
    return roster


class _Supervisor:
    def __init__(self, plan: Plan, store: LocalStore, roster: Roster, tell: Callable[[str], None]) -> None:
        self._plan, self._store, self._shards, self._tell = plan, store, Shards(roster), tell
        self._is_new, self._is_stopping = not roster.shards, False
        self._running: dict[str, ShardProcess] = {}
        self._restart_at: dict[str, float] = {}
        self._ending = set[str]()
        self._totals: list[Totals] = []
        self._uncopied = set[str]()
        self._failure: Exception | None = None
        known = [plan.server.to_node(each.host, each.port) for each in roster.shards.values()]
        self._gossip = Gossip(plan.server, known)
        try:
            self._gossip.ask_first()
        except Unreachable as error:
            if self._is_new or isinstance(error, Denied):
                raise
            notify(f"{error}. Trying the other nodes.")
        if self._is_new:
            self._take_news()
        else:
            self._gossip.nodes = None  # The named node may have left the cluster since the last run.
        self._first = set(self._shards.roster.shards)  # The failure of one of these ends the run.

    def run(self) -> Totals:
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: setattr(self, "_is_stopping", True))
        for job in (self._gossip.run, self._keep_pruning):
            threading.Thread(target=job, daemon=True).start()
        try:
            while not self._is_stopping and self._failure is None:
                self._take_news()
                self._steer()
                self._listen()
        finally:
            self._gossip.leaving.set()
            self._is_stopping = True
            for each in self._running.values():
                each.send(None)
            while self._running:
                self._listen()
        if self._failure is not None:
            raise self._failure
        totals = self._totals
        is_copied = None if self._plan.copy is None else not self._uncopied
        return Totals(
            sum(each.commands for each in totals), sum(each.bases for each in totals), None, is_copied
        )

    def _take_news(self) -> None:
        (nodes, self._gossip.nodes), before = (self._gossip.nodes, None), self._shards.roster
        if nodes is not None:
            self._shards.update(nodes, time.monotonic())
            if self._shards.roster != before:
                write_roster(self._store, self._shards.roster)
            for folder in before.shards.keys() - self._shards.roster.shards.keys():
                self._tell(f"{folder} has left the cluster.")
                self._ending.add(folder)
                if folder in self._running:
                    self._running[folder].send(None)

    def _steer(self) -> None:
        plan = self._plan
        for folder, shard in self._shards.roster.shards.items():
            if (running := self._running.get(folder)) is None:
                if time.monotonic() >= self._restart_at.get(folder, 0):
                    self._start(folder, plan.server.to_node(shard.host, shard.port))
            elif running.server.node != (shard.host, shard.port):
                running.send(server := plan.server.to_node(shard.host, shard.port))
                self._tell(f"{folder} has a new master, {server.name}.")
        for folder in self._ending - self._running.keys():
            self._ending.remove(folder)
            if plan.metrics is not None:
                with suppress(OSError):  # The other shards' followers report a file that cannot be written.
                    forget(plan.metrics, str(plan.directory / folder))

    def _start(self, folder: str, server: Server) -> None:
        plan = self._plan
        own = replace(
            plan,
            server=server,
            directory=plan.directory / folder,
            copy=plan.copy and open_store(plan.copy.locate(folder)),
            resyncs=plan.resyncs and folder in self._first,
            is_shard=True,
            cluster_copy=plan.copy,
            refuses_wrong_copy=folder in self._first,
        )
        self._running[folder] = ShardProcess(own)

    def _listen(self) -> None:
        ready = wait([each.pipe for each in self._running.values()], _POLL_SECONDS)
        for folder, process in [*self._running.items()]:
            if process.pipe in ready:
                process.receive(self._tell)
            if (outcome := process.outcome) is None:
                continue
            del self._running[folder]
            is_copied = isinstance(outcome, Totals) and outcome.is_copied
            (self._uncopied.discard if is_copied else self._uncopied.add)(folder)
            if isinstance(outcome, Totals):
                self._totals.append(outcome)
            elif self._is_fatal(folder, outcome):
                self._failure = self._failure or outcome
            else:
                notify(f"{folder}: {outcome}. Trying again.", getattr(outcome, "remedy", None))
            self._first.discard(folder)
            self._restart_at[folder] = time.monotonic() + _RESTART_SECONDS

    def _is_fatal(self, folder: str, error: Exception) -> bool:
        """Trouble with one shard must not stop the others, unless it shows a mistake in the command."""
        if isinstance(error, ChildProcessError):
            return False
        if not isinstance(error, Error):
            return True
        is_passing = isinstance(error, Unreachable) and not (self._is_new or isinstance(error, Denied))
        return folder in self._first and not is_passing

    def _keep_pruning(self) -> None:
        if (retain_ms := self._plan.schedule.retain_ms) is None:
            return
        while not self._gossip.leaving.wait(min(retain_ms / 1000, _LONGEST_PRUNING_PAUSE_SECONDS)):
            for store in filter(None, (self._store, self._plan.copy)):
                try:
                    for folder in drop_ended_shards(
                        store, lambda: {*self._shards.roster.shards, *self._running}
                    ):
                        self._tell(f"Pruned {store.locate(folder)}.")
                except Denied:
                    pass  # Each shard's follower says that it cannot delete.
                except (Error, OSError) as error:
                    notify(f"Pruning the shards that have left failed, and is tried again: {error}")
