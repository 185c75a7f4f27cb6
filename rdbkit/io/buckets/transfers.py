"""Moves one object in either direction, with a bounded amount of it in memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any, Literal, TypeVar

import obstore

from rdbkit.errors import BadArgument, Unreachable, Unsupported
from rdbkit.io.buckets.clients import Bucket, translated
from rdbkit.io.random_access import RandomAccess

Result = TypeVar("Result")

_MIB = 1 << 20
_REPEATS = 4
_PART_VARIABLE, _USUAL_PART_MIB = "RDBKIT_PART_MIB", 16
_MOST_PARTS = 10_000  # S3 and Google both have this limit.
_PARTS_AT_ONCE = 3
_FIRST_RANGE_BYTES, _RANGE_BYTES, _RANGES_AHEAD = 2 * _MIB, 8 * _MIB, 3
_RANGE_GROUPS = 4  # obstore fetches ten ranges of each group at a time.


class ObjectAccess(RandomAccess):
    batch_bytes = 64 * _MIB

    def __init__(self, bucket: Bucket, key: str, place: str) -> None:
        self._bucket, self._key, self._place = bucket, key, place
        with translated(place):
            found = obstore.head(bucket.small, key)
        self.size, self._tag = found["size"], found["e_tag"]

    def read(self, start: int, end: int) -> bytes:
        """An object that was replaced meanwhile is an error, so that two versions are never joined."""
        if (end := min(end, self.size)) <= start:
            return b""
        options: Any = {"range": (start, end), "if_match": self._tag}
        return bytes(
            repeated(lambda: obstore.get(self._bucket.bulk, self._key, options=options).bytes(), self._place)
        )

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        def fetch(group: Sequence[tuple[int, int]]) -> list[bytes]:
            starts, ends = zip(*group, strict=True)
            ask = partial(
                obstore.get_ranges, self._bucket.bulk, self._key, starts=starts, ends=ends, coalesce=0
            )
            return [*map(bytes, repeated(ask, self._place))]

        inside = [(start, min(end, self.size)) for start, end in ranges if start < min(end, self.size)]
        step = max(len(inside) // (4 * _RANGE_GROUPS), 1)
        with ThreadPoolExecutor(_RANGE_GROUPS) as pool:
            groups = pool.map(fetch, (inside[at : at + step] for at in range(0, len(inside), step)))
            fetched = chain.from_iterable(groups)
            return [next(fetched) if start < min(end, self.size) else b"" for start, end in ranges]

    def chunks(self, start: int, end: int) -> Generator[bytes, None, None]:
        """The first range is small, since it is often read only to see what kind of file this is."""
        yield self.read(start, first_end := min(start + _FIRST_RANGE_BYTES, end))
        with ThreadPoolExecutor(_RANGES_AHEAD) as pool:
            asked = (
                pool.submit(self.read, offset, min(offset + _RANGE_BYTES, end))
                for offset in range(first_end, end, _RANGE_BYTES)
            )
            coming: deque[Future[bytes]] = deque(islice(asked, _RANGES_AHEAD))
            while coming:
                chunk = coming.popleft().result()
                coming.extend(islice(asked, 1))
                yield chunk


def upload(
    bucket: Bucket, key: str, place: str, chunks: Iterator[bytes], replaces: bool, check: Callable[[], None]
) -> None:
    """The object appears only if the chunks end without an exception, and `check` then raises none.

    Unless `replaces`, an existing object raises FileExistsError.
    """
    part_bytes, held, size = _part_bytes(), deque[bytes](), 0
    for chunk in chunks:
        held.append(chunk)
        if (size := size + len(chunk)) > part_bytes:
            break
    else:
        check()
        return put(bucket, key, place, b"".join(held), replaces=replaces)
    failures, first_count = list[Exception](), len(held)

    def parts() -> Iterator[bytes]:
        nonlocal size
        try:
            while held:
                yield held.popleft()
            for chunk in chunks:
                if (size := size + len(chunk)) > _MOST_PARTS * part_bytes:
                    cause = f"an upload takes at most {_MOST_PARTS:,} parts of {part_bytes // _MIB} MiB"
                    raise Unsupported(cause, path=place, hint=f"Raise {_PART_VARIABLE}.")
                yield chunk
            if not replaces:  # An upload in parts cannot be made conditional.
                with ThreadPoolExecutor(1) as pool:  # This thread is inside obstore, which is not re-entrant.
                    pool.submit(_require_absent, bucket, key, place).result()
            check()
        except Exception as error:
            failures.append(error)
            raise

    def send() -> None:
        if len(held) < first_count:  # Parts were sent, so this was the request that ends the upload.
            if replaces or ObjectAccess(bucket, key, place).size != size:
                raise Unreachable("the store did not confirm the end of the upload", path=place)
        else:
            obstore.put(bucket.bulk, key, parts(), chunk_size=part_bytes, max_concurrency=_PARTS_AT_ONCE)

    try:
        repeated(send, place)
    except Exception as error:
        raise next(iter(failures), error) from None


def put(bucket: Bucket, key: str, place: str, data: bytes, *, replaces: bool) -> None:
    def send(client: Any, mode: Literal["create", "overwrite"]) -> None:
        with translated(place):
            obstore.put(client, key, data, mode=mode, use_multipart=False)

    client = bucket.bulk if len(data) > _MIB else bucket.small
    if replaces:
        send(client, "overwrite")
        return
    _require_absent(bucket, key, place)  # Some stores accept a condition and ignore it.
    try:
        try:
            send(bucket.impatient, "create")  # Other clients would repeat a request that the store lacks.
        except Unreachable as error:
            send(
                client, "overwrite" if "notimplemented" in error.cause.lower().replace(" ", "") else "create"
            )
    except FileExistsError:
        # If the answer to our request was lost, its repetition has met our own object.
        found = ObjectAccess(bucket, key, place)
        if found.size != len(data) or found.read(0, found.size) != data:
            raise


def repeated(fetch: Callable[[], Result], place: str) -> Result:
    """obstore repeats a failed request, but gives up on some answers that are cut short."""
    for _ in range(_REPEATS):
        try:
            with translated(place):
                return fetch()
        except Unreachable as error:
            if "response body" not in error.cause:
                raise
    with translated(place):
        return fetch()


def _require_absent(bucket: Bucket, key: str, place: str) -> None:
    with suppress(FileNotFoundError):
        ObjectAccess(bucket, key, place)
        raise FileExistsError(place)


def _part_bytes() -> int:
    text = os.environ.get(_PART_VARIABLE) or str(_USUAL_PART_MIB)
    if not (text.isdecimal() and 5 <= int(text) <= 4000):
        raise BadArgument(f"{_PART_VARIABLE} must be a number from 5 to 4000")
    return int(text) * _MIB
