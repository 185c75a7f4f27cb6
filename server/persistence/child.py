"""Forks a child that writes one file. The parent owns the file, so a child that dies leaves nothing."""

import asyncio
import ctypes
import gc
import os
import re
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO, NoReturn, Protocol

_SET_PARENT_DEATH_SIGNAL = 1
_REPORT_BYTES = 500


class Draft(Protocol):
    @property
    def file(self) -> Any: ...

    def sync(self) -> None: ...

    def close(self) -> None: ...


class Child:
    """`on_end` gets the cause of a failure, or None when the draft is synced and ready to publish."""

    def __init__(
        self, draft: Draft, job: Callable[[BinaryIO], None], on_end: Callable[[str | None], None]
    ) -> None:
        self._draft, self._on_end = draft, on_end
        self.started_at = time.time()
        self.copied_bytes = 0
        parent = os.getpid()
        self._reports, report = os.pipe()
        try:
            self.pid = os.fork()
            if not self.pid:
                _run_child(draft, job, report, parent)
        except OSError:
            os.close(self._reports)
            raise
        finally:
            os.close(report)
        self.fork_seconds = time.time() - self.started_at
        self._report = b""
        asyncio.get_running_loop().add_reader(self._reports, self._read_report)

    def kill(self) -> None:
        """Kills the child without calling `on_end`."""
        os.kill(self.pid, signal.SIGKILL)
        self._reap()
        self._draft.close()

    def _read_report(self) -> None:
        if more := os.read(self._reports, _REPORT_BYTES):
            self._report += more
            return
        code, report = self._reap(), self._report.decode(errors="replace")
        try:
            if code == 0:
                self.copied_bytes = int(report)
            self._on_end(
                None if code == 0 else report if code > 0 else f"the child was ended by signal {-code}"
            )
        finally:
            self._draft.close()

    def _reap(self) -> int:
        asyncio.get_running_loop().remove_reader(self._reports)
        os.close(self._reports)
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


def _run_child(draft: Draft, job: Callable[[BinaryIO], None], report: int, parent: int) -> NoReturn:
    """Never returns or raises, because that would run the parent's clean-up in the child."""
    try:
        gc.disable()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        if os.getppid() == parent:
            kept = sorted((2, report, draft.file.fileno(), os.sysconf("SC_OPEN_MAX")))
            for below, above in pairwise(kept):
                os.closerange(below + 1, above)
            job(draft.file)
            draft.sync()
            os.write(report, b"%d" % _private_bytes())
            os._exit(0)
    except BaseException as error:
        os.write(report, (str(error) or type(error).__name__).encode(errors="replace")[:_REPORT_BYTES])
    finally:
        os._exit(1)


def _private_bytes() -> int:
    with suppress(OSError):
        if found := re.search(r"Private_Dirty:\s*(\d+)", Path("/proc/self/smaps_rollup").read_text()):
            return int(found[1]) << 10
    return 0
