"""Defines the commonest commands, which would otherwise spend most of their time in the interpreter.

The module of each type registers them. It also supplies any arguments before the session, such as its
function for the command's options. A loop that can run out of memory ends in `finally`, which unlike `except`
costs nothing when all goes well.
"""

from libc.stdint cimport INT64_MAX, INT64_MIN, int64_t

from rdbkit.kernels._span cimport Item, item_bytes, set_number
from rdbkit.kernels._text cimport parse_canonical_integer
from server.core._dispatch cimport Caller
from server.core.algorithms._blocks cimport text_of
from server.core.keyspace._store cimport Store
from server.core.types._chunks cimport Chunks
from server.core.types._mapping cimport FieldMap, MemberSet, ScoreMap, score_in

from server.core import replies
from server.core.algorithms._numbers import parse_float
from server.core.arguments import integer
from server.core.commands.failed_writes import stop_short
from server.core.types import hash as hashes, list as lists, set as sets, sorted_set

cdef object OK = replies.OK
cdef object Hash = hashes.Hash, List = lists.List, Set = sets.Set, SortedSet = sorted_set.SortedSet


cdef inline bint is_integer(object text, int64_t* number) except -1:
    return type(text) is bytes and parse_canonical_integer(<bytes>text, len(<bytes>text), number)


cdef inline object found_or_new(Store db, Py_ssize_t position, object kind):
    return kind() if position < 0 else db.use(position, kind)


def get(Caller c not None, bytes key not None, /):
    value = (<Store?>c.db).look_up(key, bytes)
    return value if value is None or type(value) is bytes else bytes(value)


def set_(with_options, Caller c not None, bytes key not None, bytes value not None, /, *arguments):
    cdef Store db = <Store?>c.db
    cdef int64_t at_ms
    if not arguments:
        db.assign(key, value, NULL)
    elif len(arguments) == 2 and arguments[0] == b"PXAT" and is_integer(arguments[1], &at_ms) and at_ms > 0:
        db.assign(key, value, &at_ms)  # This form is very common in an AOF.
    else:
        return with_options(c, key, value, arguments)
    return OK


def incr(Caller c not None, bytes key not None, int64_t amount=1, /):
    cdef Store db = <Store?>c.db
    cdef Py_ssize_t position = db.live(key)
    cdef int64_t total = 0
    cdef Item digits
    if position >= 0 and not is_integer(value := db.use(position, bytes), &total):
        total = integer(value)
    if total > INT64_MAX - amount if amount > 0 else total < INT64_MIN - amount:
        raise replies.ReplyError("increment or decrement would overflow")
    set_number(&digits, total + amount)
    db.update(key, position, item_bytes(&digits))
    return total + amount


def delete(Caller c not None, /, *keys):
    cdef Store db = <Store?>c.db
    cdef size_t removed = 0
    cdef Py_ssize_t position
    for key in keys:
        position = db.live(<bytes?>key)
        if position >= 0:
            db.remove_at(<bytes>key, position)
            removed += 1
    return removed


def hset(without_expired, Caller c not None, bytes key not None, /, *arguments):
    cdef Store db = <Store?>c.db
    cdef Py_ssize_t added = 0, pair = 0
    if len(arguments) % 2:
        raise replies.wrong_arity("hset")
    cdef Py_ssize_t position = db.live(key)
    cdef FieldMap fields = <FieldMap>found_or_new(db, position, Hash)
    if fields.soonest() is not None:
        fields = without_expired(c, key, fields, arguments)
        position = db.keys.find(text_of(key))
    try:
        while 2 * pair < len(arguments):
            name = <bytes?>arguments[2 * pair]
            added += fields.put(text_of(name), text_of(<bytes?>arguments[2 * pair + 1]))
            fields.forget_deadline(text_of(name))
            pair += 1
    finally:
        if 2 * pair < len(arguments):
            stop_short(c, b"HSET", key, fields, arguments[:2 * pair])
    db.update(key, position, fields)
    db.shared.changes += pair - 1
    return added


def push(bint left, bint creates, Caller c not None, bytes key not None, /, *new):
    cdef Store db = <Store?>c.db
    cdef Py_ssize_t position = db.live(key)
    if position < 0 and not creates:
        return 0
    cdef Chunks items = <Chunks>found_or_new(db, position, List)
    cdef Py_ssize_t done = 0
    try:
        for item in new:
            items.push_one(text_of(<bytes?>item), left)
            done += 1
    finally:
        if done < len(new):
            stop_short(c, b"LPUSH" if left else b"RPUSH", key, items, new[:done])
    db.update(key, position, items)
    db.shared.changes += done - 1
    return items.count


def sadd(Caller c not None, bytes key not None, /, *new):
    cdef Store db = <Store?>c.db
    cdef Py_ssize_t position = db.live(key)
    cdef MemberSet members = <MemberSet>found_or_new(db, position, Set)
    cdef Py_ssize_t added = 0, done = 0
    try:
        for member in new:
            added += members.put(text_of(<bytes?>member))
            done += 1
    finally:
        if done < len(new):
            stop_short(c, b"SADD", key, members, new[:done])
    if added:
        db.update(key, position, members)
        db.shared.changes += added - 1
    return added


def zadd(in_general, Caller c not None, bytes key not None, first, bytes member not None, /, *more):
    if more or (parsed := parse_float(first)) is None:
        return in_general(c, key, (first, member, *more))
    cdef Store db = <Store?>c.db
    cdef Py_ssize_t position = db.live(key)
    cdef ScoreMap scores = <ScoreMap>found_or_new(db, position, SortedSet)
    cdef Py_ssize_t place = scores.find(text_of(member))
    cdef double score = parsed
    if place < 0 or score_in(scores.pair_at(place).value) != score:
        try:
            scores.put(place, text_of(member), score)
        except MemoryError:
            stop_short(c, b"ZADD", key, scores, ())
        db.update(key, position, scores)
    return place < 0
