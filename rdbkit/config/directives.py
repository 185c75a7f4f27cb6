"""Parses the value of each directive, as directives.txt declares it."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import NamedTuple

from rdbkit.protocol.quoted_words import memory_size
from rdbkit.rdb.targets import find_target

EVENT_CLASSES = "g$lshzxetd"  # In notify-keyspace-events, `A` stands for these.
# A cluster node's names go into nodes.conf and replies without escaping. Each has a pattern and a complaint.
NAMES = {
    "address": (r"[A-Za-z0-9_.:%-]{0,45}", "argument must be an address of at most 45 characters"),
    "hostname": (
        r"[A-Za-z0-9.-]{0,255}",
        "Hostnames may only contain alphanumeric characters, hyphens or dots",
    ),
    "nodename": (r"(?:(?![,=])[!-~]){0,255}", "Announced human node name contained invalid character"),
}

_CLIENT_CLASSES = {"normal": "normal", "replica": "slave", "slave": "slave", "pubsub": "pubsub"}
_SEVERAL_WORDS = ("words", "limits", "save-rules")


class OutputLimit(NamedTuple):
    hard: int
    soft: int
    soft_seconds: int


@dataclass(frozen=True)
class Directive:
    names: tuple[str, ...]
    kind: str
    default: str
    traits: frozenset[str]  # The traits include the name of the directive's section.

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def takes_several_words(self) -> bool:
        return self.kind in _SEVERAL_WORDS

    def parse(self, words: Sequence[str], current: str) -> str:
        """Returns the value as CONFIG GET shows it. Raises ValueError, with Redis's message if any."""
        if not words or (len(words) > 1 and not self.takes_several_words):
            raise ValueError("wrong number of arguments")
        value = self._normalised(" ".join(words), current)
        if "unsupported" in self.traits and value != self.default:
            raise NotSupported("rdbserver does not support this, and ignoring it would not be safe")
        return value

    def _normalised(self, text: str, current: str) -> str:
        match self.kind:
            case "words" if self.name == "replicaof":
                return _primary(text)
            case "events":
                return _event_letters(text)
            case "address" | "hostname" | "nodename" if not re.fullmatch(NAMES[self.kind][0], text):
                raise ValueError(NAMES[self.kind][1])
            case "text" | "words" | "address" | "hostname" | "nodename":
                return text
            case "flag" if text.lower() not in ("yes", "no"):
                raise ValueError("argument must be 'yes' or 'no'")
            case "flag":
                return text.lower()
            case "filename" if "/" in text or not text:
                raise ValueError(f"{self.name} can't be a path, just a filename")
            case "filename":
                return text
            case "octal" if not re.fullmatch(r"0*[0-7]{1,3}", text):
                raise ValueError("argument couldn't be parsed as an octal number")
            case "octal":
                return text.lstrip("0") or "0"
            case "save-rules" if not re.fullmatch(r"(\s*[0-9]+\s+[0-9]+\b)*\s*", text):
                raise ValueError("Invalid save parameters")
            case "save-rules":
                return " ".join(text.split())
            case "target":
                return "auto" if text.lower() == "auto" else find_target(text).name
            case "limits":
                limits = output_limits(current) | output_limits(text)
                return " ".join(
                    f"{name} {hard} {soft} {seconds}" for name, (hard, soft, seconds) in limits.items()
                )
        if "|" not in self.kind:
            return str(self._number(text))
        if text.lower() not in (choices := self.kind.split("|")):
            raise ValueError(f"argument(s) must be one of the following: {', '.join(choices)}")
        return text.lower()

    def _number(self, text: str) -> int:
        if self.kind.startswith("size:"):
            number = memory_size(text)
        elif re.fullmatch(r"-?[0-9]{1,19}", text):
            number = int(text)
        else:
            raise ValueError("argument couldn't be parsed into an integer")
        first, last = self.kind.removeprefix("size:").split("..")
        lowest, highest = int(first or -(1 << 63)), int(last or (1 << 63) - 1)
        if not lowest <= number <= highest:
            raise ValueError(f"argument must be between {lowest} and {highest} inclusive")
        return number


class NotSupported(ValueError):
    """The value is valid, but asks for a feature that rdbserver lacks."""


def _primary(text: str) -> str:
    if text.lower() == "no one":
        return ""
    if (found := re.fullmatch(r"[\w.:%-]+ ([0-9]{1,5})", text, re.ASCII)) is None or int(found[1]) >> 16:
        raise ValueError("it takes a host and a port")
    return text


def _event_letters(text: str) -> str:
    """Returns the letters in Redis's order, with `A` in place of the classes that it stands for."""
    letters = {*text.replace("A", EVENT_CLASSES)}
    if not letters <= {*f"{EVENT_CLASSES}KEmn"}:
        raise ValueError("Invalid event class character. Use 'Ag$lshzxeKEtmdn'.")
    order = "AnKEm" if letters >= {*EVENT_CLASSES} else f"{EVENT_CLASSES}nKEm"
    return "".join(letter for letter in order if letter in letters or letter == "A")


def output_limits(text: str) -> dict[str, OutputLimit]:
    if len(words := text.split()) % 4:
        raise ValueError("Wrong number of arguments in buffer limit configuration.")
    limits = {}
    for name, hard, soft, seconds in zip(*[iter(words)] * 4, strict=True):
        if name.lower() not in _CLIENT_CLASSES:
            raise ValueError("Invalid client class specified in buffer limit configuration.")
        try:
            limits[_CLIENT_CLASSES[name.lower()]] = OutputLimit(
                memory_size(hard), memory_size(soft), memory_size(seconds)
            )
        except ValueError:
            raise ValueError(
                "Error in hard, soft or soft_seconds setting in buffer limit configuration."
            ) from None
    return limits


def _read() -> Iterator[Directive]:
    section = ""
    for line in files("rdbkit.config").joinpath("directives.txt").read_text().splitlines():
        if line.startswith("["):
            section = line.strip("[]")
        elif line and not line.startswith("#"):
            names, kind, default, *traits = shlex.split(line)
            yield Directive(tuple(names.split(",")), kind, default, frozenset({section, *traits}))


DIRECTIVES = {name: directive for directive in _read() for name in directive.names}
