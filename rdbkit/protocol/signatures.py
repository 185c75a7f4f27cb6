"""Loads each command's arity, flags and key positions from commands.txt."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_IMPLIED_CATEGORIES = {
    "write": ("@write",),
    "admin": ("@admin", "@dangerous"),
    "pubsub": ("@pubsub",),
    "blocking": ("@blocking",),
}
_SORT_OPERANDS = {b"limit": 2, b"get": 1, b"by": 1, b"store": 1}
_GEO_OPERANDS = {b"store": 1, b"storedist": 1}
_READ_OPERANDS = {b"group": 2}
_MIGRATE_OPERANDS = {b"auth": 1, b"auth2": 2}


@dataclass(frozen=True, slots=True)
class Signature:
    name: str
    group: str
    arity: int
    flags: tuple[str, ...]
    categories: tuple[str, ...]
    key_range: tuple[int, int, int]  # This is first, last and step, or zeros if there are no keys.
    key_rule: tuple[str, int] | None

    def accepts(self, count: int) -> bool:
        """`count` includes the name."""
        return count == self.arity or count >= -self.arity > 0

    def key_positions(self, argv: Sequence[bytes]) -> list[int]:
        """The arity must be right. Raises ValueError if the arguments do not say where the keys are."""
        first, last, step = self.key_range
        fixed = list(range(first, last % len(argv) + 1, step)) if first else []
        match self.key_rule:
            case ("count", at):
                if not 0 <= (count := int(argv[at])) < len(argv) - at:
                    raise ValueError("the number of keys is wrong")
                return fixed + list(range(at + 1, at + 1 + count))
            case ("pairs", at):
                if not 0 <= 2 * (count := int(argv[at])) < len(argv) - at:
                    raise ValueError("the number of keys is wrong")
                return list(range(at + 1, at + 1 + 2 * count, 2))
            case ("streams", _):
                ends = [i for i, word in _options(argv, 1, _READ_OPERANDS) if word == b"streams"]
                start = min(ends) + 1
                return list(range(start, start + (len(argv) - start) // 2))
            case ("store", at):
                stores = [
                    i + 1 for i, word in _options(argv[:-1], at, _GEO_OPERANDS) if word in _GEO_OPERANDS
                ]
                return fixed + stores[-1:]
            case ("sort", at) if "write" in self.flags:
                stores = [i + 1 for i, word in _options(argv[:-1], at, _SORT_OPERANDS) if word == b"store"]
                return fixed + stores[-1:]
            case ("migrate", at) if not argv[first]:
                starts = [i + 1 for i, word in _options(argv, at, _MIGRATE_OPERANDS) if word == b"keys"]
                return list(range(starts[0], len(argv))) if starts else fixed
        return fixed


def _options(argv: Sequence[bytes], at: int, operands: dict[bytes, int]) -> Iterator[tuple[int, bytes]]:
    while at < len(argv):
        yield at, (word := argv[at].lower())
        at += 1 + operands.get(word, 0)


def _parse(line: str, group: str) -> Signature:
    name, arity, traits = line.split(maxsplit=2)
    return Signature(name, group, int(arity), *_traits(traits))


@cache  # Many commands share these, and every start of aoftool parses them.
def _traits(
    text: str,
) -> tuple[tuple[str, ...], tuple[str, ...], tuple[int, int, int], tuple[str, int] | None]:
    keys, *words = text.split()
    fixed, _, rule = keys.strip("-").partition("+")
    first, last, step = map(int, (fixed or "0,0,0").split(","))
    flags = [word for word in words if word[0] != "@"]
    if rule:
        flags.append("movablekeys")
    categories = [word for word in words if word[0] == "@"]
    categories += [category for flag in flags for category in _IMPLIED_CATEGORIES.get(flag, ())]
    if "readonly" in flags and "@scripting" not in categories:
        categories.append("@read")
    categories.append("@fast" if "fast" in flags else "@slow")
    key_rule = (rule.partition("@")[0], int(rule.partition("@")[2])) if rule else None
    return tuple(flags), tuple(categories), (first, last, step), key_rule


def _read() -> Iterator[Signature]:
    group = ""
    for line in Path(__file__).with_name("commands.txt").read_text().splitlines():
        if line.startswith("["):
            group = line.strip("[]")
        elif line and not line.startswith("#"):
            yield _parse(line, group)


SIGNATURES = {signature.name: signature for signature in _read()}
CONTAINERS = {name.partition("|")[0] for name in SIGNATURES if "|" in name}  # They have subcommands.


def find_signature(argv: Sequence[bytes]) -> Signature | None:
    name = argv[0].lower().decode("latin-1")
    if name in CONTAINERS and len(argv) > 1:
        return SIGNATURES.get(f"{name}|{argv[1].lower().decode('latin-1')}")
    return None if "|" in name else SIGNATURES.get(name)


def table_name(typed: bytes) -> bytes:
    """Returns the name as a command table has it: `xgroup|create` becomes `XGROUP CREATE`."""
    return b" ".join(typed.upper().replace(b"|", b" ").split())
