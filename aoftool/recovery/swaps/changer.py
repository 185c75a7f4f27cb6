"""Changes the keys of one share's replay, and writes each change down as a swap."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from aoftool.recovery.swaps.swap_file import HEADER, Swap, entry_of
from aoftool.recovery.swaps.versions import version_in
from rdbkit.protocol.reach import KeyName
from server.dataset import Keys, Replay


class Changer:
    """`plans` has the share's file of swaps, if there is a `folder` for it and anything has changed."""

    def __init__(self, replay: Replay, folder: Path | None, stack: ExitStack) -> None:
        self._replay, self._folder, self._stack = replay, folder, stack
        self._file: BinaryIO | None = None
        self.plans: list[Path] = []

    def put(self, name: KeyName, source: Keys) -> None:
        """Makes the key what it is in `source`, which may lack it."""
        number, key = name
        live = self._replay.database(number)
        if self._folder is not None and not live.agrees_on(key, source):
            swap = Swap(number, key, version_in(live, key), version_in(source, key))
            (self._file or self._begin()).write(entry_of(swap))
        if key in source:
            source.share(key, live)
        else:
            live.remove(key)

    def _begin(self) -> BinaryIO:
        descriptor, name = tempfile.mkstemp(dir=self._folder)
        self._file = self._stack.enter_context(os.fdopen(descriptor, "wb"))
        self._file.write(HEADER)
        self.plans.append(Path(name))
        return self._file


@contextmanager
def changing(replay: Replay, folder: Path | None) -> Iterator[Changer]:
    with ExitStack() as stack:
        yield Changer(replay, folder, stack)
