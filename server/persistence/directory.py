"""The files of a multi-part log, and the order of changes that lets every crash be recovered from.

Data is written first, then the manifest that names it, and deletions come last.
"""

import glob
import logging
import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

from rdbkit.aof.manifest import Manifest, Part, read_manifest
from rdbkit.errors import Damaged, Refused
from rdbkit.io.durable import Draft, durable_files, remove_drafts, sync_directory, sync_file
from server.persistence.recovery import Tail

log = logging.getLogger("rdbserver")

# It tells the parts of a first start that crashed from parts whose manifest was lost.
_BEING_CREATED = b"# rdbserver is creating this log\n"


class LogDirectory:
    def __init__(self, parent: Path, directory_name: str, name: str) -> None:
        self.path, self.name = parent / directory_name, name
        self.single_file = parent / name
        self._manifest_path = self.path / f"{name}.manifest"
        self.manifest = Manifest()

    def read(self) -> list[Path]:
        """The files to load, of which there are none if there is no log. It changes nothing."""
        exists = self._manifest_path.exists()
        self.manifest = read_manifest(self._manifest_path) if exists else Manifest()
        if self._needs_upgrade():
            return [self.single_file]
        if not self.manifest.parts and not (exists and self._manifest_path.read_bytes() == _BEING_CREATED):
            self._refuse_orphans()
        for path in (paths := [self.path / part.name for part in self.manifest.parts]):
            if not path.is_file():
                hint = "Put the file back. Without its line in the manifest, the log loads without its data."
                raise Damaged(
                    f"it names {path.name}, which is missing", path=str(self._manifest_path), hint=hint
                )
        return paths

    def _needs_upgrade(self) -> bool:
        """An upgrade that was interrupted has the manifest, but has not moved the file yet."""
        if not self.single_file.is_file() or (self.path / self.name).exists():
            return False
        if not self.manifest.parts:
            self._refuse_orphans()
        return self.manifest.parts in ([], [Part(self.name, 1)])

    def _refuse_orphans(self) -> None:
        prefix = glob.escape(self.name)
        patterns = (prefix, f"{prefix}.*.base.rdb", f"{prefix}.*.base.aof", f"{prefix}.*.incr.aof")
        if parts := sorted(
            path.name for each in patterns for path in self.path.glob(each) if path.stat().st_size
        ):
            raise Refused(
                f"the manifest is lost, but parts of the log are there: {', '.join(parts)}",
                path=str(self._manifest_path),
                hint="`aoftool repair --in-place` writes it anew. Or move the parts away, to start empty.",
            )

    def prepare(self) -> None:
        """After `read`, and once what that gave has been loaded."""
        if not self.path.is_dir():
            self.path.mkdir()
            sync_directory(self.path.parent)
        for directory in (self.path, self.path.parent):
            remove_drafts(directory, self.name)
        if self._needs_upgrade():
            self._store(Manifest(Part(self.name, 1)))
            self.single_file.rename(self.path / self.name)
            sync_directory(self.path)
            sync_directory(self.path.parent)
            log.info("The single-file log %s is now the base in %s.", self.name, self.path)
        elif not self.manifest.parts:
            self._write_manifest(_BEING_CREATED)
        self._remove_history()

    @property
    def size(self) -> int:
        return sum((self.path / part.name).stat().st_size for part in self.manifest.parts)

    def new_incremental(self) -> Part:
        """An empty file that the manifest does not name yet."""
        sequence = self.manifest.incrementals[-1].sequence + 1 if self.manifest.incrementals else 1
        part = Part(f"{self.name}.{sequence}.incr.aof", sequence)
        with durable_files([self.path / part.name], replace=True):
            return part

    def add(self, incremental: Part) -> None:
        self._store(replace(self.manifest, incrementals=(*self.manifest.incrementals, incremental)))

    def new_base(self, ending: str) -> tuple[Part, Draft]:
        sequence = self.manifest.base.sequence + 1 if self.manifest.base else 1
        part = Part(f"{self.name}.{sequence}.base.{ending}", sequence)
        return part, Draft(self.path / part.name)

    def commit(self, base: Part, draft: Draft, incremental: Part) -> None:
        """From now on the log is this base, which is written and synced, and this incremental file."""
        draft.publish(replace=True)
        sync_directory(self.path)
        superseded = [part for part in self.manifest.parts if part != incremental]
        self._store(Manifest(base, (incremental,), (*self.manifest.history, *superseded)))
        self._remove_history()

    def _remove_history(self) -> None:
        try:
            for part in self.manifest.history:
                (self.path / part.name).unlink(missing_ok=True)
            if self.manifest.history:
                self._store(replace(self.manifest, history=()))
        except OSError as error:
            log.warning("Superseded parts of the log could not be removed: %s", error)

    def _store(self, manifest: Manifest) -> None:
        self._write_manifest(manifest.encode())
        self.manifest = manifest

    def _write_manifest(self, content: bytes) -> None:
        with durable_files([self._manifest_path], replace=True) as (file,):
            file.write(content)


def cut(tail: Tail) -> None:
    """The bytes are safe in a side file before they leave the log."""
    side = tail.path.with_name(f"{tail.path.name}.cut-{tail.offset}-{time.time_ns() // 1_000_000}")
    with tail.path.open("r+b") as file:
        file.seek(tail.offset)
        with durable_files([side]) as (kept,):
            shutil.copyfileobj(file, kept)
        os.ftruncate(file.fileno(), tail.offset)
        sync_file(file.fileno())
    log.warning(
        "%s ended in %s, and was cut at offset %d. The rest is in %s.",
        tail.path,
        tail.kind,
        tail.offset,
        side,
    )
