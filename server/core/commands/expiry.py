"""Sets, reads and removes the TTLs of keys and of hash fields."""

from collections.abc import Collection, Sequence

from server.core.arguments import INT64_MAX, INT64_MIN, bounded, integer
from server.core.commands.hashes import fetch_hash, read_hash
from server.core.registry import command
from server.core.replies import Reply, ReplyError, shown
from server.core.session import Session

_CONDITIONS = (b"nx", b"xx", b"gt", b"lt")
_LAST_FIELD_DEADLINE = (1 << 46) - 1
_LAST_LOGGED_FIELD_DEADLINE = INT64_MAX  # Valkey's AOF can hold times this late.
_MISSING, _NO_DEADLINE = -2, -1
_UNCHANGED, _SET, _DELETED = 0, 1, 2


def _is_allowed(conditions: Collection[bytes], old: int | None, new: int) -> bool:
    """Having no TTL counts as expiring later than any time."""
    if old is None:
        return b"xx" not in conditions and b"gt" not in conditions
    return not (
        b"nx" in conditions or (b"gt" in conditions and new <= old) or (b"lt" in conditions and new >= old)
    )


def _conditions(arguments: Sequence[bytes]) -> set[bytes]:
    for word in arguments:
        if word.lower() not in _CONDITIONS:
            raise ReplyError(f"Unsupported option {shown(word)}")
    conditions = {word.lower() for word in arguments}
    if b"nx" in conditions and len(conditions) > 1:
        raise ReplyError("NX and XX, GT or LT options at the same time are not compatible")
    if conditions >= {b"gt", b"lt"}:
        raise ReplyError("GT and LT options at the same time are not compatible")
    return conditions


def field_deadline(c: Session, when: bytes, unit_ms: int, name: str, *, from_now: bool) -> int:
    if (amount := integer(when)) < 0:
        raise ReplyError("invalid expire time, must be >= 0")
    deadline = amount * unit_ms + (c.now_ms if from_now else 0)
    if deadline > (_LAST_LOGGED_FIELD_DEADLINE if c.is_replaying else _LAST_FIELD_DEADLINE):
        raise ReplyError(f"invalid expire time in '{name}' command")
    return deadline


def _condition_first(arguments: tuple[bytes, ...]) -> tuple[bytes, ...]:
    """Redis 8 also accepts the condition after the fields, and writes it there in its AOF."""
    is_last = arguments[0].lower() == b"fields" and arguments[1] == b"%d" % (len(arguments) - 3)
    return (arguments[-1], *arguments[:-1]) if is_last else arguments


def field_names(
    arguments: Sequence[bytes], complaint: str = "Number of fields must be a positive integer"
) -> Sequence[bytes]:
    if arguments[0].lower() != b"fields":
        raise ReplyError("Mandatory argument FIELDS is missing or not at the right position")
    if bounded(arguments[1], 1, complaint=complaint) != len(arguments) - 2:
        raise ReplyError("The `numfields` parameter must match the number of arguments")
    return arguments[2:]


def _register_setters(name: str, unit_ms: int, *, from_now: bool) -> None:
    @command(name)
    def of_key(c: Session, key: bytes, when: bytes, *arguments: bytes) -> Reply:
        conditions = _conditions(arguments)
        amount = integer(when) * unit_ms
        deadline = amount + (c.now_ms if from_now else 0)
        if amount < INT64_MIN or deadline > INT64_MAX:
            raise ReplyError(f"invalid expire time in '{name}' command")
        if c.db.fetch(key) is None or not _is_allowed(conditions, c.db.deadline(key), deadline):
            return 0
        c.expire_at(key, deadline)
        return 1

    @command(f"h{name}")
    def of_fields(c: Session, key: bytes, when: bytes, *arguments: bytes) -> Reply:
        value = fetch_hash(c, key, arguments)
        deadline = field_deadline(c, when, unit_ms, f"h{name}", from_now=from_now)
        if c.is_replaying:
            arguments = _condition_first(arguments)
        conditions = {arguments[0].lower()}.intersection(_CONDITIONS)
        names = field_names(arguments[len(conditions) :], "Parameter `numFields` should be greater than 0")
        outcomes, changed = [], []
        for field in names:
            if field not in value:
                outcomes.append(_MISSING)
            elif not _is_allowed(conditions, value.deadline(field), deadline):
                outcomes.append(_UNCHANGED)
            else:
                changed.append(field)
                value.set_deadline(field, deadline)
                outcomes.append(_DELETED if c.has_passed(deadline) and value.remove(field) else _SET)
        if changed:
            c.db.raise_event(key, "h", "hdel" if c.has_passed(deadline) else "hexpire")
            c.db.changed(key, value, len(changed))
            if c.has_passed(deadline):
                for field in changed:
                    c.log_as(b"HDEL", key, field)
            else:
                c.log_as(b"HPEXPIREAT", key, deadline, b"FIELDS", len(changed), *changed)
        return outcomes


def _register_getters(name: str, unit_ms: int, *, from_now: bool) -> None:
    def told(c: Session, deadline: int | None, rounding: int) -> int:
        return (
            _NO_DEADLINE
            if deadline is None
            else (max(deadline - (c.now_ms if from_now else 0), 0) + rounding) // unit_ms
        )

    @command(name)
    def of_key(c: Session, key: bytes) -> Reply:
        return _MISSING if c.db.look(key) is None else told(c, c.db.deadline(key), unit_ms // 2)

    @command(f"h{name}")
    def of_fields(c: Session, key: bytes, *arguments: bytes) -> Reply:
        value = read_hash(c, key, arguments)
        return [
            told(c, value.deadline(field), unit_ms - 1) if field in value else _MISSING
            for field in field_names(arguments)
        ]


for _prefix, _unit_ms in (("", 1000), ("p", 1)):
    _register_setters(f"{_prefix}expire", _unit_ms, from_now=True)
    _register_setters(f"{_prefix}expireat", _unit_ms, from_now=False)
    _register_getters(f"{_prefix}ttl", _unit_ms, from_now=True)
    _register_getters(f"{_prefix}expiretime", _unit_ms, from_now=False)


@command("persist")
def persist(c: Session, key: bytes) -> Reply:
    if had_deadline := c.db.fetch(key) is not None and c.db.deadline(key) is not None:
        c.db.set_deadline(key, None)
    return had_deadline


@command("hpersist")
def hpersist(c: Session, key: bytes, *arguments: bytes) -> Reply:
    value, outcomes = fetch_hash(c, key, arguments), []
    for field in field_names(arguments):
        has_deadline = value.deadline(field) is not None
        outcomes.append(_SET if has_deadline else _NO_DEADLINE if field in value else _MISSING)
        value.set_deadline(field, None)
    if _SET in outcomes:
        c.db.changed(key, value)
    return outcomes
