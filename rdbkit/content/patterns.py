"""Compiles what a user searches for. RE2 matches in linear time, whatever the pattern."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from rdbkit.errors import BadArgument
from rdbkit.text import printable

Find: TypeAlias = Callable[[bytes], tuple[int, int]]  # It gives the span of the first match, or -1 twice.

_SPECIAL = re.compile(rb"[\\.+*?()|\[\]{}^$]")
_TOKEN = re.compile(
    rb"(?P<literal>[^\\.+*?()|\[{^$]|\\[^0-9A-Za-z])|(?P<repeat>[*?]|\{[0-9,]+\})"
    rb"|\((?:\?:|(?!\?))|[.+^$|)]|\\[dDsSwWbB]|\[\^?\]?(?:[^\]\[\\]|\\.)*\]",
    re.DOTALL,
)
_LEAST_COUNT = re.compile(rb"\{([1-9][0-9]{0,3})(?:,[0-9]{0,4})?\}(?![*?{])|\+(?![*?{])|(?![*?{+])")
_MOST_CLASSES = 8
_PLUS_ADDRESS = re.compile(rb"[\w.\x80-\xff-]*[\w\x80-\xff](?:\+\w[\w.-]*)+@[\w.-]+")
_CLASS = re.compile(rb"\[|\\[dDsSwW]")
_FOLDS_OUTSIDE_ASCII = re.compile(rb"[ks\x80-\xff]")  # The Kelvin sign is a K, and the long s an S.


@dataclass(frozen=True)
class Pattern:
    """It matches where any of `expressions` does."""

    expressions: Sequence[bytes]
    is_fixed: bool = False
    ignores_case: bool = False

    @property
    def is_one_literal(self) -> bool:
        if len(self.expressions) != 1 or self.ignores_case:
            return False
        return self.is_fixed or not _SPECIAL.search(self.expressions[0])

    @property
    def required_texts(self) -> list[bytes]:
        """Every match has one of these, in lower case if case is ignored. An empty one rules out nothing."""
        if self.is_one_literal:
            return [*self.expressions]
        branches = [
            runs for text in self.expressions for runs in ([[text]] if self.is_fixed else _branches(text))
        ]
        if self.ignores_case:
            branches = [
                [part for run in runs for part in _FOLDS_OUTSIDE_ASCII.split(run.lower())]
                for runs in branches
            ]
        texts = [max(runs, key=len) for runs in branches]
        return texts if all(texts) else [b""]

    @property
    def required_run(self) -> tuple[bytes, int]:
        """Every match has this many bytes in a row that the table marks. A count of 0 rules out nothing."""
        branches = [] if self.is_fixed else [runs for text in self.expressions for runs in _class_runs(text)]
        if not branches or not all(branches):
            return bytes(256), 0
        rarest = [
            min(((self._members(kind), count) for kind, count in runs[:_MOST_CLASSES]), key=_chance_of)
            for runs in branches
        ]
        members = set[int]().union(*(each for each, _ in rarest))
        return bytes(byte > 127 or byte in members for byte in range(256)), min(count for _, count in rarest)

    def _members(self, kind: bytes) -> set[int]:
        """Asks RE2 which ASCII characters a class has."""
        find = self._compiled(kind)
        return {byte for byte in range(128) if find(b"%c" % byte)[0] == 0}

    @property
    def may_be_meant_as_fixed(self) -> bool:
        """A text such as `price (net)` does not match itself as a regular expression."""
        if self.is_fixed or self.is_one_literal:
            return False
        find = self.compiled()
        return any(b"\\" not in text and find(text)[0] < 0 for text in self.expressions)

    def checked(self) -> "Pattern":
        """Reports a mistake before any source is opened."""
        if not self.is_one_literal:
            self.compiled()
        return self

    def compiled(self) -> Find:
        if not self.expressions:
            raise BadArgument("there is no pattern to search for")
        if not self.is_fixed and any(
            len(each) < 320 and _PLUS_ADDRESS.fullmatch(each) for each in self.expressions
        ):
            cause = "the pattern looks like an address, but its + would repeat the character before it"
            raise BadArgument(cause, hint="Write \\+ for a plus sign.", remedy="fixed_text")
        finds = [*map(self._compiled, self.expressions)]
        if len(finds) == 1:
            return finds[0]
        return lambda text: next((span for find in finds if (span := find(text))[0] >= 0), (-1, -1))

    def _compiled(self, expression: bytes) -> Find:
        import re2

        options = re2.Options()
        options.log_errors, options.never_capture = False, True
        options.case_sensitive, options.literal = not self.ignores_case, self.is_fixed
        if expression.decode(errors="ignore").encode() != expression:
            options.encoding = re2.Options.Encoding.LATIN1
        try:
            search = re2.compile(expression if self.is_fixed else b"(?m)" + expression, options).search
        except re2.error as error:
            cause = printable(error.args[0]).replace("(?m)", "").partition(": ")[0]
            raise BadArgument(f"the pattern is not valid for RE2: {cause}", remedy="fixed_text") from None
        return lambda text: found.span() if (found := search(text)) else (-1, -1)


def _branches(expression: bytes) -> list[list[bytes]]:
    """Gives each alternative's literal runs outside any group, or nothing if some syntax is not plain."""
    branches, at, depth = [[b""]], 0, 0
    while at < len(expression):
        if not (token := _TOKEN.match(expression, at)):
            return [[b""]]
        runs, at = branches[-1], token.end()
        depth += token[0].startswith(b"(") - (token[0] == b")")
        if token["literal"] and not depth:
            runs[-1] += token["literal"][-1:]
        elif token[0] == b"|" and not depth:
            branches.append([b""])
        else:
            if token["repeat"]:  # The last character can be absent, and can have several bytes.
                runs[-1] = runs[-1][:-1].rstrip(bytes(range(0x80, 0x100)))
            runs.append(b"")
    return branches


def _class_runs(expression: bytes) -> list[list[tuple[bytes, int]]]:
    """Gives each alternative's classes outside any group, with how often each must occur in a row."""
    branches, at, depth = [list[tuple[bytes, int]]()], 0, 0
    while at < len(expression):
        if not (token := _TOKEN.match(expression, at)):
            return [[]]
        at = token.end()
        depth += token[0].startswith(b"(") - (token[0] == b")")
        if token[0] == b"|" and not depth:
            branches.append([])
        elif not depth and _CLASS.match(token[0]) and (least := _LEAST_COUNT.match(expression, at)):
            branches[-1].append((token[0], int(least[1] or 1)))
    return branches


def _chance_of(run: tuple[set[int], int]) -> float:
    return (len(run[0]) / 128) ** run[1]
