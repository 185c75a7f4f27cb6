"""Finds which server wrote an AOF, and which servers would load it."""

from collections.abc import Collection
from functools import cached_property

from rdbkit.aof.log import Log, Place
from rdbkit.aof.releases import Need, needs_of
from rdbkit.rdb.module_builds import TYPES_OF_COMMAND_GROUPS, newest_version
from rdbkit.rdb.read.compatibility import obstacles
from rdbkit.rdb.targets import TARGETS, Target
from rdbkit.text import printable


def likely_producers(log: Log) -> list[Target]:
    """Only an RDB base names its server, and that server may have been upgraded since."""
    oldest = log.base_facts.own_target if log.base_facts else _oldest_by_traces(log)
    later = [each for each in TARGETS.values() if each.version > oldest.version]
    found = [oldest, *sorted(later, key=lambda each: each.family != oldest.family)]
    return [each for each in found if each.has_multi_part_aof or not _needs_redis_7(log)]


def _oldest_by_traces(log: Log) -> Target:
    """Only Redis 8 has offsets in its manifest, and besides it only Valkey 9 has HSETEX."""
    uses_hsetex = any(b"HSETEX" in part.survey.totals.verbs for part in log.parts)
    is_valkeys = uses_hsetex and log.manifest is not None and not log.manifest.has_offsets
    return TARGETS["valkey-9.0" if is_valkeys else "redis-6.2"]


def _needs_redis_7(log: Log) -> bool:
    if not log.is_loadable:
        return False
    totals = (part.survey.totals for part in log.parts)
    return log.manifest is not None or any(each.seals or each.stamps for each in totals)


def module_commands(log: Log) -> dict[str, tuple[bytes, Place]]:
    """Maps each module's group of commands to the first of them in the AOF, and its place."""
    found: dict[str, tuple[bytes, Place]] = {}
    for index, part in enumerate(log.parts):
        for verb in sorted(part.survey.totals.verbs.values(), key=lambda verb: verb.first_at):
            if verb.count and verb.signature and verb.signature.group in TYPES_OF_COMMAND_GROUPS:
                found.setdefault(verb.signature.group, (verb.name, Place(index, verb.first_at)))
    return found


class LogObstacles:
    """Finds what stops a target from loading the AOF up to `stop`. The commands are scanned only once."""

    def __init__(self, log: Log, stop: Place | None = None) -> None:
        self._log, self._stop = log, stop

    @cached_property
    def _needs(self) -> dict[Need, Place]:
        return needs_of(self._log, self._stop)

    def __call__(self, target: Target, modules: Collection[str]) -> list[str]:
        log = self._log
        found = obstacles(log.base_facts, target, modules) if log.base_facts else []
        if not target.has_multi_part_aof and _needs_redis_7(log):
            found.append("a manifest or annotations")
        lacking = ((need, place) for need, place in self._needs.items() if target not in need.targets)
        for group, (name, place) in module_commands(log).items():
            is_lacking = all(
                newest_version(target, each, modules) is None for each in TYPES_OF_COMMAND_GROUPS[group]
            )
            # A release without vector sets is among the needs already.
            if is_lacking and place < (self._stop or log.end) and (group != "vectorset" or target.modules):
                found.append(f"the module of {printable(name)} at {log.position(place)}")
        return found + [f"{need.what} at {log.position(place)}" for need, place in lacking]
