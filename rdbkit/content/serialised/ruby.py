"""Reads Ruby's Marshal format, version 4.8. A list of awaited parts takes the place of recursion."""

from collections.abc import Iterator

from rdbkit.content.serialised.tape import Atom, NotThisFormat, Tape

# After its code, a value has these parts: a (v)alue, a (s)tring, a (n)umber that is only a reference, or a
# count and then that many (e)lements or (p)airs.
_PARTS = {
    **dict.fromkeys(b"0TF", ""),
    **dict.fromkeys(b'":cmMf', "s"),
    **dict.fromkeys(b";@", "n"),
    **dict.fromkeys(b"UCed", "vv"),
    **dict.fromkeys(b"oSI", "vp"),
    ord("["): "e",
    ord("{"): "p",
    ord("}"): "pv",
    ord("u"): "vs",
}
_ENCODING_MARK = b"E"


def atoms(data: bytes) -> Iterator[Atom]:
    tape = Tape(data, 3 if data[0] == 0 else 2)  # The cache of Rails puts a zero in front.
    awaited = [("v", 1)]
    while awaited:
        part, count = awaited.pop()
        if count > 1:
            awaited.append((part, count - 1))
        if part == "s":
            is_symbol = data[tape.at - 1] == ord(":")
            if (text := tape.take(_number(tape))) != _ENCODING_MARK or not is_symbol:
                yield text
        elif part != "v":
            if (number := _number(tape)) > 0 and part != "n":
                awaited.append(("v", number * (2 if part == "p" else 1)))
        elif (code := tape.byte()) in _PARTS:
            awaited += ((each, 1) for each in reversed(_PARTS[code]))
        elif code == ord("i"):
            yield _number(tape)
        elif code == ord("l"):
            sign, digits = -1 if tape.byte() == ord("-") else 1, tape.take(2 * _number(tape))
            yield sign * int.from_bytes(digits, "little") if len(digits) <= 64 else digits
        elif code == ord("/"):
            yield tape.take(_number(tape))
            tape.byte()
        else:
            raise NotThisFormat
    if not tape.has_ended:
        yield tape.rest()


def _number(tape: Tape) -> int:
    """The first byte is a small number plus or minus five, or the width and the sign of a larger one."""
    first = (tape.byte() ^ 0x80) - 0x80
    if abs(first) > 4:
        return first - 5 if first > 0 else first + 5
    return tape.little(first) if first >= 0 else tape.little(-first) - (1 << -8 * first)
