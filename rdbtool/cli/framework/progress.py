"""Shows a progress bar on standard error, if that is a terminal and the work takes long enough."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rdbkit.io.inputs import OnProgress

_PATIENCE_SECONDS = 0.5  # Shorter runs never wait for the import of rich.


@contextmanager
def progress_bar(label: str, *, hidden: bool, counts_bytes: bool = True) -> Iterator[OnProgress | None]:
    if hidden or not sys.stderr.isatty():
        yield None
        return
    due = time.monotonic() + _PATIENCE_SECONDS
    update: OnProgress | None = None

    def on_progress(done: int, total: int | None) -> None:
        nonlocal update
        if update is None and time.monotonic() >= due:
            update = _start(label, stack, done, total, counts_bytes)
        if update is not None:
            update(done, total)

    with ExitStack() as stack:
        yield on_progress


def _start(label: str, stack: ExitStack, done: int, total: int | None, counts_bytes: bool) -> OnProgress:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn(label),
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True) if counts_bytes else progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task(label, completed=done, total=total)
    stack.enter_context(bar)
    return lambda done, total: bar.update(task, completed=done, total=total)
