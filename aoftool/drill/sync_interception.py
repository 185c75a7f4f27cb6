"""Intercepts every sync of a process and its children. It works for any binary, and without root.

The kernel's seccomp notifications hold each such call until we answer it. No other call is slowed.
"""

import errno
import fcntl
import os
import platform
import select
import socket
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeAlias

from rdbkit.errors import Unsupported

# The callback gets a descriptor, or None to sync everything. If it returns False, the call is never answered.
OnSync: TypeAlias = Callable[[int | None], bool]

# These are the numbers of fsync, fdatasync, sync and syncfs, by the kernel's code for each architecture.
_CALLS = {
    0xC000003E: (74, 75, 162, 306),  # x86-64
    0x40000003: (118, 148, 36, 344),  # i386
    0xC00000B7: (82, 83, 81, 267),  # Arm, 64 bits
}
_SECCOMP = {"x86_64": 317, "aarch64": 277}
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NUMBER_AT, _ARCHITECTURE_AT = 0, 4
_NOTIFY, _ALLOW = 0x7FC00000, 0x7FFF0000
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_REQUEST, _ANSWER = struct.Struct("QIIiIQQ40x"), struct.Struct("QqiI")
_CALLS_AT_ONCE = 16


def _filter() -> bytes:
    steps = []
    for architecture, numbers in _CALLS.items():
        for number in numbers:
            steps += [(_LOAD, 0, 0, _ARCHITECTURE_AT), (_JUMP_IF_EQUAL, 0, 3, architecture)]
            steps += [(_LOAD, 0, 0, _NUMBER_AT), (_JUMP_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _NOTIFY)]
    return b"".join(struct.pack("HBBI", *step) for step in (*steps, (_RETURN, 0, 0, _ALLOW)))


class SyncTap:
    """Launch the process with `launch`, and then call `attach`."""

    def __init__(self, on_sync: OnSync, stack: ExitStack) -> None:
        self._on_sync, self._stack = on_sync, stack
        self._ours, self._theirs = map(stack.enter_context, socket.socketpair())
        self.launch: dict[str, int | str] = {
            "channel": self._theirs.fileno(),
            "seccomp": _SECCOMP[platform.machine()],
            "filter": _filter().hex(),
        }
        self.failure: BaseException | None = None

    def attach(self) -> None:
        self._theirs.close()
        message, descriptors, _, _ = socket.recv_fds(self._ours, 200, 1)
        if not descriptors:
            cause = (
                f"a power cut needs seccomp notifications (Linux 5.0), which fail here: {message.decode()}"
            )
            raise Unsupported(cause, remedy="kill_fault")
        stopping, stop = os.pipe()
        for descriptor in (*descriptors, stopping):
            self._stack.callback(os.close, descriptor)
        (thread := threading.Thread(target=self._listen, args=(descriptors[0], stopping))).start()
        self._stack.callback(thread.join)
        self._stack.callback(os.close, stop)

    def _listen(self, listener: int, stopping: int) -> None:
        waiting = select.poll()
        for descriptor in (listener, stopping):
            waiting.register(descriptor, select.POLLIN)
        with ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
            while waiting.poll() == [(listener, select.POLLIN)]:
                with suppress(FileNotFoundError):  # The calling process may just have been killed.
                    fcntl.ioctl(listener, _RECEIVE, request := bytearray(_REQUEST.size))
                    pool.submit(self._answer, listener, bytes(request))

    def _answer(self, listener: int, request: bytes) -> None:
        identity, thread, _, number, architecture, _, argument = _REQUEST.unpack(request)
        problem = 0
        try:
            with ExitStack() as stack:
                descriptor = None
                if number in _CALLS[architecture][:2]:
                    descriptor = os.open(
                        f"/proc/{thread}/fd/{argument & 0xFFFFFFFF}", os.O_RDONLY | os.O_NONBLOCK
                    )
                    stack.callback(os.close, descriptor)
                if not self._on_sync(descriptor):
                    return
        except OSError as error:
            problem = {errno.ENOENT: errno.EBADF, errno.ENXIO: errno.EINVAL}.get(
                error.errno or 0, error.errno or 0
            )
        except BaseException as error:
            self.failure, problem = error, errno.EIO
        with suppress(FileNotFoundError):
            fcntl.ioctl(listener, _SEND, _ANSWER.pack(identity, 0, -problem, 0))


@contextmanager
def tapped_syncs(on_sync: OnSync) -> Iterator[SyncTap]:
    """The process must be dead before this context ends, or its syncs fail."""
    if sys.platform != "linux" or platform.machine() not in _SECCOMP:
        raise Unsupported(
            "a power cut is simulated only on Linux, on x86-64 or 64-bit Arm", remedy="kill_fault"
        )
    with ExitStack() as stack:
        yield (tap := SyncTap(on_sync, stack))
    if tap.failure is not None:
        raise tap.failure
