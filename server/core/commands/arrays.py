"""Implements the array commands that work by index or by the insert cursor."""

from itertools import islice, takewhile

from rdbkit import values
from server.core.arguments import integer, pairs, parse_unsigned
from server.core.registry import command
from server.core.replies import Reply, ReplyError, syntax_error, unsigned, wrong_arity
from server.core.session import Session
from server.core.types.array import LAST_INDEX, Array

_LONGEST_RANGE = 1_000_000
_NO_ARRAY = Array()  # This array is never changed.


def array_index(text: bytes, highest: int = LAST_INDEX) -> int:
    if (index := parse_unsigned(text)) is None or index > highest:
        raise ReplyError("invalid array index")
    return index


def read_array(c: Session, key: bytes) -> Array:
    return c.db.read(key, Array) or _NO_ARRAY


@command("arget")
def arget(c: Session, key: bytes, text: bytes) -> Reply:
    return read_array(c, key).items.get(array_index(text))


@command("armget")
def armget(c: Session, key: bytes, *texts: bytes) -> Reply:
    items = read_array(c, key).items
    return [items.get(array_index(text)) for text in texts]


@command("argetrange")
def argetrange(c: Session, key: bytes, first: bytes, last: bytes) -> Reply:
    start, end = array_index(first), array_index(last)
    array = read_array(c, key)
    if (length := abs(end - start) + 1) > _LONGEST_RANGE:
        raise ReplyError(f"range exceeds maximum of {_LONGEST_RANGE} items")
    found: list[bytes | None] = [None] * length
    for index in array.between(start, end):
        found[abs(index - start)] = array.items[index]
    return found


@command("arlen")
def arlen(c: Session, key: bytes) -> Reply:
    return unsigned(read_array(c, key).length)


@command("arcount")
def arcount(c: Session, key: bytes) -> Reply:
    return len(read_array(c, key).items)


@command("arset")
def arset(c: Session, key: bytes, first: bytes, *items: bytes) -> Reply:
    if (start := array_index(first)) + len(items) - 1 > LAST_INDEX:
        raise ReplyError("array index overflow")
    array = c.db.fetch(key, Array) or Array()
    added = array.set_all(enumerate(items, start))
    c.db.changed(key, array)
    return added


@command("armset")
def armset(c: Session, key: bytes, *arguments: bytes) -> Reply:
    if len(arguments) % 2:
        raise wrong_arity("armset")
    items = [(array_index(text), item) for text, item in pairs(arguments)]
    array = c.db.fetch(key, Array) or Array()
    added = array.set_all(items)
    c.db.changed(key, array)
    return added


@command("ardel")
def ardel(c: Session, key: bytes, *texts: bytes) -> Reply:
    indexes = [array_index(text) for text in texts]
    if (array := c.db.fetch(key, Array)) is None:
        return 0
    if removed := sum(map(array.remove, indexes)):
        c.db.changed(key, array)
    return removed


@command("ardelrange")
def ardelrange(c: Session, key: bytes, *texts: bytes) -> Reply:
    if len(texts) % 2:
        raise wrong_arity("ardelrange")
    ranges = [(array_index(first), array_index(last)) for first, last in pairs(texts)]
    if (array := c.db.fetch(key, Array)) is None:
        return 0
    if removed := sum(array.remove(index) for ends in ranges for index in list(array.between(*ends))):
        c.db.changed(key, array)
    return removed


@command("arinsert")
def arinsert(c: Session, key: bytes, *items: bytes) -> Reply:
    array = c.db.fetch(key, Array) or Array()
    if (last := array.next_index + len(items) - 1) > LAST_INDEX:
        raise ReplyError("insert index overflow")
    array.set_all(enumerate(items, array.next_index))
    array.next_index = last + 1
    c.db.changed(key, array)
    return unsigned(last)


@command("arring")
def arring(c: Session, key: bytes, text: bytes, *items: bytes) -> Reply:
    if (size := integer(text, "invalid size")) <= 0:
        raise ReplyError("size must be positive")
    array = _resized(c.db.fetch(key, Array) or Array(), size)
    array.set_all((index % size, item) for index, item in enumerate(items, array.next_index))
    last = (array.next_index + len(items) - 1) % size
    array.next_index = last + 1
    c.db.changed(key, array)
    return last


def _resized(ring: Array, size: int) -> Array:
    """Rebuilds a ring that shrinks, or that grows after wrapping.

    The new ring keeps the latest items, back to the first gap.
    """
    length = ring.length
    if size == length or (size > length and not 0 < ring.next_index < length):
        return ring
    latest = islice(ring.backwards_from((ring.next_index - 1) % length), min(size, length))
    kept = [item or b"" for item in takewhile(lambda item: item is not None, latest)]
    return Array.from_value(values.Array(dict(enumerate(reversed(kept))), len(kept)))


@command("arnext")
def arnext(c: Session, key: bytes) -> Reply:
    return None if (index := read_array(c, key).next_index) > LAST_INDEX else unsigned(index)


@command("arseek")
def arseek(c: Session, key: bytes, text: bytes) -> Reply:
    index = array_index(text, LAST_INDEX + 1)
    if (array := c.db.fetch(key, Array)) is not None:
        array.next_index = index
        c.db.changed(key, array)
    return array is not None


@command("arlastitems")
def arlastitems(c: Session, key: bytes, text: bytes, *arguments: bytes) -> Reply:
    if (count := integer(text, "invalid COUNT")) <= 0:
        return []
    if len(arguments) > 1:
        raise wrong_arity("arlastitems")
    if arguments and arguments[0].lower() != b"rev":
        raise syntax_error()
    array = read_array(c, key)
    latest = array.backwards_from((array.next_index or array.length) - 1)
    return list(islice(latest, min(count, len(array.items))))[:: 1 if arguments else -1]
