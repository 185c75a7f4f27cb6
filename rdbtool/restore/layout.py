"""Decides which files a restore writes, and under which names."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rdbkit.errors import BadArgument, Refused
from rdbkit.io.locks import is_empty
from rdbtool.data_directory.config import ServerConfig
from rdbtool.data_directory.contents import USUAL_NAMES, Contents, contents_of


@dataclass(frozen=True)
class Layout:
    contents: Contents
    dump: str
    log: str
    log_directory: str
    writes_dump: bool
    writes_log: bool
    config: ServerConfig | None
    kept: Path | None = None  # This file stays in its place, since the new files are made from it.

    @property
    def directory(self) -> Path:
        return self.contents.path

    @property
    def holds_data(self) -> bool:
        return self.contents.named_dump is not None or self.contents.has_log_data

    @property
    def existing(self) -> list[Path]:
        """Returns whatever is there under the server's file names, even if it holds no data."""
        named = (self.directory / name for name in (self.dump, self.log, self.log_directory))
        return [
            path for path in named if _is_taken(path) and not (self.kept and self.kept.is_relative_to(path))
        ]


def plan_layout(
    directory: Path, config: ServerConfig | None, flags: Mapping[str, str], *, appendonly: bool
) -> Layout:
    """Takes each name from a flag, the configuration, an AOF that is there, or the default, in that order."""
    given = (config.names if config else {}) | dict(flags)
    contents = contents_of(directory, given)
    found, expected = _names_of_log(contents), USUAL_NAMES | given
    has_log_flags = bool(flags.keys() - {"dbfilename"})
    if config and not has_log_flags and any(expected[name] != value for name, value in found.items()):
        cause = (
            f"the directory holds the AOF {found['appendfilename']}, where the configuration does not look"
        )
        raise BadArgument(cause, path=str(directory), remedy="log_names")
    dump, log, log_directory = chosen = [*(USUAL_NAMES | ({} if config else found) | given).values()]
    if len(set(chosen)) < len(chosen) or any(each in ("", ".", "..") or "/" in each for each in chosen):
        raise BadArgument(f"these must be three different bare names: {', '.join(chosen)}")
    is_log_wanted = appendonly or bool(config and config.appendonly)
    # If the server may load either a dump or an AOF, it gets both.
    is_unknown = config is not None and config.appendonly is None and not config.is_complete
    may_use_log = is_unknown or _is_taken(directory / log) or _is_taken(directory / log_directory)
    return Layout(contents, dump, log, log_directory, not is_log_wanted, is_log_wanted or may_use_log, config)


def refuse_other_dumps(layout: Layout, inputs: Sequence[Path]) -> None:
    """If one of the other dumps is the server's, it would load that instead of ours, or save over it."""
    if layout.config is not None and layout.config.is_complete:
        return
    if not layout.writes_dump and layout.contents.has_log_data:
        return
    sources = {os.path.realpath(each) for each in inputs}
    if others := [each.name for each in layout.contents.other_dumps if os.path.realpath(each) not in sources]:
        cause = f"the directory has no {layout.dump}, so the server's dump may be {' or '.join(others)}"
        raise Refused(cause, path=str(layout.directory), remedy="dump_name")


def _names_of_log(contents: Contents) -> dict[str, str]:
    if (log := contents.log) is None:
        return {}
    if log.suffix != ".manifest":
        return {"appendfilename": log.name}
    if log.parent == contents.path:
        hint = "The data directory is the one above it."
        raise BadArgument("this is an AOF directory", path=str(contents.path), hint=hint)
    return {"appendfilename": log.stem, "appenddirname": log.parent.name}


def _is_taken(path: Path) -> bool:
    if path.is_dir():
        return not os.access(path, os.R_OK) or not is_empty(path)
    return os.path.lexists(path)
