"""Replays the shares, side by side where that pays, and keeps each worker within its memory."""

import gc
import mmap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO, Generic, NamedTuple, TypeVar

from rdbkit.aof.vocabulary import UnknownCommand
from rdbkit.errors import Error
from rdbkit.protocol.reach import KeyName
from rdbkit.rdb.losses import Ledger, Loss, WouldLose
from rdbkit.rdb.targets import Target
from rdbkit.rdb.write.adapt import Adapter
from rdbkit.values import Extra
from rdbtool.common.machine import is_process_ours, memory_limited, process_bytes
from rdbtool.common.notices import notify
from rdbtool.common.units import now_ms, size_text
from rdbtool.common.workers import in_processes
from rdbtool.logs.replay.budget import Budget, TooLarge
from rdbtool.logs.replay.real_server import DelegatedReplay, RealServer, RoughReplay
from rdbtool.logs.replay.shares import Shares
from server.dataset import Failure, Replay, Run

Value = TypeVar("Value")

_WORTH_A_PROCESS_BYTES = 2 << 20


class Piece(NamedTuple):
    """Says where a share's keys were written, and for which of the targets."""

    target: int
    file: int
    start: int
    runs: list[Run]


@dataclass
class Outcome(Generic[Value]):
    value: Value
    piece: Piece | None
    extras: list[Extra]
    modules: set[str]
    expired: int
    losses: list[Loss]
    failure_count: int
    failure: Failure | None
    skipped_keys: list[KeyName]


@dataclass
class Workers(Generic[Value]):
    """`task` moves a share's replay forward. Its keys are written for the first target that holds them."""

    shares: Shares
    task: Callable[[Replay], Value]
    budget: Budget
    files: Sequence[IO[bytes]]  # Each worker has one.
    targets: Sequence[tuple[Target, list[str]]]  # Each has its modules. Without any, nothing is written.
    server: RealServer | None
    clock_ms: int
    script_seconds: float
    is_rough: bool

    def run(self) -> list[Outcome[Value]]:
        """If several shares fail, the error that is first in the AOF is raised."""
        sizes, common = self.shares.spill.sizes, self.shares.router.common_share
        due = [share for share, size in enumerate(sizes) if size or share == common]
        most = self.budget.workers if is_process_ours() else 1
        count = min(most, len(due), 1 + sum(sizes) // _WORTH_A_PROCESS_BYTES)
        with mmap.mmap(-1, len(sizes)) as self._done:
            jobs = [
                partial(self._work, due[worker::count], worker, self.budget.allowance)
                for worker in range(count)
            ]
            results = [jobs[0]()] if count == 1 else in_processes(jobs, self._report, forks=True)
            found = {share: result for each in results for share, result in each.items()}
            errors = [each for each in found.values() if isinstance(each, Error)]
            if errors:
                raise min(errors, key=lambda error: (error.path or "", error.offset or 0))
            found |= self._run_alone([share for share in due if share not in found])
        return [each for _, each in sorted(found.items()) if isinstance(each, Outcome)]

    def _run_alone(self, shares: list[int]) -> "dict[int, Outcome[Value] | Error]":
        """These shares did not fit a worker's allowance, so each gets all that the machine can spare."""

        def job(share: int) -> "tuple[dict[int, Outcome[Value] | Error], int]":
            return self._work([share], 0, self.budget.spare), process_bytes("VmHWM")

        found, peak = dict[int, "Outcome[Value] | Error"](), 0
        for share in shares:
            if not is_process_ours():
                raise TooLarge(f"{self._cause_of_size}, and replaying it", self.budget.spare)
            ((result, used),) = in_processes([partial(job, share)], self._report, forks=True)
            if share not in result:
                raise TooLarge(f"{self._cause_of_size}, and replaying it", self.budget.spare)
            if isinstance(error := result[share], Error):
                raise error
            found, peak = found | result, max(peak, used)
        if peak > self.budget.total:
            notify(f"The replay took {size_text(peak)}, over its budget, because {self._cause_of_size}.")
        return found

    @property
    def _cause_of_size(self) -> str:
        if self.shares.is_whole:
            return "some commands can reach keys that they do not name, so the dataset cannot be divided"
        return "one value, or one group of keys that depend on each other, is that large"

    def _report(self) -> None:
        if (on_progress := self.shares.log.on_progress) is not None:
            sizes = self.shares.spill.sizes
            on_progress(
                sum(size for size, is_done in zip(sizes, self._done[:], strict=True) if is_done), sum(sizes)
            )

    def _work(self, shares: list[int], worker: int, allowance: int) -> "dict[int, Outcome[Value] | Error]":
        """Leaves out the shares that need more memory."""
        found: dict[int, Outcome[Value] | Error] = {}
        if is_process_ours():  # A full collection would walk every key, and find nothing.
            gc.set_threshold(5000, 1 << 30, 1 << 30)
        with memory_limited(allowance):
            for share in shares:
                try:
                    found[share] = self._replay(share, worker, allowance)
                    self._done[share] = 1
                except MemoryError:
                    pass
                except Error as error:
                    found[share] = error.with_traceback(None)
                gc.collect(1)
        self.files[worker].flush()
        return found

    def _replay(self, share: int, worker: int, allowance: int) -> Outcome[Value]:
        if self.is_rough:
            return self._outcome(RoughReplay(self.shares.log_of(share), now_ms=self.clock_ms), worker)
        if share not in self.shares.foreign:
            try:
                return self._outcome(Replay(self.shares.log_of(share), now_ms=self.clock_ms), worker)
            except UnknownCommand:  # The command has an option that only a real server may know.
                if self.server is None or self.shares.routes.has_scripts:
                    raise
        assert self.server is not None
        self.server.most_bytes, has_extras = allowance, share == self.shares.router.common_share
        log = self.shares.log_of(share)
        is_altered = bool(self.shares.stretch.skipped or self.shares.routes.skipped)
        replay = DelegatedReplay(
            log, self.server, self.clock_ms, has_extras=has_extras, is_altered=is_altered
        )
        return self._outcome(replay, worker)

    def _outcome(self, replay: Replay, worker: int) -> Outcome[Value]:
        extractors = self.shares.extractors.values()
        replay.script_seconds = self.script_seconds
        replay.keep_usage(
            idle_times=any(each.has_idle_times for each in extractors),
            frequencies=any(each.has_frequencies for each in extractors),
        )
        try:
            value = self.task(replay)
            piece, modules = self._write(replay, worker) if self.targets else (None, set())
            return Outcome(
                value,
                piece,
                replay.extras,
                modules,
                replay.count_expired(now_ms()),
                replay.ledger.losses,
                replay.failure_count,
                next(iter(replay.failures), None),
                list(replay.skipped_keys),
            )
        finally:
            replay.release()

    def _write(self, replay: Replay, worker: int) -> tuple[Piece, set[str]]:
        file = self.files[worker]
        start, refusal = file.seek(0, 2), None
        for number, (target, modules) in enumerate(self.targets):
            adapter = Adapter(target, Ledger(), modules)
            try:
                return Piece(
                    number, worker, start, list(replay.write_keys(file.write, adapter))
                ), adapter.modules_kept
            except WouldLose as error:
                refusal = error
                file.truncate(file.seek(start))
        assert refusal is not None
        raise refusal
