"""Lists the backups in a directory. A file is ours only if its JSON file says so."""

import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

from rdbkit.documents import read_document, record_of
from rdbkit.errors import BadArgument, Damaged, OutOfRange
from rdbtool.cluster.sets import DESCRIPTION, read_set, sha256_of
from rdbtool.notices import notify
from rdbtool.units import moment_text

FORMAT, VERSION = "rdbkit-backup", 2  # version 1 is still written for all but a cluster
NAME = re.compile(r"[A-Za-z0-9_][\w.-]{0,99}", re.ASCII)
DATA_ENDING, SET_ENDING = ".rdb.lz4", ".cluster"

_JSON_NAME = re.compile(NAME.pattern + r"-\d{8}T\d{6}\.\d{3}Z\.json", re.ASCII)
_LONGEST_JSON = 1 << 16
_SINCE_VERSION_2 = {"shards": 0, "spread_ms": 0}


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
    shards: int = 0  # of a cluster, whose `file` is a directory, and whose hash is that of its description
    spread_ms: int = 0  # from the first shard's snapshot to the last

    @property
    def stem(self) -> str:
        moment = datetime.fromtimestamp(self.taken_at_ms // 1000, UTC)
        return f"{self.name}-{moment:%Y%m%dT%H%M%S}.{self.taken_at_ms % 1000:03}Z"

    @property
    def file(self) -> str:
        return self.stem + (SET_ENDING if self.shards else DATA_ENDING)

    @property
    def json_file(self) -> str:
        return f"{self.stem}.json"

    def as_json(self) -> str:
        own = {
            name: value for name, value in asdict(self).items() if self.shards or name not in _SINCE_VERSION_2
        }
        heading = {"format": FORMAT, "version": VERSION if self.shards else 1, "file": self.file}
        return json.dumps(heading | own, indent=2) + "\n"

    def is_whole_in(self, directory: Path) -> bool:
        path = directory / self.file
        if self.shards:
            sizes = [each.stat().st_size for each in path.glob(f"*{DATA_ENDING}")]
            return (path / DESCRIPTION).is_file() and sum(sizes) == self.bytes
        return path.is_file() and path.stat().st_size == self.bytes

    def matches_hash_in(self, directory: Path) -> bool:
        path = directory / self.file
        return (
            self.is_whole_in(directory)
            and sha256_of(path / DESCRIPTION if self.shards else path) == self.sha256
        )

    def is_intact_in(self, directory: Path) -> bool:
        """This reads all of it."""
        with suppress(Damaged):
            return self.matches_hash_in(directory) and (
                not self.shards or bool(read_set(directory / self.file))
            )
        return False


def read_backup(path: Path) -> Backup:
    with read_document(path, FORMAT, VERSION, "a backup", limit=_LONGEST_JSON) as document:
        backup = record_of(Backup, _SINCE_VERSION_2 | document)
        if not NAME.fullmatch(backup.name) or document["file"] != backup.file:
            raise ValueError(backup.name)
    return backup


def draft_label(name: str) -> str:
    """No name holds a `~`, so no source's drafts can pass for another's."""
    return f"{name}~"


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
    if not good[-1].matches_hash_in(directory):
        older = "".join(f" The one before it is {each.file}." for each in good[-2:-1])
        cause = "it is missing, or is not the file that its JSON file describes"
        raise Damaged(
            cause, path=str(directory / good[-1].file), hint=f"A path names a file as it is.{older}"
        )
    return directory / good[-1].file
