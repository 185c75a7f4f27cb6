"""Runs one round: starts a server, writes, causes a fault, restarts the server, and checks its data."""

import random
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from aoftool.choices import Fault, Fsync
from aoftool.drill.clients import CLIENTS, Clients
from aoftool.drill.faults import FaultyServer, faulty_server
from aoftool.drill.judge import judge
from aoftool.drill.plan import Aim, Promise, Round
from aoftool.drill.workload import Dataset, held_by, old_data
from rdbkit.client.connection import Connection
from rdbkit.errors import BadArgument, Unreachable
from rdbtool.scratch.config import Config
from rdbtool.scratch.server import DidNotStart, scratch_server, server_name

_PATIENCE_SECONDS = 60
_RESUME_SECONDS = 10
_POLL_SECONDS = 0.002
_AFTERMATH_SECONDS = 0.02
_FULL_SECONDS = (0.05, 0.5)
_JOBS = {Aim.BGSAVE: "BGSAVE", Aim.REWRITE: "BGREWRITEAOF"}
_BUSY = ("rdb_bgsave_in_progress", "aof_rewrite_in_progress", "aof_rewrite_scheduled")


class Stopping(Exception):
    pass


@dataclass(frozen=True)
class Drill:
    """Holds what all rounds share."""

    command: Sequence[str]
    config: Config
    promises: Mapping[Fsync, Promise]
    keeps: bool
    stopping: threading.Event = field(default_factory=threading.Event)

    def pause(self, seconds: float = 0) -> None:
        if self.stopping.wait(seconds):
            raise Stopping


@dataclass
class Result:
    """These are the fields of a round in JSON."""

    round: int
    policy: Fsync
    fault: Fault
    aim: Aim
    server: str | None = None
    acknowledged: int = 0
    lost: int = 0
    loss_ms: int = 0
    recovery_ms: int | None = None
    repaired: bool = False
    problems: list[str] = field(default_factory=list)
    kept_in: str | None = None
    seconds: float = 0


class RoundRunner:
    def __init__(self, drill: Drill, plan: Round, directory: Path) -> None:
        self._drill, self._plan, self._directory, self._data = drill, plan, directory, directory / "data"
        self._chance, self._old = random.Random(f"{plan.seed} faults"), old_data(plan.seed)
        has_log = plan.policy is not Fsync.SAVE
        own = (
            [["appendonly", "yes"], ["appendfsync", plan.policy.value]] if has_log else [["appendonly", "no"]]
        )
        self._lines = [*drill.config.lines, *own]
        self._result = Result(plan.number, plan.policy, plan.fault, plan.aim)

    def run(self) -> Result:
        started, plan, result = time.monotonic(), self._plan, self._result
        self._data.mkdir(parents=True)
        with self._start_server() as first:
            self._prepare(first)
            with closing(Clients(plan.seed, first.server.socket, self._drill.pause)) as clients:
                self._write(first, clients)
                first.crash(self._chance)
                clients.drain()
        if plan.aim is Aim.RECOVERY:
            self._crash_recovery()
        if self._drill.keeps:
            shutil.copytree(self._data, self._directory / "after-the-fault")
        result.acknowledged = clients.acknowledged
        if (held := self._recover()) is None:
            result.lost = result.acknowledged
        else:
            lost_at, problems = judge(held, self._old, clients.histories)
            result.lost = len(lost_at)
            result.loss_ms = round(1000 * (lost_at[-1] - lost_at[0])) if lost_at else 0
            result.problems += filter(
                None, [*problems, self._drill.promises[plan.policy].broken_by(lost_at, plan.fault)]
            )
        result.seconds = round(time.monotonic() - started, 3)
        return result

    def _start_server(self, *, is_full: bool = False) -> AbstractContextManager[FaultyServer]:
        loses_power = self._plan.fault is Fault.POWER
        return faulty_server(
            self._drill.command, self._data, self._lines, loses_power=loses_power, is_full=is_full
        )

    def _prepare(self, target: FaultyServer) -> None:
        """Loads the old data, and times a background job on it, so that a fault can be aimed at a job."""
        try:
            target.server.wait_until_loaded(_PATIENCE_SECONDS, self._drill.pause)
        except DidNotStart as error:
            raise BadArgument(
                f"the server does not start, even with no data: {error.cause}", remedy="drill_server"
            ) from None
        with closing(target.server.connect(_PATIENCE_SECONDS)) as connection:
            self._result.server = server_name(connection.info("server"))
            connection.require("MSET", *chain.from_iterable(self._old.items()))
            self._wait_for_jobs(connection)
            started = time.monotonic()
            connection.require("BGSAVE" if self._plan.policy is Fsync.SAVE else "BGREWRITEAOF")
            self._wait_for_jobs(connection)
            self._job_seconds = time.monotonic() - started
        target.settle()

    def _wait_for_jobs(self, connection: Connection) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while "1" in map(connection.info("persistence").get, _BUSY):
            if time.monotonic() > deadline:
                raise Unreachable("a snapshot of half a megabyte does not end", path=connection.name)
            self._drill.pause(_POLL_SECONDS)

    def _write(self, target: FaultyServer, clients: Clients) -> None:
        plan = self._plan
        clients.write_for(plan.writing_seconds)
        if plan.aim in _JOBS:
            with suppress(Unreachable), closing(target.server.connect(_PATIENCE_SECONDS)) as connection:
                connection.call(_JOBS[plan.aim])
            # Most faults come during the job, and the rest around and after its end.
            clients.write_for(plan.moment**2 * (2 * self._job_seconds + _AFTERMATH_SECONDS))
        if target.server.has_ended:
            self._result.problems.append("the server ended before any fault")
        elif plan.fault is Fault.DISK_FULL:
            self._write_through_full_disk(target, clients)
        if not clients.acknowledged:
            clients.write_for(_RESUME_SECONDS, or_until=lambda: clients.acknowledged > 0)
            if not clients.acknowledged:
                self._result.problems.append("the server acknowledged no write")

    def _write_through_full_disk(self, target: FaultyServer, clients: Clients) -> None:
        """A server may exit, as Redis does under `always`. If it stays up, its AOF must work again."""
        room = self._chance.choice([None, self._chance.randint(1, 100)])
        seconds = self._chance.uniform(*_FULL_SECONDS)
        for each in (room, None):
            target.fill_disk(each)
            clients.write_for(seconds / 2)
        target.free_disk()
        if self._plan.policy is not Fsync.SAVE and self._plan.aim is not Aim.BGSAVE:
            goal = clients.acknowledged + 2 * CLIENTS
            clients.write_for(_RESUME_SECONDS, or_until=lambda: clients.acknowledged > goal)
            if clients.acknowledged <= goal and clients.are_connected:
                self._result.problems.append(
                    f"{_RESUME_SECONDS} s after space returned, the server still refuses writes"
                )
        clients.write_for(self._chance.uniform(0, _FULL_SECONDS[0]))

    def _crash_recovery(self) -> None:
        """Crashes the server while it loads. Servers open their socket just before they load."""
        with self._start_server(is_full=self._plan.fault is Fault.DISK_FULL) as second:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not (
                second.server.socket.exists() or second.server.has_ended or time.monotonic() > deadline
            ):
                self._drill.pause(_POLL_SECONDS / 4)
            self._drill.pause(self._plan.moment * (self._job_seconds + _AFTERMATH_SECONDS))
            second.crash(self._chance)

    def _recover(self) -> Dataset | None:
        started = time.monotonic()
        try:
            try:
                return self._restart(started)
            except DidNotStart:
                if self._plan.policy is Fsync.SAVE:
                    raise
            self._result.repaired = True
            repair = [sys.executable, "-P", "-m", "aoftool", "repair", str(self._data), "--in-place"]
            subprocess.run(repair, stdin=subprocess.DEVNULL, capture_output=True, check=False)
            return self._restart(started)
        except (DidNotStart, Unreachable) as error:
            self._result.problems.append(f"the server does not come back: {error.cause}")
            return None

    def _restart(self, started: float) -> Dataset:
        with scratch_server(self._drill.command, self._data, self._lines) as server:
            try:
                server.wait_until_loaded(_PATIENCE_SECONDS, self._drill.pause)
                self._result.recovery_ms = round(1000 * (time.monotonic() - started))
                with closing(server.connect(_PATIENCE_SECONDS)) as connection:
                    return held_by(connection)
            finally:
                server.kill()
                with (self._directory / "restart.log").open("ab") as log:
                    log.writelines(server.lines)
