"""Repairs one file of a log: its RDB part, and then its commands."""

from dataclasses import dataclass
from functools import cached_property

from rdbkit.aof.locate import PART_NAME, has_preamble
from rdbkit.aof.salvage.gaps import Gap, gaps_in, kept_slices
from rdbkit.aof.salvage.mending import mend_seals
from rdbkit.aof.salvage.resync import Resync
from rdbkit.aof.salvage.runs import Sifted
from rdbkit.aof.seals import MARK
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.errors import BadChecksum, Error
from rdbkit.exact import Fix, only_fix
from rdbkit.ranges import Spliced, between, crc_of, find_all
from rdbkit.rdb._visitor import Visitor
from rdbkit.rdb.dialects import FIRST_CHECKSUM_VERSION
from rdbkit.rdb.reader import Reader
from rdbkit.rdb.salvage.pieces import ENDING_BYTES
from rdbkit.rdb.salvage.search import has_commands_at, header_of, survey_dump
from rdbkit.rdb.targets import TARGETS
from rdbtool.repair import Repaired, repair_dump


@dataclass
class RepairedFile:
    name: str
    source: Spliced
    snapshot: Repaired | None
    fixes: list[Fix]
    sifted: Sifted

    @cached_property
    def gaps(self) -> list[Gap]:
        return list(gaps_in(self.sifted))

    @property
    def is_changed(self) -> bool:
        return bool(self.fixes or self.gaps or (self.snapshot and self.snapshot.report.outcome != "healthy"))

    @cached_property
    def output(self) -> Spliced:
        """Once the databases of its runs are known."""
        if not self.is_changed:
            return self.source
        commands = Spliced(self.sifted.source, kept_slices(self.sifted))
        return commands.after(self.snapshot.output) if self.snapshot else commands

    @property
    def is_only_cut(self) -> bool:
        return self.output.slices in ([], [range(self.output.size)])


def repair_file(name: str, source: Spliced, vocabulary: Vocabulary, *, is_first: bool) -> RepairedFile:
    may_have_snapshot = is_first or has_preamble(source.head)
    start, is_whole = _end_of_snapshot(name, source, vocabulary) if may_have_snapshot else (0, True)
    snapshot = repair_dump(between(source, 0, start), is_known_to_be_one=True) if start else None
    follows_hole = not is_whole and snapshot is not None and snapshot.report.outcome == "salvaged"
    mended, fixes = mend_seals(source, start)
    sifted = Sifted(mended, start, vocabulary, _is_of_redis_6(name, mended, snapshot), follows_hole)
    return RepairedFile(name, source, snapshot, fixes, sifted)


def _is_of_redis_6(name: str, source: Spliced, snapshot: Repaired | None) -> bool:
    """As `Log.producer_of` will judge the result."""
    header = header_of(snapshot.output) if snapshot else None
    if PART_NAME.fullmatch(name) or (header and header[1] > TARGETS["redis-6.2"].version):
        return False
    return all(next(find_all(source, mark, 0, source.size), None) is None for mark in (b"#TS:", MARK))


def _vouched_end(source: Spliced) -> int | None:
    """Garbage can pass for the end opcode, but not for a checksum that is right or nearly so."""
    try:
        facts = Reader(source.reopened(), is_preamble=True).visit(Visitor())
    except BadChecksum as error:
        end = (error.offset or 0) + 8
        return end if only_fix(source, 0, end, crc_of(source, 0, end)) else None
    except Error:
        return None
    is_vouched = facts.checksum or (
        facts.version >= FIRST_CHECKSUM_VERSION and has_commands_at(source, facts.size)
    )
    return facts.size if is_vouched else None


def _end_of_snapshot(name: str, source: Spliced, vocabulary: Vocabulary) -> tuple[int, bool]:
    """0 if it has none; and whether its end is still there."""
    if has_commands_at(source, 0):
        return 0, True
    if end := _vouched_end(source):
        return end, True
    if name.endswith(".rdb") and not source.tail().endswith(b"\r\n"):
        return source.size, True
    resync, header = Resync(source, source.size, vocabulary), header_of(source)
    if header is None:  # among the commands, a value could pass for the end of one
        commands = resync.next_command(0, 0)
        source = between(source, 0, source.size if commands is None else commands)
    survey = survey_dump(source, header and (header[0], header[0].versions[-1]))
    if not survey.own_pieces:
        return source.size * has_preamble(source.head), False
    if (last := survey.own_pieces[-1]).ends_file:
        return min(last.stop + ENDING_BYTES, source.size), True
    return min(resync.next_command(edge := survey.edge_of(last), edge) or source.size, source.size), False
