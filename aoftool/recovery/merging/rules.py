"""Decides whether a logged write would have done the same on top of the destroyed value.

An AOF holds effects. One record can stand for several client commands, and some of those depend on the value
that they met. A record is certain only if all of them would have had its effect on the destroyed value too.
Each function here returns the reason for doubt, or None. A command that is not listed is in doubt.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from rdbkit.aof.log import Log
from rdbkit.protocol.reach import DELETIONS
from rdbtool.logs.writes import Write
from server.dataset import Keys

# A server logs these as the client sent them, or in place of a command that does the same on any value.
_FAITHFUL = frozenset(
    {
        *("append", "setrange", "incr", "incrby", "decr", "decrby", "setbit", "bitfield", "bitop"),
        *("pfadd", "pfmerge"),
        *("lpush", "rpush", "lpushx", "rpushx", "linsert", "lset", "lrem", "ltrim", "lmove", "rpoplpush"),
        *("sadd", "smove", "sdiffstore", "sinterstore", "sunionstore"),
        *("zadd", "zincrby", "zrem", "zremrangebylex", "zremrangebyrank", "zremrangebyscore"),
        *("zdiffstore", "zinterstore", "zunionstore", "zrangestore"),
        *("geosearchstore", "georadius", "georadiusbymember", "sort"),
        *("hmset", "hsetnx", "hincrby", "hgetdel"),
        *("xdel", "xack", "xgroup|destroy", "xgroup|delconsumer"),
        *("arset", "armset", "arinsert", "arring", "arseek", "ardel", "ardelrange"),
        *("rename", "renamenx", "copy", "move"),
    }
)
_POPS = ("lpop", "rpop", "zpopmin", "zpopmax")
_FAITHFUL_IF_AS_SENT = frozenset({*DELETIONS, *_POPS, "srem", "hdel", "hset"})
_REPLACES = "replaces the value, and can stand for a command whose result or condition depended on that value"
_FOLLOWS_A_READ = "can stand for a read by a consumer, which would have found other entries"
_STANDS_FOR = {
    **dict.fromkeys(("set", "setnx", "msetnx", "msetex", "restore", "restore-asking"), _REPLACES),
    **dict.fromkeys(DELETIONS, "can stand for an expiry, an eviction, SPOP or a deletion with a condition"),
    **dict.fromkeys(("xclaim", "xgroup|setid", "xgroup|createconsumer"), _FOLLOWS_A_READ),
    **dict.fromkeys(("hpexpireat", "hpersist"), "may list only the fields that the server found"),
    "srem": "can stand for SPOP, which would have chosen among other members",
    "hsetex": "can stand for an increment, or for a write whose condition the AOF leaves out",
}
_FLOAT_RESULT = re.compile(rb"-?\d+(\.\d+)?")
_ENTRY_ID = re.compile(rb"(\d{1,20})(?:-(\d{1,20}))?")
_TRIMS = (b"maxlen", b"minid")
_APPROXIMATE_TRIM = "can stand for an approximate trim, whose limit the AOF leaves out"


class Producer(NamedTuple):
    """Describes the server that wrote an AOF. Where the AOF shows nothing, the more careful rule applies."""

    can_be_rdbserver: bool  # It leaves out more conditions than the real servers do.
    is_before_7_4: bool  # It has no field TTLs, and no deletions that depend on a value.
    is_since_8_6: bool  # It logs an HSET only for a client's HSET.

    @classmethod
    def of(cls, log: Log, part: int) -> "Producer":
        base, target = log.base_facts, log.producer_of(part)
        is_sealed = bool(log.parts[part].survey.totals.seals) and log.is_loadable
        if is_sealed or (base is not None and b"rdbkit-ver" in base.aux):
            return cls(True, False, False)
        named = base.own_target if base else None
        return cls(
            False,
            target is not None and target.family == "redis" and target.release < (7, 4),
            named is not None and named.family == "redis" and named.release >= (8, 6),
        )


class Case(NamedTuple):
    """Holds a write and its database just before it, both as it really was and as it would have been."""

    write: Write
    real: Keys
    merged: Keys
    producer: Producer


def doubt_about_inputs(write: Write, producer: Producer) -> str | None:
    """A write can depend on keys that it does not name. One of those can be a destroyed key."""
    if write.is_skipped:
        return "was skipped"
    if write.in_transaction:
        return "is in a transaction, which can stand for a script that read the destroyed data"
    if write.name in _POPS and not write.is_as_sent:
        return "can stand for a pop that waited, chose among several keys, or asked for more than it found"
    if write.name == "sort" and any(word.lower() in (b"by", b"get") for word in write.argv[2:]):
        return "reads other keys by a pattern"
    if write.name == "del" and producer.can_be_rdbserver and not write.is_as_sent:
        return f"{_STANDS_FOR['del']}, or for an empty result that was stored"
    return None


def doubt_about_form(case: Case) -> str | None:
    name = case.write.name
    if name in _FAITHFUL or (name in _FAITHFUL_IF_AS_SENT and case.write.is_as_sent):
        return None
    if rule := _RULES.get(name):
        return rule(case)
    return _STANDS_FOR.get(name, "is not known to do the same on another value")


def is_plain_set(case: Case) -> bool:
    """Returns whether the key is now a string without a TTL in both datasets, so a deletion is certain.

    The value is still in doubt, because a script with one write is logged as that write alone.
    """
    write = case.write
    if write.name != "set" or len(write.argv) != 3 or not case.producer.is_before_7_4:
        return False
    return case.merged.type_of(write.argv[1]) in (None, b"string")  # GETSET fails on any other type.


def _hset(case: Case) -> str | None:
    key, *pairs = case.write.argv[1:]
    real, merged = case.real, case.merged
    differing = [field for field in pairs[::2] if real.field(key, field) != merged.field(key, field)]
    if case.producer.can_be_rdbserver and (differing or (key in real) != (key in merged)):
        return "can stand for HINCRBYFLOAT, or for an HSETEX whose condition the AOF leaves out"
    if not differing or len(pairs) > 2 or case.producer.is_since_8_6:
        return None
    if _FLOAT_RESULT.fullmatch(pairs[1]):
        return "can stand for HINCRBYFLOAT, whose result is logged in place of its amount"
    if real.field(key, pairs[0])[1] is not None:
        return "can stand for HSETNX on a field that had expired"
    return None


def _hdel(case: Case) -> str | None:
    if case.producer.is_before_7_4:
        return None
    return "can stand for an expiry, or for a command that named more fields than the server found"


def _deadline_change(case: Case) -> str | None:
    key = case.write.argv[1]
    real, merged = case.real.type_of(key), case.merged.type_of(key)
    if real == b"string" and merged not in (None, b"string"):
        return "can stand for GETEX, which would have failed on this type"
    has_other_deadline = case.real.deadline(key) != case.merged.deadline(key)
    if case.write.name == "pexpireat" and case.producer.can_be_rdbserver and has_other_deadline:
        return "can stand for an EXPIRE whose condition the AOF leaves out"
    return None


def _xadd(case: Case) -> str | None:
    if case.producer.can_be_rdbserver:
        return "can stand for an XADD whose trimming the AOF leaves out"
    key, *words = case.write.argv[1:]
    while len(words) > 2 and (option := words[0].lower()) in (b"nomkstream", *_TRIMS):
        if option in _TRIMS and words[1] in (b"=", b"~"):
            return _APPROXIMATE_TRIM
        del words[: 2 if option in _TRIMS else 1]
    if (id := _ENTRY_ID.fullmatch(words[0])) is None:
        return "has options whose effect depends on the stream that it met"
    real, merged = case.real.next_stream_id(key), case.merged.next_stream_id(key)
    if real != merged and (int(id[1]), int(id[2] or 0)) == real:
        return "has an id that can have been counted on from the stream's last one"
    return None


def _xtrim(case: Case) -> str | None:
    """An exact trim that a client sent has just the key, the strategy and the limit."""
    return None if len(case.write.argv) == 4 else _APPROXIMATE_TRIM


_RULES: dict[str, Callable[[Case], str | None]] = {
    "hset": _hset,
    "hdel": _hdel,
    "pexpireat": _deadline_change,
    "persist": _deadline_change,
    "xadd": _xadd,
    "xtrim": _xtrim,
}
