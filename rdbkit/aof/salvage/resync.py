"""Finds the next real command after damage. A value can also hold text that looks like commands."""

import re
from collections.abc import Iterator

from rdbkit.aof._scan import Scanner
from rdbkit.aof.locate import RECORD_START
from rdbkit.aof.reader import cursor_at
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.damage.command_chains import END_OF_ARGUMENT, Chain
from rdbkit.damage.holes import look_of
from rdbkit.damage.ranges import Spliced, read_range
from rdbkit.errors import Damaged, Truncated
from rdbkit.io.inputs import Input

_START = re.compile(RECORD_START.pattern + rb"|#TS:\d{9,11}\r\n")
_LENGTH = re.compile(rb"\$([1-9]\d{0,9})\r\n")
_BROKEN_LENGTH = re.compile(rb"(?s)(\$\d{0,10}.{0,2}\d{0,10}|\n.\d{1,10})(\r\n|.\n|\r.)\Z")
_OVERLAP_BYTES = 80
_FEW_COMMANDS = 8
_SMALL_ISLAND_BYTES = 64 << 10
_SECTOR_BYTES = 512


class Resync:
    def __init__(self, source: Input, end: int, vocabulary: Vocabulary) -> None:
        self._source, self._end, self._vocabulary = source, end, vocabulary
        self.quotations: set[range] = set()  # These chains of commands were found to lie inside a value.

    def next_command(self, damaged: int, offset: int, *, is_open: bool = False) -> int | None:
        """The damage begins at `damaged`. `is_open` means that an argument there runs past the file's end."""
        searched, argument_ends, has_doubted = damaged, list[int](), False
        while (
            at := next((found for found, _ in self._matches(_START, offset, self._end)), None)
        ) is not None:
            argument_ends = [end for end in (*argument_ends, *self._argument_ends(searched, at)) if end > at]
            chain, before = self.chain(at, self._end), read_range(self._source, max(at - 32, damaged), at)
            searched, offset = chain.stop, chain.stop + 1
            begins_value = bool(re.search(_LENGTH.pattern + rb"\Z", before)) or not before.endswith(b"\r\n")
            if ends := [end for end in argument_ends if self._lies_before(chain, end, begins_value)]:
                searched = offset = max(ends)
                self.quotations.add(range(chain.start, min(chain.stop, offset)))
            elif chain.reaches_end:
                is_inner = is_open and (begins_value or (has_doubted and chain.commands < _FEW_COMMANDS))
                if chain.stop > at and not is_inner and not self._is_stale_block(chain, damaged):
                    return at
            elif self._ends_a_value(chain) and before.strip():
                is_open = False
                self.quotations.add(range(chain.start, chain.stop))
            elif chain.commands >= _FEW_COMMANDS and not self._is_quotation(chain, damaged, before):
                return at
            has_doubted = True
        return None

    def could_hide_a_length(self, gap: range) -> bool:
        """If this is False, the commands on both sides of the gap are real, or all lie in one value."""
        if gap and self.chain(gap.start, gap.stop).stop == gap.stop:
            return False
        text = read_range(self._source, gap.start, min(gap.stop, gap.start + _SECTOR_BYTES))
        is_legible = len(gap) < _SECTOR_BYTES and len(re.findall(rb"[^ -~\r\n]", text)) <= 2
        return not (is_legible and text.endswith(b"\r\n")) or bool(_BROKEN_LENGTH.search(text))

    def opens_a_value(self, gap: range) -> bool:
        """Returns whether a length in the gap claims the rest of the file.

        The length must claim exactly that much, or claim more and start its value at the gap's end.
        """
        for at, found in self._matches(_LENGTH, gap.start, gap.stop):
            start = at + len(found[0])
            spare = start + int(found[1]) - self._end
            if spare in (0, -1) or (spare > 0 and start == gap.stop):
                return True
        return False

    def has_commands(self, offset: int) -> bool:
        """Returns whether anything from `offset` on looks like a command."""
        return next(self._matches(_START, offset, self._end), None) is not None

    def _matches(
        self, pattern: re.Pattern[bytes], start: int, end: int
    ) -> Iterator[tuple[int, re.Match[bytes]]]:
        """Searches in growing blocks, since most matches are near."""
        size = 1024
        while start < end:
            block = read_range(self._source, start, min(start + size + _OVERLAP_BYTES, end))
            yield from (
                (start + found.start(), found) for found in pattern.finditer(block) if found.start() < size
            )
            start, size = start + size, min(4 * size, 1 << 20)

    def _argument_ends(self, start: int, end: int) -> Iterator[int]:
        """Yields the end of each argument whose length has survived and leads to a CR LF."""
        for at, found in self._matches(_LENGTH, start, end):
            stop = at + len(found[0]) + int(found[1])
            if end < stop < self._end and END_OF_ARGUMENT.match(
                read_range(self._source, stop, min(stop + 3, self._end))
            ):
                yield stop

    def chain(self, start: int, end: int) -> Chain:
        scanner = Scanner(cursor_at(self._source, start, is_brief=True), end, self._vocabulary)
        try:
            scanner.skip_all()
        except Damaged as error:
            return Chain(start, scanner.start, scanner.commands, isinstance(error, Truncated))
        return Chain(start, end, scanner.commands, True)

    def _lies_before(self, chain: Chain, end: int, begins_value: bool) -> bool:
        """A chain that runs past `end` shows a wrong length, unless the value lacks its last CR LF."""
        return chain.stop <= end or (begins_value and self.chain(chain.start, end + 2).stop == end + 2)

    def _ends_a_value(self, chain: Chain) -> bool:
        return bool(
            END_OF_ARGUMENT.match(read_range(self._source, chain.stop, min(chain.stop + 3, self._end)))
        )

    def _is_stale_block(self, chain: Chain, damaged: int) -> bool:
        """A crash can leave a block of an older file at the end, which begins and ends inside commands."""
        is_small = chain.start - damaged < _SECTOR_BYTES and chain.stop - chain.start < _SMALL_ISLAND_BYTES
        if not is_small or chain.stop == self._end:
            return False
        fragment = read_range(self._source, damaged, chain.start)
        return bool(fragment.strip()) and not fragment.startswith((b"*", b"\0"))

    def _is_quotation(self, chain: Chain, damaged: int, before: bytes) -> bool:
        """A chain is in a value if a lost length may lead to it, and the damage after it is too small."""
        could_be_value = (
            chain.start - damaged >= _SECTOR_BYTES
            or not before.endswith(b"\r\n")
            or _BROKEN_LENGTH.search(before)
        )
        if not (could_be_value and before.strip()) or chain.stop - chain.start > _SMALL_ISLAND_BYTES:
            return False
        following = next(
            self._matches(_START, chain.stop + 1, min(chain.stop + _SECTOR_BYTES, self._end)), None
        )
        return following is not None and look_of(self._source, chain.stop, following[0]) != "zeros"


def commands_from(source: Spliced, offset: int) -> Chain:
    return Resync(source, source.size, Vocabulary()).chain(offset, source.size)
