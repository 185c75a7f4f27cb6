"""Finds the names whose values were renamed into a key."""

from rdbkit.aof.log import Log, Place
from rdbtool.logs.writes import writes_after

RENAMES = ("rename", "renamenx")


def earlier_names(log: Log, key: bytes, stop: Place) -> dict[bytes, Place]:
    """Returns each such name, and the key itself, with the last place at which the name matters."""
    verbs = (verb for part in log.parts[: stop.part + 1] for verb in part.survey.totals.verbs.values())
    names = {key: log.end}
    if any(verb.signature and verb.signature.name in RENAMES for verb in verbs):
        writes = writes_after(log, Place(0, 0), 0, stop)
        renames = [(each.place, each.argv) for each in writes if each.name in RENAMES and len(each.argv) == 3]
        for place, (_, source, destination) in reversed(renames):
            if destination in names and place <= names[destination]:
                names.setdefault(source, place)
    return names
