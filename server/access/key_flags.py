"""Says what a command does with each of its keys, in the words of COMMAND GETKEYSANDFLAGS."""

from collections.abc import Sequence
from typing import TypeAlias

from rdbkit.protocol.signatures import Signature

Flags: TypeAlias = tuple[str, ...]

# A slash divides the first key's flags from those of the rest. A command that is not listed reads its keys if
# it is `readonly`, and otherwise both reads and updates them.
_COMMANDS_BY_FLAGS = {
    "RO": "exists hexists hlen hstrlen llen memory|usage object|encoding object|freq object|idletime"
    " object|refcount scard sismember strlen touch type watch xlen zcard",
    "RO access": "xreadgroup",
    "RO access / OW update": "copy georadius georadiusbymember sort",
    "OW insert": "msetnx setnx",
    "OW update": "mset msetex psetex restore restore-asking setex",
    "OW update / RO access": "bitop geosearchstore sdiffstore sinterstore sunionstore zdiffstore zinterstore"
    " zrangestore zunionstore",
    "RM delete": "del unlink",
    "RW access": "pfcount pfdebug",
    "RW access delete": "blmpop blpop brpop bzmpop bzpopmax bzpopmin getdel hgetdel lmpop lpop migrate"
    " rpop spop zmpop zpopmax zpopmin",
    "RW access delete / OW insert": "renamenx",
    "RW access delete / OW update": "rename",
    "RW access delete / RW insert": "blmove brpoplpush lmove rpoplpush smove",
    "RW access insert / RO access": "pfmerge",
    "RW delete": "ardel ardelrange delex hdel lrem ltrim srem xautoclaim xdel xdelex xgroup|delconsumer"
    " xgroup|destroy xtrim zrem zremrangebylex zremrangebyrank zremrangebyscore",
    "RW insert": "append hsetnx linsert lpush lpushx pfadd rpush rpushx sadd xgroup|create"
    " xgroup|createconsumer",
    "RW update": "arinsert armset arring arseek arset expire expireat geoadd hexpire hexpireat hmset hpersist"
    " hpexpire hpexpireat hset hsetex lset persist pexpire pexpireat setrange xack xadd xcfgset xclaim"
    " xgroup|setid xidmprecord xnack xsetid zadd",
    "RW update delete": "xackdel",
    "not_key": "spublish ssubscribe sunsubscribe",
}
_LISTED = {
    name: [tuple(part.split()) for part in flags.split("/")]
    for flags, names in _COMMANDS_BY_FLAGS.items()
    for name in names.split()
}
_READS, _READS_AND_UPDATES = ("RO", "access"), ("RW", "access", "update")
_BITFIELD_READS = {b"get": 3, b"overflow": 2}
_WRITING = frozenset({"insert", "update", "delete"})


def declared_flags(signature: Signature) -> Sequence[Flags]:
    """The last flags hold for all further keys."""
    return _LISTED.get(signature.name) or [_READS if "readonly" in signature.flags else _READS_AND_UPDATES]


def keys_with_flags(signature: Signature, argv: Sequence[bytes]) -> list[tuple[bytes, Flags]]:
    """Raises ValueError if the arguments do not say where the keys are."""
    flags = declared_flags(signature)
    if signature.name == "set" and b"get" not in map(bytes.lower, argv[3:]):
        flags = [("OW", "update")]
    elif signature.name == "bitfield" and _only_gets_bits(argv):
        flags = [_READS]
    elif signature.name == "delex" and len(argv) == 2:
        flags = [("RM", "delete")]
    return [(argv[at], flags[-1 if number else 0]) for number, at in enumerate(signature.key_positions(argv))]


def _only_gets_bits(argv: Sequence[bytes]) -> bool:
    at = 2
    while at < len(argv) and (words := _BITFIELD_READS.get(argv[at].lower())):
        at += words
    return at == len(argv)


def rights_for(flags: Flags) -> set[str]:
    """Returns those of the letters `R` and `W` that a key pattern must grant."""
    return {"R" if flag == "access" else "W" for flag in flags if flag == "access" or flag in _WRITING}
