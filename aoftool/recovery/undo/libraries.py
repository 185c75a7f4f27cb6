"""Brings back the function libraries that the undone command deleted or replaced."""

from aoftool.choices import OnConflict
from aoftool.recovery.conflict import Conflict
from aoftool.recovery.undo.destroyed import Destroyed
from server.dataset import Library


def restore_libraries(
    libraries: dict[bytes, Library], destroyed: Destroyed, policy: OnConflict, *, flushed_since: bool
) -> tuple[int, list[Conflict]]:
    """Returns how many libraries were restored without a conflict, and the conflicts.

    A library conflicts if a later command changed it, or if another now has one of its functions' names.
    """
    restored, conflicts = 0, []
    for name, old in destroyed.libraries_before.items():
        left, now = destroyed.libraries_after.get(name), libraries.get(name)
        if left == old:
            continue
        rivals = [
            other.name for other in libraries.values() if other.name != name and other.names & old.names
        ]
        if now == old or not (rivals or flushed_since or now != left):
            restored += 1
        elif policy is OnConflict.KEEP_OLD:
            conflicts.append(Conflict(None, name, outcome="kept-old"))
        else:
            problem = "a function library cannot be merged" if policy is OnConflict.MERGE else None
            conflicts.append(Conflict(None, name, problem=problem))
            continue
        for rival in rivals:
            del libraries[rival]
        libraries[name] = old
    return restored, conflicts
