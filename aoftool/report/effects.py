"""Says what each command does to the keys that it writes, as far as the search for incidents needs it."""

from aoftool.report._changes import ANY_TYPE, Action
from rdbkit.protocol import reach
from rdbkit.protocol.signatures import Signature
from rdbkit.values import TYPE_NAMES

_TYPES_OF_GROUPS = {
    **{name: name for name in ("string", "hash", "list", "set", "stream", "array")},
    **dict.fromkeys(("bitmap", "hyperloglog"), "string"),
    **dict.fromkeys(("sorted-set", "geo"), "zset"),
    **dict.fromkeys(
        ("json", "timeseries", "bloom", "cuckoo", "cms", "topk", "tdigest", "vectorset"), "module"
    ),
}
_ACTIONS = {
    name: action
    for names, action in (
        ("set", Action.SET),
        ("setex psetex getset mset msetex bitop", Action.REPLACE),
        (" ".join(name for name in reach.READS_SOME_KEYS if name.endswith("store")), Action.REPLACE),
        ("restore sort", Action.REPLACE),
        ("hset hmset hsetex lset setrange json.set json.mset json.merge", Action.EDIT),
        ("rename renamenx", Action.RENAME),
        ("pexpireat", Action.EXPIRE),
        ("persist", Action.PERSIST),
        ("lmove rpoplpush smove move", Action.SHRINK),
        (" ".join((*reach.DELETIONS, "delex")), Action.DELETE),
        ("flushall", Action.FLUSH_ALL),
        ("flushdb", Action.FLUSH),
        ("swapdb", Action.SWAP),
        ("trimslots cluster|flushslot", Action.DROP_SLOTS),
    )
    for name in names.split()
}
_MAY_END_EMPTY = ("hash", "list", "set", "zset", "array")


def effect_of(signature: Signature | None) -> tuple[Action, int]:
    """Also returns the number of the type that the command writes."""
    if signature is None:
        return Action.NOTHING, ANY_TYPE
    name = _TYPES_OF_GROUPS.get(signature.group)
    if (action := _ACTIONS.get(signature.name)) is None:
        removes = "denyoom" not in signature.flags
        action = Action.ADD if not removes else Action.SHRINK if name in _MAY_END_EMPTY else Action.NOTHING
    return action, ANY_TYPE if name is None else TYPE_NAMES.index(name)
