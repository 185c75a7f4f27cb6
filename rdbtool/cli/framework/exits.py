"""Turns every outcome into a message and an exit code."""

import functools
import io
import os
import re
import signal
import sys
import warnings
from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Any, NoReturn, ParamSpec, cast

from rdbkit.errors import BadArgument, Damaged, Error, Finding, Mended, Refused, Unreachable, Unsupported
from rdbkit.io.cores import limited_jobs
from rdbkit.text import printable, to_text
from rdbtool.cli.framework.printing import abandon, print_json, warn
from rdbtool.cli.framework.remedies import advice_for
from rdbtool.common.machine import claim_process
from rdbtool.common.notices import Note, Notice

Arguments = ParamSpec("Arguments")


class Exit(IntEnum):
    FINDING = 1
    USAGE = 2
    DAMAGED = 3
    UNSUPPORTED = 4
    IO = 5
    REFUSED = 6
    BUG = 70


class _IOFailure(Error):
    kind = "io"


class _Bug(Error):
    kind = "internal"
    hint = "This is a bug in rdbkit. Set RDBKIT_DEBUG=1 for a traceback to report."


_CODES = {
    Finding: Exit.FINDING,
    BadArgument: Exit.USAGE,
    Damaged: Exit.DAMAGED,
    Unsupported: Exit.UNSUPPORTED,
    _IOFailure: Exit.IO,
    Unreachable: Exit.IO,
    Refused: Exit.REFUSED,
    Error: Exit.BUG,
}


def run(app: Callable[[str], None], name: str) -> NoReturn:
    claim_process()
    _stand_in_for_closed_streams()
    warnings.simplefilter("always", Notice)
    warnings.simplefilter("always", Mended)
    warnings.simplefilter("once", Note)
    warnings.showwarning = _show_warning
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # Unwinding the stack removes unfinished outputs.
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        app(name)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BadArgument as error:
        fail(error, as_json="--json" in sys.argv)
    except OSError as error:  # The help text could not be written.
        fail(_as_error(error, {}), as_json=False)
    sys.exit()


def _show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    text = str(message)
    if isinstance(message, Notice | Mended) and message.remedy:
        text = f"{text.removesuffix('.')}. {advice_for(message.remedy)}"
    warn(f"{'note' if category is Note else 'warning'}: {printable(text)}")


def _stand_in_for_closed_streams() -> None:
    """Opens each closed stream in the wrong direction, so that using it fails like any other file."""
    for name, flags, mode in (
        ("stdin", os.O_WRONLY, "r"),
        ("stdout", os.O_RDONLY, "w"),
        ("stderr", os.O_RDONLY, "w"),
    ):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, flags), mode))


def guarded(command: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Reports a command's failure, as JSON too if its `as_json` argument is set. It applies `jobs` too."""

    @functools.wraps(command)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        if kwargs.get("quiet"):
            warnings.simplefilter("ignore", Note)
        try:
            try:
                with limited_jobs(cast(int | None, kwargs.get("jobs"))):
                    command(*args, **kwargs)
            finally:
                sys.stdout.flush()
        except BrokenPipeError:
            abandon(sys.stdout)
            sys.exit(128 + signal.SIGPIPE)
        except Exception as error:
            if os.environ.get("RDBKIT_DEBUG"):
                raise
            fail(_as_error(error, kwargs), as_json=bool(kwargs.get("as_json")))

    return wrapper


def finish(document: Mapping[str, Any], problem: Error | None = None, *, as_json: bool) -> None:
    """Ends a command that has a result. `document` is printed only with --json."""
    if problem is not None:
        fail(problem, as_json=as_json, fields=document)
    if as_json:
        print_json({"ok": True, **document})


def fail(error: Error, *, as_json: bool, fields: Mapping[str, Any] | None = None) -> NoReturn:
    """`fields` are results that the JSON document carries beside the error."""
    warn(f"{'finding' if isinstance(error, Finding) else 'error'}: {printable(str(error))}")
    if hint := _hint_of(error):
        warn(printable(hint))
    try:
        if as_json:
            print_json({"ok": False, **(fields or {}), "error": error_json(error)})
        sys.stdout.flush()
    except OSError:
        abandon(sys.stdout)
    sys.exit(next(code for kind, code in _CODES.items() if isinstance(error, kind)))


def error_json(error: Error) -> dict[str, Any]:
    return {
        "kind": error.kind,
        "message": str(error),
        "offset": error.offset,
        "line": error.line,
        "key": None if error.key is None else to_text(error.key),
        "hint": _hint_of(error),
        "path": error.path,
    }


def _hint_of(error: Error) -> str | None:
    return " ".join(filter(None, (error.hint, error.remedy and advice_for(error.remedy)))) or None


def _as_error(error: Exception, arguments: Mapping[str, Any]) -> Error:
    if isinstance(error, Error):
        return error
    if isinstance(error, OSError):
        path = error.filename and os.fsdecode(error.filename)
        hint = _hint_for_missing(path, arguments) if path and isinstance(error, FileNotFoundError) else None
        return _IOFailure(error.strerror or str(error), path=path, hint=hint)
    if isinstance(error, MemoryError):
        return Unsupported("there is not enough memory for this input")
    return _Bug(f"{type(error).__name__}: {error}")


def _hint_for_missing(path: str, arguments: Mapping[str, Any]) -> str | None:
    for name, order in (("key", "SOURCE comes before KEY"), ("pattern", "PATTERN comes before SOURCE")):
        if path == arguments.get("source") and os.path.exists(arguments.get(name, "")):
            return f"The arguments seem to be swapped: {order}."
    return f"A server is written as redis://{path}." if re.fullmatch(r"[\w.-]+:\d{2,5}", path) else None
