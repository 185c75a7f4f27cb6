"""Splits a line into words as inline commands and redis.conf do, with their quoting."""

import re
from collections.abc import Iterable

_WORD = re.compile(
    rb"""(?P<bare>[^\s"']*+)(?:"(?P<double>(?:\\.|[^"\\])*+)"|'(?P<single>(?:\\'|[^'])*+)')?(?:\s++|\Z)""",
    re.DOTALL,
)
_ESCAPES = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b"\b", b"a": b"\a"}
_UNITS = {"": 1, "b": 1, "k": 10**3, "kb": 1 << 10, "m": 10**6, "mb": 1 << 20, "g": 10**9, "gb": 1 << 30}


def split_words(line: bytes) -> list[bytes]:
    """Raises ValueError if a quote is left open, or is closed in the middle of a word."""
    words, at, line = [], 0, line.lstrip()
    while at < len(line):
        if (found := _WORD.match(line, at)) is None:
            raise ValueError("unbalanced quotes")
        double = re.sub(rb"\\(x[0-9a-fA-F]{2}|.)", _unescaped, found["double"] or b"", flags=re.DOTALL)
        words.append(found["bare"] + double + (found["single"] or b"").replace(b"\\'", b"'"))
        at = found.end()
    return words


def _unescaped(found: re.Match[bytes]) -> bytes:
    return bytes([int(found[1][1:], 16)]) if len(found[1]) == 3 else _ESCAPES.get(found[1], found[1])


def joined_words(words: Iterable[bytes]) -> bytes:
    """Does the reverse of `split_words`."""
    return b" ".join(word if re.fullmatch(rb"[!#-&(-\[\]-~]+", word) else _quoted(word) for word in words)


def _quoted(word: bytes) -> bytes:
    return b'"%b"' % re.sub(rb"[^ !#-\[\]-~]", lambda found: b"\\x%02x" % found[0][0], word)


def memory_size(text: str) -> int:
    """Parses a size as redis.conf does, where 1k is 1000 and 1kb is 1024."""
    found = re.fullmatch(r"([0-9]{1,20})([a-z]*)", text.lower())
    if found is None or found[2] not in _UNITS:
        raise ValueError("argument must be a memory value")
    return int(found[1]) * _UNITS[found[2]]
