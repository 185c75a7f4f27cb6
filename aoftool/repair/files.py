"""Repairs one file of an AOF: first its RDB preamble, and then its commands."""

import re
from dataclasses import dataclass
from enum import Enum
from functools import cache, cached_property, partial
from itertools import chain, islice

from rdbkit.aof.locate import PART_NAME, has_preamble
from rdbkit.aof.log import LogFile
from rdbkit.aof.salvage.command_runs import CommandRuns
from rdbkit.aof.salvage.first_scan import first_scan
from rdbkit.aof.salvage.gaps import Gap, gaps_in, kept_slices
from rdbkit.aof.salvage.resync import Resync, commands_from
from rdbkit.aof.salvage.seal_repair import mend_seals
from rdbkit.aof.salvage.suspects import Suspect, leave_out_suspects
from rdbkit.aof.seals import MARK
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.damage.crc_repair import Fix, only_fix
from rdbkit.damage.decompressed import Recovery
from rdbkit.damage.ranges import Spliced, between, blocks, crc_of, find_all
from rdbkit.errors import BadChecksum, Error
from rdbkit.rdb.dialects import FIRST_CHECKSUM_VERSION
from rdbkit.rdb.grammar._visitor import Visitor
from rdbkit.rdb.read.facts import Facts
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.read.verification import check_structure
from rdbkit.rdb.salvage.key_databases import Layout
from rdbkit.rdb.salvage.nested_dumps import Islands
from rdbkit.rdb.salvage.record_runs import ENDING_BYTES, Survey
from rdbkit.rdb.salvage.search import has_commands_at, header_of, survey_dump
from rdbkit.rdb.targets import TARGETS
from rdbtool.repair.dumps import Repaired, repair_content, repair_well_formed

_END_BEFORE_COMMANDS = re.compile(rb"(?s)\xff.{8}(?=\*\d+\r\n\$|#TS:\d)")
_TRIED_ENDS = 4


class _Ending(Enum):
    WHOLE = "The snapshot has its end, or there is no snapshot."
    LOST = "A hole has taken its end."
    DOUBTFUL = "It has an end after a hole, which may be that of an AOF inside a value."
    OPEN = "Its last value claims to reach past the end of the file."


@dataclass
class RepairedFile:
    name: str
    source: Spliced
    snapshot: Repaired | None
    fixes: list[Fix]
    command_runs: CommandRuns
    suspects: list[Suspect]
    facts: Facts | None  # These are known if the snapshot passed every check as it was.

    @cached_property
    def gaps(self) -> list[Gap]:
        return list(gaps_in(self.command_runs))

    @property
    def is_changed(self) -> bool:
        return bool(self.fixes or self.gaps or (self.snapshot and self.snapshot.report.outcome != "healthy"))

    @cached_property
    def output(self) -> Spliced:
        """Read it only after `place_runs` has chosen the databases of the runs."""
        if not self.is_changed:
            return self.source
        commands = Spliced(self.command_runs.source, kept_slices(self.command_runs))
        return commands.after(self.snapshot.output) if self.snapshot else commands

    @property
    def has_data(self) -> bool:
        """Returns whether the file has any whole command or key, even a suspect one."""
        report = self.snapshot.report if self.snapshot else None
        return bool(
            self.command_runs.runs or self.suspects or (report and (report.keys != 0 or report.suspects))
        )

    @property
    def readable_snapshot(self) -> Spliced | None:
        return self.snapshot.output if self.snapshot and self.snapshot.report.keys is not None else None

    @property
    def as_checked(self) -> LogFile | None:
        """Returns an unchanged file with what the repair has read of it, which spares another pass."""
        runs = self.command_runs
        if self.is_changed or runs.first is None or (self.snapshot and self.facts is None):
            return None
        part = LogFile(self.source, self.name, runs.vocabulary)
        part.adopt(self.facts, runs.first.as_survey(runs.start))
        return part

    @property
    def is_only_cut(self) -> bool:
        return self.output.slices in ([], [range(self.output.size)])


def repair_file(
    name: str, source: Spliced, recovery: Recovery, vocabulary: Vocabulary, *, is_first: bool
) -> RepairedFile:
    may_have_snapshot = is_first or has_preamble(source.head)
    if checked := _checked_snapshot(name, source):
        facts, start, ending = checked[0], checked[0].size, _Ending.WHOLE
        snapshot: Repaired | None = repair_well_formed(between(source, 0, start), recovery, *checked)
    else:
        start, ending = (
            _end_of_snapshot(name, source, vocabulary) if may_have_snapshot else (0, _Ending.WHOLE)
        )
        content, facts = between(source, 0, start), None
        snapshot = repair_content(content, recovery, is_known_to_be_one=True) if start else None
    is_salvaged = snapshot is not None and snapshot.report.outcome == "salvaged"
    breaks = (
        [range(at, at + size) for at, size, *_ in snapshot.report.damage] if snapshot and is_salvaged else []
    )
    mended, fixes = mend_seals(source, start, first := first_scan(source, start, vocabulary))
    holes = [range(max(each.start, start), each.stop) for each in recovery.unreadable if each.stop > start]
    is_old = cache(partial(_is_of_redis_6, name, mended, snapshot))
    follows_hole = is_salvaged and ending is not _Ending.WHOLE
    command_runs = CommandRuns(
        mended, start, vocabulary, is_old, follows_hole, holes, None if fixes else first
    )
    suspects = leave_out_suspects(command_runs, recovery, breaks, is_in_a_value=ending is _Ending.OPEN)
    if ending is _Ending.DOUBTFUL and not any(run.span.start == start for run in command_runs.runs):
        # Nothing ties the commands after that end to the AOF, so the end is no proof for the keys before it.
        snapshot = repair_content(between(source, 0, start - ENDING_BYTES), recovery, is_known_to_be_one=True)
    return RepairedFile(name, source, snapshot, fixes, command_runs, suspects, facts)


def _is_of_redis_6(name: str, source: Spliced, snapshot: Repaired | None) -> bool:
    """This must agree with what `Log.producer_of` will say about the repaired file."""
    header = header_of(snapshot.output) if snapshot else None
    if PART_NAME.fullmatch(name) or (header and header[1] > TARGETS["redis-6.2"].version):
        return False
    return all(next(find_all(source, mark, 0, source.size), None) is None for mark in (b"#TS:", MARK))


def _checked_snapshot(name: str, source: Spliced) -> tuple[Facts, int] | None:
    """Returns the facts and the number of keys, if the snapshot passes every check and its end is certain."""
    if not has_preamble(source.head):
        return None
    try:
        keys = check_structure(reader := Reader(source.reopened(), is_preamble=True))
    except Error:
        return None
    is_whole_base = name.endswith(".base.rdb") and reader.facts.size == source.size
    return (reader.facts, keys) if is_whole_base or _is_vouched(source, reader.facts) else None


def _is_vouched(source: Spliced, facts: Facts) -> bool:
    return bool(facts.checksum) or (
        facts.version >= FIRST_CHECKSUM_VERSION and has_commands_at(source, facts.size)
    )


def _vouched_end(source: Spliced) -> int | None:
    """Garbage can pass for the end opcode, but not for a checksum that is right or nearly so."""
    try:
        facts = Reader(source.reopened(), is_preamble=True).visit(Visitor())
    except BadChecksum as error:
        end = (error.offset or 0) + 8
        return end if only_fix(source, 0, end, crc_of(source, 0, end)) else None
    except Error:
        return None if header_of(source) else _end_by_checksum(source)
    return facts.size if _is_vouched(source, facts) else None


def _end_by_checksum(source: Spliced) -> int | None:
    """Reads no records, so it also works for a snapshot of a newer version."""
    before_commands = (
        offset + found.end()
        for offset, block in blocks(source, 0, source.size, 64)
        for found in _END_BEFORE_COMMANDS.finditer(block)
    )
    may_be_whole = has_preamble(source.head) or source.tail()[-ENDING_BYTES:].startswith(b"\xff")
    for end in chain(islice(before_commands, _TRIED_ENDS), [source.size] if may_be_whole else []):
        if not (syndrome := crc_of(source, 0, end)) or only_fix(source, 0, end, syndrome):
            return end
    return None


def _end_of_snapshot(name: str, source: Spliced, vocabulary: Vocabulary) -> tuple[int, _Ending]:
    """The offset is 0 if the file has no snapshot."""
    if has_commands_at(source, 0):
        return 0, _Ending.WHOLE
    if end := _vouched_end(source):
        return end, _Ending.WHOLE
    if name.endswith(".base.rdb") or (name.endswith(".rdb") and not source.tail().endswith(b"\r\n")):
        return source.size, _Ending.WHOLE
    resync = Resync(source, source.size, vocabulary)
    whole, (source, survey) = source, _surveyed(source, resync)
    if not survey.own_pieces:
        return source.size if has_preamble(source.head) else 0, _Ending.LOST
    if (last := survey.own_pieces[-1]).ends_file:
        end = min(last.stop + ENDING_BYTES, source.size)
        may_be_inner = last.follows_hole and end < whole.size and commands_from(whole, end).stop != whole.size
        is_doubtful = may_be_inner and (
            end == source.size or last in Islands(survey, Layout(survey, ())).undecided()
        )
        return end, _Ending.DOUBTFUL if is_doubtful else _Ending.WHOLE
    if last.stop == whole.size:
        return whole.size, _Ending.LOST
    end = min(resync.next_command(edge := survey.edge_of(last), edge) or source.size, source.size)
    return end, _Ending.OPEN if last.is_cut and end < source.size else _Ending.LOST


def _surveyed(source: Spliced, resync: Resync) -> tuple[Spliced, Survey]:
    """Returns the part of the file that can hold its snapshot, and the records in there."""
    if header := header_of(source):
        return source, survey_dump(source, (header[0], header[0].versions[-1]), commands_from)
    commands = resync.next_command(0, 0)
    if commands is not None and not resync.chain(commands, source.size).reaches_end:
        # Those commands may be a value of the snapshot, which then has its own end after them.
        survey = survey_dump(source, None, commands_from)
        if any(piece.ends_file and piece.stop > commands for piece in survey.own_pieces):
            return source, survey
    opening = between(source, 0, source.size if commands is None else commands)
    return opening, survey_dump(opening, None, commands_from)
