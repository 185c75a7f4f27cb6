"""Finds the commands of an AOF that the server lacks."""

import os
import re

from rdbkit.aof.log import Log, Place
from rdbkit.aof.releases import needs_of
from rdbkit.protocol.signatures import Signature
from rdbkit.rdb.module_builds import TYPES_OF_COMMAND_GROUPS, newest_version
from rdbkit.text import printable
from rdbtool.doctor import fixes
from rdbtool.doctor.findings import Finding, Kind
from rdbtool.doctor.holdings import Holding
from rdbtool.doctor.setup import Setup

_LISTED = 5
_WITHOUT_THEM = "The command installs a copy of the data without those writes."


def is_known(name: bytes, setup: Setup) -> bool:
    """Says whether the server may have a command that rdbkit does not know."""
    release = setup.release
    if release.commands is None:
        return release.has_unknown_modules
    return name.partition(b" ")[0] in release.commands


def check_commands(holding: Holding, log: Log, setup: Setup) -> None:
    release, config = setup.release, setup.settings.config
    renamed = {os.fsencode(old).upper() for _, old, _ in (config.renames if config else ())}
    renamed -= setup.settings.vocabulary.aliases.keys()
    unknown, hidden, of_modules = dict[bytes, str](), dict[bytes, str](), dict[bytes, str]()
    for index, part in enumerate(log.parts):
        for verb in part.survey.totals.verbs.values():
            if not verb.count or verb.first_at >= part.survey.end:
                continue
            where = f"{printable(verb.name)} at {log.position(Place(index, verb.first_at))}"
            if verb.name.partition(b" ")[0] in renamed:
                hidden.setdefault(verb.name, where)
            elif verb.signature is None and not is_known(verb.name, setup):
                unknown.setdefault(verb.name, where)
            elif verb.signature is not None and _lacks_module(verb.signature, setup):
                of_modules.setdefault(verb.name, where)
    holding.reading_flags += fixes.skipping_commands(map(_as_glob, (*unknown, *of_modules)))
    found: list[tuple[Kind, str, bool]] = []
    if unknown:
        message = (
            f"The server does not know {_listed(unknown)}. If the server that wrote the AOF had a "
            f"`rename-command` or a `loadmodule` line, give this one the same. {_WITHOUT_THEM}"
        )
        found.append(("unknown_command", message, True))
    if of_modules:
        message = (
            f"The server lacks the module of {_listed(of_modules)}. Add its `loadmodule` line if you can."
        )
        found.append(("module", f"{message} {_WITHOUT_THEM}", True))
    if hidden:
        message = f"The AOF has {_listed(hidden)}, but `rename-command` has taken that name away."
        found.append(("renamed_command", f"{message} The command turns the commands into a snapshot.", True))
    if not release.is_newer:
        found += _too_new(holding, log, setup, {name.decode("latin-1") for name in of_modules})
    for kind, message, stops_start in found:
        holding.findings.append(Finding(kind, message, (fixes.REBUILD,), stops_start))


def _too_new(holding: Holding, log: Log, setup: Setup, reported: set[str]) -> list[tuple[Kind, str, bool]]:
    """A server stops at a command that it lacks, but skips one with an option or a payload that it lacks."""
    release = setup.release
    lacking = {
        need.what: f"{need.what} at {log.position(place)}"
        for need, place in needs_of(log).items()
        if release.target not in need.targets and need.what not in reported
    }
    totals = (part.survey.totals for part in log.parts)
    if not release.target.has_aof_annotations and any(each.stamps or each.seals for each in totals):
        lacking["annotations"] = "timestamps or seals"
    if not lacking:
        return []
    holding.writing_flags += fixes.ALLOW_LOSS
    stops_start = any(" with " not in what for what in lacking)
    if not stops_start:
        holding.uncounted = "the server would skip some of the commands"
    outcome = (
        "refuses to start" if stops_start else "would skip such commands, and start without their writes"
    )
    message = (
        f"{release.name} cannot run {', '.join([*lacking.values()][:_LISTED])}, and {outcome}. "
        "The command converts a copy, and lists whatever that cannot hold."
    )
    return [("version", message, stops_start)]


def _lacks_module(signature: Signature, setup: Setup) -> bool:
    target, types = setup.release.target, TYPES_OF_COMMAND_GROUPS.get(signature.group, ())
    return bool(types) and all(newest_version(target, each, setup.release.modules) is None for each in types)


def _listed(places: dict[bytes, str]) -> str:
    more = len(places) - _LISTED
    return ", ".join([*places.values()][:_LISTED]) + (f" and {more} more" if more > 0 else "")


def _as_glob(name: bytes) -> str:
    return os.fsdecode(re.sub(rb"[*?\[\\]", rb"\\\g<0>", name).replace(b"\0", b"?"))
