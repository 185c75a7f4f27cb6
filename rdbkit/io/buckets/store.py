"""Presents a prefix in a bucket as a store."""

import io
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, Self, cast

import obstore

from rdbkit.errors import BadArgument
from rdbkit.io.buckets.clients import Bucket, translated
from rdbkit.io.buckets.leases import Lease, leased
from rdbkit.io.buckets.transfers import ObjectAccess, put, repeated, upload
from rdbkit.io.durable import already_exists
from rdbkit.io.inputs import Chunks
from rdbkit.io.random_access import RandomAccess
from rdbkit.io.relays import buffered, pushing_to
from rdbkit.io.stores import Names, Store

_URL = re.compile(r"(?s)(\w+)://([\w.-]+)(/.*)?", re.ASCII)
_UNFIT = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]|\?.*=|(^|/)\.\.?(/|$)")


class ObjectStore(Store):
    is_local = False

    def __init__(self, bucket: Bucket, prefix: str) -> None:
        self._bucket, self._prefix = bucket, prefix
        self._leases: list[Lease] = []

    @classmethod
    def at(cls, url: str) -> Self:
        if (found := _URL.fullmatch(url)) is None or _UNFIT.search(found[3] or ""):
            hint = "Credentials come from the environment. The address is left out here, in case it has some."
            raise BadArgument("a store is written as s3://BUCKET/PATH, or so with gs:// or az://", hint=hint)
        return cls(Bucket(found[1].lower(), found[2]), "/".join(filter(None, (found[3] or "").split("/"))))

    def __reduce__(self) -> tuple[Any, ...]:
        """A lease stays with the process that renews it."""
        return ObjectStore, (self._bucket, self._prefix)

    def parent_and_name(self) -> tuple["ObjectStore", str]:
        folder, name = posixpath.split(self._prefix)
        return ObjectStore(self._bucket, folder), name

    def locate(self, name: str = "") -> str:
        return f"{self._bucket.scheme}://{self._bucket.name}/{self._key(name)}".rstrip("/")

    def list(self, folder: str = "") -> Names:
        client, prefix = self._bucket.small, self._key(folder) or None
        found = repeated(lambda: obstore.list_with_delimiter(client, prefix), self.locate(folder))
        keys = {*found["common_prefixes"], *(each["path"] for each in found["objects"])}
        keys.discard(self._key(folder))  # Consoles mark a folder with an empty object.
        return sorted(posixpath.join(folder, posixpath.basename(key)) for key in keys)

    def size(self, name: str) -> int | None:
        with suppress(FileNotFoundError):
            return self._access(name).size if self._key(name) else None
        return None

    def read(self, name: str) -> BinaryIO:
        return cast(BinaryIO, io.BufferedReader(_Download(self._access(name))))

    @contextmanager
    def access(self, name: str) -> Iterator[RandomAccess]:
        yield self._access(name)

    @contextmanager
    def publish(
        self, name: str, *, replace: bool = False, label: str | None = None
    ) -> Iterator[io.BufferedIOBase]:
        def send(chunks: Iterator[bytes]) -> None:
            try:
                upload(
                    self._bucket, self._key(name), self.locate(name), chunks, replace, self._require_leases
                )
            except FileExistsError:
                raise already_exists(self.locate(name)) from None

        with pushing_to(send) as write, buffered(write) as file:
            yield file

    def drop_uploads(self, prefix: str) -> None:
        self._require_leases()
        with translated(self.locate(prefix)):
            self._bucket.drop_uploads(self._key(prefix))

    def rename(self, name: str, new_name: str) -> None:
        data = (file := self._access(name)).read(0, file.size)
        self._require_leases()
        put(self._bucket, self._key(new_name), self.locate(new_name), data, replaces=True)
        self._delete_object(self._key(name))

    def delete(self, *names: str) -> None:
        for name in names:
            for key in self._keys_inside(name) or [self._key(name)]:
                self._delete_object(key)

    @contextmanager
    def lock(self, name: str, cause: str, hint: str) -> Iterator[None]:
        with leased(self._bucket, self._key(f".{name}.lock"), self.locate(), cause, hint) as lease:
            self._leases.append(lease)
            try:
                yield
            finally:
                self._leases.remove(lease)

    def _keys_inside(self, folder: str) -> Names:
        found = repeated(
            lambda: obstore.list(self._bucket.small, self._key(folder)).collect(), self.locate(folder)
        )
        return [each["path"] for each in found]

    def _delete_object(self, key: str) -> None:
        self._require_leases()
        with suppress(FileNotFoundError), translated(f"{self._bucket.scheme}://{self._bucket.name}/{key}"):
            obstore.delete(self._bucket.small, key)

    def _require_leases(self) -> None:
        for lease in self._leases:
            lease.require()

    def _access(self, name: str) -> ObjectAccess:
        return ObjectAccess(self._bucket, self._key(name), self.locate(name))

    def _key(self, name: str) -> str:
        return posixpath.join(self._prefix, name).rstrip("/")


class _Download(Chunks):
    def __init__(self, file: RandomAccess) -> None:
        super().__init__(chunks := file.whole())
        self._stop = chunks.close

    def close(self) -> None:
        self._stop()
        super().close()
