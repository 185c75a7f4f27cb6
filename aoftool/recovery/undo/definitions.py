"""Brings back the indexes and dictionaries of Search that the undone command dropped or changed."""

from collections.abc import Iterable

from aoftool.choices import OnConflict
from aoftool.recovery.conflict import Conflict
from aoftool.recovery.undo.destroyed import Destroyed
from rdbkit.rdb.modules.definitions import Definition, definitions_in, holds_definitions, with_definitions
from rdbkit.values import ModuleAux
from server.dataset import Replay


def restore_definitions(
    replay: Replay, destroyed: Destroyed, policy: OnConflict
) -> tuple[int, list[Conflict]]:
    """Returns how many were restored without a conflict, and the conflicts."""
    restored, conflicts, records = 0, list[Conflict](), list(replay.module_data)
    for before in filter(holds_definitions, destroyed.module_data_before):
        after, now = (_like(before, each) for each in (destroyed.module_data_after, records))
        old, left, new = map(definitions_in, (before, after, now))
        kind = "index" if before.module == "ft_index0" else "dictionary"
        if before == after:
            continue
        if old is not None and left is not None and new is not None:
            count, clashes = _restore(old, left, new, policy)
            restored += count
            outcome = "kept-old" if policy is OnConflict.KEEP_OLD else "kept-new"
            conflicts += (Conflict(None, name, outcome=outcome, kind=kind) for name in clashes)
            result = with_definitions(before, new)
        elif after == now or policy is OnConflict.KEEP_OLD:
            result = before
        else:
            conflicts.append(Conflict(None, b"*", problem="the definitions cannot be decoded", kind=kind))
            continue
        records = [*(each for each in records if each is not now), result]
    replay.module_data = records
    return restored, conflicts


def _like(model: ModuleAux, records: Iterable[ModuleAux]) -> ModuleAux:
    """Newer releases of Search leave out a record that would be empty."""
    alike = (each for each in records if (each.module, each.after_keys) == (model.module, model.after_keys))
    return next(alike, with_definitions(model, {}))


def _restore(
    old: dict[bytes, Definition],
    left: dict[bytes, Definition],
    new: dict[bytes, Definition],
    policy: OnConflict,
) -> tuple[int, list[bytes]]:
    """Adds to `new`. A definition conflicts if a later one has its name or one of its aliases."""
    restored, clashes = 0, []
    for name, definition in old.items():
        if name in left and left[name].meaning == definition.meaning:
            continue
        harmless = [definition.meaning, left[name].meaning] if name in left else [definition.meaning]
        rivals = [other for other, each in new.items() if each.names & definition.names]
        if any(other != name or new[other].meaning not in harmless for other in rivals):
            clashes.append(name)
            if policy is not OnConflict.KEEP_OLD:
                continue
        else:
            restored += 1
        for rival in rivals:
            del new[rival]
        new[name] = definition
    return restored, clashes
