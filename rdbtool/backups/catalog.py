"""Lists the backups in a directory. A file is ours only if its JSON file says so."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import get_type_hints

from rdbkit.errors import BadArgument, Damaged, OutOfRange, Unsupported
from rdbtool.notices import notify
from rdbtool.units import moment_text

FORMAT, VERSION = "rdbkit-backup", 1
NAME = re.compile(r"[A-Za-z0-9_][\w.-]{0,99}", re.ASCII)
DATA_ENDING = ".rdb.lz4"

_JSON_NAME = re.compile(NAME.pattern + r"-\d{8}T\d{6}\.\d{3}Z\.json", re.ASCII)
_LONGEST_JSON = 1 << 16


@dataclass(frozen=True)
class Backup:
    """The fields of its JSON file, after `format` and `version`."""

    name: str
    taken_at_ms: int
    source: str = ""
    created_at_ms: int | None = None
    producer: str | None = None
    point_in_time: bool = True
    keys: int = 0
    rdb_bytes: int = 0
    bytes: int = 0
    sha256: str = ""
    shrunk: bool = False

    @property
    def stem(self) -> str:
        moment = datetime.fromtimestamp(self.taken_at_ms // 1000, UTC)
        return f"{self.name}-{moment:%Y%m%dT%H%M%S}.{self.taken_at_ms % 1000:03}Z"

    @property
    def file(self) -> str:
        return self.stem + DATA_ENDING

    @property
    def json_file(self) -> str:
        return f"{self.stem}.json"

    def as_json(self) -> str:
        return (
            json.dumps({"format": FORMAT, "version": VERSION, "file": self.file, **asdict(self)}, indent=2)
            + "\n"
        )

    def is_whole_in(self, directory: Path) -> bool:
        path = directory / self.file
        return path.is_file() and path.stat().st_size == self.bytes

    def is_intact_in(self, directory: Path) -> bool:
        """This reads all of it."""
        if not self.is_whole_in(directory):
            return False
        with (directory / self.file).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256


def read_backup(path: Path) -> Backup:
    try:
        with path.open("rb") as file:
            document = json.loads(file.read(_LONGEST_JSON))
        if document["format"] == FORMAT and document["version"] > VERSION:
            raise Unsupported("a newer rdbkit made this backup", path=str(path), hint="Upgrade rdbkit.")
        backup = Backup(**{each.name: document[each.name] for each in fields(Backup)})
        is_typed = all(isinstance(document[name], kind) for name, kind in get_type_hints(Backup).items())
        if (
            is_typed
            and document["format"] == FORMAT
            and NAME.fullmatch(backup.name)
            and document["file"] == backup.file
        ):
            return backup
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        pass
    raise Damaged("it does not describe a backup", path=str(path))


def has_backups(directory: Path) -> bool:
    return directory.is_dir() and any(_JSON_NAME.fullmatch(path.name) for path in directory.iterdir())


def list_backups(directory: Path, name: str | None = None) -> list[Backup]:
    """Oldest first."""
    found = []
    for path in (each for each in directory.iterdir() if _JSON_NAME.fullmatch(each.name)):
        try:
            if (backup := read_backup(path)).json_file == path.name:
                found.append(backup)
        except Damaged as error:
            notify(f"{error}, so it and its dump are left alone.")
        except FileNotFoundError:  # it was pruned just now
            continue
    return sorted(
        (each for each in found if name in (None, each.name)), key=lambda each: (each.taken_at_ms, each.name)
    )


def choose_backup(directory: Path, name: str | None, as_of_ms: int | None) -> Path:
    """The newest that is not flagged."""
    backups, path = list_backups(directory), str(directory)
    names = sorted({each.name for each in backups})
    if not names:
        raise Damaged(
            "none of its JSON files can be read", path=path, hint=f"Name a {DATA_ENDING} file itself."
        )
    if name not in names and (name is not None or len(names) > 1):
        raise BadArgument(
            f"it holds backups of {', '.join(names)}", path=path, hint="Choose one with --name."
        )
    own = [each for each in backups if name in (None, each.name)]
    in_time = [each for each in own if as_of_ms is None or each.taken_at_ms <= as_of_ms]
    if not (good := [each for each in in_time if not each.shrunk]):
        cause = "all its backups are flagged as shrunk" if in_time else "it has no backup that early"
        hint = f"The first is {own[0].file}, of {moment_text(own[0].taken_at_ms)}. A path names any."
        raise OutOfRange(cause, path=path, hint=hint)
    if good[-1] is not in_time[-1]:
        notify(f"{in_time[-1].file} is flagged as shrunk, so the older {good[-1].file} is used.")
    if not good[-1].is_intact_in(directory):
        older = "".join(f" The one before it is {each.file}." for each in good[-2:-1])
        cause = "it is missing, or is not the file that its JSON file describes"
        raise Damaged(
            cause, path=str(directory / good[-1].file), hint=f"A path names a file as it is.{older}"
        )
    return directory / good[-1].file
