"""Checks owners and modes against what the server's user must read and write."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rdbtool.doctor.findings import Finding
from rdbtool.doctor.fixes import Fixes
from rdbtool.doctor.holdings import Holding
from rdbtool.doctor.setup import Setup, User

_READ, _WRITE, _ENTER = os.R_OK, os.W_OK, os.X_OK
_LISTED = 3


class _Need(NamedTuple):
    path: Path
    access: int
    is_for_start: bool = True


def check_permissions(loaded: Holding, setup: Setup, fix: Fixes) -> list[Finding]:
    denied = [each for each in _needs(loaded, setup) if not _may(setup.user, each.path, each.access)]
    if not denied:
        return []
    stopping = [each for each in denied if each.is_for_start]
    named = ", or ".join(dict.fromkeys(map(_described, (stopping or denied)[:_LISTED])))
    outcome = "" if stopping else " It would start, but could neither save nor rewrite its AOF."
    message = f"The server's user, {setup.user.uid}, cannot {named}.{outcome}"
    command = fix.give_to_user([*dict.fromkeys(each.path for each in denied)])
    return [Finding("permissions" if stopping else "unwritable", message, (command,), bool(stopping))]


def makes_files_at_start(loaded: Holding, setup: Setup) -> bool:
    """Says whether the server must create something in the data directory itself before it serves."""
    settings, target = setup.settings, setup.release.target
    if settings.is_cluster and (target.family == "valkey" or not os.path.exists(settings.cluster_file)):
        return True
    if not settings.appendonly:
        return False
    return (
        not loaded.files
        if loaded.path == settings.manifest
        else target.has_multi_part_aof or not loaded.files
    )


def _needs(loaded: Holding, setup: Setup) -> Iterator[_Need]:
    settings = setup.settings
    yield _Need(settings.directory, _ENTER)
    yield _Need(settings.directory, _WRITE, makes_files_at_start(loaded, setup))
    if settings.is_cluster:
        yield _Need(settings.cluster_file, _READ | _WRITE)
    if not settings.appendonly:
        yield _Need(settings.dump, _READ)
    elif not setup.release.target.has_multi_part_aof:
        yield _Need(settings.single_log, _READ | _WRITE)
    elif os.path.isdir(settings.manifest.parent):
        has_incremental = any(each.name.endswith(".incr.aof") for each in loaded.files)
        yield _Need(settings.manifest.parent, _ENTER)
        yield _Need(settings.manifest, _READ)
        yield from (_Need(each, _READ) for each in loaded.files)
        yield from (_Need(each, _WRITE) for each in loaded.files[-1:] if has_incremental)
        yield _Need(settings.manifest.parent, _READ | _WRITE, not has_incremental)


def _may(user: User, path: Path, access: int) -> bool:
    """Access control lists count only if this process is that user."""
    try:
        status = path.stat()
    except OSError:  # The file is missing, or the folder above it has its own finding.
        return True
    if user.uid == os.geteuid():
        return os.access(path, access)
    if user.uid == 0:
        return True
    shift = 6 if status.st_uid == user.uid else 3 if status.st_gid in (user.gid, *user.groups) else 0
    return status.st_mode >> shift & access == access


def _described(need: _Need) -> str:
    status = need.path.stat()
    verb = "write to" if need.access & _WRITE else "read" if need.access & _READ else "enter"
    return f"{verb} {need.path.name} (owner {status.st_uid}, mode {status.st_mode & 0o7777:o})"
