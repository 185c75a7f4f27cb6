"""Repairs a whole AOF in memory, verifies the result, and reports the loss. Nothing here changes a file."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from aoftool.repair.files import RepairedFile, repair_file
from rdbkit.aof.locate import is_manifest, manifest_naming, one_part_only, part_paths, refuse_other_files
from rdbkit.aof.log import Log, LogFile
from rdbkit.aof.salvage.databases import place_runs
from rdbkit.aof.salvage.gaps import keys_in
from rdbkit.aof.salvage.manifests import Parts, find_parts
from rdbkit.aof.salvage.suspects import Reason
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.damage.decompressed import Recovery, StoredDamage
from rdbkit.damage.holes import Look
from rdbkit.damage.ranges import Spliced, between
from rdbkit.errors import Error, WrongFormat
from rdbkit.io.inputs import OnProgress
from rdbkit.rdb.salvage.report import Report as SnapshotReport
from rdbkit.text import printable
from rdbtool.common.paths import STANDARD_STREAM
from rdbtool.data_directory.health import check_log
from rdbtool.repair.opening import open_damaged

Outcome = Literal["healthy", "exact", "trimmed", "probable", "salvaged"]

_OUTCOMES: tuple[Outcome, ...] = ("healthy", "exact", "trimmed", "probable", "salvaged")
_MAY_DEPEND = "Later commands may have depended on what was lost, so their keys can be wrong too."
_MAY_REMAIN = "In commands that no seal covers, changed bytes inside a value cannot be found, and may remain."


class Damage(NamedTuple):
    file: str
    offset: int
    length: int
    looks_like: Look


class Suspect(NamedTuple):
    """Describes whole commands that are left out, because they may not belong to the AOF."""

    file: str
    offset: int
    length: int
    commands: int
    reason: Reason


class Guess(NamedTuple):
    """Names the database that the commands after a hole are assumed to be in."""

    position: str
    db: int
    by_keys: bool


@dataclass
class Report:
    """These are the fields of `repair --json`."""

    outcome: Outcome = "healthy"
    commands: int = 0
    damage: list[Damage] = field(default_factory=list)
    compressed_damage: list[StoredDamage] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    lost_bytes: int | None = 0  # This is None if the loss cannot be measured.
    dropped_keys: list[bytes] = field(default_factory=list)
    guessed_databases: list[Guess] = field(default_factory=list)
    base: SnapshotReport | None = None
    dump: SnapshotReport | None = None  # This is the report on a damaged dump beside the AOF.
    manifest_problem: str | None = None
    missing_parts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def count(self, outcome: Outcome, lost_bytes: int | None) -> None:
        self.outcome = max(self.outcome, outcome, key=_OUTCOMES.index)
        self.lost_bytes = (
            None if lost_bytes is None or self.lost_bytes is None else self.lost_bytes + lost_bytes
        )


class Located(NamedTuple):
    """`path` is the single file, or where the manifest is or should be."""

    path: Path
    parts: Parts | None

    @property
    def files(self) -> list[Path]:
        return [self.path] if self.parts is None else part_paths(self.path, self.parts.manifest)


class RepairedLog(NamedTuple):
    located: Located
    files: list[RepairedFile]
    report: Report
    statuses: list[
        os.stat_result
    ]  # These are from before the repair, since a running server changes its files.


def locate(name: str) -> Located:
    """`name` is that of a single file, or of a manifest, which may be lost."""
    path = Path(name)
    if name == STANDARD_STREAM:
        return Located(path, None)
    if is_manifest(path) or (path.suffix == ".manifest" and not path.exists()):
        return Located(path, find_parts(path))
    if (manifest := manifest_naming(path)) is not None:
        raise one_part_only(path, manifest)
    return Located(path, None)


@contextmanager
def repaired_log(
    located: Located, vocabulary: Vocabulary, on_progress: OnProgress | None
) -> Iterator[RepairedLog]:
    report, is_single = Report(), located.parts is None
    with ExitStack() as stack:
        statuses = [path.stat() for path in located.files if path.is_file()]
        opened = [stack.enter_context(open_damaged(str(path), on_progress)) for path in located.files]
        files: list[RepairedFile] = []
        for path, (source, recovery) in zip(located.files, opened, strict=True):
            stranger = _why_no_log(source) if is_single else None
            try:
                files.append(file := repair_file(path.name, source, recovery, vocabulary, is_first=not files))
            except Error as error:
                error.path = error.path or source.name
                raise
            if stranger and not file.has_data:
                raise recovery.explaining(stranger)
            _account_for_compression(report, recovery)
        _account(report, located, files)
        _verify(report, located, files, vocabulary)
        yield RepairedLog(located, files, report, statuses)


def _why_no_log(source: Spliced) -> Error | None:
    """Returns the error to raise if the repair finds no whole command or key in the file."""
    try:
        refuse_other_files(source.head, source.name)
    except WrongFormat as error:
        return error
    except Error as error:
        if error.kind not in ("corrupt", "unsupported"):
            raise
        return error
    return None


def _account(report: Report, located: Located, files: Sequence[RepairedFile]) -> None:
    if located.parts is not None:
        _account_for_manifest(report, located.parts)
    base = files[0].readable_snapshot if files else None
    for guess in place_runs([file.command_runs for file in files], base):
        position = f"{printable(files[guess.part].name)}:{guess.offset}"
        report.guessed_databases.append(Guess(position, guess.db, guess.is_by_keys))
        if guess.flushes:
            report.count("salvaged", None)
            report.warnings.append(f"A FLUSHDB after {position} may now empty the wrong database.")
    keys: dict[bytes, None] = {}
    for number, file in enumerate(files):
        name = printable(file.name)
        if file.snapshot and (snapshot := file.snapshot.report).outcome != "healthy":
            report.base = report.base or snapshot
            report.count(snapshot.outcome, snapshot.lost_bytes)
            report.damage += (Damage(name, *hole[:3]) for hole in snapshot.damage)
        for fix in file.fixes:
            report.count("exact" if fix.is_certain else "probable", 0)
            report.damage.append(Damage(name, fix.offset, len(fix.data), "changed"))
        for run, commands, reason in file.suspects:
            report.count("salvaged", 0)  # Their bytes are counted with the gap that they leave.
            report.suspects.append(Suspect(name, run.span.start, len(run.span), commands, reason))
        is_last = not (
            file.name.endswith(".base.aof") or any(each.source.size for each in files[number + 1 :])
        )
        for span, look, is_tail in file.gaps:
            is_measured = is_last or look != "cut"
            report.count("trimmed" if is_tail and is_last else "salvaged", len(span) if is_measured else None)
            report.damage.append(Damage(name, span.start, len(span), look))
            keys |= dict.fromkeys(keys_in(file.command_runs, span))
    report.dropped_keys = list(keys)
    reported = report.base or (files[0].snapshot.report if files and files[0].snapshot else None)
    report.warnings += reported.warnings if reported else ()
    if report.outcome == "salvaged":
        report.warnings.append(_MAY_DEPEND)


def _account_for_compression(report: Report, recovery: Recovery) -> None:
    report.compressed_damage += recovery.stored_damage
    report.warnings += recovery.warnings
    if recovery.warnings or recovery.unreadable:
        report.count("salvaged", 0 if recovery.is_measured and not recovery.warnings else None)
    elif recovery.was_damaged:
        report.count("probable" if recovery.is_probable else "exact", 0)


def _account_for_manifest(report: Report, parts: Parts) -> None:
    report.manifest_problem, report.missing_parts = parts.problem, [*map(printable, parts.missing)]
    if parts.missing or parts.is_guess:
        report.count("salvaged", None)
    elif parts.problem:
        report.count("exact", 0)
    if parts.left_out or parts.is_guess:
        basis = "a guess, by the files' times" if parts.is_guess else "by their numbers"
        report.warnings.append(f"Taken as superseded ({basis}): {', '.join(parts.left_out) or 'none'}.")


def _readable_parts(file: RepairedFile, vocabulary: Vocabulary) -> list[LogFile]:
    """A reader cannot find the end of a preamble that is too new, so the preamble is checked separately."""
    if file.snapshot is None or file.readable_snapshot is not None:
        return [file.as_checked or LogFile(file.output, file.name, vocabulary)]
    halves = (file.snapshot.output, between(file.output, file.snapshot.output.size))
    return [LogFile(each, file.name, vocabulary) for each in halves]


def _verify(report: Report, located: Located, files: Sequence[RepairedFile], vocabulary: Vocabulary) -> None:
    parts = [part for file in files for part in _readable_parts(file, vocabulary)]
    health = check_log(Log(parts, str(located.path)), accepts_unknown=True)
    if health.problem is not None:
        health.problem.cause = (
            f"the AOF cannot be repaired: after all that can be done, {health.problem.cause}"
        )
        raise health.problem
    report.commands = health.commands
    if health.unsealed_bytes:
        report.warnings.append(_MAY_REMAIN)
    if health.unknown:
        names = ", ".join(sorted({*map(printable, health.unknown)})[:10])
        report.warnings.append(f"Unknown commands were kept, as a module's or renamed ones: {names}.")
