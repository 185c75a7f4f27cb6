"""One run of `doctor` works out which server is to start, and checks the directory as it would load it."""

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from rdbkit.aof.locate import INDEX_NAME, PART_NAME
from rdbkit.errors import BadArgument
from rdbkit.rdb.targets import Target
from rdbtool.common.units import now_ms
from rdbtool.data_directory.config import ServerConfig
from rdbtool.doctor import capacity, cluster, paths, releases, snapshots
from rdbtool.doctor.findings import Finding, gravest_first
from rdbtool.doctor.fixes import Fixes
from rdbtool.doctor.holdings import Holding
from rdbtool.doctor.leftovers import entries, files_of_log
from rdbtool.doctor.logs import examine_log, loaded_log
from rdbtool.doctor.overlooked import overlooked_data
from rdbtool.doctor.permissions import check_permissions
from rdbtool.doctor.setup import Release, Settings, Setup, user_of
from rdbtool.doctor.trial import try_start


class Request(NamedTuple):
    directory: Path
    config: ServerConfig | None = None
    binary: str | None = None
    target: Target | None = None
    modules: Sequence[str] = ()
    appendonly: bool = False
    user: str | None = None


class Diagnosis(NamedTuple):
    server: str
    loads: Path | None
    would_start: bool
    keys: int | None  # This is None if the server would not start, or if `notes` says why it is unknown.
    expired: int | None
    memory_bytes: int | None
    findings: list[Finding]
    assumptions: list[str]
    notes: list[str]


def diagnose(request: Request) -> Diagnosis:
    setup, assumptions = _setup_of(request)
    fix, notes = Fixes(setup), list[str]()
    with ExitStack() as stack:
        loaded = _examined(setup, fix, stack)
        loaded.findings += paths.check_data_paths(loaded.path, setup, fix)
        membership = cluster.check_cluster_file(setup, fix)
        is_replica = membership.is_replica or setup.settings.is_replica
        better = overlooked_data(loaded, setup, fix, stack)
        misplaced, deleted = cluster.check_slots(loaded, membership.foreign_slots, setup, fix)
        findings = [
            *_data_findings(loaded, better),
            *_missing_modules(setup, fix),
            *check_permissions(loaded, setup, fix),
            *paths.check_cluster_path(setup, fix),
            *membership.findings,
            *misplaced,
            *capacity.check_memory(loaded, setup, fix, is_replica=is_replica),
            *capacity.check_disk(loaded, setup, fix, has_better_data=better is not None),
            *(() if is_replica or better else capacity.check_expiry(loaded, setup, fix)),
        ]
    tally = loaded.tally
    # A replica leaves expiry to its primary, but a cluster node becomes a replica only after it has loaded.
    keys = tally and tally.keys + (tally.expired if setup.settings.is_replica else 0) - deleted
    if any(each.kind == "eviction" for each in findings):
        keys, loaded.uncounted = None, "eviction decides how many stay"
    elif keys is None and request.binary and not any(each.stops_start for each in findings):
        keys, refusal = try_start(request.binary, loaded, setup)
        notes.append("The keys were counted by starting the server from a private copy of the files.")
        if refusal:
            message = f"The server did not start from a copy of the files: {refusal}."
            findings.append(snapshots.beyond_repair(loaded, "version", message, fix).findings[-1])
    would_start = not any(each.stops_start for each in findings)
    if would_start and keys is None:
        notes.append(f"The keys cannot be counted: {loaded.uncounted}.")
    if loaded.is_log and loaded.is_empty and not (loaded.is_blank or findings):
        notes.append("The AOF ends with no keys. `aoftool inspect` shows what deleted them.")
    notes += (
        f"{link.name} is a link. A fix that runs `rdbtool restore` moves the link away and writes into this "
        f"directory, so the server would no longer use {os.path.realpath(link)}."
        for link in fix.restore_obstacles
        if findings and os.path.islink(link) and os.path.exists(link)
    )
    if is_replica:
        notes.append("The server is a replica, so its primary's data will replace this.")
    return Diagnosis(
        setup.release.name,
        loaded.path if loaded.files else None,
        would_start,
        keys if would_start else None,
        tally and tally.expired,
        tally and tally.memory_bytes,
        gravest_first(findings),
        assumptions,
        notes,
    )


def _examined(setup: Setup, fix: Fixes, stack: ExitStack) -> Holding:
    settings = setup.settings
    path = loaded_log(setup) if settings.appendonly else settings.dump
    try:
        return (examine_log if settings.appendonly else snapshots.examine_dump)(path, setup, fix, stack)
    except PermissionError:
        files = files_of_log(path) if path == settings.manifest else [path]
        holding = Holding(path, settings.appendonly, files=files, uncounted="the files cannot be read")
        if any(each.stops_start for each in check_permissions(holding, setup, fix)):
            return holding
        raise


def _data_findings(loaded: Holding, better: tuple[Finding, Holding] | None) -> Iterator[Finding]:
    """Installing the better data cures the loaded files too, and a later repair of those would undo it."""
    if better is None:
        yield from loaded.findings
        return
    overlooked, other = better
    yield overlooked
    for each in loaded.findings:
        message = (
            f"{each.message.removesuffix(snapshots.NOTHING_TO_SAVE).partition(' The command')[0].rstrip()}"
        )
        yield each._replace(
            message=f"{message} The command is the one for {other.path.name}.", fixes=overlooked.fixes
        )
    for each in other.findings:
        message = f"This would matter once the server reads {other.path.name}. {each.message}"
        yield Finding(each.kind, message, overlooked.fixes)


def _missing_modules(setup: Setup, fix: Fixes) -> Iterator[Finding]:
    """Paths mean nothing here if the configuration is for another machine or a container."""
    settings = setup.settings
    if _is_elsewhere(settings):
        return
    for written, (_, path, *_) in zip(
        settings.lines("loadmodule"), releases.module_lines(settings), strict=False
    ):
        if not os.path.exists(path):
            message = f"The module {path} is not there. The command disables its `loadmodule` line."
            yield Finding("config", message, (fix.drop_directive(written[0]),), stops_start=True)


def _is_elsewhere(settings: Settings) -> bool:
    named = settings.value("dir")
    return os.path.isabs(named) and os.path.realpath(named) != os.path.realpath(settings.directory)


def _setup_of(request: Request) -> tuple[Setup, list[str]]:
    directory, config, assumptions = Path(os.path.abspath(request.directory)), request.config, list[str]()
    _require_data_directory(directory)
    assumed = {"appendonly": "yes"} if request.appendonly else {}
    if config is None:
        if os.path.exists(directory / "nodes.conf"):
            assumed["cluster-enabled"] = "yes"
        stated = " and ".join(f"`{name} {value}`" for name, value in ({"appendonly": "no"} | assumed).items())
        assumptions.append(f"No configuration was given, so the server has {stated}, and all other defaults.")
    elif not config.is_complete:
        assumptions.append("The configuration's includes give the server the same files as they do here.")
    settings = Settings(directory, config, assumed)
    if _is_elsewhere(settings):
        named = settings.value("dir")
        doubt = " But that is another directory here, which a server on this machine would use."
        assumptions.append(
            f"This directory is the one that the configuration calls {named}.{doubt * os.path.isdir(named)}"
        )
    release, user = _release_of(request, settings, assumptions), user_of(request.user, directory)
    if request.user is None:
        assumptions.append(f"The server runs as the directory's owner, user {user.uid}.")
    return Setup(settings, release, user, now_ms()), assumptions


def _release_of(request: Request, settings: Settings, assumptions: list[str]) -> Release:
    if request.binary is not None:
        return releases.release_of_binary(request.binary, settings)
    if (target := request.target) is None:
        target, evidence = releases.writer_of(settings)
        why = f"the release that wrote {evidence.name}" if evidence else "since no file shows a release"
        assumptions.append(f"The server is {target.name}, {why}.")
    release = releases.named_release(target, settings, request.modules)
    if release.has_unknown_modules:
        assumptions.append("The modules that rdbkit does not know have all other types and commands.")
    elif settings.config is None and not request.modules and release.since((8, 0), valkey=False):
        assumptions.append("The server has the modules that Redis 8 ships.")
    return release


def _require_data_directory(directory: Path) -> None:
    if not directory.is_dir():
        if not directory.exists():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(directory))
        raise BadArgument("this is a file", path=str(directory), hint="Name the directory that holds it.")
    names = [each.name for each in entries(directory)]
    if INDEX_NAME in names:
        raise BadArgument("this is an archive, and no server starts from one", path=str(directory))
    if any(map(PART_NAME.fullmatch, names)):
        hint = "The data directory is the one above it."
        raise BadArgument("this is an AOF directory", path=str(directory), hint=hint)
