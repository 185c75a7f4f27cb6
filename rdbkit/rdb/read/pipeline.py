"""Shares the walk of a dump between threads.

The leading walk stays on the caller's thread, which also reads, cuts runs, and takes over the helpers'
results in the file's order. It walks by itself whatever cannot be cut, and any run in which a helper
failed. So the result, and the first error, are those of a walk on one thread.
"""

from collections import deque
from collections.abc import Iterator

from rdbkit.io.crew import Crew, Task
from rdbkit.rdb.grammar._cursor import Cursor
from rdbkit.rdb.grammar._visitor import Visitor
from rdbkit.rdb.grammar._walk import Walker
from rdbkit.rdb.read._runs import Cutter, Helper, Run
from rdbkit.rdb.read.lookahead import Lookahead

BLOCK_BYTES = 512 << 10
MOST_THREADS = 16  # More could not be kept busy, and each one adds two runs to the memory.

_BLOCKS_ALONE = 16  # Where no runs could be cut, the leader walks at most this much before it tries again.


class Pipeline:
    def __init__(self, walker: Walker, cursor: Cursor, ahead: Lookahead, visitor: Visitor, jobs: int) -> None:
        self._walker, self._cursor, self._ahead, self._visitor = walker, cursor, ahead, visitor
        self._cutter, self._crew = Cutter(walker), Crew(threads := min(jobs, MOST_THREADS))
        self._most_runs = 2 * threads + 1
        self._idle_helpers: list[Helper] = []
        self._bytes_alone = 1
        self._was_in_vain = False  # The leader had to walk the latest run again, as when most keys match.

    def walk(self, batch_bytes: int) -> Iterator[None]:
        """Walks up to the end opcode, and yields after each batch or run."""
        try:
            while True:
                self._cutter.call_in_long_values(self._share_value, BLOCK_BYTES // 2)
                pause = self._cursor.offset + self._bytes_alone
                while (left := pause - self._cursor.offset) > 0:
                    if not self._walker.advance(min(left, batch_bytes)):
                        return
                    yield
                self._cutter.call_in_long_values(None, 0)
                yield from self._share(is_in_value=False)
        finally:
            self._cutter.call_in_long_values(None, 0)
            self._crew.close()

    def _share_value(self) -> int:
        if not self._cutter.can_cut_value():
            return _BLOCKS_ALONE * BLOCK_BYTES
        for _ in self._share(is_in_value=True):
            pass
        return self._bytes_alone

    def _share(self, *, is_in_value: bool) -> Iterator[None]:
        runs, started = self._runs(is_in_value), deque[tuple[Helper, Task]]()
        spared_bytes, growth = 0, 2
        while True:
            most_runs = 1 if self._was_in_vain else self._most_runs
            has_room = len(started) < most_runs and not (started and started[0][1].is_done)
            if has_room and (run := next(runs, None)):
                (helper := self._idle_helper()).take(run)
                started.append((helper, self._crew.start(helper.walk)))
            elif started:
                helper, task = started.popleft()
                self._crew.finish(task)
                start, self._was_in_vain = self._cursor.offset, not helper.hand_over()
                if self._was_in_vain:
                    runs, growth = iter(()), 8
                else:
                    spared_bytes += self._cursor.offset - start
                    self._idle_helpers.append(helper)
                yield
            else:
                break
        was_worth_it = spared_bytes >= BLOCK_BYTES // 2
        longer = min(max(growth * self._bytes_alone, BLOCK_BYTES // 16), _BLOCKS_ALONE * BLOCK_BYTES)
        self._bytes_alone = 1 if was_worth_it else longer

    def _runs(self, is_in_value: bool) -> Iterator[Run]:
        cutter = self._cutter
        cutter.begin(is_in_value)
        cutter.load(bytearray(self._cursor.unread() + self._ahead.seen()))
        while not cutter.has_stopped:
            if run := cutter.cut():
                yield run
            elif not cutter.has_stopped:
                # While one thread keeps up with a server, more would only leave its socket unread for longer.
                if len(uncut := cutter.uncut()) > BLOCK_BYTES or self._ahead.has_caught_up:
                    return
                if len(block := self._ahead.look(uncut, BLOCK_BYTES)) == len(uncut):
                    return
                cutter.load(block)

    def _idle_helper(self) -> Helper:
        if self._idle_helpers:
            return self._idle_helpers.pop()
        visitor = self._visitor.helper()
        assert visitor is not None
        return Helper(self._walker, visitor)
