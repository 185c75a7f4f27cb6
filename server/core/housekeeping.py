"""Expires keys and frees memory between commands, in short steps, so that the caller can stop at any time."""

from collections.abc import Iterator

from server.core.keyspace.database import Database
from server.core.state import EngineState

_KEYS_A_STEP = 20
_FREED_A_STEP = 200


def steps(engine: EngineState, *, expiring: bool = True, writing: bool = True) -> Iterator[None]:
    """Yields until no work is left. Databases take turns, so that a busy one cannot starve the others."""
    if writing:
        _ring_alarms(engine)
    while True:
        found = [_expire_some(db) for db in engine.databases] if expiring and writing else []
        found += _free_some(engine), writing and engine.evictor.is_over and engine.evictor.make_room()
        if not any(found):
            return
        yield


def _ring_alarms(engine: EngineState) -> None:
    for (db, key), at_ms in list(engine.alarms.items()):
        if key not in db.waiters:
            del engine.alarms[db, key]
        elif at_ms <= engine.shared.now_ms:
            del engine.alarms[db, key]
            db.wake(key)


def _expire_some(db: Database) -> bool:
    now_ms, found = db.shared.now_ms, False
    for _ in range(_KEYS_A_STEP):
        if (due := db.keys.soonest()) is None or due[1] >= now_ms:
            break
        db.expire(due[0])
        db.engine.commit()  # Each expiry is logged by itself, not in a transaction.
        found = True
    if (due := db.expiring_hashes.soonest()) is not None and due[1] < now_ms:
        db.expire_fields(due[0], db.keys[due[0]], _KEYS_A_STEP)
        db.engine.commit()
        found = True
    return found


def _free_some(engine: EngineState) -> bool:
    if not engine.discarded:
        return False
    engine.discarded[-1].discard_some(_FREED_A_STEP)
    if not len(engine.discarded[-1]):
        engine.discarded.pop()
    return True
