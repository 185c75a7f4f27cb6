"""Replays that an undo can stop at any command, to look at the keys."""

from aoftool.recovery.undo.writes import Sweep, Write
from rdbkit.aof.log import Log, Place
from rdbtool.logs.datasets import begin_replay
from server.core.keyspace.database import Database
from server.core.keyspace.events import Trace
from server.core.types.base import Collection
from server.persistence.replay import Replay

_CHANGES = ("changed", "removed", "timed")


def fresh_replay(log: Log) -> Replay:
    """Nothing expires between its steps either. Otherwise a look at an expired key would delete it."""
    replay = begin_replay(log)
    replay.engine.shared.expires = False
    return replay


def run_script(replay: Replay, script: Write) -> Write:
    """Returns the script with the keys that it changed, which need not be the keys that it names."""
    replay.run_to(script.place)
    engine = replay.engine
    tables = [db.keys for db in engine.databases]
    trace: Trace = []
    engine.shared.trace = trace
    replay.run_to(Place(script.place.part, script.end))
    engine.shared.trace = None
    written = {(db.number, key): None for touch, db, key in trace if touch in _CHANGES}
    # A flush or a swap gives a database another table.
    swept = frozenset(
        number for number, table in enumerate(tables) if engine.databases[number].keys is not table
    )
    return script._replace(written=list(written), sweep=Sweep(swept) if swept else None)


def share_key(key: bytes, source: Database, target: Database) -> None:
    """Both then have the same object, so neither may change it while the other still needs it."""
    target.put(key, source.keys[key], source.deadline(key))
    target.set_usage(key, *source.usage(key))


def copy_key(key: bytes, source: Database, target: Database) -> None:
    value = source.keys[key]
    target.put(
        key, value.copy() if isinstance(value, Collection | bytearray) else value, source.deadline(key)
    )
    target.set_usage(key, *source.usage(key))
