"""Parses the ranges of cluster hash slots that go to each output."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import TypeAlias

from rdbkit.errors import BadArgument
from rdbkit.io.compression import codec_of_name
from rdbkit.protocol._slots import SLOTS

MAX_SHARDS = 500  # Each shard is an open file.

Shard: TypeAlias = tuple[range, ...]


def parse_split(text: str) -> list[Shard]:
    """Takes a number of shards, or the ranges of each shard, as in `0-99+200-299,100-199`."""
    if re.fullmatch(r"\s*[0-9]{1,9}\s*", text):
        count = int(text)
        _check_count(count)
        # These are the boundaries that `redis-cli --cluster create` chooses.
        bounds = [(2 * SLOTS * number + count) // (2 * count) for number in range(count + 1)]
        return [(range(start, stop),) for start, stop in pairwise(bounds)]
    shards = [parse_ranges(shard) for shard in text.split(",")]
    _check_count(len(shards))
    return shards


def parse_ranges(text: str) -> Shard:
    ranges = []
    for piece in re.split("[+,]", text):
        found = re.fullmatch(r"\s*([0-9]{1,5})\s*(?:-\s*([0-9]{1,5})\s*)?", piece)
        if not found or not int(found[1]) <= int(found[2] or found[1]) < SLOTS:
            raise BadArgument(f"{piece!r} is not a range of slots between 0 and {SLOTS - 1}, such as 0-5460")
        ranges.append(range(int(found[1]), int(found[2] or found[1]) + 1))
    return tuple(ranges)


def owners(shards: Sequence[Shard]) -> list[int | None]:
    """Returns the number of the shard that has each slot."""
    table: list[int | None] = [None] * SLOTS
    for number, shard in enumerate(shards):
        for slot in (slot for slots in shard for slot in slots):
            if table[slot] is not None:
                raise BadArgument(f"slot {slot} is in two ranges")
            table[slot] = number
    return table


def label(shard: Shard) -> str:
    return "+".join(f"{slots[0]}-{slots[-1]}" for slots in shard)


def _check_count(count: int) -> None:
    if not 1 <= count <= MAX_SHARDS:
        raise BadArgument(f"a split makes from 1 to {MAX_SHARDS} files, not {count:,}")


def shard_file_name(output: str, shard: Shard) -> str:
    """`node.rdb.gz` gives `node.0-5460.rdb.gz`, and a directory gives `dump.0-5460.rdb` inside it."""
    folder, name = (
        (output, "dump.rdb") if output.endswith(os.sep) or Path(output).is_dir() else os.path.split(output)
    )
    ending = "".join(Path(name).suffixes[-2 if codec_of_name(name) else -1 :])
    return os.path.join(folder, f"{name.removesuffix(ending)}.{label(shard)}{ending}")
