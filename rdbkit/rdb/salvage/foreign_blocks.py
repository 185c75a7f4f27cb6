"""Finds blocks that were copied from another database. Repeated keys reveal copies within one database."""

from itertools import pairwise

from rdbkit.damage.holes import LONGEST_COPY, CopyFinder
from rdbkit.damage.ranges import read_range
from rdbkit.rdb.salvage._skim import CHAIN_KEYS
from rdbkit.rdb.salvage.key_databases import Layout
from rdbkit.rdb.salvage.record_runs import Survey


def find_foreign_blocks(survey: Survey) -> list[range]:
    placed = [] if survey.is_vouched else list(Layout(survey, ()).placed())
    if len({db for _, db in placed}) < 2:
        return []
    if len(survey.own_pieces) == 1:
        return _both_copies(survey, placed)
    finder = CopyFinder(survey.probe.source, survey.probe.source.size)
    gaps = (range(min(a.stop, b.start), b.start) for a, b in pairwise(survey.own_pieces))
    return list(filter(None, map(finder.beside, gaps)))


def _both_copies(survey: Survey, placed: list[tuple[range, int]]) -> list[range]:
    """Returns both copies, since without a hole nothing shows which is misplaced.

    Several such runs mean that the databases are simply alike, and then nothing is returned.
    """
    index, source = survey.index, survey.probe.source
    runs = [each for each in index.repeats((keys, 0) for keys, _ in placed) if each[2] >= CHAIN_KEYS]
    if len(runs) != 1 or not survey.own_pieces[0].ends_file:
        return []
    ((*firsts, count),) = runs
    dbs = {db for keys, db in placed for first in firsts if first in keys}
    copies = [range(index.span(first + 1).start, index.span(first + count - 2).stop) for first in firsts]
    is_part = len(dbs) == 2 and 2 * count < min(len(keys) for keys, db in placed if db in dbs)
    if not is_part or len(copies[0]) > LONGEST_COPY:
        return []
    return copies if len({read_range(source, each.start, each.stop) for each in copies}) == 1 else []
