"""Reads and writes the annotations in which the archive of a cluster's shard says which slots it has.

A line is `#SLOTS:FIRST:TIME:TEXT`, and a long text goes on in the next line. FIRST is the segment's first
moment, which keeps a stored value from passing for a line.
"""

import re
from typing import NamedTuple

from rdbkit.damage.ranges import find_all, read_range
from rdbkit.io.inputs import Input

_TEXT_BYTES = 800  # Redis reads at most 1,024 bytes of an annotation.
_REST = re.compile(rb"(\d{1,19}):([ -~]*)\r\n")
_TEXT = re.compile(r"(\d+) ([01]) (\w+) (\d+) (.*)")


class Claim(NamedTuple):
    """A master's own account. It came true after `since_ms`, which can be 0, and by `time_ms`."""

    time_ms: int
    since_ms: int
    is_abrupt: bool  # Slots may have changed hands all at once, instead of key by key.
    node: str
    epoch: int
    slots: str  # This is as CLUSTER NODES gives it, with the marks of migrations.


def claim_lines(claim: Claim, first_ms: int) -> bytes:
    text = f"{claim.since_ms} {claim.is_abrupt:d} {claim.node} {claim.epoch} {claim.slots}".encode()
    parts = (text[at : at + _TEXT_BYTES] for at in range(0, len(text), _TEXT_BYTES))
    return b"".join(b"#SLOTS:%d:%d:%b\r\n" % (first_ms, claim.time_ms, each) for each in parts)


def claims_in(source: Input, first_ms: int, end: int) -> list[Claim]:
    mark, texts = b"#SLOTS:%d:" % first_ms, dict[int, str]()
    for at in find_all(source, mark, 0, end):
        if found := _REST.match(read_range(source, at + len(mark), at + 2 * _TEXT_BYTES)):
            texts[int(found[1])] = texts.get(int(found[1]), "") + found[2].decode()
    parsed = ((time_ms, _TEXT.fullmatch(text)) for time_ms, text in texts.items())
    return [
        Claim(ms, int(each[1]), each[2] == "1", each[3], int(each[4]), each[5]) for ms, each in parsed if each
    ]
