"""Finds the server's names that lead to nothing that it can use, as when a volume is not mounted."""

import os
from collections.abc import Iterator
from pathlib import Path

from rdbtool.data_directory.contents import is_broken_link
from rdbtool.doctor.findings import Finding
from rdbtool.doctor.fixes import Fixes
from rdbtool.doctor.setup import Setup

_STARTS_EMPTY = "start empty"


def check_data_paths(loaded: Path, setup: Setup, fix: Fixes) -> Iterator[Finding]:
    settings = setup.settings
    if not settings.appendonly:
        yield from _broken_link(settings.dump, _STARTS_EMPTY, fix)
    elif not setup.release.target.has_multi_part_aof:
        yield from _broken_link_to_write(settings.single_log, _STARTS_EMPTY, fix)
    else:
        folder = settings.manifest.parent
        yield from _broken_link(folder, None, fix)
        if os.path.isfile(folder):
            message = (
                f"{folder.name} is a file, where the server needs a directory. The command moves it away."
            )
            yield Finding("log_damaged", message, (fix.set_aside(folder),), stops_start=True)
        if not os.path.exists(loaded):
            yield from _broken_link(settings.single_log, _STARTS_EMPTY, fix)


def check_cluster_path(setup: Setup, fix: Fixes) -> Iterator[Finding]:
    if setup.settings.is_cluster:
        outcome = "start without its ID, its slots and its peers"
        yield from _broken_link_to_write(setup.settings.cluster_file, outcome, fix)


def _broken_link_to_write(path: Path, outcome: str, fix: Fixes) -> Iterator[Finding]:
    """The server creates this file through the link, if the directory at the other end is there."""
    return _broken_link(path, outcome if os.path.isdir(Path(os.path.realpath(path)).parent) else None, fix)


def _broken_link(path: Path, outcome: str | None, fix: Fixes) -> Iterator[Finding]:
    """`outcome` is None if the server would not start."""
    if is_broken_link(path):
        message = (
            f"{path.name} is a link to {os.readlink(path)}, which is not there, so the server would "
            f"{outcome or 'not start'}. Mount it or put it back if you can. "
            "The command only moves the link away."
        )
        yield Finding("broken_link", message, (fix.set_aside(path),), stops_start=outcome is None)
