"""Reads what PHP's `serialize` writes, and sessions, which put `name|` before each value."""

import re
from collections.abc import Iterator

from rdbkit.content.serialised.tape import Atom, NotThisFormat, Tape

_TOKEN = re.compile(
    rb"""(?P<kind>[sEOC]):(?P<size>[0-9]{1,10}):"
    | i:(?P<integer>-?[0-9]{1,20});
    | a:[0-9]{1,10}:\{ | \} | N; | [bdrR]:[-+.0-9EINFA]{1,400};
    | (?P<name>[^|]{1,200})\|(?=[a-zA-Z][:;])""",
    re.VERBOSE,
)
_OBJECT = re.compile(rb'":([0-9]{1,10}):\{')


def atoms(data: bytes) -> Iterator[Atom]:
    tape = Tape(data)
    while not tape.has_ended:
        token = _expect(_TOKEN, tape)
        if token["integer"]:
            yield int(token["integer"])
        elif token["name"]:
            yield token["name"]
        elif token["kind"]:
            yield tape.take(int(token["size"]))
            if token["kind"] == b"C":  # The class wrote this part in its own way.
                yield tape.take(int(_expect(_OBJECT, tape)[1]))
            elif token["kind"] == b"O":
                _expect(_OBJECT, tape)
            elif tape.take(2) != b'";':
                raise NotThisFormat


def _expect(pattern: re.Pattern[bytes], tape: Tape) -> re.Match[bytes]:
    if not (found := pattern.match(tape.data, tape.at)):
        raise NotThisFormat
    tape.at = found.end()
    tape.count_code()
    return found
