"""A set of hash slots is an integer with a bit for each, which is also its form on the wire."""

import re

from rdbkit.protocol._slots import SLOTS

EVERY_SLOT = (1 << SLOTS) - 1


def bits_of(slots: range) -> int:
    return ((1 << len(slots)) - 1) << slots.start


def ranges_in(slots: int) -> list[range]:
    return [range(*run.span()) for run in re.finditer("1+", f"{slots:b}"[::-1])]
