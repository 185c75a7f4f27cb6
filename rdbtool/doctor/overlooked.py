"""Finds better data than the server would load: in the other kind of file, or under another name."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Literal, TypeAlias

from rdbkit.aof.opening import open_log
from rdbkit.errors import Error
from rdbkit.text import counted
from rdbtool.common.units import moment_text
from rdbtool.data_directory.contents import Contents
from rdbtool.data_directory.verdict import Ambiguous, LogLacksKeys, judge, key_unknown_to
from rdbtool.doctor.findings import Finding
from rdbtool.doctor.fixes import Fixes
from rdbtool.doctor.holdings import Holding, differences, have_same_data
from rdbtool.doctor.leftovers import (
    data_files,
    data_ms,
    files_of_log,
    is_temporary,
    nested_data_files,
    written_ms,
)
from rdbtool.doctor.logs import examine_log, loaded_log
from rdbtool.doctor.lost_base import has_every_write, merging_finding
from rdbtool.doctor.setup import Setup
from rdbtool.doctor.snapshots import examine_dump

Standing: TypeAlias = Literal["newer", "unsure", "other keys", "older", "before a salvage"]

_LEFT_BEHIND_SHARE = 0.9
_KEPT = "The command installs that data, and keeps the files that it replaces."


def overlooked_data(
    loaded: Holding, setup: Setup, fix: Fixes, stack: ExitStack
) -> tuple[Finding, Holding] | None:
    """Returns a finding about the newest such data, and that data."""
    settings = setup.settings
    own = (settings.dump, settings.single_log, settings.manifest)
    candidates = _newest_first(data_files(settings.directory))
    if loaded.has_no_data:
        candidates += _newest_first(nested_data_files(settings.directory))
    for path, is_log in candidates:
        # Beside a server's data, files with other names are backups or belong to other servers.
        if path == loaded.path or not (path in own or is_temporary(path) or loaded.has_no_data):
            continue
        is_log = is_log and path != settings.dump
        if (doubt := _standing(path, is_log, loaded, setup)) is None:
            continue
        with ExitStack() as trial, suppress(PermissionError):
            other = (examine_log if is_log else examine_dump)(path, setup, fix, trial)
            if doubt == "older" and not _was_left_behind(other, loaded, setup):
                continue
            if _is_better(other, loaded, setup, is_own=path in own):
                stack.push(trial.pop_all())
                return _finding(other, loaded, doubt, setup, fix), other
    return None


def _newest_first(files: Iterable[tuple[Path, bool]]) -> list[tuple[Path, bool]]:
    return sorted(files, key=lambda each: data_ms(each[0], is_log=each[1]), reverse=True)


def _standing(path: Path, is_log: bool, loaded: Holding, setup: Setup) -> Standing | None:
    """Returns None if the times show that the loaded file has superseded this one."""
    settings = setup.settings
    is_other_name = not (
        is_temporary(path) or path in (settings.single_log, settings.manifest, settings.dump)
    )
    if is_other_name or loaded.is_blank or (loaded.has_no_data and not loaded.is_log and is_log):
        return "newer"
    if path == settings.dump and loaded.is_base_damaged:
        return "newer" if has_every_write(path, loaded.path) else None
    if path == settings.dump and loaded.salvage and written_ms(path) < loaded.salvage.at_ms:
        return "newer" if has_every_write(path, loaded.path) else "before a salvage"
    is_newer = data_ms(path, is_log=is_log) > data_ms(loaded.path, is_log=loaded.is_log)
    dump, log = (loaded.path, path) if is_log else (path, loaded.path)
    if is_log == loaded.is_log or dump != settings.dump or is_temporary(log) or loaded.is_damaged:
        return "newer" if is_newer or (loaded.has_no_data and loaded.stops_start) else None
    try:
        return _standing_of_pair(dump, log, setup, is_newer=is_newer)
    except Error:
        return "newer" if is_newer else None


def _standing_of_pair(dump: Path, log: Path, setup: Setup, *, is_newer: bool) -> Standing | None:
    """Judges the one of the server's own dump and AOF that it would not load."""
    settings = setup.settings
    try:
        verdict = judge(Contents(settings.directory, log, dump, []), None, settings.vocabulary)
    except LogLacksKeys:
        return "other keys"
    except Ambiguous:
        # A server with an AOF saves dumps too, so only a server without one gives cause for doubt.
        return None if settings.appendonly else "unsure"
    if settings.appendonly and verdict.is_log_stale:
        return "newer"
    if not verdict.is_log_damaged and verdict.current == log and _began_without(log, dump, setup):
        return "other keys"
    if settings.appendonly:
        return None
    if verdict.current == log and (is_newer or not verdict.is_log_damaged):
        return "newer"
    log_bytes = sum(
        each.stat().st_size for each in (files_of_log(log) if log == settings.manifest else [log])
    )
    return "older" if log_bytes > dump.stat().st_size else None


def _began_without(path: Path, dump: Path, setup: Setup) -> bool:
    """An AOF that began empty, and was never rewritten, has written every key that its server has had."""
    with open_log(path, setup.settings.vocabulary) as log:
        base, facts = log.manifest.base if log.manifest else None, log.base_facts
        is_first = base is not None and base.sequence == 1 and facts is not None and not facts.encodings
        return (
            is_first
            and data_ms(dump, is_log=False) <= data_ms(Path(log.parts[0].source.name), is_log=False)
            and key_unknown_to(log, dump) is not None
        )


def _was_left_behind(log: Holding, dump: Holding, setup: Setup) -> bool:
    """After a start without the AOF, the next dump is newer, but has few of the AOF's keys."""
    if log.tally is None or dump.tally is None or log.tally.keys <= dump.tally.keys:
        return False
    lacking = sum(each.change == "removed" for each in differences(log, dump, setup.now_ms))
    return lacking >= _LEFT_BEHIND_SHARE * log.tally.keys


def _is_better(other: Holding, loaded: Holding, setup: Setup, *, is_own: bool) -> bool:
    is_unreadable = other.tally is None and not (other.is_damaged or other.uncounted)
    if other.is_blank or is_unreadable or (other.is_damaged and not is_own):
        return False
    if other.is_empty and not other.is_damaged and (loaded.is_empty or not (is_own and other.is_log)):
        return False
    return other.is_damaged or not have_same_data(other, loaded, setup.now_ms)


def _finding(other: Holding, loaded: Holding, doubt: Standing, setup: Setup, fix: Fixes) -> Finding:
    settings = setup.settings
    name = other.path.relative_to(settings.directory)
    held = f"{counted(other.tally.keys, 'key')}" if other.tally else "data"
    held += f", last written {moment_text(int(data_ms(other.path, is_log=other.is_log)))}"
    directives = _directives_for(other, setup)
    safer = fix.set_directives(*directives) if directives and not other.findings else ()
    commands = (*safer, _install(other, fix))
    advice = (
        f"It reads that data only with `{'` and `'.join(map(' '.join, directives))}`. " if directives else ""
    )
    advice = advice.rstrip() if safer else advice + _KEPT
    reason = _why_ignored(other, setup)
    if loaded.is_empty and not loaded.stops_start:
        message = f"The server would start empty, although {name} has {held}: {reason}."
        return Finding("starts_empty", f"{message} {advice}", commands)
    if doubt == "before a salvage":
        return merging_finding(other, loaded, held, fix)
    if pair := _to_merge(other, loaded, doubt, setup):
        earlier, later = pair
        message = (
            f"{later.path.name} has the later writes, but lacks keys of {earlier.path.name}, as after "
            f"a start without that data. The server would ignore {name} ({held}): {reason}. The command "
            "merges the two, lets the later keys win, and keeps the files that it replaces."
        )
        return Finding("starts_stale", message, (fix.rebuild(earlier, later),))
    standing = "is newer" if doubt == "newer" else "differs and may be newer"
    message = f"The server would read {loaded.path.name}, but {name} {standing} ({held}): {reason}."
    return Finding("starts_stale", f"{message} {advice}", commands)


def _to_merge(
    other: Holding, loaded: Holding, doubt: Standing, setup: Setup
) -> tuple[Holding, Holding] | None:
    """Returns the earlier and the later data, if neither is enough by itself."""
    if doubt == "older" or (doubt == "other keys" and loaded.is_log):
        return other, loaded
    if doubt == "other keys" or (
        loaded.is_log and not other.is_log and _was_left_behind(loaded, other, setup)
    ):
        return loaded, other
    return None


def _install(other: Holding, fix: Fixes) -> str:
    is_unread = other.tally is None and not (other.is_log or other.is_damaged)
    return fix.install_as_it_is(other.path) if is_unread else fix.rebuild(other)


def _why_ignored(other: Holding, setup: Setup) -> str:
    settings, path = setup.settings, other.path
    if is_temporary(path):
        return "a save or a rewrite finished this file, but never renamed it"
    if settings.directory not in path.parents[: 2 if path.suffix == ".manifest" else 1]:
        return "the file lies one directory too deep"
    if other.is_log != settings.appendonly:
        return f"it has `appendonly {'yes' if settings.appendonly else 'no'}`"
    if path.suffix == ".manifest" and not setup.release.target.has_multi_part_aof:
        return f"{setup.release.name} reads no multi-part AOF"
    if path == settings.single_log:
        return "it ignores a single file once there is a manifest"
    sought = loaded_log(setup) if other.is_log else settings.dump
    return f"it looks only for {sought.relative_to(settings.directory)}"


def _directives_for(other: Holding, setup: Setup) -> tuple[list[str], ...]:
    """Returns the directives with which the server loads the file where it is.

    A server's own AOF needs no conversion. A dump with another name may be a backup, which a save would harm.
    """
    settings, path = setup.settings, other.path
    is_read = path.suffix != ".manifest" or setup.release.target.has_multi_part_aof
    if not other.is_log or is_temporary(path) or not is_read:
        return ()
    if path in (settings.single_log, settings.manifest):
        return (["appendonly", "yes"],) if path == loaded_log(setup) else ()
    if path.suffix != ".manifest" or path.parent.parent != settings.directory:
        return ()
    return ["appendonly", "yes"], ["appenddirname", path.parent.name], ["appendfilename", path.stem]
