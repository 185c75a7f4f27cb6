"""Reads a file of a store. It is mended on the way if it has parity, and decrypted if it is encrypted."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO, cast

from rdbkit.errors import Damaged, Mended
from rdbkit.io.bad_sectors import PastBadSectors
from rdbkit.io.encryption import Identity, decrypted, is_encrypted
from rdbkit.io.inputs import Chunks, Input, OnProgress, unpacked
from rdbkit.io.random_access import RandomAccess
from rdbkit.io.relays import CHUNK_BYTES
from rdbkit.io.stores import Store, sha256_of_chunks
from rdbkit.scratch import hidden_scratch

if TYPE_CHECKING:
    from rdbkit.damage.parity.layout import Layout
    from rdbkit.damage.parity.mending import Mending

# Dumps, AOFs and JSON Lines that are not compressed have no parity, so they need no search for it.
_PLAIN_OPENINGS = (b"REDIS0", b"VALKEY0", b"*2\r\n$", b"#TS:", b'{"db":', b'{"format":')
_HEAD_BYTES = 64


class StoredFile:
    """Remembers what it has found out about the file, so that the file is checked only once."""

    def __init__(
        self, store: Store, name: str, identities: Sequence[Identity] = (), shown_name: str | None = None
    ) -> None:
        self.store, self.name, self.identities = store, name, identities
        self.shown_name = shown_name or store.locate(name)
        self.is_parity_inside = False
        self._is_checked = self.is_trusted = self._has_warned = False
        self._mending: Mending | None = None
        self._sha256: str | None = None
        self._bad_sectors: dict[str, set[int]] = {}

    def trusted(self) -> "StoredFile":
        """Spares a file whose hash is known to be right the check against its parity."""
        self.is_trusted = True
        return self

    def mending(self, on_progress: OnProgress | None = None) -> "Mending | None":
        """Checks all of the file against its parity. Returns None if no parity is found."""
        if not self._is_checked:
            with self._access(self.name) as data:
                if not data.read(0, _HEAD_BYTES).startswith(_PLAIN_OPENINGS):
                    self._mending = self._mending_of(data, on_progress)
            self._is_checked = True
        return self._mending

    def can_give(self, sha256: str, on_progress: OnProgress | None = None) -> bool:
        """Says whether the file has that hash, either as it is or when it is mended."""
        if self._sha256 is None:
            with suppress(FileNotFoundError, IsADirectoryError):
                with self._access(self.name) as data:
                    self._sha256 = sha256_of_chunks(data.whole(on_progress))
                self.is_trusted = self._sha256 == sha256
                if not self.is_trusted and (mending := self.mending(on_progress)) and mending.is_complete:
                    self._sha256 = sha256_of_chunks(self._mended_chunks())
        return self._sha256 == sha256

    def as_written(self) -> Iterator[bytes]:
        """Yields the file with the hash that `can_give` found, or raises Damaged after its last bytes."""
        import hashlib

        digest = hashlib.sha256()
        for chunk in self._mended_chunks():
            digest.update(chunk)
            yield chunk
        if digest.hexdigest() != self._sha256:
            raise Damaged("the file changed while it was being mended", path=self.shown_name)

    def _mended_chunks(self) -> Iterator[bytes]:
        from rdbkit.damage.parity.coding import parity_of

        with self._data() as data:
            yield from data.whole()
            if self.is_parity_inside:
                yield from parity_of(data)

    def is_encrypted(self) -> bool:
        with self._data() as data:
            return is_encrypted(data.read(0, _HEAD_BYTES))

    @contextmanager
    def open_stored(self, on_progress: OnProgress | None = None) -> Iterator[BinaryIO]:
        """Gives the mended bytes, which are still encrypted and compressed."""
        if self._is_read_as_it_is(on_progress):
            with self.store.read(self.name) as file:
                yield file
            return
        with self._data() as data, closing(data.whole(on_progress)) as chunks:
            yield cast(BinaryIO, io.BufferedReader(Chunks(chunks), CHUNK_BYTES))

    @contextmanager
    def open(self, on_progress: OnProgress | None = None) -> Iterator[Input]:
        own_progress = on_progress if self._is_read_as_it_is(on_progress) else None
        self._tell_of(None if self.is_trusted else self.mending())
        with (
            self.open_stored(on_progress) as file,
            open_decrypted(file, self.shown_name, self.identities, own_progress) as opened,
        ):
            yield opened

    def _is_read_as_it_is(self, on_progress: OnProgress | None) -> bool:
        """Such a file can be read in any order, if it is plain."""
        return (self.is_trusted or self.mending(on_progress) is None) and self.store.is_local

    @contextmanager
    def _data(self) -> Iterator[RandomAccess]:
        mending = None if self.is_trusted else self.mending()
        with self._access(self.name) as data:
            yield data if mending is None else mending.applied_to(data)

    @contextmanager
    def _access(self, name: str) -> Iterator[RandomAccess]:
        """A local file without parity is not read through this, so zeros never pass for its content."""
        with self.store.access(name) as data:
            bad = self._bad_sectors.setdefault(name, set())
            yield PastBadSectors(data, bad) if self.store.is_local else data

    def _mending_of(self, data: RandomAccess, on_progress: OnProgress | None) -> "Mending | None":
        from rdbkit.damage.parity.layout import ENDING, find_layout

        if self.store.size(self.name + ENDING):
            with self._access(self.name + ENDING) as parity:
                if layout := find_layout(parity, follows_data=False):
                    mending = _mending(layout, data, parity, 0, on_progress)
                    # The parity may be that of another file, which once had this name.
                    return mending if mending.is_complete or data.size == layout.data_bytes else None
        if layout := find_layout(data, follows_data=True):
            self.is_parity_inside = True
            return _mending(layout, data, data, layout.data_bytes, on_progress)
        return None

    def _tell_of(self, mending: "Mending | None") -> None:
        if mending is None or not mending.is_complete or self._has_warned:
            return
        if not mending.is_data_sound:
            size = sum(each.length for each in mending.data_damage)
            problem = f"is damaged, and {size:,} bytes were mended from its parity as it was read"
        elif mending.parity_damage:
            problem = "has damaged parity, but its data is whole"
        else:
            return
        self._has_warned = True
        warnings.warn(Mended(f"{self.shown_name} {problem}."), stacklevel=2)


def _mending(
    layout: "Layout", data: RandomAccess, parity: RandomAccess, origin: int, on_progress: OnProgress | None
) -> "Mending":
    from rdbkit.damage.parity.mending import Mending

    return Mending(layout, data, parity, origin, on_progress)


@contextmanager
def open_decrypted(
    file: BinaryIO, name: str, identities: Sequence[Identity], on_progress: OnProgress | None = None
) -> Iterator[Input]:
    """Works like `open_input`, and takes an encrypted file too."""
    with ExitStack() as stack:
        stored = Input(cast(io.BufferedIOBase, file), name, on_progress)
        if was_encrypted := is_encrypted(stored.head):
            stack.enter_context(hidden_scratch())
            chunks = decrypted(io.BufferedReader(stored, CHUNK_BYTES).read, identities, name)
            stored = Input(cast(io.BufferedIOBase, Chunks(stack.enter_context(closing(chunks)))), name)
        opened = stack.enter_context(unpacked(stored))
        opened.was_encrypted = was_encrypted
        yield opened
