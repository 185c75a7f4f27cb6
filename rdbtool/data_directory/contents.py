"""Finds the dump and the AOF in a data directory, under the names that a server would look for."""

import errno
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rdbkit.aof.archive.index import BY_HAND, FILE_NAME
from rdbkit.aof.locate import INDEX_NAME, PART_NAME, USUAL_DIRECTORY, LostManifest, NoData, may_be_log
from rdbkit.aof.manifest import read_manifest
from rdbkit.aof.opening import open_log
from rdbkit.errors import BadArgument, Damaged, Error
from rdbtool.data_directory.config import USUAL_LOG_NAME

USUAL_NAMES = {"dbfilename": "dump.rdb", "appendfilename": USUAL_LOG_NAME, "appenddirname": USUAL_DIRECTORY}
ASIDE_PREFIX = "before-restore-"

_NO_SERVERS_FILE = re.compile(rf"\.|temp-|{ASIDE_PREFIX}|.*\.(cut|damaged)-")
_LARGEST_BLANK_LOG = 4096
_LISTED_NAMES = 10


@dataclass(frozen=True)
class Contents:
    """`log` is a single file or a manifest, which may be lost. A zero-byte file is no dump."""

    path: Path
    log: Path | None
    named_dump: Path | None  # This dump has the expected name.
    other_dumps: list[Path]  # These are listed if there is no named dump, and no name was given.

    @property
    def dump(self) -> Path | None:
        return self.named_dump or (self.other_dumps[0] if len(self.other_dumps) == 1 else None)

    @cached_property
    def has_log_data(self) -> bool:
        """Returns False for the empty AOF that a server makes at its first start."""
        return self.log is not None and not _is_blank(self.log)

    @property
    def log_or_dump(self) -> Path:
        """Returns the AOF, unless only the dump has data."""
        if self.log is not None and (self.has_log_data or self.dump is None):
            return self.log
        if self.dump is not None:
            return self.dump
        if self.other_dumps:
            raise _several("dumps", self.path, self.other_dumps)
        packed = sorted(self.path.glob("*.rdb.*"))
        hint = f"For a compressed dump, name the file, such as {packed[0]}." if packed else None
        raise NoData(
            "this is a directory with no AOF in it, no dump and no backup", path=str(self.path), hint=hint
        )

    def require_manifest(self) -> None:
        if self.log is not None and not self.log.exists():
            raise LostManifest(self.log, _parts_in(self.log.parent))


def contents_of(directory: Path, given_names: Mapping[str, str]) -> Contents:
    """Prefers files with the given or the usual names. Other files are recognised by name and content."""
    if any(FILE_NAME.fullmatch(path.name) for path in directory.glob("*.base.rdb.lz4*")):
        raise Damaged(f"this is an archive, but its {INDEX_NAME} is lost", path=str(directory), hint=BY_HAND)
    names = USUAL_NAMES | dict(given_names)
    log = _log_in(directory, names, is_name_known="appendfilename" in given_names)
    dump = directory / names["dbfilename"]
    if dump.is_file() and dump.stat().st_size:
        return Contents(directory, log, dump, [])
    others = [] if "dbfilename" in given_names else [each for each in _files_in(directory) if _is_dump(each)]
    return Contents(directory, log, None, others)


def refuse_broken_links(contents: Contents, given_names: Mapping[str, str], appendonly: bool | None) -> None:
    """With a volume not mounted, an old file that was left in the directory would pass for the data."""
    if contents.dump is None and not contents.has_log_data:
        return
    directives = [] if appendonly is False else ["appenddirname"]
    if appendonly is not False and not contents.has_log_data:
        directives.append("appendfilename")
    if appendonly is False or not contents.has_log_data:
        directives.append("dbfilename")
    for path in (contents.path / (USUAL_NAMES | dict(given_names))[each] for each in directives):
        if is_broken_link(path):
            cause = f"this is a link to {os.readlink(path)}, which is not there, and may have newer data"
            raise FileNotFoundError(errno.ENOENT, cause, str(path))


def is_broken_link(path: Path) -> bool:
    """A link into a directory that we may not enter does not count, since its other end may be there."""
    with suppress(PermissionError):
        return path.is_symlink() and not path.exists()
    return False


def holds_server_files(directory: Path) -> bool:
    """Looks in the directory itself, and for the usual AOF directory."""
    endings = (".rdb", ".aof", ".manifest", ".rdb.lz4")
    return (directory / USUAL_DIRECTORY).is_dir() or any(
        each.name.endswith(endings) for each in _files_in(directory)
    )


def _log_in(directory: Path, names: Mapping[str, str], *, is_name_known: bool) -> Path | None:
    """Several servers can share an AOF directory, so the usual name alone does not choose an AOF."""
    log_name, single_file = names["appendfilename"], directory / names["appendfilename"]
    for folder in (directory / names["appenddirname"], directory):
        manifests = _manifests_in(folder)
        if folder != directory and folder.is_dir() and not os.access(folder, os.R_OK | os.X_OK):
            return folder / f"{log_name}.manifest"  # Another user's directory can hold anything.
        expected = folder / f"{log_name}.manifest"
        if manifest := expected if is_name_known and expected in manifests else _only(directory, manifests):
            return single_file if single_file.is_file() and _names_no_part(manifest) else manifest
    if single_file.is_file():
        return single_file
    folders = (
        each for each in directory.glob("*") if each.is_dir() and not _NO_SERVERS_FILE.match(each.name)
    )
    manifests = [manifest for folder in folders for manifest in _manifests_in(folder)]
    return _only(directory, manifests or [each for each in _files_in(directory) if _is_single_log(each)])


def _files_in(directory: Path) -> list[Path]:
    return sorted(
        each for each in directory.glob("*") if not _NO_SERVERS_FILE.match(each.name) and each.is_file()
    )


def _parts_in(folder: Path) -> list[Path]:
    return [each for each in _files_in(folder) if PART_NAME.fullmatch(each.name)]


def _manifests_in(folder: Path) -> list[Path]:
    """If the folder has no manifest, returns the paths of the manifests that its parts have lost."""
    present = [each for each in _files_in(folder) if each.suffix == ".manifest"]
    return present or sorted(
        {folder / f"{each.name.rsplit('.', 3)[0]}.manifest" for each in _parts_in(folder)}
    )


def _names_no_part(manifest: Path) -> bool:
    with suppress(Error, OSError):
        return not read_manifest(manifest).parts
    return False


def _is_single_log(path: Path) -> bool:
    return path.suffix == ".aof" or (path.name.startswith("append") and may_be_log(_head_of(path), b""))


def _is_dump(path: Path) -> bool:
    if path.suffix != ".rdb" or PART_NAME.fullmatch(path.name):
        return False
    return path.stat().st_size > 0 and not may_be_log(_head_of(path), b"")


def _head_of(path: Path) -> bytes:
    with suppress(PermissionError), path.open("rb") as file:
        return file.read(1024)
    return b""


def _is_blank(path: Path) -> bool:
    """An AOF that a rewrite left empty is not blank: its server once had data, and has deleted it."""
    with suppress(Error, OSError):
        if path.suffix != ".manifest":
            return not path.stat().st_size
        with open_log(path) as log:
            base = log.manifest and log.manifest.base
            if (base and base.sequence > 1) or sum(part.size for part in log.parts) > _LARGEST_BLANK_LOG:
                return False
            facts = log.base_facts
            has_commands = any(part.survey.totals.commands or part.survey.damage for part in log.parts)
            return not (has_commands or (facts and (facts.encodings or facts.libraries)))
    return False


def _only(directory: Path, logs: list[Path]) -> Path | None:
    if len(logs) > 1:
        raise _several("AOFs", directory, logs)
    return logs[0] if logs else None


def _several(what: str, directory: Path, found: Iterable[Path]) -> BadArgument:
    names = sorted(map(str, found))
    hint = f"Name one of them: {', '.join(names[:_LISTED_NAMES])}."
    return BadArgument(
        f"the directory holds {len(names)} {what}", path=str(directory), hint=hint, remedy="config"
    )
