"""Finds the command that `--last` or `--at` means, and the transaction around it."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

from aoftool.recovery.positions import command_at, parse_position, unit_at
from rdbkit.aof._seek import offsets_of
from rdbkit.aof.log import Log, Place
from rdbkit.errors import BadArgument, OutOfRange
from rdbkit.text import printable
from rdbtool.logs.expiries import LOGGED_FOR_EXPIRY, can_be_expiry
from rdbtool.logs.replay.run import replayed_by
from rdbtool.logs.replay.settings import Settings
from rdbtool.logs.stretch import Stretch
from rdbtool.logs.times import OLDER_COPY, history_text
from rdbtool.logs.writes import WriteReader
from server.dataset import Replay

_SHOWN_EARLIER = 3
_ORIGINS = ("expiry", "unknown", "client")
LOGGED_AS = {
    **dict.fromkeys((b"EXPIRE", b"PEXPIRE", b"EXPIREAT"), "PEXPIREAT, or DEL"),
    **dict.fromkeys((b"SETEX", b"PSETEX", b"GETSET"), "SET"),
    **dict.fromkeys((b"GETDEL", b"MIGRATE"), "DEL"),
    **dict.fromkeys((b"EVAL", b"EVALSHA", b"FCALL"), "the commands that it ran"),
}


class ChosenCommand(NamedTuple):
    log: Log  # An archive is narrowed to the window that the command needs.
    place: Place
    # These are the positions of the last few earlier commands with that name, one per transaction.
    earlier: Sequence[str] = ()
    has_many_earlier: bool = False
    later_expiries: int = 0


class _Candidate(NamedTuple):
    place: Place
    unit_start: int


def choose_at(log: Log, position: str) -> ChosenCommand:
    window = log.window(parse_position(log, position).part, len(log.parts) - 1)
    command_at(window, place := parse_position(window, position))
    return ChosenCommand(window, place)


def choose_last(log: Log, name: bytes, settings: Settings) -> ChosenCommand:
    """Skips the deletions that a server logged for expiries, since no one means to undo them."""
    found = _candidates(log, name)
    window = log.window(found[-1].place.part, len(log.parts) - 1)
    indexes = {part.name: index for index, part in enumerate(window.parts)}
    found = [
        _Candidate(Place(indexes[log.parts[place.part].name], place.offset), start) for place, start in found
    ]
    later_expiries = 0
    signature = window.parts[-1].vocabulary.signature_of(name)
    if len(found) > 1 and signature is not None and signature.name in LOGGED_FOR_EXPIRY:
        wanted = _without_expiries(window, found, name, settings)
        found, later_expiries = wanted, sum(each > wanted[-1] for each in found)
    *earlier, chosen = (each.place for each in found)
    shown = [window.position(place) for place in earlier[-_SHOWN_EARLIER:]]
    return ChosenCommand(window, chosen, shown, len(earlier) > _SHOWN_EARLIER, later_expiries)


def _candidates(log: Log, name: bytes) -> list[_Candidate]:
    """Returns the last such command of each transaction, back to the base before the very last one.

    A text base is left out, since no client sent its commands.
    """
    found: list[_Candidate] = []
    for index, part in reversed(list(enumerate(log.parts))):
        if part.replaces_all and found:
            break
        if damage := log.damage_in(index):
            raise damage
        if not part.is_snapshot:
            by_unit = dict(offsets_of(log.commands(index), name))
            found[:0] = (_Candidate(Place(index, offset), start) for start, offset in by_unit.items())
    if not found:
        cause = f"the AOF has no {printable(name)}{history_text(log, '; ')}"
        raise OutOfRange(cause, path=log.name, hint=" ".join(_where_else(log, name)) or None)
    return found


def _where_else(log: Log, name: bytes) -> Iterator[str]:
    if usual := LOGGED_AS.get(name):
        yield f"Servers mostly log it as {usual}."
    base = log.manifest.base if log.manifest else None
    if log.manifest is None and log.base_facts is None:
        yield f"A rewrite as text leaves no trace, and drops the history. {OLDER_COPY}"
    elif log.manifest is None or (base is not None and base.sequence > 1):
        yield f"If there was one before that, a rewrite has dropped the history. {OLDER_COPY}"


def _without_expiries(log: Log, found: list[_Candidate], name: bytes, settings: Settings) -> list[_Candidate]:
    """If all candidates look like expiries, they are all returned, since the user must mean one of them."""
    stretch = Stretch(log, Place(found[-1].place.part, unit_at(log, found[-1].place).end))
    with replayed_by(
        partial(_origins, name, found[0].place.part), stretch, settings, keeps_keys=False, is_rough=True
    ) as result:
        # A transaction or a deletion of several keys can be in several shares.
        ranks = dict(sorted(chain.from_iterable(result.values), key=itemgetter(1)))
    origins = [_ORIGINS[ranks.get(Place(place.part, start), -1)] for place, start in found]
    of_clients = [each for each, origin in zip(found, origins, strict=True) if origin == "client"]
    doubtful = [each for each, origin in zip(found, origins, strict=True) if origin == "unknown"]
    if of_clients and doubtful and doubtful[-1] > of_clients[-1]:
        last, sure = (log.position(each[-1].place) for each in (doubtful, of_clients))
        raise BadArgument(
            f"the last {printable(name)}, at {last}, can be the server's own deletion of expired data, "
            "and the AOF has no timestamp that would tell",
            path=log.name,
            hint=f"The last one that was certainly not an expiry is at {sure}.",
            remedy="choose_position",
        )
    return of_clients or doubtful or found


def _origins(name: bytes, first_part: int, replay: Replay) -> list[tuple[Place, int]]:
    """Returns the start of each unit with such a command, and the number of its origin in _ORIGINS."""
    found = []
    for part in range(first_part, len(replay.log.parts)):
        reader = WriteReader(replay.log, part, replay.now_ms)
        for start, last in dict(offsets_of(replay.log.commands(part), name)).items():
            replay.run_to(Place(part, start))
            usual = getattr(replay.log.parts[part].vocabulary.signature_of(name), "name", None)
            deletions = [write for write in reader.writes_between(start, last + 1) if write.name == usual]
            if not all(can_be_expiry(write, replay.database(write.db)) for write in deletions):
                origin = "client"
            else:
                origin = "unknown" if deletions[0].earliest_ms is None else "expiry"
            found.append((Place(part, start), _ORIGINS.index(origin)))
    return found
