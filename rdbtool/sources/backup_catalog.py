"""Lists the backups in a directory. A file is ours only if its JSON file says so."""

import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from rdbkit.errors import BadArgument, Damaged, OutOfRange
from rdbkit.io.metadata_files import read_document, record_of
from rdbtool.cluster.shard_sets import DESCRIPTION, read_set, sha256_of
from rdbtool.common.notices import notify
from rdbtool.common.units import moment_text, now_ms
from rdbtool.verify.checks import CLOCK_SKEW_MS

FORMAT, VERSION = "rdbkit-backup", 3  # each backup gets the lowest version that has the fields it needs
NAME = re.compile(r"[A-Za-z0-9_][\w.-]{0,99}", re.ASCII)
DATA_ENDING, SET_ENDING = ".rdb.lz4", ".cluster"

_JSON_NAME = re.compile(rf"({NAME.pattern})-(\d{{8}}T\d{{6}}\.\d{{3}}Z)\.json", re.ASCII)
_LONGEST_JSON = 1 << 16
_SINCE_VERSION_2: dict[str, object] = {"shards": 0, "spread_ms": 0}
_SINCE_VERSION_3: dict[str, object] = {"checked": "records", "faults": []}


@dataclass(frozen=True)
class Backup:
    """The fields of its JSON file, after `format` and `version`."""

    name: str
    taken_at_ms: int
    source: str = ""
    created_at_ms: int | None = None
    producer: str | None = None
    point_in_time: bool = True
    keys: int | None = 0  # None if only its checksum was checked
    rdb_bytes: int = 0
    bytes: int = 0
    sha256: str = ""
    shrunk: bool = False
    shards: int = 0  # of a cluster, whose `file` is a directory, and whose hash is that of its description
    spread_ms: int = 0  # from the first shard's snapshot to the last
    checked: str = "records"  # or "checksum", if its RDB version has records that are too new to be read
    faults: list[str] = field(default_factory=list, hash=False)  # only such as its own server loads
    sync: str | None = None  # "disk" or "diskless"; any version can have it, since no reader needs it

    def is_future(self, now_ms: int) -> bool:
        """Whether a wrong clock has dated it."""
        return self.taken_at_ms > now_ms + CLOCK_SKEW_MS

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
        own, version = asdict(self), VERSION
        for later_fields in (_SINCE_VERSION_3, _SINCE_VERSION_2):
            if not later_fields.items() <= own.items():
                break
            own, version = {name: own[name] for name in own if name not in later_fields}, version - 1
        return json.dumps({"format": FORMAT, "version": version, "file": self.file} | own, indent=2) + "\n"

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
        backup = record_of(Backup, _SINCE_VERSION_2 | _SINCE_VERSION_3 | {"sync": None} | document)
        if not NAME.fullmatch(backup.name) or document["file"] != backup.file:
            raise ValueError(backup.name)
    return backup


def draft_label(name: str) -> str:
    """No name holds a `~`, so no source's drafts can pass for another's."""
    return f"{name}~"


def has_backups(directory: Path) -> bool:
    return directory.is_dir() and any(_JSON_NAME.fullmatch(path.name) for path in directory.iterdir())


class Unreadable(NamedTuple):
    """A backup's JSON file that is damaged. Its name still tells the source and the time."""

    name: str
    taken_at_ms: int
    error: Damaged


class Catalog(NamedTuple):
    backups: list[Backup]  # oldest first
    unreadable: list[Unreadable]


def read_catalog(directory: Path, name: str | None = None) -> Catalog:
    """Of one source, or of all."""
    catalog = Catalog([], [])
    for path in sorted(directory.iterdir()):
        if not (found := _JSON_NAME.fullmatch(path.name)) or name not in (None, found[1]):
            continue
        try:
            if (backup := read_backup(path)).json_file == path.name:
                catalog.backups.append(backup)
        except Damaged as error:
            with suppress(ValueError):
                taken_at_ms = round(datetime.fromisoformat(found[2]).timestamp() * 1000)
                catalog.unreadable.append(Unreadable(found[1], taken_at_ms, error))
        except FileNotFoundError:  # it was pruned just now
            continue
    catalog.backups.sort(key=lambda each: (each.taken_at_ms, each.name))
    return catalog


def list_backups(directory: Path, name: str | None = None) -> list[Backup]:
    """Oldest first."""
    catalog = read_catalog(directory, name)
    for each in catalog.unreadable:
        notify(f"{each.error}, so it and its dump are left alone.")
    return catalog.backups


def require_name(directory: Path, name: str | None, *, may_be_several: bool = True) -> None:
    """Refuses a name that no backup there has, and the lack of one where it is needed."""
    names = sorted({found[1] for path in directory.iterdir() if (found := _JSON_NAME.fullmatch(path.name))})
    if name not in names and (name is not None or (len(names) > 1 and not may_be_several)):
        held = f"backups of {', '.join(names)}" if names else "no backups"
        raise BadArgument(f"it holds {held}", path=str(directory), hint="Choose one with --name.")


def choose_backup(directory: Path, name: str | None, as_of_ms: int | None) -> Backup:
    """The newest by then that is neither flagged as shrunk nor dated in the future."""
    require_name(directory, name, may_be_several=False)
    (backups, unreadable), path, now = read_catalog(directory, name), str(directory), now_ms()
    if not backups:
        raise Damaged(
            "none of its JSON files can be read", path=path, hint=f"Name a {DATA_ENDING} file itself."
        )
    in_time = [each for each in backups if as_of_ms is None or each.taken_at_ms <= as_of_ms]
    if not (good := [each for each in in_time if not each.shrunk]):
        cause = "all its backups are flagged as shrunk" if in_time else "it has no backup that early"
        first = f"The first is {backups[0].file}, of {moment_text(backups[0].taken_at_ms)}."
        raise OutOfRange(cause, path=path, hint=f"{first} Any backup can be named by its path.")
    *earlier, chosen = [each for each in good if not each.is_future(now)] or good
    for each in unreadable:
        if chosen.taken_at_ms < each.taken_at_ms <= (now + CLOCK_SKEW_MS if as_of_ms is None else as_of_ms):
            each.error.hint = f"Name its {DATA_ENDING} file itself. The backup before it is {chosen.file}."
            raise each.error
    passed_over = in_time[in_time.index(chosen) + 1 :]
    for shrunk in [each for each in passed_over if each.shrunk][-1:]:
        notify(f"{shrunk.file} is flagged as shrunk, so the older {chosen.file} is used.")
    for future in [each for each in passed_over if not each.shrunk][-1:]:
        notify(f"{future.file} is dated in the future, so {chosen.file} is used. Check the clocks.")
    if not chosen.matches_hash_in(directory):
        older = "".join(f" The one before it is {each.file}." for each in earlier[-1:])
        cause = "it is missing, or is not the file that its JSON file describes"
        hint = f"Name the file by its path to read it as it is.{older}"
        raise Damaged(cause, path=str(directory / chosen.file), hint=hint)
    return chosen
