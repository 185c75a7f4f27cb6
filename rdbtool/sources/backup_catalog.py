"""Lists the backups in a directory. A file is ours only if its JSON file says so."""

import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple, Self

from rdbkit.errors import BadArgument, Damaged, OutOfRange
from rdbkit.io.metadata_files import MetadataFormat, typed
from rdbkit.io.stores import Store, sha256_of
from rdbtool.cluster.shard_sets import DESCRIPTION, SetFolder
from rdbtool.common.notices import notify
from rdbtool.common.units import CLOCK_SKEW_MS, moment_text, now_ms

FORMAT = MetadataFormat("rdbkit-backup", 3, "a backup", longest_bytes=1 << 16)
NAME = re.compile(r"[A-Za-z0-9_][\w.-]{0,99}", re.ASCII)
DATA_ENDING, SET_ENDING = ".rdb.lz4", ".cluster"

_JSON_NAME = re.compile(rf"({NAME.pattern})-(\d{{8}}T\d{{6}}\.\d{{3}}Z)\.json", re.ASCII)
_SINCE_VERSION_2: dict[str, object] = {"shards": 0, "spread_ms": 0}
_SINCE_VERSION_3: dict[str, object] = {"checked": "records", "faults": []}


@dataclass(frozen=True)
class Backup:
    """Holds the fields of a backup's JSON file, apart from `format`, `version` and `file`."""

    name: str
    taken_at_ms: int
    source: str
    created_at_ms: int | None
    producer: str | None
    point_in_time: bool
    keys: int | None  # This is None if only the checksum was checked.
    rdb_bytes: int
    bytes: int
    sha256: str
    shrunk: bool
    shards: int = 0  # A cluster's `file` is a folder, and its hash is that of the set's description.
    spread_ms: int = 0  # This is the time from the first shard's snapshot to the last.
    checked: str = "records"  # This is "checksum" if the records are too new to be read.
    faults: list[str] = field(default_factory=list, hash=False)  # Its own server loads all of these.
    sync: str | None = None  # This is "disk" or "diskless". No reader needs it, so any version can have it.

    @classmethod
    def planned(cls, name: str, taken_at_ms: int, source: str = "") -> Self:
        """Returns a backup that has no data yet."""
        return cls(name, taken_at_ms, source, None, None, True, 0, 0, 0, "", False)

    def is_future(self, now_ms: int) -> bool:
        """Says whether the backup was dated by a clock that ran ahead."""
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
        """Writes the lowest version that has the fields which this backup needs."""
        own, version = asdict(self), FORMAT.newest_version
        for later_fields in (_SINCE_VERSION_3, _SINCE_VERSION_2):
            if not later_fields.items() <= own.items():
                break
            own, version = {name: own[name] for name in own if name not in later_fields}, version - 1
        return (
            json.dumps({"format": FORMAT.name, "version": version, "file": self.file} | own, indent=2) + "\n"
        )

    def is_whole_in(self, store: Store) -> bool:
        """Checks the sizes only."""
        if not self.shards:
            return store.size(self.file) == self.bytes
        sizes = (folder := SetFolder(store, self.file)).sizes()
        data_bytes = sum(size for name, size in sizes.items() if name.endswith(DATA_ENDING))
        return folder.name_of(DESCRIPTION) in sizes and data_bytes == self.bytes

    def matches_hash_in(self, store: Store) -> bool:
        hashed = SetFolder(store, self.file).name_of(DESCRIPTION) if self.shards else self.file
        return self.is_whole_in(store) and sha256_of(store, hashed) == self.sha256

    def is_intact_in(self, store: Store) -> bool:
        """Reads all of the backup."""
        with suppress(Damaged):
            return self.matches_hash_in(store) and (
                not self.shards or bool(SetFolder(store, self.file).read_verified())
            )
        return False


def read_backup(store: Store, name: str) -> Backup:
    with FORMAT.read(store, name) as document:
        backup = typed(document, Backup)
        if not NAME.fullmatch(backup.name) or document["file"] != backup.file:
            raise ValueError(backup.name)
    return backup


def has_backups(store: Store) -> bool:
    return any(map(_JSON_NAME.fullmatch, store.list()))


class Unreadable(NamedTuple):
    """Stands for a damaged JSON file. The file's name still gives the source and the time."""

    name: str
    taken_at_ms: int
    error: Damaged


class Catalog(NamedTuple):
    backups: list[Backup]  # The oldest comes first.
    unreadable: list[Unreadable]


def read_catalog(store: Store, name: str | None = None) -> Catalog:
    """Lists the backups called `name`, or all of them."""
    catalog = Catalog([], [])
    for file in store.list():
        if not (found := _JSON_NAME.fullmatch(file)) or name not in (None, found[1]):
            continue
        try:
            if (backup := read_backup(store, file)).json_file == file:
                catalog.backups.append(backup)
        except Damaged as error:
            with suppress(ValueError):
                taken_at_ms = round(datetime.fromisoformat(found[2]).timestamp() * 1000)
                catalog.unreadable.append(Unreadable(found[1], taken_at_ms, error))
        except FileNotFoundError:  # The backup was pruned just now.
            continue
    catalog.backups.sort(key=lambda each: (each.taken_at_ms, each.name))
    return catalog


def list_backups(store: Store, name: str | None = None) -> list[Backup]:
    """Returns the backups, oldest first, and warns about each damaged JSON file."""
    catalog = read_catalog(store, name)
    for each in catalog.unreadable:
        notify(f"{each.error}, so that backup is left alone.")
    return catalog.backups


def require_name(store: Store, name: str | None, *, may_be_several: bool = True) -> None:
    """Refuses a name that no backup has.

    Unless `may_be_several`, it also refuses an ambiguous lack of one.
    """
    names = sorted({found[1] for file in store.list() if (found := _JSON_NAME.fullmatch(file))})
    if name not in names and (name is not None or (len(names) > 1 and not may_be_several)):
        held = f"backups of {', '.join(names)}" if names else "no backups"
        raise BadArgument(f"the directory holds {held}", path=store.locate(), remedy="backup_name")


def problems_in(store: Store, catalog: Catalog) -> list[str]:
    """Names each backup that cannot be read or is missing. One that was pruned just now does not count."""
    missing = (each for each in catalog.backups if not each.is_whole_in(store))
    return [
        *(str(each.error) for each in catalog.unreadable),
        *(f"{each.file} is missing or of the wrong size" for each in missing if store.size(each.json_file)),
    ]


def choose_backup(store: Store, name: str | None, as_of_ms: int | None) -> Backup:
    """Returns the newest backup by `as_of_ms` that is neither flagged as shrunk nor dated in the future."""
    require_name(store, name, may_be_several=False)
    (backups, unreadable), path, now = read_catalog(store, name), store.locate(), now_ms()
    if not backups:
        raise Damaged(
            "none of the JSON files in the directory can be read",
            path=path,
            hint=f"Name a {DATA_ENDING} file itself.",
        )
    in_time = [each for each in backups if as_of_ms is None or each.taken_at_ms <= as_of_ms]
    if not (good := [each for each in in_time if not each.shrunk]):
        cause = (
            "all of the backups are flagged as shrunk"
            if in_time
            else "the directory has no backup that early"
        )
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
    if not chosen.matches_hash_in(store):
        older = "".join(f" The one before it is {each.file}." for each in earlier[-1:])
        cause = "the backup is missing, or is not the file that its JSON file describes"
        hint = f"Name the file by its path to read it as it is.{older}"
        raise Damaged(cause, path=store.locate(chosen.file), hint=hint)
    return chosen
