"""Lays out a stopped server's data directory. What is there is moved aside, and never deleted."""

import io
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO, cast

from rdbkit.aof.locate import PART_NAME, USUAL_DIRECTORY, may_be_log
from rdbkit.aof.manifest import fresh_manifest
from rdbkit.durable import Draft, durable_files, keep_clear, make_directory, sync_directory
from rdbkit.errors import BadArgument, Refused
from rdbkit.locks import Claims, log_claim
from rdbkit.writers import is_being_written
from rdbtool.convert.run import Converted
from server.config.settings import values_in

_DEFAULTS = {"dbfilename": "dump.rdb", "appendfilename": "appendonly.aof", "appenddirname": USUAL_DIRECTORY}
_SERVER = re.compile(r"(redis|valkey|keydb)-(server|rdb|aof)|rdbserver")
_STAGE = ".restore."


@dataclass(frozen=True)
class Layout:
    directory: Path
    dump: str
    log: str
    log_directory: str
    is_log_wanted: bool
    found_logs: Sequence[Path]
    databases: int | None

    @property
    def writes_log(self) -> bool:
        return self.is_log_wanted or bool(self.found_logs)

    @property
    def writes_dump(self) -> bool:
        """Also beside a log that was only found, since the server may have stopped using that."""
        return not self.is_log_wanted

    @property
    def other_dumps(self) -> list[str]:
        """If none has the expected name, one of these may be the server's."""
        others = (each.name for each in self.directory.glob("*.rdb") if not each.name.startswith("temp-"))
        return [] if (self.directory / self.dump).exists() or not self.writes_dump else sorted(others)

    @property
    def existing(self) -> list[Path]:
        named = (self.directory / name for name in (self.dump, self.log, self.log_directory))
        return [path for path in dict.fromkeys([*named, *self.found_logs]) if _holds_data(path)]


def plan_layout(
    directory: str | None, config: str | None, names: dict[str, str | None], *, appendonly: bool
) -> Layout:
    """Each name is from a flag, or the configuration, or a log that is there, or the default."""
    given = values_in(config, ("dir", "appendonly", "databases", *_DEFAULTS)) if config else {}
    given |= {name: value for name, value in names.items() if value is not None}
    if not directory and not os.path.isabs(given.get("dir", "")):
        raise BadArgument("name the data directory with --dir, or a --config whose `dir` is an absolute path")
    path = Path(directory or given["dir"])
    expected, has_flags = _DEFAULTS | given, bool(names["appendfilename"] or names["appenddirname"])
    found = _DEFAULTS | ({} if config and has_flags else _names_of_log_in(path, expected))
    if (
        config
        and not has_flags
        and any(found[name] != expected[name] for name in list(found)[1:] if found != _DEFAULTS)
    ):
        cause = f"it holds the log {found['appendfilename']}, where the configuration does not look"
        raise BadArgument(cause, path=str(path), hint="Give --appenddirname and --appendfilename.")
    dump, log, log_directory = chosen = [given.get(name, default) for name, default in found.items()]
    if len(set(chosen)) < len(chosen) or any(each in ("", ".", "..") or "/" in each for each in chosen):
        raise BadArgument(f"these must be three different bare names: {', '.join(chosen)}")
    own_logs = [each for each in (path / log, path / log_directory) if _holds_data(each)]
    is_log_wanted, databases = (
        appendonly or given.get("appendonly", "").lower() == "yes",
        given.get("databases", ""),
    )
    return Layout(
        path,
        dump,
        log,
        log_directory,
        is_log_wanted,
        own_logs,
        int(databases) if databases.isdecimal() else None,
    )


def _names_of_log_in(directory: Path, expected: dict[str, str]) -> dict[str, str]:
    logs = {each.parent: _log_name(each.name) for each in sorted(directory.glob("*/*")) if _is_of_a_log(each)}
    logs |= {each: each.name for each in directory.glob("*") if _is_single_file_log(each)}
    usual = [directory / expected[name] for name in ("appenddirname", "appendfilename")]
    places = [each for each in usual if each in logs][:1] or sorted(logs)
    if len(places) > 1:
        cause = f"it holds several logs: {', '.join(each.name for each in places)}"
        hint = "Give the server's --config, or --appenddirname and --appendfilename."
        raise BadArgument(cause, path=str(directory), hint=hint)
    if not places:
        return {}
    return {"appendfilename": logs[places[0]]} | (
        {"appenddirname": places[0].name} if places[0].is_dir() else {}
    )


@contextmanager
def claimed(layout: Layout, inputs: Sequence[Path], *, force: bool) -> Iterator[None]:
    directory = layout.directory
    for name in (layout.dump, layout.log, layout.log_directory):
        keep_clear(directory / name, inputs)
        if (directory / name).is_symlink():
            hint = "Restore into the directory that it leads to, or remove the link."
            raise Refused("it is a symbolic link", path=str(directory / name), hint=hint)
    with Claims("a server, a repair or another restore is using it", "Stop it first.") as claims:
        if directory.exists():
            claims.claim(directory / layout.dump)
            claims.claim(log_claim(directory / layout.log_directory, layout.log))
            refuse_servers(layout)
        if layout.existing and not force:
            cause = f"it holds data already: {', '.join(each.name for each in layout.existing)}"
            raise Refused(cause, path=str(directory), hint="--force moves that aside, and deletes nothing.")
        yield


def refuse_servers(layout: Layout) -> None:
    """Redis takes no lock, but keeps its log open, and works in its data directory."""
    files = (file for each in layout.existing for file in ([each] if each.is_file() else each.iterdir()))
    user = next(
        (
            f"a process is writing to {file.name}"
            for file in files
            if file.is_file() and is_being_written(file)
        ),
        None,
    )
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            name = (process / "comm").read_text(errors="replace").strip()
            is_server = _SERVER.match(name) or b"\0-m\0server\0" in (process / "cmdline").read_bytes()
            if is_server and (process / "cwd").samefile(layout.directory):
                user = f"{name} (pid {process.name}) is using it"
    if user is not None:
        raise Refused(
            user,
            path=str(layout.directory),
            hint="Stop the server first, or load it with `rdbtool replay --to`.",
        )


def restore(
    layout: Layout, convert: Callable[[BinaryIO], Converted], *, is_target_known: bool
) -> tuple[Converted, list[str], Path | None]:
    """Gives what was converted, the names that were written, and where the old data went."""
    directory = layout.directory
    directory.absolute().parent.stat()  # a missing parent is more likely a typo, or an unmounted volume
    make_directory(directory)
    for leftover in directory.glob(f"{_STAGE}*.tmp"):
        shutil.rmtree(leftover)
    with tempfile.TemporaryDirectory(".tmp", _STAGE, directory) as name:
        stage = Path(name)
        (stage / "new").mkdir()
        with durable_files([stage / "dataset"]) as (file,):
            converted = convert(cast(BinaryIO, file))
        # Every later server takes over a single file, so that is safe where the server may be Redis 6.2.
        may_be_old = not is_target_known and [each.name for each in layout.found_logs] == [layout.log]
        _lay_out(
            layout,
            stage / "dataset",
            stage / "new",
            is_single=may_be_old or not converted.target.has_functions,
        )
        for path in (stage / "new").rglob("*"):
            _hand_over(path, directory)
        refuse_servers(layout)
        old, written = layout.existing, sorted(each.name for each in (stage / "new").iterdir())
        aside = _keep_aside(old, directory) if old else None
        # At each step a server finds all of the old data or all of the new, whether it reads dump or log.
        for each in written:
            _put_in_place(stage / "new" / each, directory / each)
        for path in (each for each in old if each.name not in written):
            path.rename(stage / f"old {path.name}")
        sync_directory(directory)
    return converted, written, aside


def _lay_out(layout: Layout, dataset: Path, stage: Path, *, is_single: bool) -> None:
    places = [stage / layout.dump] * layout.writes_dump + [stage / layout.log] * (
        layout.writes_log and is_single
    )
    if layout.writes_log and not is_single:
        taken = (
            PART_NAME.fullmatch(each.name) for each in (layout.directory / layout.log_directory).glob("*")
        )
        sequence = 1 + max((int(each[0].rsplit(".", 3)[1]) for each in taken if each), default=0)
        folder, manifest = stage / layout.log_directory, fresh_manifest(layout.log, sequence, "rdb")
        base, incremental = (folder / part.name for part in manifest.parts)
        folder.mkdir(0o700)
        places.append(base)
        with durable_files([folder / f"{layout.log}.manifest", incremental]) as (listing, _):
            listing.write(manifest.encode())
    for place in places[1:]:
        with dataset.open("rb") as source, durable_files([place]) as (copy,):
            shutil.copyfileobj(source, copy)
    dataset.rename(places[0])
    sync_directory(places[0].parent)


def _keep_aside(paths: Sequence[Path], directory: Path) -> Path:
    """They stay where they are as well."""
    prefix = f"before-restore-{datetime.now(UTC):%Y%m%dT%H%M%SZ}-"
    aside = Path(tempfile.mkdtemp(prefix=prefix, dir=directory))
    for path in paths:
        if path.is_dir():
            shutil.copytree(path, aside / path.name, symlinks=True, copy_function=_link)
        else:
            _link(path, aside / path.name)
    for folder in (aside, *filter(Path.is_dir, aside.rglob("*"))):
        _hand_over(folder, directory)
        sync_directory(folder)
    sync_directory(directory)
    return aside


def _link(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # not every file system has links
        with open(source, "rb") as file, closing(Draft(Path(target))) as copy:
            shutil.copyfileobj(file, copy.file)
            copy.sync()
            copy.publish(replace=False)


def _put_in_place(new: Path, place: Path) -> None:
    """A log's directory that is there gets the parts, then the manifest, and then loses all else."""
    if not (new.is_dir() and place.is_dir()):
        new.replace(place)
        sync_directory(place.parent)
        return
    files = sorted(new.iterdir(), key=lambda path: path.suffix == ".manifest")
    for file in files:
        file.replace(place / file.name)
        sync_directory(place)
    for path in [each for each in place.iterdir() if each.name not in {file.name for file in files}]:
        path.rename(new / path.name)
    sync_directory(place)


def _hand_over(path: Path, directory: Path) -> None:
    if (owner := directory.stat()).st_uid != os.geteuid():
        os.chown(path, owner.st_uid, owner.st_gid)


def _holds_data(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else os.path.lexists(path)


def _is_of_a_log(path: Path) -> bool:
    is_hidden = path.parent.name.startswith((".", "before-restore-")) or path.name.startswith("temp-")
    return not is_hidden and (path.suffix == ".manifest" or bool(PART_NAME.fullmatch(path.name)))


def _is_single_file_log(path: Path) -> bool:
    if not path.is_file() or re.match(r"temp-|.*\.(cut|damaged)-", path.name):
        return False
    with path.open("rb") if path.name.startswith("append") else io.BytesIO() as file:
        return path.suffix == ".aof" or may_be_log(file.read(1024), b"")


def _log_name(file: str) -> str:
    return file.removesuffix(".manifest") if file.endswith(".manifest") else file.rsplit(".", 3)[0]
