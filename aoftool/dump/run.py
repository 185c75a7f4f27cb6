"""One run of `aoftool dump` prints the chosen commands of an AOF, and may then wait for more."""

from collections.abc import Callable

from aoftool.dump._lines import Printer
from aoftool.dump.tail import follow, gap_warning, refuse_to_follow
from rdbkit.aof.log import Log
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
        refuse_to_follow(log)
    if times_ms != (None, None):
        required_span(log)
    parts = log.parts_between(*times_ms)
    follows = follows and parts[-1:] == range(len(log.parts))[-1:]
    for index in parts if checks_first else ():
        _refuse_damage(log, index, follows=follows)
    for index in parts:
        if index > parts[0] and (cause := log.parts[index].gap_cause):
            notify(gap_warning(log.parts[index + 1].name, cause))
        printer.print_all(scanner := log.commands(index), log.parts[index].name)
        _refuse_damage(log, index, follows=follows)
    flush()
    if follows and not printer.is_past_until:
        for more, name in follow(log, scanner, notify):
            printer.print_all(more, name)
            flush()
            if printer.is_past_until:
                return


def _refuse_damage(log: Log, index: int, *, follows: bool) -> None:
    is_live = follows and index + 1 == len(log.parts)
    if (damage := log.damage_in(index)) and not (is_live and damage.flaw.is_left_by_a_crash):
        raise damage
