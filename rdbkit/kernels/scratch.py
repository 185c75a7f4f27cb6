"""Decides whether values that are too large for the memory are encrypted on their way to a temporary file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

# The first function encrypts a block, and the second decrypts it.
Cipher: TypeAlias = tuple[Callable[[bytes], bytes], Callable[[bytes], bytes]]

_makers: list[Callable[[], Cipher]] = []


@contextmanager
def hidden_scratch(make_cipher: Callable[[], Cipher]) -> Iterator[None]:
    """This holds for every thread, as long as any encrypted file is being written or read."""
    _makers.append(make_cipher)
    try:
        yield
    finally:
        _makers.pop()


def scratch_cipher() -> Cipher:
    """Returns a cipher that changes nothing, unless scratch files are to be hidden."""
    return next((make() for make in _makers), (bytes, bytes))
