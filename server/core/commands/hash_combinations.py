"""Implements HSETEX, HGETEX and HGETDEL, each of which is logged as older commands."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from server.core.arguments import INT32_MAX, Options, bounded, pairs
from server.core.commands.expiry import field_deadline, field_names
from server.core.commands.hashes import fetch_hash
from server.core.commands.strings import EXPIRY_OPTIONS
from server.core.registry import command
from server.core.replies import Reply, ReplyError, shown, syntax_error
from server.core.session import Session
from server.core.types.hash import Hash

_FIELD_CONDITIONS, _KEY_CONDITIONS = {b"fnx", b"fxx"}, {b"nx", b"xx"}


@dataclass(slots=True)
class _Request:
    texts: Sequence[bytes] = ()  # These are the field names, and for HSETEX their values too.
    deadline: int | None = None
    words: set[bytes] = field(default_factory=set)


def _request(c: Session, arguments: Sequence[bytes], *, sets: bool) -> _Request:
    """The options can come before or after the fields."""
    name, without_deadline = ("hsetex", b"keepttl") if sets else ("hgetex", b"persist")
    lifetimes = {*EXPIRY_OPTIONS, without_deadline}
    request, options = _Request(), Options(arguments)
    for word in options:
        earlier = set() if c.is_replaying else request.words  # Valkey allows repeated options.
        if word == b"fields":
            if request.texts:
                raise ReplyError("FIELDS keyword specified multiple times")
            request.texts = _counted(options, 2 if sets else 1)
        elif word in lifetimes:
            if earlier & lifetimes:
                last = without_deadline.upper().decode()
                raise ReplyError(f"Only one of EX, PX, EXAT, PXAT or {last} arguments can be specified")
            if word != without_deadline:
                request.deadline = _deadline(c, word, options, name)
        elif sets and word in _FIELD_CONDITIONS:
            if earlier & _FIELD_CONDITIONS:
                raise ReplyError("Only one of FXX or FNX arguments can be specified")
        elif not sets or word not in _KEY_CONDITIONS:
            raise ReplyError(f"unknown argument: {shown(options.latest)}")
        request.words.add(word)
    if request.words >= _KEY_CONDITIONS:
        raise syntax_error()
    if not request.texts:
        raise ReplyError("missing FIELDS argument")
    return request


def _counted(options: Options, width: int) -> Sequence[bytes]:
    if not options.left:
        raise ReplyError("wrong number of arguments")
    count = width * bounded(options.operand(), 1, INT32_MAX, "invalid number of fields")
    if count > options.left:
        raise ReplyError("wrong number of arguments")
    return options.operands(count)


def _deadline(c: Session, word: bytes, options: Options, name: str) -> int:
    if not options.left:
        raise ReplyError("missing expire time")
    unit_ms = 1 if word.startswith(b"p") else 1000
    return field_deadline(c, options.operand(), unit_ms, name, from_now=not word.endswith(b"at"))


def _take(c: Session, key: bytes, value: Hash, names: Sequence[bytes]) -> Reply:
    texts, removed = [], []
    for name in names:
        texts.append(value.get(name))
        if value.remove(name):
            removed.append(name)
    if removed:
        c.db.changed(key, value)
        c.log_as(b"HDEL", key, *removed)
    return texts


@command("hgetdel")
def hgetdel(c: Session, key: bytes, *arguments: bytes) -> Reply:
    value = fetch_hash(c, key, arguments)
    if c.is_replaying:  # Valkey logs the command as sent, and accepts any word in place of FIELDS.
        arguments = (b"FIELDS", *arguments[1:])
    return _take(c, key, value, field_names(arguments))


@command("hgetex")
def hgetex(c: Session, key: bytes, *arguments: bytes) -> Reply:
    value, request = fetch_hash(c, key, arguments), _request(c, arguments, sets=False)
    names, deadline = request.texts, request.deadline
    if deadline is not None and c.has_passed(deadline):
        return _take(c, key, value, names)
    changed = [name for name in names if name in value and value.deadline(name) != deadline]
    if changed and (deadline is not None or b"persist" in request.words):
        for name in changed:
            value.set_deadline(name, deadline)
        c.db.changed(key, value)
        start = (b"HPERSIST", key) if deadline is None else (b"HPEXPIREAT", key, deadline)
        c.log_as(*start, b"FIELDS", len(changed), *changed)
    return [value.get(name) for name in names]


@command("hsetex")
def hsetex(c: Session, key: bytes, *arguments: bytes) -> Reply:
    request = _request(c, arguments, sets=True)
    names, words = request.texts[::2], request.words
    value = fetch_hash(c, key, names)
    if (b"nx" if value else b"xx") in words:
        return 0
    if any((b"fnx" if name in value else b"fxx") in words for name in names):
        return 0
    if request.deadline is not None and c.has_passed(request.deadline):
        _take(c, key, value, names)
        return 1
    by_deadline: dict[int, list[bytes]] = {}
    for name, text in pairs(request.texts):
        deadline = value.deadline(name) if b"keepttl" in words else request.deadline
        value.set(name, text)
        value.set_deadline(name, deadline)
        if deadline is not None:
            by_deadline.setdefault(deadline, []).append(name)
    c.db.changed(key, value)
    c.log_as(b"HSET", key, *request.texts)
    for deadline, expiring in by_deadline.items():
        c.log_as(b"HPEXPIREAT", key, deadline, b"FIELDS", len(expiring), *expiring)
    return 1
