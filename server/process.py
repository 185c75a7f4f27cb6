"""Handles rdbserver's log file, daemon mode, pid file and supervisor."""

import gc
import logging
import logging.handlers
import os
import resource
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rdbkit.text import printable
from server.config.settings import Settings

log = logging.getLogger("rdbserver")

VERBOSE = 15
_LEVELS = {"debug": logging.DEBUG, "verbose": VERBOSE, "notice": logging.INFO, "warning": logging.WARNING}
_MARKS = {logging.DEBUG: ".", VERBOSE: "-", logging.INFO: "*"}
_SPARE_DESCRIPTORS = 32
_NEVER = (1 << 31) - 1


class _RedisFormat(logging.Formatter):
    """Formats lines as Redis does, so that the same tools can read them."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        time = f"{self.formatTime(record, '%d %b %Y %H:%M:%S')}.{int(record.msecs):03}"
        return f"{record.process}:M {time} {_MARKS.get(record.levelno, '#')} {printable(record.message)}"


def open_log(settings: Settings) -> None:
    path = settings["logfile"]
    handler = logging.handlers.WatchedFileHandler(path) if path else logging.StreamHandler(sys.stdout)
    handler.setFormatter(_RedisFormat())
    log.addHandler(handler)
    if settings.flag("syslog-enabled"):
        try:
            syslog = logging.handlers.SysLogHandler("/dev/log", settings["syslog-facility"])
        except OSError as error:
            log.warning("syslog cannot be reached: %s", error.strerror)
        else:
            syslog.ident = f"{settings['syslog-ident']}: "
            log.addHandler(syslog)
    set_log_level(settings)


def set_log_level(settings: Settings) -> None:
    log.setLevel(_LEVELS.get(settings["loglevel"], logging.CRITICAL + 1))


def most_clients(wanted: int) -> int:
    """Raises the limit on open files as far as needed and allowed."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = wanted + _SPARE_DESCRIPTORS
    with suppress(ValueError, OSError):
        reachable = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, reachable), hard))
    return max(min(wanted, resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_DESCRIPTORS), 1)


def resident_bytes() -> int:
    if sys.platform == "linux":
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # Only the peak size is available here.


def collect_only_young_garbage() -> None:
    """A full collection would walk the whole keyspace for seconds, and the keyspace has no cycles."""
    gc.freeze()
    gc.set_threshold(5000, _NEVER, _NEVER)


def supervisor(settings: Settings) -> str:
    present = {"systemd": "NOTIFY_SOCKET" in os.environ, "upstart": "UPSTART_JOB" in os.environ}
    return next(
        (name for name in present if present[name] and settings["supervised"] in (name, "auto")), "no"
    )


def tell_supervisor(settings: Settings, state: str) -> None:
    """`state` is READY or STOPPING."""
    if supervisor(settings) == "upstart" and state == "READY":
        signal.raise_signal(signal.SIGSTOP)
    elif supervisor(settings) == "systemd":
        address = os.environ["NOTIFY_SOCKET"]
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            try:
                channel.sendto(f"{state}=1\n".encode(), "\0" + address[1:] if address[:1] == "@" else address)
            except OSError as error:
                log.warning("systemd cannot be told of the server's state: %s", error.strerror)


@contextmanager
def running_as_configured(settings: Settings) -> Iterator[None]:
    """A daemon's parent ends only once the pid file is there."""
    is_daemon = settings.flag("daemonize") and supervisor(settings) == "no"
    ready = _detach() if is_daemon else None
    path = settings["pidfile"] and Path(settings["pidfile"]).absolute()
    try:
        if path:
            path.write_text(f"{os.getpid()}\n")
    except OSError as error:
        log.warning("Failed to write PID file: %s", error.strerror)
        path = ""
    if ready is not None:
        os.close(ready)
    try:
        yield
    finally:
        if path:
            with suppress(OSError):
                path.unlink()


def _detach() -> int:
    """Returns, in the child, the descriptor whose closing lets the parent end."""
    waiting, ready = os.pipe()
    sys.stdout.flush()
    if os.fork():
        os.close(ready)
        os.read(waiting, 1)
        os._exit(0)
    os.close(waiting)
    os.setsid()
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(null, descriptor)
    os.close(null)
    return ready
