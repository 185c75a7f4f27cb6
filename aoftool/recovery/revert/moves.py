"""Remembers the keys that a window moved data between. If one stays, so must the others."""

from collections import defaultdict
from collections.abc import Container, Iterable
from itertools import pairwise

from rdbkit.protocol.reach import KeyName
from rdbkit.text import quoted


class Moves:
    def __init__(self) -> None:
        self._partners = defaultdict[KeyName, list[KeyName]](list)
        self._swapped = defaultdict[int, set[int]](set)  # A swap moves every key, so it lists none.

    def add(self, names: Iterable[KeyName]) -> None:
        for first, second in pairwise(names):
            self._partners[first].append(second)
            self._partners[second].append(first)

    def add_swap(self, first: int, second: int) -> None:
        self._swapped[first].add(second)
        self._swapped[second].add(first)

    def tied_to(
        self, staying: Iterable[KeyName], among: Container[KeyName] | None = None
    ) -> dict[KeyName, str]:
        """Returns the other keys that must stay, each with the reason."""
        known, found = set(due := [*staying]), dict[KeyName, str]()
        for number, key in due:
            twins = ((each, key) for each in self._swapped.get(number, ()))
            for other in (*self._partners.get((number, key), ()), *twins):
                if other not in known and (among is None or other in among):
                    place = "" if other[0] == number else f" in database {number}"
                    found[other] = f"the window moved data between it and {quoted(key)}{place}, which stays"
                    known.add(other)
                    due.append(other)
        return found
