"""Turns the store's notes of what a command did into keyspace notifications, with Redis's event names."""

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile

from server.core._dispatch import Caller, Command
from server.core.keyspace.database import Database, Event, Touch, Trace
from server.core.observer import Observer

_DEL, _EXPIRE = ("g", "del"), ("g", "expire")
# Each class lists its events. `event:a,b` means that commands a and b raise it; otherwise the command has the
# event's name.
_NAMES = {
    "$": "set:set,setnx,setex,psetex,getset,mset,msetnx,msetex,bitop append setrange incrbyfloat"
    " incrby:incr,decr,incrby,decrby,increx setbit:setbit,bitfield pfadd:pfadd,pfmerge",
    "l": "lpush:lpush,lpushx rpush:rpush,rpushx lpop:lpop,blpop rpop:rpop,brpop linsert lset lrem ltrim"
    " sortstore:sort",
    "s": "sadd srem spop sinterstore sunionstore sdiffstore",
    "h": "hset:hset,hmset,hsetnx,hsetex hincrby hincrbyfloat hdel:hdel,hgetdel hpersist",
    "z": "zadd:zadd,geoadd zincr:zincrby zrem zremrangebyscore zremrangebyrank zremrangebylex zrangestore"
    " zpopmin:zpopmin,bzpopmin zpopmax:zpopmax,bzpopmax zinterstore zunionstore zdiffstore geosearchstore"
    " georadiusstore:georadius,georadiusbymember",
    "t": "xadd xtrim xdel:xdel,xdelex,xackdel xsetid",
    "g": "restore:restore,restore-asking copy_to:copy",
    "d": "arset armset arinsert arring arseek ardel ardelrange",
}
_ON_GROUPS = ("create", "setid", "destroy", "createconsumer", "delconsumer")
_EVENTS = {
    command: (letter, word.partition(":")[0])
    for letter, words in _NAMES.items()
    for word in words.split()
    for command in word.rpartition(":")[2].split(",")
}
_EVENTS |= {f"xgroup|{word}": ("t", f"xgroup-{word}") for word in _ON_GROUPS}
_EMPTYING = {
    *("lpop", "rpop", "lrem", "ltrim", "srem", "spop", "hdel", "ardel", "ardelrange"),
    *("zrem", "zremrangebyscore", "zremrangebyrank", "zremrangebylex", "zpopmin", "zpopmax"),
}
_NAMING_KEYS_AGAIN = frozenset(
    {"mset", "msetnx", "lmove", "lmovem", "blmovem", "blmove", "rpoplpush", "brpoplpush"}
)
_MAKING_ANEW = frozenset({"rename", "renamenx", "move", "copy", "restore", "restore-asking"})
_TAKES_DEADLINE = frozenset({"set", "setex", "psetex", "msetex", "increx"})


class Events(Observer):
    def __init__(self, publish: Callable[[bytes, bytes], object], letters: str) -> None:
        self._publish, self._letters = publish, letters

    def unasked(self, db: Database, key: bytes, event: Event) -> None:
        self._emit(db, key, *event)

    def _emit(self, db: Database, key: bytes, letter: str, name: str) -> None:
        if letter in self._letters:
            if "K" in self._letters:
                self._publish(b"__keyspace@%d__:%b" % (db.number, key), name.encode())
            if "E" in self._letters:
                self._publish(b"__keyevent@%d__:%b" % (db.number, name.encode()), key)

    def after(self, session: Caller, command: Command, argv: Sequence[bytes], trace: Trace) -> None:
        """Announces each key once, however many steps changed it, unless the command names it again."""
        told: set[tuple[Database, bytes]] = set()
        name, step = command.name, 0
        if name in _MAKING_ANEW:  # These commands raise `new` first, even if the key existed.
            made = [(db, key) for touch, db, key in trace if touch == "changed"]
            trace = [*(("added", *each) for each in made), *(each for each in trace if each[0] != "added")]
        for touch, db, key in trace:
            if isinstance(touch, tuple):
                self._emit(db, key, *touch)
            elif touch in ("added", "missed"):
                self._emit(db, key, *(("n", "new") if touch == "added" else ("m", "keymiss")))
            elif (db, key) not in told or name in _NAMING_KEYS_AGAIN:
                told.add((db, key))
                for event in _events_of(_plain_name(name, argv, step), argv, touch, db, key):
                    self._emit(db, key, *event)
                step += 1


def _plain_name(name: str, argv: Sequence[bytes], step: int) -> str:
    """Returns the simple command that is equivalent to this step of a compound command."""
    if name in ("lmove", "blmove", "lmovem", "blmovem"):
        return argv[4 - step][:1].lower().decode() + ("pop" if step else "push")
    if name in ("rpoplpush", "brpoplpush", "smove"):
        return (("srem", "sadd") if name == "smove" else ("lpush", "rpop"))[step]
    if name.endswith("mpop"):
        at = 2 if name.startswith("b") else 1
        end = argv[at + 1 + int(argv[at])].lower().decode()
        return f"zpop{end}" if "z" in name else f"{end[0]}pop"
    is_increment = name == "zadd" and b"incr" in takewhile(bytes.isalpha, map(bytes.lower, argv[2:]))
    return "zincrby" if is_increment else name


def _events_of(name: str, argv: Sequence[bytes], touch: Touch, db: Database, key: bytes) -> Iterator[Event]:
    is_gone, event = touch == "removed", _EVENTS.get(name)
    if name in ("rename", "renamenx", "move"):
        yield "g", f"{name.removesuffix('nx')}_{'from' if is_gone else 'to'}"
    elif touch == "timed" and event is None:
        yield ("g", "persist") if db.deadline(key) is None else _EXPIRE
    elif event is None or is_gone:
        if event is not None and event[1] in _EMPTYING:
            yield event
        if is_gone:
            yield _DEL
    else:
        yield event
        if (
            name in _TAKES_DEADLINE
            and db.deadline(key) is not None
            and b"keepttl" not in map(bytes.lower, argv[3:])
        ):
            yield _EXPIRE
