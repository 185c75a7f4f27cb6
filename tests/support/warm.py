"""Runs Python command lines in forks of an interpreter that has already imported the packages.

Starting an interpreter costs ten times as much as most commands do. A fork is still a process of its own,
with its own signals, descriptors, directory, environment and exit code.

The test sends a request with four descriptors: the three standard streams and a pipe. The warm interpreter
writes two lines to that pipe, first the id of the fork and later its exit code. This module imports no test
library, because every fork would inherit it.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
import time
from contextlib import suppress

HEADER_BYTES = 8
# An `app` module reads sys.argv as it is imported, so each fork must import it for itself.
_NOT_PRELOADED = {"__main__", "app"}
_LIBRARIES_IMPORTED_LATE = {
    "rdbtool": ["typer._click.decorators"],
    "server": ["uvloop", "lupa.lua51"],
}


def _preload(packages):
    for package in map(importlib.import_module, packages):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if module.name.rpartition(".")[2] not in _NOT_PRELOADED:
                importlib.import_module(module.name)
        for library in _LIBRARIES_IMPORTED_LATE.get(package.__name__, []):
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
        header, descriptors, *_ = socket.recv_fds(channel, HEADER_BYTES, 4)
        if not header:
            break
        request = json.loads(channel.recv(int(header), socket.MSG_WAITALL))
        *streams, report = descriptors
        if not (pid := os.fork()):
            try:
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for number, stream in enumerate(streams):
                    os.dup2(stream, number)
                for descriptor in (channel.detach(), ended, wake, *descriptors, *reports.values()):
                    os.close(descriptor)
                _take_on(request["directory"], request["environment"])
                os._exit(_finish(_run(*request["arguments"])))
            finally:
                os._exit(99)
        for stream in streams:
            os.close(stream)
        reports[pid] = report
        _report(report, pid)
    for pid in reports:
        os.kill(pid, signal.SIGKILL)


def _report(pipe, number):
    with suppress(BrokenPipeError):
        os.write(pipe, b"%d\n" % number)


def _take_on(directory, environment):
    """Sets what an interpreter reads from its surroundings when it starts."""
    os.chdir(directory)
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment.items() - os.environ.items())
    time.tzset()
    tempfile.tempdir = None
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        old, buffering = getattr(sys, name), 1 if name == "stderr" else -1
        new = os.fdopen(number, old.mode, buffering, old.encoding, old.errors, "\n", closefd=False)
        new.buffer.raw.name = old.name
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
