"""Lists the damaged ranges of a dump, which lie between one run of kept keys and the next."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from rdbkit.damage.holes import Look, look_of
from rdbkit.rdb.dialects import FIRST_CHECKSUM_VERSION
from rdbkit.rdb.salvage.key_verdicts import KeyVerdict, KeyVerdicts
from rdbkit.rdb.salvage.record_runs import ENDING_BYTES, Piece, Survey
from rdbkit.rdb.salvage.report import Hole


class _KeptRun(NamedTuple):
    """`piece` is None for an end of the file that is lost."""

    keys: range
    span: range
    piece: Piece | None


def has_its_end(survey: Survey) -> bool:
    ending_bytes = ENDING_BYTES if survey.probe.version >= FIRST_CHECKSUM_VERSION else 1
    last = survey.own_pieces[-1:]
    return any(piece.ends_file and piece.stop + ending_bytes <= survey.probe.source.size for piece in last)


def holes_in(survey: Survey, verdicts: KeyVerdicts, size: int) -> Iterator[Hole]:
    """`size` is the file's size, which exceeds the survey's if the file ends in zeros."""
    probe, last = survey.probe, survey.own_pieces[-1:]
    for before, after in pairwise(_kept_runs(survey, verdicts, size)):
        if before.piece is not None and before.piece is after.piece and before.keys.stop == after.keys.start:
            continue
        look: Look
        if after.piece is None and size > probe.source.size:
            look = "zeros"
        elif after.piece is None and any(piece.is_cut or piece.ends_file for piece in last):
            look = "cut"
        elif {KeyVerdict.COPY, KeyVerdict.STRAY, KeyVerdict.CONFLICT} & set(
            verdicts.of[before.keys.stop : after.keys.start]
        ):
            look = "repeat"
        else:
            look = look_of(probe.source, before.span.stop, after.span.start)
        key_before = probe.key_at(survey.index.span(before.keys[-1]).start) if before.keys else None
        key_after = probe.key_at(after.span.start) if after.keys else None
        yield Hole(before.span.stop, after.span.start - before.span.stop, look, key_before, key_after)


def _kept_runs(survey: Survey, verdicts: KeyVerdicts, size: int) -> Iterator[_KeptRun]:
    """Yields the runs of kept keys, with an empty run before the first key and after the last."""
    index, pieces = survey.index, survey.own_pieces
    if pieces and not pieces[0].follows_hole:
        opening = index.span(0).start if pieces[0].keys else pieces[0].stop
        yield _KeptRun(range(0), range(opening, opening), pieces[0])
    else:
        yield _KeptRun(range(0), range(0), None)
    for piece in pieces:
        for keys in verdicts.kept_in(piece.keys):
            yield _KeptRun(keys, range(index.span(keys[0]).start, index.span(keys[-1]).stop), piece)
    last = pieces[-1] if has_its_end(survey) else None
    end = size if last is None else last.stop
    yield _KeptRun(range(len(index), len(index)), range(end, end), last)
