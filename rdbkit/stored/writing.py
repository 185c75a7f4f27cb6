"""Compresses, encrypts and hashes a file on its way into a store, and then gives it parity."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass

from rdbkit.damage.parity import layout
from rdbkit.damage.parity.coding import parity_of
from rdbkit.io import encryption
from rdbkit.io.compression import CODECS, Codec
from rdbkit.io.crew import Crew
from rdbkit.io.durable import sync_file
from rdbkit.io.inputs import OnProgress
from rdbkit.io.ownership import take_owner_and_mode
from rdbkit.io.random_access import FileAccess
from rdbkit.io.relays import CHUNK_BYTES, Write, buffered
from rdbkit.io.stores import LocalStore, Store
from rdbkit.scratch import hidden_scratch


@dataclass(frozen=True)
class Packing:
    compression: str = "lz4"
    recipients: tuple[str, ...] = ()  # These are public keys. Without any, the file is not encrypted.
    has_parity: bool = False

    @property
    def codec(self) -> Codec:
        return {each.name: each for each in CODECS}[self.compression]

    @property
    def ending(self) -> str:
        return self.codec.endings[0] + (encryption.ENDING if self.recipients else "")

    def has_parity_beside(self, store: Store) -> bool:
        """age allows nothing after its end, and an unfinished upload cannot be read to make its parity."""
        return self.has_parity and (bool(self.recipients) or not store.is_local)

    def shown(self, faults: list[str]) -> list[str]:
        """Returns what may be said in clear text about the file's faults, whose descriptions name keys."""
        return ["`rdbtool verify` describes it" for _ in faults] if self.recipients else faults


@dataclass
class Written:
    """The other fields are set when the file is whole."""

    write: Write
    bytes: int = 0
    sha256: str = ""


@contextmanager
def packed(write: Write, packing: Packing) -> Iterator[Write]:
    """Compresses and encrypts what is written to it."""
    with ExitStack() as stack:
        if packing.recipients:
            stack.enter_context(hidden_scratch())
            write = stack.enter_context(encryption.encrypting(write, packing.recipients))
        yield stack.enter_context(packing.codec.writing(stack.enter_context(buffered(write)))).write


@contextmanager
def new_file(
    store: Store,
    name: str,
    packing: Packing,
    *,
    replace: bool = False,
    label: str | None = None,
    on_progress: OnProgress | None = None,
) -> Iterator[Written]:
    """Parity takes a second pass, since a hole of 1% can be covered only once the size is known."""
    digest, size = hashlib.sha256(), 0
    with store.publish(name, replace=replace, label=label) as file:

        def write(data: bytes | memoryview) -> None:
            nonlocal size
            digest.update(data)
            size += file.write(data)

        with packed(write, packing) as pack:
            yield (written := Written(pack))
        if packing.has_parity and not packing.has_parity_beside(store):
            file.flush()
            with _syncing(file.fileno()) if size > CHUNK_BYTES else nullcontext():
                for chunk in parity_of(FileAccess(file.fileno()), on_progress):
                    write(chunk)
    written.bytes, written.sha256 = size, digest.hexdigest()
    if packing.has_parity_beside(store):
        write_parity_beside(store, name, label, on_progress)


@contextmanager
def _syncing(descriptor: int) -> Iterator[None]:
    """The disk can work while the parity is being made."""
    with closing(Crew(2)) as crew:
        syncing = crew.start(lambda: sync_file(descriptor))
        yield
        crew.finish(syncing)


def write_parity_beside(store: Store, name: str, label: str | None, on_progress: OnProgress | None) -> None:
    with store.access(name) as data, store.publish(name + layout.ENDING, replace=True, label=label) as file:
        file.writelines(parity_of(data, on_progress))
        if isinstance(store, LocalStore):  # A scrub by root must not lock the backup's owner out.
            take_owner_and_mode(file.fileno(), store.directory / name)
