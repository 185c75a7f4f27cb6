"""Checks a dump, or the snapshot in an AOF, as the server would load it."""

import tempfile
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from rdbkit.damage.ranges import copy_range
from rdbkit.errors import BadChecksum, Damaged, Error, Mangled, Unsupported
from rdbkit.io.compression import WRAPPER_BYTES, is_wrapped
from rdbkit.io.inputs import Input, open_input
from rdbkit.rdb.dialects import HEADER_BYTES
from rdbkit.rdb.read.compatibility import obstacles
from rdbkit.rdb.read.facts import Facts
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.read.verification import check_for_keeping
from rdbkit.text import counted
from rdbtool.doctor import fixes
from rdbtool.doctor.databases import Names, names_in, too_few_databases
from rdbtool.doctor.findings import Finding, Kind
from rdbtool.doctor.fixes import Fixes
from rdbtool.doctor.holdings import Holding, Tally
from rdbtool.doctor.mangling import filter_that_mends
from rdbtool.doctor.setup import Setup
from rdbtool.repair.dumps import repair_dump
from rdbtool.repair.opening import open_damaged

NOTHING_TO_SAVE = (
    "The command only moves it away, so that the server starts empty; restore a backup if there is one."
)
_SALVAGE = "The command keeps the file, and installs all that can be saved from it."


def examine_dump(path: Path, setup: Setup, fix: Fixes, stack: ExitStack) -> Holding:
    """`stack` keeps the holding's reader open."""
    holding = Holding(path, is_log=False)
    if not path.exists():
        holding.tally, holding.is_blank = Tally(), True
        return holding
    holding.files = [path]
    if not (path.is_file() and path.stat().st_size):
        state = "empty" if path.is_file() else "not a regular file"
        return beyond_repair(holding, "dump_empty", f"{path.name} is {state}.", fix)
    try:
        _read_dump(holding, setup, fix, stack)
    except Mangled as error:
        mangled(holding, {path: error}, fix)
    except Damaged as error:
        if not error.key and (error.offset or 0) <= HEADER_BYTES and not _can_be_repaired(path):
            return beyond_repair(holding, "dump_damaged", described(error), fix)
        holding.is_damaged = True
        message = f"{described(error)} {_SALVAGE}"
        holding.findings.append(Finding("dump_damaged", message, (fixes.REBUILD,), stops_start=True))
    except Unsupported as error:
        unreadable(holding, error.cause, setup, fix)
    return fix.complete(holding)


def _can_be_repaired(path: Path) -> bool:
    """Without a header, only a search for records shows whether the file was ever a dump."""
    with suppress(Error), open_damaged(str(path), None) as (source, recovery):
        repair_dump(source, recovery)
        return True
    return False


def _read_dump(holding: Holding, setup: Setup, fix: Fixes, stack: ExitStack) -> None:
    opened = stack.enter_context(open_input(holding.path))
    reader, tolerated = stack.enter_context(Reader(opened).rereadable()), None
    try:
        keys = check_for_keeping(reader).keys
    except Damaged as error:
        # A server stops reading at the checksum, and with `rdbchecksum no` it does not compare it.
        is_unchecked = isinstance(error, BadChecksum) and not setup.settings.is_on(
            "rdbchecksum", default=True
        )
        end = error.offset if is_unchecked else reader.facts.size and reader.facts.size - 8
        if not end or error.key is not None or reader.facts.is_newer:
            raise
        copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        copy_range(reader.source, 0, end, copy.write)
        copy.write(bytes(8))
        copy.seek(0)
        keys, tolerated = check_for_keeping(reader := Reader(Input(copy, opened.name))).keys, error
    if keys is None:
        unreadable(holding, f"RDB version {reader.facts.version} is newer than this rdbkit", setup, fix)
        return
    holding.count(reader, setup.release.target, setup.now_ms)
    holding.is_damaged = tolerated is not None
    check_snapshot(holding, reader.facts, lambda: names_in(reader.again()), setup, fix)
    if tolerated:
        message = f"{described(tolerated)} The server would load it all the same. {_SALVAGE}"
        holding.findings.append(Finding("dump_damaged", message, (fixes.REBUILD,)))
    if opened.compression and not is_own_compression(holding.path, setup):
        message = (
            f"{holding.path.name} is compressed with {opened.compression}, which the server cannot read."
        )
        holding.findings.append(Finding("compressed", message, (fixes.REBUILD,), stops_start=True))


def is_own_compression(path: Path, setup: Setup) -> bool:
    """Valkey 9.2 can compress a whole snapshot, inside a wrapper of its own."""
    target = setup.release.target
    with path.open("rb") as file:
        return is_wrapped(file.read(WRAPPER_BYTES)) and target.family == "valkey" and target.release >= (9, 2)


def check_snapshot(holding: Holding, facts: Facts, names: Names, setup: Setup, fix: Fixes) -> None:
    """Finds what the release, its modules and its number of databases cannot take."""
    settings, release, name = setup.settings, setup.release, holding.path.name
    if settings.value("rdb-version-check").lower() == "relaxed" and facts.dialect.has_redis_magic:
        facts = replace(facts, version=min(facts.version, release.target.newest_redis_version))
    blocked = obstacles(facts, release.target, release.modules)
    modules = [each for each in facts.modules if any(it.split()[:2] == ["module", each] for it in blocked)]
    others = [each for each in blocked if not each.startswith("module ")]
    found: list[tuple[Kind, str, tuple[str, ...]]] = []
    if others and release.is_newer:
        holding.tally, holding.uncounted = None, f"{release.name} is newer than this rdbkit"
    elif others:
        holding.writing_flags += fixes.ALLOW_LOSS
        writer = facts.producer or facts.own_target.name
        message = (
            f"{release.name} cannot load {name}, which {writer} wrote: it has {', '.join(others)}. Start "
            f"{writer} if you can. The command converts a copy, and lists whatever that cannot hold."
        )
        found.append(("version", message, ()))
    if modules:
        holding.writing_flags += [*fixes.dropping_modules(modules), *fixes.ALLOW_LOSS]
        keys = counted(sum(facts.modules[each].keys for each in modules), "key")
        message = (
            f"{name} needs {', '.join(each for each in blocked if each not in others)}, which the server "
            f"lacks. Add its `loadmodule` line if you can. The command installs a copy without its {keys}."
        )
        found.append(("module", message, ()))
    if facts.highest_db >= settings.databases:
        message, raised = too_few_databases(holding, names, setup, fix)
        found.append(("databases", message, raised))
    for kind, message, safer in found:
        holding.findings.append(Finding(kind, message, safer or (fixes.REBUILD,), stops_start=True))


def described(error: Damaged) -> str:
    place = "" if error.offset is None else f" at offset {error.offset}"
    return f"{Path(error.path or '').name} is damaged{place}: {error.cause}."


def mangled(holding: Holding, errors: dict[Path, Mangled], fix: Fixes) -> None:
    names, cause = ", ".join(each.name for each in errors), next(iter(errors.values())).cause
    # One copy has mangled all parts of an AOF, though only some show it in their first bytes.
    filters = {
        path: words for path in holding.files if path.stat().st_size and (words := filter_that_mends(path))
    }
    if errors.keys() - filters.keys():
        beyond_repair(holding, "mangled", f"{names}: {cause}. Copy the original again in binary mode.", fix)
    else:
        message = f"{names}: {cause}. That can be undone exactly."
        holding.findings.append(Finding("mangled", message, (fix.filter_files(filters),), stops_start=True))


def unreadable(holding: Holding, cause: str, setup: Setup, fix: Fixes) -> None:
    if setup.release.is_newer:
        holding.uncounted = cause
    else:
        message = f"Neither {setup.release.name} nor this rdbkit reads {holding.path.name}: {cause}."
        beyond_repair(holding, "version", f"{message} Start the release that wrote it.", fix)


def beyond_repair(holding: Holding, kind: Kind, message: str, fix: Fixes) -> Holding:
    path = holding.path.parent if holding.path.suffix == ".manifest" else holding.path
    holding.findings.append(
        Finding(kind, f"{message} {NOTHING_TO_SAVE}", (fix.set_aside(path),), stops_start=True)
    )
    return holding
