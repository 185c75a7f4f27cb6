"""Describes logged commands for both salvagers, since a damaged dump can have commands after it."""

import re
from typing import NamedTuple

END_OF_ARGUMENT = re.compile(rb"\r\n([$*#]|\Z)")


class Chain(NamedTuple):
    """Describes a range of bytes that parses as consecutive whole commands."""

    start: int
    stop: int
    commands: int
    reaches_end: bool
