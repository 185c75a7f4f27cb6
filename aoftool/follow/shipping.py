"""Runs the threads that keep an archive's copy, so that no trouble with the store reaches the recording."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from aoftool.follow.archive_files import ANOTHER_FOLLOWER, ArchiveFiles, require_empty, require_same_secrecy
from aoftool.follow.copies import Abandoned, Copy, LacksBase
from aoftool.follow.maintenance import Schedule
from rdbkit.aof.archive.clusters import Roster, read_roster, write_roster
from rdbkit.aof.locate import INDEX_NAME, SHARDS_NAME
from rdbkit.damage.parity.coding import MISSING_LIBRARY, has_library
from rdbkit.errors import BadArgument, Damaged, Denied, Refused, Unsupported
from rdbkit.io.durable import make_directory
from rdbkit.io.stores import LocalStore, Store
from rdbtool.common.notices import notify
from rdbtool.common.units import HOUR, now_ms

_ROUND_SECONDS = 3
_FIRST_ROUND_SECONDS = 0.2  # Until the first base is there, the copy is worth nothing.
_CHORES_SECONDS, _CHORES_RETRY_SECONDS = 1, 30
_START_SECONDS, _END_SECONDS = 5, 10
_WISH_SECONDS = 600
_DAY_MS = 24 * HOUR


class Shipper:
    """`cluster` is the store that holds `store`, if the archive is that of a shard."""

    def __init__(
        self,
        archive: ArchiveFiles,
        store: Store,
        cluster: Store | None,
        schedule: Schedule,
        tell: Callable[[str], None],
    ) -> None:
        self._archive, self._store, self._cluster = archive, store, cluster
        self._schedule, self._tell = schedule, tell
        self._is_new, self._has_tried, self._leaving = (
            not archive.segments,
            threading.Event(),
            threading.Event(),
        )
        self._problem: str | None = None
        self._refusal: Exception | None = None
        self._next_wish_at = 0.0
        self.reached_ms: int | None = None  # The copy has the archive up to this moment.
        self.succeeded_ms: int | None = None
        self.is_whole = False  # The follower has ended, and the copy has all of the archive.

    @property
    def is_working(self) -> bool:
        return self._problem is None and self.succeeded_ms is not None

    @contextmanager
    def running(self, stop: Callable[[], None] | None) -> Iterator[None]:
        """A store that is plainly the wrong one calls `stop`, if given, and its error is raised.

        A new archive has nothing to lose yet, so it waits a little for the store's first answer.
        """
        if not has_library():
            notify(f"The bases in the copy cannot heal themselves: {MISSING_LIBRARY}.")
        # The thread may be stuck in a request, so the program does not wait for it without end.
        (thread := threading.Thread(target=self._run, args=(stop,), daemon=True)).start()
        try:
            self._has_tried.wait(_START_SECONDS if self._is_new and stop else 0)
            if self._refusal is None:
                yield
        finally:
            self._leaving.set()
            thread.join(_END_SECONDS)
        if self._refusal is not None:
            raise self._refusal
        if not self.is_whole:
            notify(f"{self._store.locate()} lacks the end of the archive. The next run sends it.")

    def _run(self, stop: Callable[[], None] | None) -> None:
        deadline = time.monotonic() + 2 * _START_SECONDS
        while not self.is_whole:
            was_leaving = self._leaving.is_set()
            try:
                with ExitStack() as stack:
                    day = self._lock(stack)
                    copy = Copy(self._archive, self._store, self._schedule)
                    self._has_tried.set()
                    self._keep(copy, day)
            except Exception as error:
                is_start = not self._has_tried.is_set() and time.monotonic() < deadline
                if stop is not None and is_start and self._is_fatal(error):
                    self._refusal = error
                    self._has_tried.set()
                    return stop()
                self._has_tried.set()
                self._note(error)
                if isinstance(error, LacksBase):
                    self._wish_for_base()
                if was_leaving:
                    return None
                self._leaving.wait(_ROUND_SECONDS)
        return None

    def _wish_for_base(self) -> None:
        """Each wish breaks the link to the server, and the answer can be slow or a refusal."""
        if time.monotonic() >= self._next_wish_at:
            self._next_wish_at = time.monotonic() + _WISH_SECONDS
            self._archive.wish_for_base = "the copy has another history, which only a new base can follow"

    def _is_fatal(self, error: Exception) -> bool:
        """The lock of an archive that has run before can be its own, from before its machine crashed."""
        if isinstance(error, Denied | Damaged) or getattr(error, "cause", None) == ANOTHER_FOLLOWER[0]:
            return self._is_new
        return isinstance(error, Refused | BadArgument | Unsupported)

    def _lock(self, stack: ExitStack) -> int:
        """Each day has a lock, so that a store which cannot delete never has many claims to list.

        The next day's lock is held too, since another host's clock can differ.
        """
        if isinstance(self._store, LocalStore) and self.succeeded_ms is None:
            make_directory(self._store.directory)
        if self._cluster is not None:
            self._mark_cluster(self._cluster)
        elif self._store.size(INDEX_NAME) is None:  # Not even a lock is put among other people's files.
            require_empty(self._store)
        day = now_ms() // _DAY_MS
        for name in (INDEX_NAME,) if self._store.is_local else (f"day-{day}", f"day-{day + 1}"):
            stack.enter_context(self._store.lock(name, *ANOTHER_FOLLOWER))
        return day

    def _mark_cluster(self, cluster: Store) -> None:
        is_encrypted = self._archive.layout.is_encrypted
        if cluster.size(SHARDS_NAME) is None:
            require_empty(cluster, has_shards=True)
            with suppress(Denied):  # Another shard's follower may just have written it.
                write_roster(cluster, Roster(is_encrypted=is_encrypted, is_copy=True))
        if not (roster := read_roster(cluster)).is_copy:
            raise Refused(
                "this is an archive, and not a copy", path=cluster.locate(), hint="Name a new place."
            )
        require_same_secrecy(cluster, roster.is_encrypted, is_encrypted)

    def _keep(self, copy: Copy, day: int) -> None:
        with self._doing_chores(copy):
            while not self._leaving.is_set():
                started = time.monotonic()
                self._round(copy)
                if now_ms() // _DAY_MS != day:
                    return
                pause = _FIRST_ROUND_SECONDS if self.succeeded_ms is None else _ROUND_SECONDS
                self._leaving.wait(started + pause - time.monotonic())
            self.is_whole = self._round(copy)
        copy.is_abandoned.clear()
        copy.do_chores()
        copy.catch_up()

    def _round(self, copy: Copy) -> bool:
        has_begun = bool(self._archive.segments)
        try:
            is_whole = copy.catch_up() or copy.catch_up()
        finally:
            self.reached_ms = copy.reached_ms
        if is_whole and has_begun:
            if not self.is_working:
                self._tell(f"The copy in {self._store.locate()} has caught up.")
            self._problem, self.succeeded_ms = None, now_ms()
        return is_whole

    @contextmanager
    def _doing_chores(self, copy: Copy) -> Iterator[None]:
        def work() -> None:
            pause, told = _CHORES_SECONDS, None
            while not copy.is_abandoned.wait(pause):
                try:
                    copy.do_chores()
                    pause = _CHORES_SECONDS
                except Abandoned:
                    return
                except Exception as error:
                    if told != (told := _cause_of(error)):
                        notify(f"Sending a base to the copy, or pruning it, failed: {error}. Trying again.")
                    pause = _CHORES_RETRY_SECONDS

        (thread := threading.Thread(target=work, daemon=True)).start()
        try:
            yield
        finally:
            copy.is_abandoned.set()
            thread.join()

    def _note(self, error: Exception) -> None:
        if self._problem != _cause_of(error) and not self.is_whole:
            notify(f"The copy is falling behind: {error}. Trying again.", getattr(error, "remedy", None))
        self._problem = _cause_of(error)


def _cause_of(error: Exception) -> str:
    """Leaves out the numbers, which change with each attempt."""
    return "".join(each for each in str(getattr(error, "cause", error)) if not each.isdigit())
