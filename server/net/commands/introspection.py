"""Implements COMMAND, from the signatures of the commands that have a handler."""

from collections.abc import Iterator

from server.access.key_flags import Flags, declared_flags, keys_with_flags
from server.core._dispatch import Command
from server.core.arguments import matching
from server.core.registry import COMMANDS, command
from server.core.replies import Members, Reply, ReplyError, Status, shown, syntax_error
from server.core.session import Session


def _top_level() -> Iterator[Command]:
    return (each for each in COMMANDS.values() if each.words == 1)


def _named(name: bytes) -> Command | None:
    return COMMANDS.get(shown(name).lower())


def _statuses(words: tuple[str, ...]) -> Members:
    return Members(Status(word.encode()) for word in words)


def _key_specifications(entry: Command) -> Iterator[Reply]:
    first_flags, *_ = declared = declared_flags(entry.signature)

    def specification(start: Reply, kind: str, flags: Flags = declared[-1], **finding: int) -> Reply:
        return {
            "flags": _statuses(flags),
            "begin_search": start,
            "find_keys": {"type": kind, "spec": finding},
        }

    def at(index: int) -> Reply:
        return {"type": "index", "spec": {"index": index}}

    first, last, step = entry.signature.key_range
    if first and len(declared) > 1:
        yield specification(at(first), "range", first_flags, lastkey=0, keystep=1, limit=0)
        first = 0 if first == last else first + 1
    if first:
        yield specification(
            at(first), "range", lastkey=last - first if last > 0 else last, keystep=step, limit=0
        )
    match entry.signature.key_rule:
        case ("count", index):
            yield specification(at(index), "keynum", keynumidx=0, firstkey=1, keystep=1)
        case ("pairs", index):
            yield specification(at(index), "keynum", keynumidx=0, firstkey=1, keystep=2)
        case ("streams", index):
            start = {"type": "keyword", "spec": {"keyword": "STREAMS", "startfrom": index}}
            yield specification(start, "range", lastkey=-1, keystep=1, limit=2)
        case (_, _):
            yield specification({"type": "unknown", "spec": {}}, "unknown")


def _described(entry: Command) -> Reply:
    signature = entry.signature
    return [
        *(entry.name, entry.arity, _statuses(signature.flags), *signature.key_range),
        *(_statuses(signature.categories), Members(), Members(_key_specifications(entry))),
        [_described(each) for each in entry.subcommands.values()] or Members(),
    ]


@command("command")
def command_(_: Session) -> Reply:
    return [_described(each) for each in _top_level()]


@command("command|count")
def count(_: Session) -> Reply:
    return len(list(_top_level()))


@command("command|info")
def info(c: Session, *names: bytes) -> Reply:
    return [entry and _described(entry) for entry in map(_named, names)] if names else command_(c)


@command("command|list")
def list_(_: Session, *arguments: bytes) -> Reply:
    if not arguments:
        return list(COMMANDS)
    match [word.lower() for word in arguments]:
        case [b"filterby", b"pattern", pattern]:
            return matching(pattern, [name.encode() for name in COMMANDS])
        case [b"filterby", b"aclcat", category]:
            return [
                name for name, each in COMMANDS.items() if f"@{shown(category)}" in each.signature.categories
            ]
        case [b"filterby", b"module", _]:
            return []
    raise syntax_error()


def _documented(entry: Command) -> Reply:
    group = entry.signature.group
    documentation: dict[str, Reply] = {
        "summary": f"A {group} command, as in Redis or Valkey.",
        "group": group,
    }
    if entry.subcommands:
        documentation["subcommands"] = {each.name: _documented(each) for each in entry.subcommands.values()}
    return documentation


@command("command|docs")
def docs(_: Session, *names: bytes) -> Reply:
    return {
        entry.name: _documented(entry) for entry in (map(_named, names) if names else _top_level()) if entry
    }


def _keys_of(argv: tuple[bytes, ...]) -> list[tuple[bytes, Flags]]:
    entry = _named(argv[0])
    if entry is not None and entry.subcommands and len(argv) > 1:
        entry = entry.subcommands.get(argv[1].lower())
    if entry is None:
        raise ReplyError("Invalid command specified")
    signature = entry.signature
    if not (signature.key_range[0] or signature.key_rule) or "pubsub" in signature.flags:
        raise ReplyError("The command has no key arguments")
    if not signature.accepts(len(argv)):
        raise ReplyError("Invalid number of arguments specified for command")
    try:
        keys = keys_with_flags(signature, argv)
    except ValueError:
        keys = []
    if not keys and "no_mandatory_keys" not in signature.flags:
        raise ReplyError("Invalid arguments specified for command")
    return keys


@command("command|getkeys")
def getkeys(_: Session, *argv: bytes) -> Reply:
    return [key for key, _ in _keys_of(argv)]


@command("command|getkeysandflags")
def getkeysandflags(_: Session, *argv: bytes) -> Reply:
    return [(key, _statuses(flags)) for key, flags in _keys_of(argv)]
