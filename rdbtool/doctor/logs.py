"""Checks an AOF as the server would load it."""

import tempfile
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from rdbkit.aof.flaws import Flaw
from rdbkit.aof.locate import has_preamble, is_emptied_base, part_paths, refuse_other_files
from rdbkit.aof.log import Log, LogFile, open_parts
from rdbkit.aof.manifest import Manifest, fatal_to_redis, read_manifest
from rdbkit.aof.salvage.manifests import find_parts
from rdbkit.damage.ranges import copy_range
from rdbkit.errors import BadChecksum, Damaged, Mangled, Unsupported, WrongFormat
from rdbkit.io.inputs import Input, open_input
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.read.verification import check_for_keeping
from rdbkit.text import counted
from rdbtool.data_directory.health import malformed_commands
from rdbtool.doctor import snapshots
from rdbtool.doctor.commands import check_commands, is_known
from rdbtool.doctor.databases import names_in_log, too_few_databases
from rdbtool.doctor.findings import Finding, Kind
from rdbtool.doctor.fixes import REBUILD, Fixes
from rdbtool.doctor.holdings import Holding, Tally, tally_of
from rdbtool.doctor.leftovers import files_of_log
from rdbtool.doctor.lenient import Ending, read_as_server
from rdbtool.doctor.lost_base import advice_on_dump, salvage_in
from rdbtool.doctor.setup import Setup
from rdbtool.logs.datasets import dataset_of
from rdbtool.logs.replay.run import replayed_stretch
from rdbtool.logs.replay.settings import Settings
from rdbtool.logs.stretch import Stretch

_LARGEST_BLANK_LOG = 4096
_MISHANDLED = (Flaw.TORN_TRANSACTION, Flaw.TORN_AFTER_PREAMBLE, Flaw.TORN_ANNOTATION)


def loaded_log(setup: Setup) -> Path:
    """A server takes over a single file only if no manifest names a part."""
    settings = setup.settings
    if not setup.release.target.has_multi_part_aof:
        return settings.single_log
    with suppress(Damaged, PermissionError):
        if not (settings.manifest.exists() and read_manifest(settings.manifest).parts):
            return settings.single_log if settings.single_log.exists() else settings.manifest
    return settings.manifest


def examine_log(path: Path, setup: Setup, fix: Fixes, stack: ExitStack) -> Holding:
    """`path` is a single file, or a manifest that may be lost. `stack` keeps the holding's reader open."""
    examination = _Examination(Holding(path, is_log=True), setup, fix, stack)
    try:
        examination.run()
    except Unsupported as error:
        snapshots.unreadable(examination.holding, error.cause, setup, fix)
    return fix.complete(examination.holding)


class _Examination:
    def __init__(self, holding: Holding, setup: Setup, fix: Fixes, stack: ExitStack) -> None:
        self.holding, self._setup, self._fix, self._stack = holding, setup, fix, stack

    def run(self) -> None:
        holding, path, manifest = self.holding, self.holding.path, None
        if path.suffix == ".manifest":
            if (manifest := self._manifest()) is None:
                return
            paths = part_paths(path, manifest)
        else:
            paths = [path] if path.exists() else []
        holding.files = paths
        if not paths:
            holding.tally, holding.is_blank = Tally(), not holding.findings
        elif self._are_plain(paths):
            parts = self._stack.enter_context(open_parts(paths, self._setup.settings.vocabulary))
            self._examine(Log(parts, str(path), manifest, path if manifest else None))

    def _damaged(self, kind: Kind, message: str, *, stops_start: bool, is_base: bool = False) -> None:
        self.holding.is_damaged = True
        if is_base or kind == "base_damaged":
            self.holding.is_base_damaged = True
            message += advice_on_dump(self._setup)
        self.holding.findings.append(
            Finding(kind, message, (self._fix.repair_log(self.holding),), stops_start)
        )

    def _manifest(self) -> Manifest | None:
        """Returns what the server would read in the manifest, or None if it would stop there."""
        path = self.holding.path
        if not path.exists():
            if names := [each.name for each in files_of_log(path) if each.stat().st_size]:
                message = (
                    f"{path.name} is lost, so the server would start empty and write over {', '.join(names)}."
                )
                self._damaged("manifest_lost", message, stops_start=False)
            return Manifest()
        try:
            manifest, cause = read_manifest(path), fatal_to_redis(path.read_bytes())
        except Damaged as error:
            cause = error.cause if error.line is None else f"on line {error.line}, {error.cause}"
        if cause:
            self._damaged(
                "manifest_damaged", f"The server cannot read {path.name}: {cause}.", stops_start=True
            )
            return None
        if missing := [each.name for each in part_paths(path, manifest) if not each.is_file()]:
            message = (
                f"{path.name} names {', '.join(missing)}, which is not there. Put a copy back if you can. "
                "The command makes a manifest of the parts that are left."
            )
            is_base = manifest.base is not None and manifest.base.name in missing
            self._damaged("part_missing", message, stops_start=True, is_base=is_base)
            return None
        rebuilt = find_parts(path).manifest.parts
        if not manifest.parts:
            names = [each.name for each in files_of_log(path) if each.stat().st_size]
        else:
            names = [each.name for each in rebuilt if each not in manifest.parts]
        if names:
            message = (
                f"{path.name} does not name {', '.join(names)}, so the server would start without that data."
            )
            self._damaged("manifest_incomplete", message, stops_start=False)
        return manifest

    def _are_plain(self, paths: list[Path]) -> bool:
        holding, errors = self.holding, {}
        for path in paths:
            if not path.is_file():
                snapshots.beyond_repair(
                    holding, "log_damaged", f"{path.name} is not a regular file.", self._fix
                )
                return False
            try:
                with open_input(path) as opened:
                    if opened.compression and snapshots.is_own_compression(path, self._setup):
                        continue
                    if codec := opened.compression:
                        message = f"{path.name} is compressed with {codec}, which the server cannot read."
                        command = self._fix.filter_files({path: [codec, "-dc"]})
                        holding.findings.append(Finding("compressed", message, (command,), stops_start=True))
                        return False
                    refuse_other_files(opened.head, path.name)
                    if has_preamble(opened.head):
                        Reader(opened, is_preamble=True)
            except Mangled as error:
                errors[path] = error
            except Damaged as error:
                if isinstance(error, WrongFormat) and path == holding.path:
                    snapshots.beyond_repair(
                        holding, "log_damaged", f"{path.name} is {error.cause}.", self._fix
                    )
                    return False
        if errors:
            snapshots.mangled(holding, errors, self._fix)
        return not errors

    def _examine(self, log: Log) -> None:
        holding, setup = self.holding, self._setup
        if not all(self._has_sound_snapshot(part) for part in log.parts):
            return
        loaded = [self._as_loaded(log, index) for index in range(len(log.parts))]
        holding.salvage = salvage_in(log)
        check_commands(holding, log, setup)
        for part in log.parts:
            if part.facts is not None:
                snapshots.check_snapshot(holding, part.facts, partial(names_in_log, log), setup, self._fix)
        self._check_databases(log)
        if not holding.uncounted:
            self._count(Log(loaded, log.name, log.manifest, log.manifest_path))
        base = log.manifest and log.manifest.base
        holding.is_blank = (
            holding.is_empty
            and not (holding.findings or (base and base.sequence > 1))
            and not any(part.survey.totals.commands or part.size > _LARGEST_BLANK_LOG for part in log.parts)
        )

    def _has_sound_snapshot(self, part: LogFile) -> bool:
        if is_emptied_base(part.name, part.size):
            message = f"{part.name} is empty, so the server would start without the keys that were in it."
            self._damaged("base_damaged", message, stops_start=False)
        try:
            if part.has_preamble and check_for_keeping(part.preamble()).keys is None:
                raise Unsupported(f"the RDB version of {part.name} is newer than this rdbkit")
        except Mangled as error:
            snapshots.mangled(self.holding, {Path(part.source.name): error}, self._fix)
            return False
        except Damaged as error:
            is_checked = self._setup.settings.is_on("rdbchecksum", default=True)
            self.holding.uncounted = f"{part.name} is damaged"
            stops_start = is_checked or not isinstance(error, BadChecksum)
            self._damaged("base_damaged", snapshots.described(error), stops_start=stops_start)
            return False
        return True

    def _as_loaded(self, log: Log, index: int) -> LogFile:
        """Notes the part's damage. Returns a sound part with what the server would run."""
        part, settings = log.parts[index], self._setup.settings
        start, end, totals, damage = part.survey
        for each in malformed_commands(log, index, totals):
            self._damaged("log_damaged", snapshots.described(each), stops_start=each.flaw is Flaw.MISFIT)
        if (
            damage is not None and log.damage_in(index) is None
        ):  # A running server is in the middle of a write.
            damage = None
        is_astray = totals.highest_db >= settings.databases
        if end == part.size and not is_astray:
            return part
        copy = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        copy_range(part.source, 0, sound := start if is_astray else end, copy.write)
        ending = read_as_server(
            part, sound, settings.databases, lambda name: is_known(name, self._setup), copy
        )
        if damage is not None:
            outcome, stops_start = self._outcome(ending, part, is_last=index + 1 == len(log.parts))
            if not stops_start and damage.flaw in _MISHANDLED:
                outcome = damage.flaw.outcome
            kind: Kind = "torn_tail" if damage.flaw.is_left_by_a_crash else "log_damaged"
            kind = "base_damaged" if ".base." in part.name else kind
            self._damaged(kind, f"{snapshots.described(damage)} {outcome}", stops_start=stops_start)
        copy.seek(0)
        return LogFile(Input(copy, part.source.name), part.name, part.vocabulary)

    def _outcome(self, ending: Ending, part: LogFile, *, is_last: bool) -> tuple[str, bool]:
        """Says what the server would do with a damaged part, and whether that stops it."""
        settings, lost = self._setup.settings, part.size - ending.offset
        if ending.how == "whole":
            return "The server would not notice, and would load whatever is there.", False
        if ending.how == "torn" and not settings.is_on("aof-load-truncated", default=True):
            return "With `aof-load-truncated no`, the server refuses to start.", True
        is_cut = ending.how == "torn" or (
            ending.how == "malformed" and 0 < lost <= settings.size("aof-load-corrupt-tail-max-size")
        )
        if is_cut and is_last:
            return f"The server would cut off its last {counted(lost, 'byte')} for good, and start.", False
        return "The server refuses to start.", True

    def _check_databases(self, log: Log) -> None:
        """A SELECT of a missing database fails, and the server goes on in the database that it was in."""
        holding, setup = self.holding, self._setup
        highest = max(part.survey.totals.highest_db for part in log.parts)
        if highest < setup.settings.databases or any(each.kind == "databases" for each in holding.findings):
            return
        message, raised = too_few_databases(holding, partial(names_in_log, log), setup, self._fix)
        message = f"The server would mix the keys of two databases. {message}"
        holding.findings.append(Finding("databases", message, raised or (REBUILD,)))

    def _count(self, log: Log) -> None:
        holding, setup = self.holding, self._setup
        first, target = log.parts[0], setup.release.target
        snapshot = first.preamble() if first.facts else None
        if (
            snapshot is not None
            and first.survey.start == first.size
            and not any(each.size for each in log.parts[1:])
        ):
            holding.count(snapshot, target, setup.now_ms)
            return
        if snapshot is not None:
            holding.least_memory_bytes = tally_of(snapshot, target, setup.now_ms).memory_bytes
        try:
            with replayed_stretch(Stretch(log, log.end), Settings()) as result:
                reader = self._stack.enter_context(dataset_of(result))
        except (Unsupported, Damaged) as error:
            holding.uncounted = error.cause
        else:
            holding.count(reader, target, setup.now_ms)
