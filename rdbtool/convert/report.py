"""Holds the result of a conversion. The fields of these classes are those of the JSON result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from rdbkit.rdb.losses import Loss
from rdbtool.convert.run import Converted
from rdbtool.convert.slots import Shard, label

if TYPE_CHECKING:
    from rdbtool.convert.exclusion import Removed


class Output(NamedTuple):
    path: str | None  # This is None for a file that the caller opened.
    slots: str | None
    keys: int
    bytes: int


@dataclass(frozen=True)
class Conversion:
    sources: list[str]
    target: str
    rdb_version: int
    keys: int
    conflicts: int
    losses: list[Loss]
    notes: list[str]
    removed: "Removed | None"
    outputs: list[Output]

    @classmethod
    def of(
        cls,
        converted: Converted,
        sources: list[str],
        paths: Sequence[str | None],
        shards: Sequence[Shard] | None,
    ) -> "Conversion":
        labels: Sequence[str | None] = [*map(label, shards)] if shards else [None]
        return cls(
            sources,
            converted.target.name,
            converted.target.version,
            sum(written.keys for written in converted.outputs),
            converted.conflicts,
            converted.losses,
            converted.notes,
            converted.removed,
            [
                Output(path, slots, *written)
                for path, slots, written in zip(paths, labels, converted.outputs, strict=True)
            ],
        )
