"""Finds the files of a set by their names: NAME-summary.dfs, and NAME-0000.dfs and so on for the shards."""

import re
from pathlib import Path

_NAME = re.compile(r"(.+)-(summary|\d{4})\.dfs", re.DOTALL)


def summary_for(path: Path) -> Path | None:
    """Returns the path of the summary, which may be missing, if the file is named as a part of a set."""
    found = _NAME.fullmatch(path.name)
    return path.with_name(f"{found[1]}-summary.dfs") if found else None


def summaries_in(directory: Path) -> list[Path]:
    return sorted({summary for path in directory.glob("*.dfs") if (summary := summary_for(path))})


def shard_path(summary: Path, number: int) -> Path:
    return summary.with_name(f"{summary.name.removesuffix('-summary.dfs')}-{number:04}.dfs")


def files_of_set(summary: Path) -> list[Path]:
    """Returns the files that exist, with the shards in order and the summary last."""
    return sorted(path for path in summary.parent.glob("*.dfs") if summary_for(path) == summary)
