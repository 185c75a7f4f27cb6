"""Runs Python command lines without starting an interpreter, which costs far more than most commands do.

A warm interpreter has imported the packages, and forks for each request. A fork is a process of its own,
with its own signals, descriptors, directory, environment and exit code. A fork can also become a runner,
which saves the forking too: it calls one command of the tools after another in its own process.

A request comes with four descriptors: the three standard streams and a pipe. The pipe gets two lines, first
the id of the process and later the exit code. This module imports no test library, to keep the forks small.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import resource
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
import time
import warnings
from contextlib import suppress

HEADER_BYTES = 8
_LIBRARIES_IMPORTED_LATE = ["uvloop", "lupa.lua51", "anycrc", "msgspec", "ssl", "difflib"]
_STREAMS = [
    ("stdin", "r", -1, sys.__stdin__.encoding, sys.__stdin__.errors),
    ("stdout", "w", -1, sys.__stdout__.encoding, sys.__stdout__.errors),
    ("stderr", "w", 1, sys.__stderr__.encoding, sys.__stderr__.errors),
]
_RUNNER_KIB = 400 << 10  # The tools freeze their data instead of freeing it, so a runner grows.


def _preload(packages):
    for package in map(importlib.import_module, packages):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if module.name.rpartition(".")[2] != "__main__":
                importlib.import_module(module.name)
    for library in _LIBRARIES_IMPORTED_LATE:
        importlib.import_module(library)
    gc.freeze()  # Otherwise a collection in a fork would copy every page.


def _serve(channel):
    """Forks for each request. When the test's process ends, it kills the forks that still run."""
    reports, (ended, wake) = {}, os.pipe()
    os.set_blocking(wake, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake)
    while True:
        if ended in select.select([channel, ended], [], [])[0]:
            os.read(ended, 4096)
            while reports and (child := os.waitpid(-1, os.WNOHANG))[0]:
                _report(reports[child[0]], os.waitstatus_to_exitcode(child[1]))
                os.close(reports.pop(child[0]))
            continue
        if not (received := _receive(channel)):
            break
        request, streams, report = received
        if not (pid := os.fork()):
            try:
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for descriptor in (channel.detach(), ended, wake, report, *reports.values()):
                    os.close(descriptor)
                _take_on(streams, request["directory"], request["environment"])
                os._exit(_finish(_run(*request["arguments"])))
            finally:
                os._exit(99)
        for stream in streams:
            os.close(stream)
        reports[pid] = report
        _report(report, pid)
    for pid in reports:
        os.kill(pid, signal.SIGKILL)


def be_a_runner():
    """Takes requests on standard input. It ends with any command that leaves something behind in the process.

    Then it reports nothing, and its own exit code is that of the command.
    """
    channel, null = socket.socket(fileno=os.dup(0)), os.open(os.devnull, os.O_RDWR)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    thresholds = gc.get_threshold()
    while received := _receive(channel):
        request, streams, report = received
        _report(report, os.getpid())
        _take_on(streams, request["directory"], request["environment"])
        before = _holdings()
        with warnings.catch_warnings():
            code = _flush(_run(*request["arguments"]))
        if _holdings() != before or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss > _RUNNER_KIB:
            os._exit(_finish(code))
        for number in range(3):
            os.dup2(null, number)
        _report(report, code)
        os.close(report)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        gc.enable()
        gc.set_threshold(*thresholds)
        warnings.onceregistry.clear()


def _holdings():
    """Returns the open descriptors, the number of threads, and whether there is a child."""
    try:
        has_child = os.waitpid(-1, os.WNOHANG) is not None
    except ChildProcessError:
        has_child = False
    return os.listdir("/dev/fd"), threading.active_count(), has_child


def _receive(channel):
    """Returns the request, its streams and its pipe, or None once the test's process has ended."""
    header, descriptors, *_ = socket.recv_fds(channel, HEADER_BYTES, 4)
    if not header:
        return None
    *streams, report = descriptors
    os.set_inheritable(report, False)
    return json.loads(channel.recv(int(header), socket.MSG_WAITALL)), streams, report


def _report(pipe, number):
    with suppress(BrokenPipeError):
        os.write(pipe, b"%d\n" % number)


def _take_on(streams, directory, environment):
    """Sets what an interpreter gets from its surroundings when it starts."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(directory)
    for name, _ in os.environ.items() - environment.items():
        del os.environ[name]
    for name in environment.keys() - os.environ.keys():
        os.environ[name] = environment[name]
    time.tzset()
    tempfile.tempdir = None
    for number, (name, mode, buffering, encoding, errors) in enumerate(_STREAMS):
        new = os.fdopen(number, mode, buffering, encoding, errors, "\n", closefd=False)
        new.buffer.raw.name = f"<{name}>"
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def _run(option, target, *arguments):
    """Does what `python -m` or `python -c` does, and returns the exit code."""
    sys.argv = [option, *arguments]
    try:
        if option == "-m":
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            exec(target, {"__name__": "__main__"})
    except SystemExit as ending:
        if ending.code is None or isinstance(ending.code, int):
            return ending.code or 0
        print(ending.code, file=sys.stderr)
        return 1
    except BaseException:
        sys.excepthook(*sys.exc_info())
        return 1
    return 0


def _finish(code):
    """Ends as an interpreter does, except that it does not take the modules apart."""
    threading._shutdown()
    atexit._run_exitfuncs()
    return _flush(code)


def _flush(code):
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except OSError:
        return 120
    return code


if __name__ == "__main__":
    gc.disable()
    _preload(sys.argv[2:])
    gc.enable()
    _serve(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)
