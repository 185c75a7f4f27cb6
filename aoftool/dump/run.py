"""One run of `aoftool dump` prints the chosen commands of an AOF, and may then wait for more."""

from collections.abc import Callable, Iterator

from aoftool.dump._lines import Printer
from rdbkit.aof._scan import Scanner
from rdbkit.aof.log import Log
from rdbkit.text import counted
from rdbtool.common.notices import notify
from rdbtool.logs.times import required_span


def dump_log(
    log: Log,
    printer: Printer,
    flush: Callable[[], None],
    times_ms: tuple[int | None, int | None],
    *,
    follows: bool,
    checks_first: bool,
) -> None:
    """`checks_first` is for RESP output, since a server cannot undo commands after a later error."""
    if follows:
        from aoftool.dump.tail import follow, refuse_to_follow

        refuse_to_follow(log)
    follows = follows and _parts(log, times_ms)[-1:] == range(len(log.parts))[-1:]
    for scanner, name in scanners_of(log, times_ms, follows=follows, checks_first=checks_first):
        printer.print_all(scanner, name)
    flush()
    if follows and not printer.is_past_until:
        for more, name in follow(log, scanner, notify):
            printer.print_all(more, name)
            flush()
            if printer.is_past_until:
                return


def scanners_of(
    log: Log, times_ms: tuple[int | None, int | None], *, follows: bool = False, checks_first: bool = False
) -> Iterator[tuple[Scanner, str]]:
    """Yields the commands and the name of each part. A part's damage is raised after its commands."""
    parts = _parts(log, times_ms)
    for index in parts if checks_first else ():
        _refuse_damage(log, index, follows=follows)
    for index in parts:
        if index > parts[0] and (cause := log.parts[index].gap_cause):
            from aoftool.dump.tail import gap_warning

            notify(gap_warning(log.parts[index + 1].name, cause))
        yield log.commands(index), log.parts[index].name
        _refuse_damage(log, index, follows=follows)


def left_out(printer: Printer) -> Iterator[str]:
    """Names what a filter could not judge."""
    if printer.sweeps:
        yield f"These commands name no key, but can have changed any key: {', '.join(printer.sweeps)}."
    if printer.untimed:
        yield f"Left out {counted(printer.untimed, 'command')} with no time."


def _parts(log: Log, times_ms: tuple[int | None, int | None]) -> range:
    if times_ms != (None, None):
        required_span(log)
    return log.parts_between(*times_ms)


def _refuse_damage(log: Log, index: int, *, follows: bool) -> None:
    is_live = follows and index + 1 == len(log.parts)
    if (damage := log.damage_in(index)) and not (is_live and damage.flaw.is_left_by_a_crash):
        raise damage
