"""Unpacks a tar into a temporary directory, where it is read like any other."""

import io
import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from rdbkit.errors import BadArgument, Damaged, Error, Truncated, WrongFormat
from rdbkit.io.inputs import Input
from rdbkit.io.locks import is_lock_file

_BUFFER_BYTES = 1 << 20
_SALVAGE_BY_HAND = "`tar -x` unpacks what is left, and `aoftool repair` or `rdbtool repair` mends that."


@contextmanager
def unpacked(tar: Input) -> Iterator[tuple[str, Path]]:
    """Gives the name and the path of the data in the tar.

    Errors then name files by their place in the tar.
    """
    with tempfile.TemporaryDirectory(prefix="rdbkit-") as temporary:
        root = Path(temporary, Path(tar.name).name)
        root.mkdir()
        _unpack(tar, root)
        try:
            found = _data_in(root)
            yield str(Path(tar.name, found.relative_to(root))), found
        except Error as error:
            error.cause = error.cause.replace(str(root), tar.name)
            error.path = error.path and error.path.replace(str(root), tar.name)
            if error.hint and str(root) in error.hint:
                error.hint = f"Unpack the tar first. {error.hint.replace(f'{root}/', '')}"
            raise


class _EndWatcher(io.RawIOBase):
    """Finds the zeros that really end a tar. tarfile also stops at a cut or a damaged header."""

    def __init__(self, source: Input) -> None:
        self._source, self.start_of_zeros = source, 0

    def read(self, size: int = -1) -> bytes:
        start, data = self._source.position, self._source.read(size)
        if nonzero := len(data.rstrip(b"\0")):
            self.start_of_zeros = start + nonzero
        return data


def _unpack(source: Input, root: Path) -> None:
    watcher = _EndWatcher(source)
    try:
        with tarfile.open(fileobj=watcher, mode="r|") as tar:
            for member in tar:
                _unpack_member(tar, member, root)
            end = tar.offset
    except tarfile.TarError as error:
        kind = Truncated if "unexpected end" in str(error) else Damaged
        cause = f"the tar cannot be read to its end: {error}"
        raise kind(cause, path=source.name, offset=source.position, hint=_SALVAGE_BY_HAND) from None
    while watcher.read(_BUFFER_BYTES):  # A compressed file has its checksum at its end.
        pass
    if source.position < end + tarfile.BLOCKSIZE:
        raise Truncated("the tar is cut short", path=source.name, offset=end, hint=_SALVAGE_BY_HAND)
    if watcher.start_of_zeros > end:
        raise Damaged("a header of the tar is damaged", path=source.name, offset=end, hint=_SALVAGE_BY_HAND)


def _unpack_member(tar: tarfile.TarFile, member: tarfile.TarInfo, root: Path) -> None:
    """Makes only plain files, and only under `root`.

    They keep their times, which show whether an AOF is stale.
    """
    path = _place_of(member.name, root)
    if path.name.startswith("._") or not (member.isfile() or member.islnk()):  # macOS adds `._` files.
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if member.islnk():
        if (original := _place_of(member.linkname, root)) != path:
            shutil.copyfile(original, path)
    elif (content := tar.extractfile(member)) is not None:
        with path.open("wb") as file:
            shutil.copyfileobj(content, file, _BUFFER_BYTES)
    os.utime(path, (member.mtime, member.mtime))


def _place_of(name: str, root: Path) -> Path:
    return root.joinpath(*(part for part in PurePosixPath(name).parts if part.strip("/") not in ("", "..")))


def _data_in(root: Path) -> Path:
    """Returns the tar's only file, or else the topmost directory that holds a server's files."""
    from rdbtool.data_directory.contents import holds_server_files

    files = [path for path in root.rglob("*") if path.is_file() and not is_lock_file(path)]
    if not files:
        raise WrongFormat("the tar holds no file", path=str(root))
    if len(files) == 1 and files[0].suffix != ".manifest":
        return files[0]
    level = [Path(os.path.commonpath([each.parent for each in files]))]
    top = level[0]
    while level:
        if len(found := [each for each in level if holds_server_files(each)]) > 1:
            names = ", ".join(str(each.relative_to(root)) for each in found[:10])
            raise BadArgument(
                f"the tar holds several data directories: {names}", path=str(root), hint="Unpack it."
            )
        if found:
            return found[0]
        level = sorted(each for parent in level for each in parent.iterdir() if each.is_dir())
    return top
