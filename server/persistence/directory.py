"""Changes the files of a multi-part AOF in an order that survives a crash at any step.

Data is written first, then the manifest that names it, and deletions come last.
"""

import glob
from dataclasses import replace
from pathlib import Path

from rdbkit.aof.locate import missing_part, part_paths
from rdbkit.aof.manifest import Manifest, Part, read_manifest
from rdbkit.aof.writer import write_manifest
from rdbkit.errors import Refused
from rdbkit.io.durable import Draft, durable_files, remove_drafts, sync_directory
from server.process import log

# This manifest tells a first start that crashed from an AOF whose manifest was lost.
_BEING_CREATED = b"# rdbserver is creating this log\n"


class LogDirectory:
    def __init__(self, parent: Path, directory_name: str, name: str) -> None:
        self.path, self.name = parent / directory_name, name
        self.single_file = parent / name
        self._manifest_path = self.path / f"{name}.manifest"
        self.manifest = Manifest()

    def read(self) -> list[Path]:
        """Returns the files to load, or none if there is no AOF. Nothing on disk is changed."""
        exists = self._manifest_path.exists()
        self.manifest = read_manifest(self._manifest_path) if exists else Manifest()
        is_being_created = exists and self._manifest_path.read_bytes() == _BEING_CREATED
        if not self.manifest.parts and (self._files or not is_being_created):
            self._refuse_orphans()
        if lost := [path for path in self._files if not path.is_file()]:
            hint = "Put the file back. Without its line in the manifest, the AOF loads without its data."
            raise missing_part(self._manifest_path, lost[0], hint)
        return self._files

    @property
    def _files(self) -> list[Path]:
        if not self.manifest.parts and self.single_file.is_file() and not (self.path / self.name).exists():
            return [self.single_file]
        return part_paths(self._manifest_path, self.manifest)

    def _refuse_orphans(self) -> None:
        """The patterns are wider than the names that a server makes, since a part may have been renamed."""
        patterns = (
            glob.escape(self.name) + ending for ending in ("", ".*.base.rdb", ".*.base.aof", ".*.incr.aof")
        )
        parts = (path for each in patterns for path in self.path.glob(each) if path.stat().st_size)
        if orphans := sorted(path.name for path in parts):
            raise Refused(
                f"the manifest is lost, but parts of the AOF are there: {', '.join(orphans)}",
                path=str(self._manifest_path),
                hint="`aoftool repair --in-place` recreates it. Or move the parts away, to start empty.",
            )

    def prepare(self) -> None:
        """Makes the directory ready for writing. Call it once the files from `read` have been loaded."""
        if not self.path.is_dir():
            self.path.mkdir()
            sync_directory(self.path.parent)
        for directory in (self.path, self.path.parent):
            remove_drafts(directory, self.name)
        if self._files == [self.single_file] and not (self.path / self.name).exists():
            self._store(Manifest(Part(self.name, 1)))
            self.single_file.rename(self.path / self.name)
            sync_directory(self.path)
            sync_directory(self.path.parent)
            log.info("The single-file AOF %s is now the base in %s.", self.name, self.path)
        elif not self.manifest.parts:
            write_manifest(self._manifest_path, _BEING_CREATED)
        self._remove_history()

    @property
    def size(self) -> int:
        return sum((self.path / part.name).stat().st_size for part in self.manifest.parts)

    def new_incremental(self) -> Part:
        """Creates an empty file that the manifest does not name yet."""
        sequence = self.manifest.incrementals[-1].sequence + 1 if self.manifest.incrementals else 1
        part = Part.of_log(self.name, sequence, "incr.aof")
        with durable_files([self.path / part.name], replace=True):
            return part

    def add(self, incremental: Part) -> None:
        self._store(replace(self.manifest, incrementals=(*self.manifest.incrementals, incremental)))

    def new_base(self, ending: str) -> tuple[Part, Draft]:
        sequence = self.manifest.base.sequence + 1 if self.manifest.base else 1
        part = Part.of_log(self.name, sequence, f"base.{ending}")
        return part, Draft(self.path / part.name)

    def commit(self, base: Part, draft: Draft, incremental: Part) -> None:
        """Makes the AOF consist of this incremental file and this base, which must be written and synced."""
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
            log.warning("Superseded parts of the AOF could not be removed: %s", error)

    def _store(self, manifest: Manifest) -> None:
        write_manifest(self._manifest_path, manifest.encode())
        self.manifest = manifest
