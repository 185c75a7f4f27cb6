"""Makes a caller's file safe to write to."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def buffered(file: Any) -> Iterator[Any]:
    """An unbuffered file, such as a socket's, may take only a part of each write. It stays open."""
    if not isinstance(file, io.RawIOBase):
        yield file
        return
    writer = io.BufferedWriter(file)
    try:
        yield writer
    finally:
        writer.detach()
