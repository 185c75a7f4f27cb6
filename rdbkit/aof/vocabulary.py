"""What the names in a log stand for, and which keys a command is about."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rdbkit.errors import Unsupported
from rdbkit.kernels._filter import glob_filter
from rdbkit.protocol.signatures import SIGNATURES, Signature
from rdbkit.text import quoted

# Commands that only read some of their keys, with the part of them that they write.
READS_SOME_KEYS = {
    **dict.fromkeys((name for name in SIGNATURES if name.endswith("store") and name != "restore"), slice(1)),
    **dict.fromkeys(("bitop", "pfmerge"), slice(1)),
    **dict.fromkeys(("copy", "sort", "georadius", "georadiusbymember"), slice(1, None)),
}
_CONTAINERS = {name.partition("|")[0] for name in SIGNATURES if "|" in name}


class UnknownCommand(Unsupported):
    kind = "unknown_command"
    hint = "If it is a renamed one, add --map-command LOGGED=USUAL. If it is a module's, --skip-command NAME."

    def __init__(self, name: bytes, cause: str) -> None:
        super().__init__(f"the command {quoted(name)} {cause}")


@dataclass(frozen=True)
class Vocabulary:
    """Names are in upper case, with a space before a subcommand's."""

    aliases: Mapping[bytes, bytes] = field(default_factory=dict)  # as logged, to the usual name
    skipped: Sequence[bytes] = ()  # globs

    def signature_of(self, name: bytes) -> Signature | None:
        return None if b"|" in name else SIGNATURES.get(self._usual(name))

    def is_container(self, name: bytes) -> bool:
        return self._usual(name) in _CONTAINERS

    def skips(self, name: bytes) -> bool:
        return any(glob_filter(pattern, {name, name.partition(b" ")[0]}) for pattern in self.skipped)

    def _usual(self, name: bytes) -> str:
        first, space, rest = name.partition(b" ")
        return (self.aliases.get(first, first) + b"|" * len(space) + rest).lower().decode("latin-1")


def key_positions(signature: Signature | None, argv: Sequence[bytes], written: bool) -> list[int]:
    """The first argument of an unknown command is taken for its key, as it is for nearly all of modules'."""
    if signature is None:
        return [1] if len(argv) > 1 else []
    try:
        positions = signature.key_positions(argv)
    except ValueError:
        return []
    return positions[READS_SOME_KEYS.get(signature.name, slice(None))] if written else positions
