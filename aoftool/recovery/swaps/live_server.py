"""Connects to the server that an AOF belongs to, and refuses one that it plainly does not."""

from collections import Counter, deque
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from rdbkit.aof.archive.reading import Archive
from rdbkit.aof.log import Log
from rdbkit.client.connection import is_error, mode_in
from rdbkit.client.reconnecting import ReconnectingLink
from rdbkit.errors import BadArgument, Denied, Refused
from rdbkit.kernels._filter import KeyFilter
from rdbkit.protocol._slots import slot_of
from rdbkit.protocol.reach import KeyName
from rdbkit.rdb.payload import payload_value
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.targets import Target
from rdbtool.cluster.topology import masters_of
from rdbtool.live.servers import Server
from rdbtool.load.destination import Destination
from rdbtool.logs.replay.run import replayed_by
from rdbtool.logs.replay.settings import Settings
from rdbtool.logs.stretch import Stretch
from server.dataset import Replay

_SAMPLED = 100
_COMPARED_BYTES = 100
_LEAST_AGREEMENT = 0.1
_ENOUGH_NAMES, _ENOUGH_STRINGS = 5, 50


class Stranger(Refused):
    kind = "wrong_server"
    hint = "Nothing was changed. Give this server's own, current AOF."
    remedy = "insist"


class LiveServer(NamedTuple):
    destination: Destination
    in_cluster: bool

    @property
    def name(self) -> str:
        return self.destination.connection.name


@contextmanager
def live_server(server: Server, target: Target | None, names: Collection[KeyName]) -> Iterator[LiveServer]:
    """In a cluster, it takes the master that has the slots of most of those names."""
    if db := server.address.db:
        hint = "Keys stay in their own databases, so leave the number out of the address."
        raise BadArgument(f"the address names database {db}", path=server.name, hint=hint)
    with ExitStack() as stack:
        connection = stack.enter_context(server.connection())
        in_cluster = mode_in(connection.about()) == "cluster"
        if in_cluster and names:
            slots = Counter(slot_of(key) for _, key in names)
            server = max(masters_of(server), key=lambda node: sum(slots[each] for each in node.slots)).server
            connection = stack.enter_context(server.connection())
        line = stack.enter_context(closing(ReconnectingLink(connection, server.dial)))
        destination = Destination(line, target, in_cluster=in_cluster)
        destination.try_restore(next((key for _, key in names), b"key"))
        if not destination.accepts_restores:
            raise Denied("the server does not allow RESTORE, which this needs", path=connection.name)
        # Without MULTI, the commands that follow it would run unguarded.
        for command in ("MULTI", "EXEC", "UNWATCH"):
            connection.require(command)
        yield LiveServer(destination, in_cluster)


def some_names_in(log: Log) -> set[KeyName]:
    """Returns the first keys of the base, and the keys that were written last."""
    names = set[KeyName]()
    for index in Stretch(log, log.end).parts:
        if (base := log.snapshot(index)) is not None:
            records = (each for each in chain.from_iterable(base.batches()) if isinstance(each, Record))
            names.update((each.db, each.key) for each in islice(records, _SAMPLED))
    for index, part in reversed(list(enumerate(log.parts))):
        scanner, landmarks = log.commands(index), part.survey.totals.landmarks
        scanner.end = max((each for each in landmarks[:-1] if each < part.survey.end), default=0)
        scanner.skip_all()
        scanner.end = part.survey.end
        if last := deque(((scanner.db, key) for _ in scanner for key in scanner.written_keys()), _SAMPLED):
            return names.union(last)
    return names


def require_kinship(live: LiveServer, log: Log, names: set[KeyName], settings: Settings) -> None:
    """Compares those keys, and some that the server picks, with what the AOF leaves."""
    live.destination.wake()
    facts = live.destination.connection.info("default")
    if _is_its_source(log, facts):
        return
    names = names | set(_random_names(live.destination))
    held = dict(_beginnings_on(live.destination, names))
    chosen = replace(settings, selection=KeyFilter(keys={key for _, key in names} or [b""]))
    task, stretch = partial(_beginnings_in, names), Stretch(log, log.end)
    with replayed_by(
        task, stretch, chosen, has_history=False, touches_all=True, keeps_keys=False, is_rough=True
    ) as result:
        logged = dict(chain.from_iterable(result.values))
    both, either = held.keys() & logged.keys(), held.keys() | logged.keys()
    strings = [name for name in both if held[name] and logged[name]]
    if len(both) < _LEAST_AGREEMENT * len(either) and (len(either) >= _ENOUGH_NAMES or not held):
        evidence = f"only {len(both)} of {len(either)} sampled keys are in both"
    elif len(strings) >= _ENOUGH_STRINGS and all(held[name] != logged[name] for name in strings):
        evidence = f"all of {len(strings)} sampled strings differ"
    elif not either and log.is_loadable and facts.get("aof_enabled") == "0":
        evidence = "it writes no AOF"
    else:
        return
    raise Stranger(f"the AOF does not seem to be this server's: {evidence}", path=live.name)


def _is_its_source(log: Log, facts: dict[str, str]) -> bool:
    """This settles it for a busy server, whose keys have moved on since the AOF was opened."""
    if isinstance(log, Archive):
        return log.parts[-1].segment.replication_id in (
            facts.get("master_replid"),
            facts.get("master_replid2"),
        )
    then, now = sum(part.size for part in log.parts), sum(part.source.size_now() for part in log.parts)
    return then <= int(facts.get("aof_current_size", -1)) <= now


def require_any_of(live: LiveServer, names: set[KeyName]) -> None:
    """A rollback file gives these as keys that the server has."""
    if len(names) >= _ENOUGH_NAMES and next(_beginnings_on(live.destination, names), None) is None:
        cause = f"the file does not seem to be this server's: it has none of {len(names)} sampled keys"
        raise Stranger(cause, path=live.name, hint="Nothing was changed.")


def _random_names(destination: Destination) -> Iterator[KeyName]:
    databases = [int(name[2:]) for name in destination.connection.info("keyspace")][:_SAMPLED]
    for db in databases:
        destination.select(db)
        keys = destination.connection.call_all([("RANDOMKEY",)] * (_SAMPLED // len(databases)))
        yield from ((db, key) for key in keys if isinstance(key, bytes))


def _beginnings_on(destination: Destination, names: set[KeyName]) -> Iterator[tuple[KeyName, bytes]]:
    """Yields each key that exists, with its first bytes if it is a string."""
    for db, key in sorted(names):
        destination.select(db)
        commands = [("EXISTS", key), ("GETRANGE", key, 0, _COMPARED_BYTES - 1)]
        exists, beginning = destination.connection.call_all(commands)
        if exists == 1:
            yield (db, key), b"" if is_error(beginning) else beginning


def _beginnings_in(names: set[KeyName], replay: Replay) -> list[tuple[KeyName, bytes]]:
    replay.run_to(replay.log.end)
    found = []
    for db, key in names:
        keys = replay.database(db)
        if key in keys and (keys.deadline(key) or replay.now_ms) >= replay.now_ms:
            value = (
                payload_value(keys.payload(key) or b"").decode() if keys.type_of(key) == b"string" else b""
            )
            found.append(((db, key), value[:_COMPARED_BYTES] if isinstance(value, bytes) else b""))
    return found
