"""Prints the keys that `undo`, `revert` or `rollback` found written again."""

from collections.abc import Iterator, Sequence

from aoftool.recovery.conflict import HIDDEN_BY_GAP, Conflict
from rdbkit.aof.log import Log
from rdbkit.errors import Finding
from rdbkit.text import counted, printable, quoted, to_text


class Conflicts(Finding):
    kind = "conflicts"


def conflict_lines(conflicts: Sequence[Conflict], log: Log | None) -> Iterator[str]:
    for each in conflicts:
        what = f"{each.kind} {quoted(each.key)}" if each.db is None else f"db {each.db} {quoted(each.key)}"
        later = (
            f", {counted(each.writes, 'later write')} from {log.position(each.first_write)}"
            if log and each.first_write
            else ""
        )
        problem = f" ({printable(each.problem)})" if each.problem else ""
        yield f"conflict: {what}{later}: {each.outcome}{problem}"


def conflict_json(conflict: Conflict, log: Log | None) -> dict[str, object]:
    return {
        "db": conflict.db,
        "key": to_text(conflict.key),
        "kind": conflict.kind if conflict.db is None else "key",
        "first_write": log and conflict.first_write and log.position(conflict.first_write),
        "writes": conflict.writes,
        "outcome": conflict.outcome,
        "problem": conflict.problem,
    }


def conflict_finding(conflicts: Sequence[Conflict], result: str) -> Conflicts | None:
    if not conflicts:
        return None
    kept = [each for each in conflicts if each.outcome == "kept-new"]
    cause = f"{counted(len(conflicts), 'conflict')}, of which {len(kept):,} stayed unchanged; {result}"
    has_choice = any(each.writes or each.problem in (None, HIDDEN_BY_GAP) for each in kept)
    return Conflicts(cause, hint="--on-conflict takes keep-new, keep-old or merge." if has_choice else None)
