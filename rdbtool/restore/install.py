"""Installs a dataset so that, at every step, a server finds all of the old data or all of the new."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from rdbkit.aof.locate import PART_NAME
from rdbkit.aof.manifest import fresh_manifest
from rdbkit.aof.writer import publish_log
from rdbkit.errors import Refused
from rdbkit.io.durable import Draft, durable_files, keep_clear, make_directory, sync_directory
from rdbkit.io.locks import Claims, log_claim
from rdbkit.io.open_writers import is_being_written
from rdbkit.io.ownership import hand_over
from rdbtool.data_directory.contents import ASIDE_PREFIX
from rdbtool.restore.layout import Layout

_SERVER = re.compile(r"(redis|valkey|keydb)-(server|rdb|aof)|rdbserver")
_STAGE = ".restore."


@contextmanager
def claimed(layout: Layout, inputs: Sequence[Path], *, force: bool) -> Iterator[None]:
    directory = layout.directory
    for name in (layout.dump, layout.log, layout.log_directory):
        keep_clear(directory / name, inputs)
        if (directory / name).is_symlink():
            hint = "Restore into the directory that it leads to, or remove the link."
            raise Refused("this path is a symbolic link", path=str(directory / name), hint=hint)
    with Claims(
        "a server, a repair or another restore is using these files", "Stop that process first."
    ) as claims:
        if directory.exists():
            claims.claim(directory / layout.dump)
            claims.claim(log_claim(directory / layout.log_directory, layout.log))
            refuse_servers(layout)
        if layout.holds_data and not force:
            cause = f"the directory holds data already: {', '.join(each.name for each in layout.existing)}"
            raise Refused(cause, path=str(directory), remedy="move_aside")
        yield


def refuse_servers(layout: Layout) -> None:
    """Redis takes no lock, but it keeps its AOF open, and its working directory is its data directory."""
    files = (file for each in layout.existing for file in (each.glob("*") if each.is_dir() else [each]))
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
                user = f"{name} (pid {process.name}) is using this directory"
    if user is not None:
        raise Refused(
            user,
            path=str(layout.directory),
            hint="Stop the server first.",
            remedy="load_running_server",
        )


@contextmanager
def staged(directory: Path) -> Iterator[Path]:
    """Yields a path to write the dataset to, on the data directory's own file system."""
    directory.absolute().parent.stat()  # A missing parent is probably a typo, or an unmounted volume.
    make_directory(directory)
    for leftover in directory.glob(f"{_STAGE}*.tmp"):
        shutil.rmtree(leftover, ignore_errors=True)  # Another user's leftover does no harm.
    with tempfile.TemporaryDirectory(".tmp", _STAGE, directory) as name:
        yield Path(name, "dataset")


def install(layout: Layout, dataset: Path, *, is_single_file: bool) -> tuple[list[str], Path | None]:
    """`dataset` must be staged and synced. Returns the names written, and where the old files went."""
    (new := dataset.with_name("new")).mkdir()
    _lay_out(layout, dataset, new, is_single=is_single_file)
    return install_files(layout, new)


def install_files(layout: Layout, new: Path) -> tuple[list[str], Path | None]:
    """`new` is a folder on the stage, which holds the synced files as the data directory is to hold them."""
    directory, stage = layout.directory, new.parent
    for path in new.rglob("*"):
        hand_over(path, directory)
    refuse_servers(layout)
    old, written = layout.existing, sorted(each.name for each in new.iterdir())
    aside = _keep_aside(old, directory) if old else None
    for each in written:
        _put_in_place(new / each, directory / each)
    for path in (each for each in old if each.name not in written and os.path.lexists(each)):
        path.rename(stage / f"old {path.name}")
    sync_directory(directory)
    return written, aside


def _lay_out(layout: Layout, dataset: Path, stage: Path, *, is_single: bool) -> None:
    places = [stage / layout.dump] if layout.writes_dump else []
    if layout.writes_log and is_single:
        places.append(stage / layout.log)
    elif layout.writes_log:
        taken = (
            PART_NAME.fullmatch(each.name) for each in (layout.directory / layout.log_directory).glob("*")
        )
        sequence = 1 + max((int(each[0].rsplit(".", 3)[1]) for each in taken if each), default=0)
        folder, manifest = stage / layout.log_directory, fresh_manifest(layout.log, sequence, "rdb")
        base, incremental = (folder / part.name for part in manifest.parts)
        folder.mkdir(0o700)
        places.append(base)
        # No server reads the stage, so the manifest may come before the base here.
        with publish_log([incremental], folder / f"{layout.log}.manifest", manifest):
            pass
    for place in places[1:]:
        with dataset.open("rb") as source, durable_files([place]) as (copy,):
            shutil.copyfileobj(source, copy)
    dataset.rename(places[0])
    sync_directory(places[0].parent)


def _keep_aside(paths: Sequence[Path], directory: Path) -> Path:
    """Links the old files into a new directory.

    Another user's files, which we can neither copy nor change, are moved instead.
    """
    aside = Path(tempfile.mkdtemp(prefix=f"{ASIDE_PREFIX}{datetime.now(UTC):%Y%m%dT%H%M%SZ}-", dir=directory))
    for path in paths:
        if not path.is_dir():
            (_link if os.access(path, os.R_OK) else os.rename)(path, aside / path.name)
        elif os.access(path, os.R_OK | os.W_OK) and all(os.access(each, os.R_OK) for each in path.rglob("*")):
            shutil.copytree(path, aside / path.name, symlinks=True, copy_function=_link)
        else:  # Moving a directory into another needs write permission on it.
            path.rename(directory / f"{aside.name}.{path.name}")
    for folder in (aside, *filter(Path.is_dir, aside.rglob("*"))):
        hand_over(folder, directory)
        sync_directory(folder)
    sync_directory(directory)
    return aside


def _link(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # Not every file system has hard links.
        with open(source, "rb") as file, closing(Draft(Path(target))) as copy:
            shutil.copyfileobj(file, copy.file)
            copy.sync()
            copy.publish(replace=False)


def _put_in_place(new: Path, place: Path) -> None:
    """An existing AOF directory gets the parts first and then the manifest. Its other files go last."""
    parts = (each for each in new.glob("*") if each.suffix != ".manifest")
    if any((place / each.name).exists() for each in parts):
        # The old manifest would name a mixture of old and new parts, which is worse than no AOF.
        place.rename(new.parent.with_name(f"old {place.name}"))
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
