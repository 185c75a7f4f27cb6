"""Records what is known about the content of a damaged compressed file, and which parts are in doubt."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal, NamedTuple

from rdbkit.damage.crc_repair import TOLERATED_ODDS
from rdbkit.errors import Damaged, Error

# Wrong bytes can start earlier than the first record that they break. The margin is one zstd block.
_MARGIN_BYTES = 128 << 10


class StoredDamage(NamedTuple):
    """Describes a damaged range of the compressed file itself."""

    offset: int
    length: int
    action: Literal["mended", "skipped"]


class Check(Enum):
    PASSED = "The checksums vouch for the content."
    ABSENT = "It decodes to its end, but there is no checksum."
    FAILED = "It decodes to its end, and the checksum is wrong."
    CUT = "The file ends before its checksum."
    BROKEN = "The decoder met damage, and could not go on."


@dataclass
class Recovery:
    """The defaults describe a plain or healthy file. `check` applies to all that is not `unreadable`."""

    check: Check = Check.PASSED
    checked_bytes: int = 0  # This many bytes at the start passed their own checksums.
    # If this is set, wrong bytes can spread only inside each of these ranges.
    independent_blocks: list[range] | None = None
    unreadable: list[range] = field(default_factory=list)  # These holes are filled with zeros.
    is_measured: bool = True  # The content is known to have its original size.
    stored_damage: list[StoredDamage] = field(default_factory=list)
    false_fix_odds: float = 0.0
    warnings: list[str] = field(default_factory=list)

    @property
    def was_damaged(self) -> bool:
        return bool(self.stored_damage or self.warnings)

    @property
    def is_probable(self) -> bool:
        return self.false_fix_odds > TOLERATED_ODDS

    @property
    def has_wrong_bytes(self) -> bool:
        """If this is True, only a checksum inside the content can confirm any part of the content."""
        return bool(self.unreadable) or self.check in (Check.FAILED, Check.BROKEN)

    def explaining(self, error: Error) -> Error:
        """Blames damaged compression, if there is any, for content that is neither a dump nor an AOF."""
        if not (self.warnings or self.unreadable) or not isinstance(error, Damaged):
            return error
        cause = "the compressed data is damaged or cut short, and no whole record comes out of it"
        return Damaged(cause, path=error.path, hint="Look for another copy.")

    def _is_at_a_hole(self, span: range) -> bool:
        number = bisect_right(self.unreadable, span.start, key=lambda each: each.stop)
        return number < len(self.unreadable) and self.unreadable[number].start <= span.stop

    def doubted(self, breaks: Iterable[range], size: int, *, fails_own_checksum: bool = False) -> list[range]:
        """Returns the ranges that may hold wrong bytes, even where their records are well formed.

        A decoder copies earlier bytes, so one wrong byte can turn up in many later records. `breaks` are the
        ranges of the content in which no records could be read, apart from a plain cut.
        """
        if self.check is Check.PASSED:
            return []
        breaks = [each for each in breaks if not self._is_at_a_hole(each)]
        if self.independent_blocks is not None:
            return _touched(self.independent_blocks, breaks)
        has_failed_silently = self.check is Check.ABSENT and (breaks or fails_own_checksum)
        if self.check is Check.FAILED or has_failed_silently:
            return [range(self.checked_bytes, size)]
        starts = [each.start for each in breaks] + ([size] if self.check is Check.BROKEN else [])
        return [range(max(min(starts) - _MARGIN_BYTES, self.checked_bytes), size)] if starts else []


def _touched(blocks: Sequence[range], breaks: Iterable[range]) -> list[range]:
    numbers = set[int]()
    for each in breaks:
        first = bisect_right(blocks, each.start, key=lambda block: block.stop)
        numbers.update(range(first, bisect_right(blocks, each.stop, key=lambda block: block.start)))
    return [blocks[number] for number in sorted(numbers)]
