"""Defines what a search finds, and what it could not look into."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from rdbkit.errors import Unsupported

if TYPE_CHECKING:
    from rdbkit.content.layers import Gap

MAX_LISTED = 10_000


class Place(NamedTuple):
    """`part` is a word such as `name`, `value` or `field`. `at` tells it from the key's other such parts."""

    db: int
    key: bytes
    type: str
    part: str
    at: bytes | None


class Match(NamedTuple):
    """`text` is the string that matched, after the `encodings` around it were taken off."""

    place: Place
    encodings: tuple[str, ...]
    text: bytes
    start: int
    end: int


class Unsearched(NamedTuple):
    place: Place
    gap: "Gap"


@dataclass
class Gaps:
    """Counts the values that could not be searched, and lists the first MAX_LISTED of them.

    `opaque` counts other values: binary data in no known format, which was searched as it is stored.
    """

    count: int = 0
    opaque: int = 0
    listed: list[Unsearched] = field(default_factory=list)

    def add(self, unsearched: Unsearched) -> None:
        self.count += 1
        if len(self.listed) < MAX_LISTED:
            self.listed.append(unsearched)

    def cut_back_to(self, count: int) -> None:
        self.count = count
        del self.listed[count:]


class Incomplete(Unsupported):
    """Some values could not be searched, so any of them may hold a match."""

    kind = "unsearched"

    def __init__(self, cause: str, gaps: Gaps, *, remedy: str) -> None:
        super().__init__(cause, remedy=remedy)
        self.gaps = gaps
