"""Opens a damaged dump as plain bytes. Parity mends it first, if it has any."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from rdbkit.aof.locate import is_tar
from rdbkit.compressed.opening import open_recovered
from rdbkit.damage.decompressed import Recovery
from rdbkit.damage.ranges import Spliced, between
from rdbkit.errors import BadArgument, Damaged, WrongFormat
from rdbkit.io.encryption import Identity, decrypted
from rdbkit.io.inputs import Chunks, Input, OnProgress, copied
from rdbkit.stored.reading import StoredFile
from rdbtool.common.paths import STANDARD_STREAM
from rdbtool.differential.frames import is_differential
from rdbtool.sources.backup_files import BackupFiles
from rdbtool.sources.base import Source
from rdbtool.sources.directories import DataDirectory
from rdbtool.sources.files import FileSource
from rdbtool.sources.identify import piped_input, stored_at


@contextmanager
def open_damaged(
    dump: str | StoredFile, on_progress: OnProgress | None, identities: Sequence[Identity] = ()
) -> Iterator[tuple[Spliced, Recovery]]:
    """Gives the decompressed content, and a record of which parts of it are in doubt."""
    with ExitStack() as stack:
        stored = dump if isinstance(dump, StoredFile) else _stored_file(Path(dump), identities, stack)
        warnings, mending = list[str](), stored.mending(on_progress)
        file = stack.enter_context(stored.open_stored(on_progress))
        if stored.is_encrypted():
            chunks = stack.enter_context(closing(decrypted(file.read, stored.identities, stored.shown_name)))
            file = cast(BinaryIO, Chunks(_until_damage(chunks, warnings)))
        elif identities:
            raise BadArgument(
                "a private key has no effect on data that is not encrypted", path=stored.shown_name
            )
        source, recovery = stack.enter_context(open_recovered(file, stored.shown_name, on_progress))
        recovery.warnings += warnings
        if mending is not None:
            own_parity = mending.parity_damage if stored.is_parity_inside else []
            recovery.stored_damage = sorted([*recovery.stored_damage, *mending.data_damage, *own_parity])
        if is_tar(source.head):
            cause = "this is a tar that is piped or damaged, and its files cannot be repaired inside it"
            raise WrongFormat(
                cause, path=source.name, hint="Unpack it with `tar -x`, and repair what it held."
            )
        if is_differential(source.head):
            source = _whole(source, recovery, stored, stack)
        yield between(source), recovery


def _stored_file(path: Path, identities: Sequence[Identity], stack: ExitStack) -> StoredFile:
    """A pipe is copied to a temporary file."""
    is_standard = str(path) == STANDARD_STREAM
    name = "standard input" if is_standard else str(path)
    if is_standard or not path.is_file():
        pipe = piped_input() if is_standard else stack.enter_context(path.open("rb"))
        path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rdbkit-")), "piped")
        with path.open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
    return stored_at(path, identities, name)


def dump_of(source: Source) -> str | StoredFile:
    if isinstance(source, FileSource):
        return source.stored or str(source.path)
    if isinstance(source, DataDirectory) and (path := source.contents.log_or_dump) != source.contents.log:
        return str(path)
    hint = "Name a dump's own file. `aoftool repair` repairs an AOF."
    raise BadArgument(f"this is {source.kind}, and not one dump", path=source.name, hint=hint)


def _until_damage(chunks: Iterator[bytes], warnings: list[str]) -> Iterator[bytes]:
    has_given = False
    try:
        for chunk in chunks:
            has_given = True
            yield chunk
    except Damaged:
        if not has_given:
            raise
        warnings.append("The encrypted data is damaged beyond its parity, and nothing after that decrypts.")


def _whole(source: Input, recovery: Recovery, stored: StoredFile, stack: ExitStack) -> Input:
    if recovery.has_wrong_bytes or recovery.warnings:
        cause = "the differential backup is damaged beyond its parity"
        raise Damaged(cause, path=source.name, hint="Use the backup before it.")
    with BackupFiles(stored.store, stored.identities).whole(source, None) as whole:
        return stack.enter_context(copied(whole))
