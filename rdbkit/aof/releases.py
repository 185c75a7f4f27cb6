"""Works out which server releases can run the commands of an AOF.

A server refuses to start on a command that it lacks. Worse, it skips a command with an option that it lacks,
and then starts without that write.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple, TypeAlias

from rdbkit.aof.log import Log, Place
from rdbkit.protocol.reach import PAYLOAD_AT
from rdbkit.protocol.signatures import SIGNATURES
from rdbkit.rdb.payload import payload_version
from rdbkit.rdb.targets import TARGETS, Target

Release: TypeAlias = tuple[int, int]


class Need(NamedTuple):
    """Names a feature that an AOF uses, and the targets that have the feature."""

    what: str
    targets: frozenset[Target]


def _since(redis: Release | None, valkey: Release | None) -> frozenset[Target]:
    """Returns the targets from these releases on. None means that no release of that family qualifies."""
    first = {"redis": redis, "valkey": valkey}
    return frozenset(each for each in TARGETS.values() if (first[each.family] or (999, 0)) <= each.release)


_REDIS_6_2 = _since((6, 2), (7, 2))
_REDIS_7 = _since((7, 0), (7, 2))
_COMMANDS = {
    name: targets
    for names, targets in (
        ("copy getdel getex lmove blmove zdiffstore zrangestore geosearchstore", _REDIS_6_2),
        ("xautoclaim xgroup|createconsumer", _REDIS_6_2),
        (
            "lmpop blmpop zmpop bzmpop fcall function|load function|delete function|flush function|restore",
            _REDIS_7,
        ),
        ("hexpire hexpireat hpexpire hpexpireat hpersist", _since((7, 4), (9, 0))),
        ("hgetex hsetex", _since((8, 0), (9, 0))),
        ("hgetdel", _since((8, 0), (9, 1))),
        ("vadd vrem vsetattr", _since((8, 0), None)),
        ("json.merge json.numpowby", _since((0, 0), None)),
        ("bf.load", _since(None, (0, 0))),
        ("xackdel xdelex", _since((8, 2), None)),
        ("delex trimslots", _since((8, 4), None)),
        ("msetex", _since((8, 4), (9, 1))),
        ("xcfgset xidmprecord", _since((8, 6), None)),
        ("xnack", _since((8, 8), None)),
        ("increx", _since((8, 8), (9, 2))),
        ("lmovem blmovem himport|set", _since((8, 10), None)),
        (
            "saddex sexpire sexpireat spexpire spexpireat spersist bless|set bless|clear",
            _since((8, 12), None),
        ),
        ("zmove bzmove zmovemember bitconvert bitroarop", _since((8, 12), None)),
        ("gcrasetvalue", _since(None, None)),  # Stock builds leave the rate limiter out.
        ("phset phmset phdel phdelprefix phpathdel", _since(None, (9, 2))),
        (" ".join(name for name, each in SIGNATURES.items() if each.group == "array"), _since((8, 8), None)),
        ("delifeq cluster|flushslot", _since(None, (9, 0))),
        ("cluster|syncslots", _since((8, 4), (9, 0))),
    )
    for name in names.split()
}
_TRIM_OPTIONS = {
    **dict.fromkeys((b"minid", b"limit"), _REDIS_6_2),
    **dict.fromkeys((b"keepref", b"delref", b"acked"), _since((8, 2), None)),
}
_CONDITIONS = dict.fromkeys((b"nx", b"xx", b"gt", b"lt"), _REDIS_7)
_OPTIONS = {
    "set": {
        b"keepttl": _since((6, 0), (7, 2)),
        **dict.fromkeys((b"get", b"exat", b"pxat"), _REDIS_6_2),
        b"ifeq": _since((8, 4), (8, 1)),
        **dict.fromkeys((b"ifne", b"ifdeq", b"ifdne"), _since((8, 4), None)),
    },
    "bitop": dict.fromkeys((b"diff", b"diff1", b"andor", b"one"), _since((8, 2), None)),
    "zadd": dict.fromkeys((b"gt", b"lt"), _REDIS_6_2),
    "geoadd": dict.fromkeys((b"nx", b"xx", b"ch"), _REDIS_6_2),
    **{name: {b"sync": _REDIS_6_2} for name in ("flushall", "flushdb")},
    **{name: {b"count": _REDIS_6_2} for name in ("lpop", "rpop")},
    "xadd": {
        b"nomkstream": _REDIS_6_2,
        **_TRIM_OPTIONS,
        **dict.fromkeys((b"idmp", b"idmpauto"), _since((8, 6), None)),
    },
    "xtrim": _TRIM_OPTIONS,
    "xsetid": dict.fromkeys((b"entriesadded", b"maxdeletedid"), _REDIS_7),
    "geosearchstore": {b"bypolygon": _since(None, (9, 0))},
    **{name: {b"entriesread": _REDIS_7} for name in ("xgroup|create", "xgroup|setid")},
    **{name: {b"count": _since((8, 8), None)} for name in ("zunionstore", "zinterstore")},
    **dict.fromkeys(("expire", "pexpire", "expireat", "pexpireat"), _CONDITIONS),
}


def _stream_options(argv: Sequence[bytes]) -> Sequence[bytes]:
    """Returns XADD's arguments before the entry's ID. The operands of trimming can look like an ID too."""
    pairs = takewhile(
        lambda pair: (
            not (pair[1][:1].isdigit() or pair[1] == b"*")
            or pair[0].lower() in (b"maxlen", b"minid", b"limit", b"=", b"~")
        ),
        pairwise([b"", *argv[2:12]]),
    )
    return [word for _, word in pairs]


# These pick the arguments that can be options. For other commands, those are `argv[3:]`.
_OPTION_WORDS: dict[str, Callable[[Sequence[bytes]], Sequence[bytes]]] = {
    **dict.fromkeys(("bitop", "flushall", "flushdb"), lambda argv: argv[1:2]),
    **dict.fromkeys(("zadd", "geoadd"), lambda argv: [*takewhile(bytes.isalpha, argv[2:8])]),
    **dict.fromkeys(("lpop", "rpop"), lambda argv: [b"count"] if argv[2:] else []),
    "xtrim": lambda argv: argv[2:],
    "xadd": _stream_options,
    "geosearchstore": lambda argv: [
        word for before, word in pairwise(argv[2:]) if before.lower() != b"frommember"
    ],
    **dict.fromkeys(("xgroup|create", "xgroup|setid"), lambda argv: argv[5:]),
    **dict.fromkeys(
        ("zunionstore", "zinterstore"),
        lambda argv: [word for before, word in pairwise(argv[3:]) if before.lower() == b"aggregate"],
    ),
}


def needs_of(log: Log, stop: Place | None = None) -> dict[Need, Place]:
    """Returns each feature used before `stop` that some target lacks, with the place of its first use."""
    found: dict[Need, Place] = {}
    stop = stop or log.end
    for index, part in enumerate(log.parts[: stop.part + 1]):
        used = {
            verb.name: verb for verb in part.survey.totals.verbs.values() if verb.count and verb.signature
        }
        watched = {}
        for logged, verb in used.items():
            name = verb.signature.name if verb.signature else ""
            if name in _COMMANDS and Place(index, verb.first_at) < stop:
                found.setdefault(Need(_spelled(name), _COMMANDS[name]), Place(index, verb.first_at))
            if name in _OPTIONS or name in PAYLOAD_AT:
                watched[logged] = name
        if watched:
            for need, offset in _needs_of_arguments(log, index, watched):
                if Place(index, offset) < stop:
                    found.setdefault(need, Place(index, offset))
    return found


def _needs_of_arguments(log: Log, index: int, watched: dict[bytes, str]) -> Iterator[tuple[Need, int]]:
    scanner = log.commands(index)
    for argv in scanner:
        if (name := watched.get(scanner.verb.name)) is None or (name == "set" and len(argv) == 3):
            continue
        if name in PAYLOAD_AT and len(argv) > PAYLOAD_AT[name]:
            dialect, version = payload_version(argv[PAYLOAD_AT[name]])
            readers = frozenset(each for each in TARGETS.values() if each.reads_version(dialect, version))
            yield Need(f"{_spelled(name)} with a payload of RDB version {version}", readers), scanner.start
        elif name in _OPTIONS:
            for word in _OPTION_WORDS[name](argv) if name in _OPTION_WORDS else argv[3:]:
                if targets := _OPTIONS[name].get(word[:16].lower()):
                    yield Need(f"{_spelled(name)} with {word.decode().upper()}", targets), scanner.start
                    if (
                        name == "set" and word[:2].lower() == b"if"
                    ):  # The next word is a value, not an option.
                        break


def _spelled(name: str) -> str:
    return name.upper().replace("|", " ")
