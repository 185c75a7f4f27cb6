"""Lists the kinds of finding, gravest first."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias, get_args

Kind: TypeAlias = Literal[
    # The server would start without the best data, and its next save would write over that data.
    "broken_link",
    "starts_empty",
    "starts_stale",
    "manifest_lost",
    "manifest_incomplete",
    # These stop the server, or make it start with a part of the data.
    "permissions",
    "config",
    "mangled",
    "compressed",
    "manifest_damaged",
    "part_missing",
    "dump_empty",
    "dump_damaged",
    "base_damaged",
    "log_damaged",
    "version",
    "module",
    "unknown_command",
    "renamed_command",
    "databases",
    "cluster_config",
    "memory",
    "foreign_slots",
    "torn_tail",
    "eviction",
    "expired",
    # The server would hold all of the data, and then fail.
    "disk",
    "maxmemory",
    "unwritable",
]

KINDS: tuple[Kind, ...] = get_args(Kind)
_OVERLOOKED_DATA = KINDS[: KINDS.index("permissions")]


class Finding(NamedTuple):
    kind: Kind
    message: str
    fixes: tuple[str, ...]  # Each command is enough by itself, and the safest comes first.
    stops_start: bool = False


def gravest_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(
        findings,
        key=lambda each: (each.kind not in _OVERLOOKED_DATA, not each.stops_start, KINDS.index(each.kind)),
    )
