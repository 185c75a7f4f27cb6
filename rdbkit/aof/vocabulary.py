"""Maps the command names in an AOF, which a server may have renamed, to the standard commands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rdbkit.errors import Unsupported
from rdbkit.kernels._filter import glob_filter
from rdbkit.protocol.signatures import CONTAINERS, SIGNATURES, Signature
from rdbkit.text import quoted


class UnknownCommand(Unsupported):
    kind = "unknown_command"
    remedy: str | None = "unknown_command"

    def __init__(self, name: bytes, cause: str) -> None:
        super().__init__(f"the command {quoted(name)} {cause}")


@dataclass(frozen=True)
class Vocabulary:
    """Names are in upper case, with a space between a command and its subcommand."""

    # This maps a name in the AOF to the standard name.
    aliases: Mapping[bytes, bytes] = field(default_factory=dict)
    skipped: Sequence[bytes] = ()  # These are glob patterns.

    def signature_of(self, name: bytes) -> Signature | None:
        return None if b"|" in name else SIGNATURES.get(self._usual(name))

    def is_container(self, name: bytes) -> bool:
        return self._usual(name) in CONTAINERS

    def knows(self, name: bytes) -> bool:
        return self.signature_of(name) is not None or self.is_container(name)

    def skips(self, name: bytes) -> bool:
        return any(glob_filter(pattern, {name, name.partition(b" ")[0]}) for pattern in self.skipped)

    def _usual(self, name: bytes) -> str:
        first, space, rest = name.partition(b" ")
        return (self.aliases.get(first, first) + space.replace(b" ", b"|") + rest).lower().decode("latin-1")
