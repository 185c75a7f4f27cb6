"""A store holds the files of backups or of an archive. It is a directory, or a prefix in a bucket."""

import io
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, ClassVar

from rdbkit.io.durable import Draft, make_directory, sync_directory
from rdbkit.io.inputs import OnProgress
from rdbkit.io.random_access import FileAccess, RandomAccess

Names = list[str]

_STORE_URL = re.compile(r"(?i)(s3|gs|az)://")


class Store(ABC):
    """A file in a folder has the name `folder/file`. Every change is durable once its method returns."""

    is_local: ClassVar[bool]

    @abstractmethod
    def locate(self, name: str = "") -> str:
        """Returns what a user would type to name that file, or the store itself."""

    @abstractmethod
    def list(self, folder: str = "") -> Names:
        """Returns the sorted names in a folder, those of unfinished files included."""

    @abstractmethod
    def size(self, name: str) -> int | None:
        """Returns None if there is no such file."""

    @abstractmethod
    def read(self, name: str) -> BinaryIO:
        """Raises FileNotFoundError if there is no such file."""

    @abstractmethod
    def access(self, name: str) -> AbstractContextManager[RandomAccess]:
        """Raises FileNotFoundError if there is no such file."""

    @abstractmethod
    def publish(
        self, name: str, *, replace: bool = False, label: str | None = None
    ) -> AbstractContextManager[io.BufferedIOBase]:
        """Gives a file to write, which gets its name only when it is whole.

        In a directory, a crash can leave an unfinished file named `.LABEL.*.tmp`. The label defaults to the
        name. In a bucket, it can leave an upload that no listing shows.
        """

    @abstractmethod
    def drop_uploads(self, prefix: str) -> None:
        """Ends the unfinished uploads of the names that begin so. No process may still be making them.

        A failure is no error, since not every store can list uploads, nor may every user.
        """

    @abstractmethod
    def rename(self, name: str, new_name: str) -> None:
        """In a directory, this takes folders too and needs no free space, so pruning works on a full disk.

        In a bucket, it takes only small files, and a crash can leave both names.
        """

    @abstractmethod
    def delete(self, *names: str) -> None:
        """Deletes files or whole folders, in this order. One that is missing is no error."""

    @abstractmethod
    def lock(self, name: str, cause: str, hint: str) -> AbstractContextManager[None]:
        """Keeps other writers off that name. If one holds it, Refused is raised with `cause` and `hint`."""


@dataclass(frozen=True)
class LocalStore(Store):
    is_local = True

    directory: Path

    def locate(self, name: str = "") -> str:
        return str(self.directory / name)

    def list(self, folder: str = "") -> Names:
        return sorted(os.path.join(folder, name) for name in os.listdir(self.directory / folder))

    def size(self, name: str) -> int | None:
        path = self.directory / name
        with suppress(FileNotFoundError):
            return path.stat().st_size if path.is_file() else None
        return None

    def read(self, name: str) -> BinaryIO:
        return (self.directory / name).open("rb")

    @contextmanager
    def access(self, name: str) -> Iterator[RandomAccess]:
        with self.read(name) as file:
            yield FileAccess(file.fileno())

    def drop_uploads(self, prefix: str) -> None:
        """A directory has none."""

    @contextmanager
    def publish(
        self, name: str, *, replace: bool = False, label: str | None = None
    ) -> Iterator[io.BufferedIOBase]:
        path = self.directory / name
        if not path.parent.is_dir():
            make_directory(path.parent)
        with closing(Draft(path, label=label)) as draft:
            yield draft.file
            draft.sync()
            draft.publish(replace=replace)
        sync_directory(draft.path.parent)

    def rename(self, name: str, new_name: str) -> None:
        (self.directory / name).replace(self.directory / new_name)
        sync_directory(self.directory)

    def delete(self, *names: str) -> None:
        for path in (self.directory / name for name in names):
            if path.is_dir() and not path.is_symlink():
                import shutil

                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        if names:
            sync_directory(self.directory)

    @contextmanager
    def lock(self, name: str, cause: str, hint: str) -> Iterator[None]:
        from rdbkit.io.locks import Claims

        with Claims(cause, hint) as claims:
            claims.claim(self.directory / name)
            yield


def is_store_url(text: str) -> bool:
    return bool(_STORE_URL.match(text))


def sha256_of(store: Store, name: str, on_progress: OnProgress | None = None) -> str:
    with store.access(name) as file:
        return sha256_of_chunks(file.whole(on_progress))


def sha256_of_chunks(chunks: Iterable[bytes]) -> str:
    import hashlib  # It loads OpenSSL, which readers of an archive need not pay 3 MiB for.

    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()
