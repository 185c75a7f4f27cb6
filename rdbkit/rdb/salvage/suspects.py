"""Names the keys that are left out as doubtful, and reads them again on request."""

from bisect import bisect_right
from collections.abc import Iterator

from rdbkit.damage.ranges import read_range
from rdbkit.rdb.read._packed import readable_part
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.salvage.key_verdicts import KeyVerdict, KeyVerdicts
from rdbkit.rdb.salvage.record_runs import Piece, Survey
from rdbkit.rdb.salvage.report import Suspect
from rdbkit.rdb.salvage.value_repair import mended

_TORN_ZEROS = bytes(64)


class Suspects:
    def __init__(self, survey: Survey, verdicts: KeyVerdicts) -> None:
        self._probe, self._pieces = survey.probe, survey.own_pieces
        self._torn = {piece.stop: piece for piece in self._pieces if self._has_torn_collection(piece)}
        placed = verdicts.placed()
        places = [(offset, verdicts.layout.closing_dbs[offset], "torn") for offset in self._torn]
        for number, verdict in verdicts.not_kept():
            place = bisect_right(placed, number, key=lambda each: each[0].start) - 1
            db = placed[place][1] if place >= 0 and number in placed[place][0] else 0
            if verdict is not KeyVerdict.COPY:
                places.append((survey.index.span(number).start, db, verdict.name.lower()))
        self.listed = [Suspect(db, self._probe.key_at(at), at, reason) for at, db, reason in sorted(places)]

    def records(self) -> Iterator[Record]:
        """Yields the suspect keys. A repeated name gets `@` and its offset appended, to make it unique."""
        names = set[tuple[int, bytes]]()
        for db, key, offset, _ in self.listed:
            piece = self._torn.get(offset)
            if (record := self._whole(offset) if piece is None else self._readable_part(piece)) is not None:
                record.db, record.key = db, key + b"@%d" % offset if (db, key) in names else key
                names.add((db, record.key))
                yield record

    def _has_torn_collection(self, piece: Piece) -> bool:
        head = self._probe.head_at(piece.stop) if piece.error else None
        if head is None or head[1].is_rewritten:
            return False
        return bool(head[0].key) and head[1].type not in ("string", "module", "bitmap")

    def _whole(self, offset: int) -> Record | None:
        record, _ = self._probe.record_at(offset) or (None, 0)
        if not isinstance(record, Record):
            return None
        return (
            record if self._probe.trial(offset, offset + 1).keys or mended(record, 0, self._probe) else None
        )

    def _readable_part(self, piece: Piece) -> Record | None:
        source, head = self._probe.source, self._probe.head_at(piece.stop)
        assert head is not None
        record, encoding, start = head
        number = bisect_right(self._pieces, piece.stop, key=lambda each: each.start)
        later = [each.start for each in self._pieces[number : number + 1]]
        body = read_range(source, start, min([source.size if piece.is_cut else piece.error_reach, *later]))
        record.value = readable_part(encoding, body if piece.is_cut else body.partition(_TORN_ZEROS)[0])
        return record if mended(record, 0, self._probe) else None
