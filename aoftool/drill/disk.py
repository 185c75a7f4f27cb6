"""Models what a directory would hold after a power cut.

Each file is as of its last sync, under the names that were there at the last sync of its directory. No file
system keeps less, and most keep somewhat more.
"""

from __future__ import annotations

import os
import shutil
import stat
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TypeAlias

from rdbkit.io.durable import sync_file

Tree: TypeAlias = "dict[str, bytes | Tree]"
# It returns what survives of the bytes appended since the last sync.
Tear: TypeAlias = Callable[[bytes], bytes]

_Identity: TypeAlias = tuple[int, int]
_State: TypeAlias = bytes | dict[str, _Identity]


class Disk:
    """All that is in the directory at first counts as synced."""

    def __init__(self, root: Path) -> None:
        self._lock, self._turns, self._is_cut = threading.Lock(), count(), False
        # Files stay open, so that no later file gets the same inode number.
        self._held: dict[_Identity, int] = {}
        self._synced: dict[_Identity, tuple[int, _State]] = {}
        self._root = self._hold(os.open(root, os.O_RDONLY))
        self.sync(None)

    def close(self) -> None:
        while self._held:
            os.close(self._held.popitem()[1])

    def sync(self, descriptor: int | None) -> bool:
        """A sync covers what was written before it began, and counts only once the real sync has ended."""
        with self._lock:
            turn, states = next(self._turns), dict[_Identity, _State]()
            waiting = [self._root if descriptor is None else self._hold(os.dup(descriptor))]
            while waiting:
                identity = waiting.pop()
                state = states[identity] = self._present(identity)
                waiting += state.values() if descriptor is None and isinstance(state, dict) else ()
        for identity in states:
            sync_file(self._held[identity])
        with self._lock:
            for identity, state in () if self._is_cut else states.items():
                if turn > self._synced.get(identity, (-1,))[0]:
                    self._synced[identity] = turn, state
            return not self._is_cut

    def cut(self) -> None:
        with self._lock:
            self._is_cut = True

    def survivors(self, tear: Tear = lambda _: b"", *, keeps_names: bool = False) -> Tree:
        """Returns the files that survive.

        With `keeps_names`, directories keep their current entries, as when a journal is ahead of the data.
        """

        def content(identity: _Identity) -> bytes | Tree:
            present = self._present(identity)
            _, state = self._synced.get(identity, (0, type(present)()))
            if isinstance(state, dict):
                names = present if keeps_names and isinstance(present, dict) else state
                return {name: content(each) for name, each in sorted(names.items())}
            assert isinstance(present, bytes)
            is_appended_to = present != state and present.startswith(state)
            if is_appended_to:
                unsynced[os.fstat(self._held[identity]).st_mtime_ns] = identity
            return state + tear(present[len(state) :]) if identity == torn else state

        unsynced: dict[int, _Identity] = {}
        with self._lock:
            torn: _Identity | None = None
            content(self._root)
            # The disk was writing the oldest unsynced file.
            torn = unsynced[min(unsynced)] if unsynced else None
            tree = content(self._root)
        assert isinstance(tree, dict)
        return tree

    def _hold(self, descriptor: int) -> _Identity:
        status = os.fstat(descriptor)
        if self._held.setdefault(identity := (status.st_dev, status.st_ino), descriptor) != descriptor:
            os.close(descriptor)
        return identity

    def _present(self, identity: _Identity) -> _State:
        status = os.fstat(descriptor := self._held[identity])
        if not stat.S_ISDIR(status.st_mode):
            return os.pread(descriptor, status.st_size, 0) if stat.S_ISREG(status.st_mode) else b""
        while True:
            # A file can be renamed during the scan.
            with suppress(FileNotFoundError), os.scandir(descriptor) as entries:
                names = [each.name for each in entries if each.is_dir() or each.is_file()]
                return {name: self._hold(os.open(name, os.O_RDONLY, dir_fd=descriptor)) for name in names}


def lay_out(tree: Tree, directory: Path) -> None:
    """Replaces the directory's contents with the tree."""
    if directory.exists():
        shutil.rmtree(directory)
    directory.mkdir(0o700)
    for name, content in tree.items():
        if isinstance(content, dict):
            lay_out(content, directory / name)
        else:
            (directory / name).write_bytes(content)
