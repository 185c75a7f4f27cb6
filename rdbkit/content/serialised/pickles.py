"""Steps over the opcodes of a pickle. No opcode is carried out, and no class is looked up.

pickletools would do, but it fails on the strings of Python 2 that are not ASCII.
"""

import re
from collections.abc import Iterator

from rdbkit.content.serialised.tape import Atom, NotThisFormat, Tape

# These give the width of an opcode's argument, or of the length before it.
_SKIPPED = dict.fromkeys(b"()012NQRabdelostu}]\x81\x85\x86\x87\x88\x89\x8f\x90\x91\x92\x93\x94\x97\x98", 0)
_SKIPPED |= {**dict.fromkeys(b"hq\x80\x82", 1), 0x83: 2, **dict.fromkeys(b"jr\x84", 4), ord("G"): 8, 0x95: 8}
_BYTES = {ord("U"): 1, ord("C"): 1, ord("T"): 4, ord("B"): 4, 0x8E: 8, 0x96: 8}
_TEXTS = {0x8C: 1, ord("X"): 4, 0x8D: 8}
_INTEGERS = {ord("K"): 1, ord("M"): 2, ord("J"): 4}
_LONG_INTEGERS = {0x8A: 1, 0x8B: 4}
_PROTOCOL, _STOP = 0x80, ord(".")
_LONGEST_INTEGER_BYTES = 64

_ESCAPE = re.compile(rb"\\(x[0-9a-f]{2}|.)", re.DOTALL)
_ESCAPED = {b"n": b"\n", b"r": b"\r", b"t": b"\t"}
_NUMBER = re.compile(rb"-?[0-9]{1,200}L?")
_BINARY_SIGN = re.compile("[\0-\x08\x0e-\x1f\x7f-\x9f]")


def atoms(data: bytes) -> Iterator[Atom]:
    tape = Tape(data, data.startswith(b"!"))  # Flask's cache puts that mark in front.
    spells_bytes = False
    while (code := tape.byte()) != _STOP:
        if code in _SKIPPED:
            tape.at += _SKIPPED[code]
        elif code in _TEXTS:
            text = tape.take(tape.little(_TEXTS[code]))
            yield _as_stored(text) if spells_bytes else text
        elif code in _BYTES:
            yield tape.take(tape.little(_BYTES[code]))
        elif code in _INTEGERS:
            yield tape.little(_INTEGERS[code], signed=_INTEGERS[code] == 4)
        elif code in _LONG_INTEGERS:
            digits = tape.take(tape.little(_LONG_INTEGERS[code]))
            is_short = len(digits) <= _LONGEST_INTEGER_BYTES
            yield int.from_bytes(digits, "little", signed=True) if is_short else digits
        elif code in b"ci":
            name = tape.line() + b"." + tape.line()
            spells_bytes |= name in (b"_codecs.encode", b"__builtin__.bytearray")
            yield name
        elif code == ord("V"):
            text = tape.line().decode("raw-unicode-escape").encode(errors="surrogatepass")
            yield _as_stored(text) if spells_bytes else text
        else:
            yield from _line_atoms(code, tape.line())
    if not tape.has_ended:
        if data[0] != _PROTOCOL:  # This is a sentence that began like an old pickle.
            raise NotThisFormat
        yield tape.rest()


def _line_atoms(code: int, line: bytes) -> Iterator[Atom]:
    if code == ord("S") and len(line) > 1 and line[0] == line[-1] and line[0] in b"'\"":
        yield _ESCAPE.sub(_unescaped, line[1:-1])
    elif code in b"IL" and _NUMBER.fullmatch(line):
        yield int(line.removesuffix(b"L"))
    elif code in b"LP":
        yield line
    elif code != ord("F") and not (code in b"gp" and line.isdigit()):
        raise NotThisFormat


def _unescaped(found: re.Match[bytes]) -> bytes:
    return bytes([int(found[1][1:], 16)]) if len(found[1]) == 3 else _ESCAPED.get(found[1], found[1])


def _as_stored(utf8: bytes) -> bytes:
    """Up to protocol 2, Python 3 writes bytes as the text that they spell in Latin-1."""
    try:
        text = utf8.decode()
        raw = text.encode("latin-1")
    except UnicodeError:
        return utf8
    return raw if _BINARY_SIGN.search(text) or raw.decode(errors="ignore").encode() == raw else utf8
