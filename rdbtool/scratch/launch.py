"""`python launch.py OPTIONS COMMAND...` sets the limits that only a process can set on itself, and execs."""

import ctypes
import json
import os
import resource
import signal
import socket
import sys

_SET_PARENT_DEATH_SIGNAL, _SET_NO_NEW_PRIVILEGES = 1, 38
_SET_FILTER, _NEW_LISTENER = 1, 8


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def _hand_over_calls(libc: ctypes.CDLL, seccomp: int, instructions: bytes, channel: socket.socket) -> None:
    """The filtered system calls then wait for an answer from the process at the other end of `channel`."""
    libc.prctl(_SET_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    program = _Program(len(instructions) // 8, instructions)
    if (listener := libc.syscall(seccomp, _SET_FILTER, _NEW_LISTENER, ctypes.byref(program))) < 0:
        channel.send(os.strerror(ctypes.get_errno()).encode())
        sys.exit(1)
    socket.send_fds(channel, [b"ok"], [listener])


def main() -> None:
    options, command = json.loads(sys.argv[1]), sys.argv[2:]
    libc = ctypes.CDLL(None, use_errno=True)
    if sys.platform == "linux":
        libc.prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    if "filter" in options:
        with socket.socket(fileno=options["channel"]) as channel:
            _hand_over_calls(libc, options["seccomp"], bytes.fromhex(options["filter"]), channel)
    if "file_size" in options:
        resource.setrlimit(
            resource.RLIMIT_FSIZE, (options["file_size"], resource.getrlimit(resource.RLIMIT_FSIZE)[1])
        )
    if "data_size" in options:
        resource.setrlimit(
            resource.RLIMIT_DATA, (options["data_size"], resource.getrlimit(resource.RLIMIT_DATA)[1])
        )
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        os.execv(command[0], command)  # SIGXFSZ stays ignored, so a write past the limit only fails.
    except OSError as error:
        sys.exit(f"{command[0]} cannot be run: {error.strerror}")


if __name__ == "__main__":
    main()
