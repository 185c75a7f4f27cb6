"""Changes the keys of one share's replay, and writes each change down as a swap."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from aoftool.recovery.conflict import Conflict
from aoftool.recovery.swaps.swap_file import HEADER, Swap, entry_of
from aoftool.recovery.swaps.versions import version_in
from rdbkit.protocol.reach import KeyName
from rdbkit.text import quoted
from rdbtool.logs.replay.real_server import DelegatedReplay
from server.dataset import Keys, Replay

_LOOSE_END = "it is not taken back with {}, so their rule may be gone or its samples differ"


class Changer:
    """`plans` has the share's file of swaps, if there is a `folder` for it and anything has changed."""

    def __init__(self, replay: Replay, folder: Path | None, stack: ExitStack) -> None:
        self._replay, self._folder, self._stack = replay, folder, stack
        self._file: BinaryIO | None = None
        self.plans: list[Path] = []
        # Only a real server can have run rules. This has the other ends of each series that was put.
        self._linked: dict[KeyName, set[bytes]] | None = {} if isinstance(replay, DelegatedReplay) else None

    def put(self, name: KeyName, source: Keys) -> None:
        """Makes the key what it is in `source`, which may lack it."""
        number, key = name
        live = self._replay.database(number)
        if self._folder is not None and not live.agrees_on(key, source):
            swap = Swap(number, key, version_in(live, key), version_in(source, key))
            (self._file or self._begin()).write(entry_of(swap))
        if self._linked is not None and (others := {*live.linked_keys(key), *source.linked_keys(key)}):
            self._linked[name] = others if live.payload(key) != source.payload(key) else set()
        if key in source:
            source.share(key, live)
        else:
            live.remove(key)

    def loose_ends(self) -> dict[KeyName, Conflict]:
        """A write to a series also writes to those that its rules feed, though no command names them."""
        linked = self._linked or {}
        return {
            (number, other): Conflict(number, other, problem=_LOOSE_END.format(quoted(key)))
            for (number, key), others in linked.items()
            for other in sorted(others)
            if (number, other) not in linked and other in self._replay.database(number)
        }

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
