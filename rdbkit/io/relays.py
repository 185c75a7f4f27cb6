"""Joins code that pushes bytes to a library that pulls them, and the reverse, through a thread."""

import io
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from queue import SimpleQueue
from typing import TypeAlias, cast

Write: TypeAlias = Callable[[bytes | memoryview], object]

CHUNK_BYTES = 1 << 20

_WANTS_MORE = b"more"  # This is known by its identity, so no data can pass for it.


class _Abandoned(Exception):
    """The other side has given up."""


class _Forwarding(io.RawIOBase):
    """Passes on what is written to it."""

    def __init__(self, write: Write) -> None:
        self._write = write

    def writable(self) -> bool:
        return True

    def write(self, data: bytes | memoryview) -> int:  # type: ignore[override]
        self._write(data)
        return len(data)


@contextmanager
def buffered(write: Write) -> Iterator[io.BufferedIOBase]:
    """Collects small writes into large ones. After an exception, what is still held is dropped."""
    stream = io.BufferedWriter(raw := cast(io.RawIOBase, _Forwarding(write)), CHUNK_BYTES)
    with raw:
        yield stream
        stream.flush()


class _Channel:
    """Carries a few chunks at a time. An exception on either side reaches the other."""

    def __init__(self) -> None:
        self._queue = SimpleQueue[bytes | BaseException | None]()
        self._room = threading.Semaphore(2)  # The end needs no room, so a signal cannot keep it back.
        self._has_ended = False
        self.failure: BaseException | None = None

    def send(self, data: bytes | memoryview) -> None:
        if self.failure is not None:
            raise self.failure
        self._room.acquire()
        self._queue.put(bytes(data))

    def end(self, failure: BaseException | None = None) -> None:
        self._queue.put(failure)

    def receive(self) -> Iterator[bytes]:
        while not self._has_ended:
            item = self._queue.get()
            self._room.release()
            self._has_ended = not isinstance(item, bytes)
            if isinstance(item, BaseException):
                raise item
            if item:
                yield item

    def give_up(self, failure: BaseException) -> None:
        """Lets the sender run into `failure`, and waits until it has ended."""
        self.failure = failure
        with suppress(Exception):
            for _ in self.receive():
                pass


@contextmanager
def pushing_to(consume: Callable[[Iterator[bytes]], object]) -> Iterator[Write]:
    """If the block fails, the chunks end with an exception, so that `consume` cannot take them for whole."""
    channel, has_ended = _Channel(), threading.Event()

    def work() -> None:
        try:
            consume(channel.receive())
        except BaseException as error:
            channel.give_up(error)
        finally:
            has_ended.set()

    threading.Thread(target=work, daemon=True).start()
    try:
        yield channel.send
        channel.end()
        has_ended.wait()
    finally:
        channel.end(_Abandoned())  # After a proper end, this is never received.
        has_ended.wait()  # Even after a signal, the caller must not undo what the thread may still complete.
    if channel.failure is not None:
        raise channel.failure


def pulled_from(produce: Callable[[Write], object]) -> Generator[bytes, None, None]:
    """Yields what `produce` writes. The caller must close the generator."""
    channel = _Channel()

    def work() -> None:
        try:
            produce(channel.send)
        except BaseException as error:
            channel.end(error)
        else:
            channel.end()

    (thread := threading.Thread(target=work, daemon=True)).start()
    try:
        yield from channel.receive()
    finally:
        channel.give_up(_Abandoned())
        thread.join()


def pulled_through(
    read: Callable[[int], bytes], convert: Callable[[Iterator[bytes], Write], object]
) -> Generator[bytes, None, None]:
    """Works like `pulled_from`. The caller's thread reads the input, so a signal ends a wait for a pipe."""
    given = SimpleQueue[bytes | Exception]()

    def chunks(write: Write) -> Iterator[bytes]:
        write(_WANTS_MORE)
        while chunk := given.get():
            if isinstance(chunk, Exception):
                raise chunk
            write(_WANTS_MORE)
            yield chunk

    with closing(pulled_from(lambda write: convert(chunks(write), write))) as results:
        try:
            for result in results:
                if result is not _WANTS_MORE:
                    yield result
                    continue
                try:
                    given.put(read(CHUNK_BYTES))
                except Exception as error:  # What was read before it still comes out.
                    given.put(error)
        finally:
            given.put(_Abandoned())
