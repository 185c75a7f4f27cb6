"""The longest common subsequence of two strings.

The usual table of lengths is held as one integer per row, with a bit set wherever the length steps up, and
a whole row is computed at once (Hyyrö, "Bit-parallel LCS-length computation revisited", 2004). The shorter
string gives the rows, so that Python loops only over that one.
"""

from collections.abc import Iterator

from server.core.arguments import Options, integer
from server.core.registry import command
from server.core.replies import Reply, ReplyError, syntax_error
from server.core.session import Session

_REDIS_CELL_BYTES = 4


@command("lcs")
def lcs(c: Session, first_key: bytes, second_key: bytes, *arguments: bytes) -> Reply:
    values = [c.db.read(first_key), c.db.read(second_key)]
    strings = [value or b"" for value in values if isinstance(value, bytes | bytearray | None)]
    if len(strings) < len(values):
        raise ReplyError("The specified keys must contain string values")
    flags, shortest, options = set(), 0, Options(arguments)
    for word in options:
        if word == b"minmatchlen":
            shortest = integer(options.operand())
        elif word in (b"len", b"idx", b"withmatchlen"):
            flags.add(word)
        else:
            raise syntax_error()
    if {b"len", b"idx"} <= flags:
        raise ReplyError("If you want both the length and indexes, please just use IDX.")
    if (len(strings[0]) + 1) * (len(strings[1]) + 1) * _REDIS_CELL_BYTES > c.engine.max_string_bytes:
        raise ReplyError("Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len")
    first, second = map(bytes, strings)
    matches = list(_along_first(first, second) if len(first) <= len(second) else _along_second(first, second))
    if b"len" in flags:
        return len(matches)
    if b"idx" not in flags:
        return bytes(first[i] for i, _ in reversed(matches))
    ranges = [
        [[i, i + length - 1], [j, j + length - 1], *([length] if b"withmatchlen" in flags else [])]
        for i, j, length in _runs(matches)
        if length >= shortest
    ]
    return {b"matches": ranges, b"len": len(matches)}


def _rows(short: bytes, long: bytes) -> list[int]:
    """Bit j of row i is set if `short[:i]` has more in common with `long[:j + 1]` than with `long[:j]`."""
    backwards = long[::-1]
    places = {
        byte: int(backwards.translate(b"0" * byte + b"1" + b"0" * (255 - byte)), 2) for byte in {*short}
    }
    rows = [0]
    level = everywhere = (1 << len(long)) - 1
    for byte in short:
        matched = level & places[byte]
        level = ((level + matched) | (level ^ matched)) & everywhere
        rows.append(level ^ everywhere)
    return rows


def _before(row: int, column: int) -> int:
    return row & ((1 << column) - 1)


# Both walks go back from the ends, and yield the positions of each common byte. They choose among equal
# answers as Redis does: take a match if there is one, or else shorten `second` if that loses nothing.


def _along_first(first: bytes, second: bytes) -> Iterator[tuple[int, int]]:
    rows, j = _rows(first, second), len(second)
    for i in reversed(range(len(first))):
        needed = _before(rows[i + 1], j).bit_length()
        if not needed:
            return
        if (match := second.rfind(first[i], needed - 1, j)) >= 0:
            yield i, match
        j = needed if match < 0 else match


def _along_second(first: bytes, second: bytes) -> Iterator[tuple[int, int]]:
    rows, i = _rows(second, first), len(first)
    left = rows[-1].bit_count()
    for j in reversed(range(len(second))):
        if left and (first[i - 1] == second[j] or _before(rows[j], i).bit_count() < left):
            i, left = first.rindex(second[j], 0, i), left - 1
            yield i, j


def _runs(matches: list[tuple[int, int]]) -> list[tuple[int, int, int]]:
    """Groups adjacent matches into runs, each with its start in both strings and its length."""
    runs: list[tuple[int, int, int]] = []
    for i, j in matches:
        continues = runs and runs[-1][:2] == (i + 1, j + 1)
        runs.append((i, j, 1 + (runs.pop()[2] if continues else 0)))
    return runs
