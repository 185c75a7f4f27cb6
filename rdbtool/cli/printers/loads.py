"""Prints the result of a load into a running server."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from rdbkit.errors import Error
from rdbkit.text import counted, printable, quoted, to_text
from rdbtool.cli.framework.exits import finish
from rdbtool.cli.framework.printing import abridged, show, warn_all
from rdbtool.cli.printers.losses import loss_json, tell_losses
from rdbtool.load.delivery import Rejection
from rdbtool.load.findings import InTheWay, Rejected
from rdbtool.load.run import Load

_SHOWN_REFUSALS = 5


def conclude_load(
    load: Load, problem: Error | None, more: dict[str, Any], *, dry_run: bool, as_json: bool, quiet: bool
) -> None:
    loaded = load.report(dry_run=dry_run)
    document = {
        **vars(loaded),
        "conflicts": [{"db": db, "key": to_text(key)} for db, key in loaded.conflicts],
        "errors": [{"db": db, "key": to_text(key), "message": text} for db, key, text in loaded.errors],
        "losses": [*map(loss_json, loaded.losses)],
        **more,
    }
    tell_losses(loaded.losses)
    if not as_json:
        warn_all(_problems(load, with_conflicts=isinstance(problem, InTheWay | Rejected)))
        if not quiet and not isinstance(problem, InTheWay):
            show([" ".join(_summary(load, dry_run=dry_run))])
    finish(document, problem, as_json=as_json)


def _named(db: int | None, key: bytes) -> str:
    return f"library {quoted(key)}" if db is None else f"db {db} {quoted(key)}"


def _problems(load: Load, *, with_conflicts: bool) -> Iterator[str]:
    outcome = load.outcome
    yield from (f"warning: {printable(each)}" for each in outcome.warnings)
    yield from _refusals(outcome.errors)
    if with_conflicts:
        yield from abridged([f"conflict: {_named(*each)}" for each in outcome.conflicts])


def _refusals(errors: Sequence[Rejection]) -> Iterator[str]:
    """Lists a few refusals of each kind. The kind is the first word of the server's error."""
    counts = Counter[str]()
    for db, key, text in errors:
        counts[kind := text.partition(" ")[0]] += 1
        if counts[kind] <= _SHOWN_REFUSALS:
            yield f"refused: {_named(db, key)}: {printable(text)}"
    for kind, count in counts.items():
        if count > _SHOWN_REFUSALS:
            yield f"... and {count - _SHOWN_REFUSALS:,} more with {printable(kind)}, which --json lists"


def _summary(load: Load, *, dry_run: bool) -> Iterator[str]:
    outcome = load.outcome
    written = counted(outcome.keys, "key")
    if outcome.libraries:
        written += f" and {counted(len(outcome.libraries), 'library', 'libraries')}"
    if len(load.deliveries) > 1:
        written += f" to {len(load.deliveries):,} masters"
    yield f"{'Would write' if dry_run else 'Wrote'} {written}, for {load.converted.target.name}."
    if outcome.conflicts:
        yield f"The server already had {len(outcome.conflicts):,} of the names."
    if outcome.evicted:
        yield f"The server evicted {counted(outcome.evicted, 'key')} meanwhile."
    if outcome.expired:
        yield f"Skipped {counted(outcome.expired, 'key')} whose TTL has run out; see --ttl shift."
