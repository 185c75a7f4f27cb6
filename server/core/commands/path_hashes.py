"""Implements the commands that change Valkey's path hashes, so that its AOFs replay, and PHGETALL."""

from collections.abc import Sequence

from server.core.arguments import integer
from server.core.registry import command
from server.core.replies import OK, Reply, ReplyError, syntax_error
from server.core.session import Session
from server.core.types.path_hash import PathHash


def _pairs(words: Sequence[bytes], start: int) -> tuple[list[tuple[bytes, bytes]], int]:
    """Reads FIELDS, a count, and that many fields with their values. Also returns where they end."""
    if len(words) < start + 2 or words[start].lower() != b"fields":
        raise syntax_error()
    if (count := integer(words[start + 1])) < 1:
        raise ReplyError("value is out of range, must be positive")
    if (end := start + 2 + 2 * count) > len(words):
        raise syntax_error()
    return list(zip(words[start + 2 : end : 2], words[start + 3 : end : 2], strict=True)), end


@command("phset")
def phset(c: Session, key: bytes, path: bytes, *words: bytes) -> Reply:
    must_exist = {b"fnx": False, b"fxx": True}.get(words[0].lower())
    pairs, end = _pairs(words, 0 if must_exist is None else 1)
    if end < len(words):
        raise syntax_error()
    value = c.db.fetch(key, PathHash) or PathHash()
    if must_exist is not None and any((name in value.paths.get(path, ())) != must_exist for name, _ in pairs):
        return None
    for name, text in pairs:
        value.put(path, name, text)
    c.db.changed(key, value)
    return OK


@command("phmset")
def phmset(c: Session, key: bytes, *words: bytes) -> Reply:
    groups, at = [], 0
    while at < len(words):
        path = words[at]
        pairs, at = _pairs(words, at + 1)
        groups.append((path, pairs))
    value = c.db.fetch(key, PathHash) or PathHash()
    for path, pairs in groups:
        for name, text in pairs:
            value.put(path, name, text)
    c.db.changed(key, value)
    return OK


@command("phdel")
def phdel(c: Session, key: bytes, path: bytes, *names: bytes) -> Reply:
    """Counts the fields that were deleted, or the path if no field is named."""
    if (value := c.db.fetch(key, PathHash)) is None:
        return 0
    if count := sum(value.remove(path, name) for name in names) if names else int(value.remove_path(path)):
        c.db.changed(key, value)
    return count


@command("phdelprefix")
def phdelprefix(c: Session, key: bytes, prefix: bytes) -> Reply:
    if (value := c.db.fetch(key, PathHash)) is None:
        return 0
    if count := sum(map(value.remove_path, [path for path in value.paths if path.startswith(prefix)])):
        c.db.changed(key, value)
    return count


@command("phpathdel")
def phpathdel(c: Session, key: bytes, path: bytes, *words: bytes) -> Reply:
    """Some builds of Valkey 9.2 have this in place of PHDELPREFIX."""
    if [word.lower() for word in words] not in ([], [b"withsubpaths"]):
        raise syntax_error()
    return phdelprefix(c, key, path) if words else phdel(c, key, path)


@command("phgetall")
def phgetall(c: Session, key: bytes, path: bytes) -> Reply:
    return dict(value.paths.get(path, {})) if (value := c.db.read(key, PathHash)) else {}
