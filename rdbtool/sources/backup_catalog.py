"""Lists the backups in a store. A file is ours only if its JSON file says so."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple, Self

from rdbkit.errors import BadArgument, Damaged, Denied, OutOfRange, Refused
from rdbkit.io.bad_sectors import is_unreadable
from rdbkit.io.metadata_files import MetadataFormat, typed
from rdbkit.io.stores import Store, sha256_of
from rdbkit.stored.writing import Packing
from rdbtool.cluster.shard_sets import DESCRIPTION, SetFolder, ShardSet
from rdbtool.common.notices import notify
from rdbtool.common.units import CLOCK_SKEW_MS, moment_text, now_ms
from rdbtool.differential import frames

FORMAT = MetadataFormat("rdbkit-backup", 4, "a backup", longest_bytes=1 << 20)
NAME = re.compile(r"[A-Za-z0-9_][\w.-]{0,99}", re.ASCII)
SET_ENDING = ".cluster"
COMPRESSIONS = ("lz4", "zstd")

_TIME = r"(\d{8}T\d{6}\.\d{3}Z)"
_JSON_NAME = re.compile(rf"({NAME.pattern})-{_TIME}\.json", re.ASCII)
_DATA_NAME = re.compile(
    rf"({NAME.pattern})-{_TIME}({SET_ENDING}|(\.rdb|{frames.ENDING})\.(lz4|zst)(\.age)?)", re.ASCII
)
_READ_AT_ONCE = 16
_SHARD_NAME = re.compile(r"\.rdb\.(lz4|zst)(\.age)?$")
_SINCE_VERSION_2: dict[str, object] = {"shards": 0, "spread_ms": 0}
_SINCE_VERSION_3: dict[str, object] = {"checked": "records", "faults": []}
_SINCE_VERSION_4: dict[str, object] = {
    "base": None,
    "compression": "lz4",
    "recipients": [],
    "has_parity_files": False,
    "named_at_ms": None,
    "nodes": {},
}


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
    base: str | None = None  # A differential backup needs the full backup with this `file`.
    compression: str = "lz4"
    recipients: list[str] = field(default_factory=list, hash=False)
    has_parity_files: bool = False  # Otherwise the parity, if there is any, is inside the files.
    named_at_ms: int | None = None  # A set in a bucket gets its name before the time of its data is known.
    # A cluster's differential backup has no set, so this has the time and the keys of each node's snapshot.
    nodes: dict[str, tuple[int, int]] = field(default_factory=dict, hash=False)

    @classmethod
    def planned(cls, name: str, taken_at_ms: int, source: str = "") -> Self:
        """Returns a backup that has no data yet."""
        return cls(name, taken_at_ms, source, None, None, True, 0, 0, 0, "", False)

    def packed_by(self, packing: Packing, store: Store) -> Self:
        return replace(
            self,
            compression=packing.compression,
            recipients=[*packing.recipients],
            has_parity_files=packing.has_parity_beside(store),
        )

    @property
    def kind(self) -> str:
        return "full" if self.base is None else "differential"

    def is_future(self, now_ms: int) -> bool:
        """Says whether the backup was dated by a clock that ran ahead."""
        return self.taken_at_ms > now_ms + CLOCK_SKEW_MS

    @property
    def stem(self) -> str:
        seconds, milliseconds = divmod(self.named_at_ms or self.taken_at_ms, 1000)
        return f"{self.name}-{datetime.fromtimestamp(seconds, UTC):%Y%m%dT%H%M%S}.{milliseconds:03}Z"

    @property
    def file(self) -> str:
        if self.shards:
            return self.stem + SET_ENDING
        content = ".rdb" if self.base is None else frames.ENDING
        return self.stem + content + Packing(self.compression, (*self.recipients,)).ending

    @property
    def json_file(self) -> str:
        return f"{self.stem}.json"

    def as_json(self) -> str:
        own, version = FORMAT.oldest_form(asdict(self), _SINCE_VERSION_2, _SINCE_VERSION_3, _SINCE_VERSION_4)
        return (
            json.dumps({"format": FORMAT.name, "version": version, "file": self.file} | own, indent=2) + "\n"
        )

    def is_whole_in(self, store: Store) -> bool:
        """Checks the sizes only."""
        if not self.shards:
            return store.size(self.file) == self.bytes
        sizes = (folder := SetFolder(store, self.file)).sizes()
        data_bytes = sum(size for name, size in sizes.items() if _SHARD_NAME.search(name))
        return folder.name_of(DESCRIPTION) in sizes and data_bytes == self.bytes

    def hashes_in(self, store: Store) -> dict[str, str]:
        """Maps each file of data to the hash that it should have."""
        if not self.shards:
            return {self.file: self.sha256}
        found = read_set(folder := SetFolder(store, self.file), self.sha256)
        return {folder.name_of(each.file): each.sha256 for each in found.shards}

    def is_intact_in(self, store: Store) -> bool:
        """Reads all of it, but not its base. One that needs mending, or may not be read, fails."""
        with suppress(Damaged, Denied, OSError):
            return all(sha256_of(store, name) == sha256 for name, sha256 in self.hashes_in(store).items())
        return False


def read_set(folder: SetFolder, sha256: str) -> ShardSet:
    """Reads the description of a set, which must have that hash."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if sha256_of(folder.store, folder.name_of(DESCRIPTION)) == sha256:
            return folder.read_description()
    raise not_as_described(folder.store.locate(folder.name))


def not_as_described(path: str) -> Damaged:
    cause = "the backup is missing, or is not the file that its JSON file describes"
    return Damaged(cause, path=path, hint="Name the file by its path to read it as it is.")


@contextmanager
def bad_sectors_as_damage(path: str) -> Iterator[None]:
    """One file that the disk refuses must not stop the work on the others."""
    try:
        yield
    except OSError as error:
        if not is_unreadable(error):
            raise
        raise Damaged(f"the disk cannot read the file: {error.strerror}", path=path) from None


def read_backup(store: Store, name: str) -> Backup:
    with bad_sectors_as_damage(store.locate(name)), FORMAT.read(store, name) as document:
        backup = typed(document, Backup)
        is_known = NAME.fullmatch(backup.name) and backup.compression in COMPRESSIONS
        if not is_known or document["file"] != backup.file:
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

    def base_of(self, backup: Backup) -> Backup | None:
        return next((each for each in self.backups if each.file == backup.base), None)


def read_catalog(store: Store, name: str | None = None) -> Catalog:
    """Lists the backups called `name`, or all of them."""
    catalog = Catalog([], [])
    wanted = [
        found for found in map(_JSON_NAME.fullmatch, store.list()) if found and name in (None, found[1])
    ]
    reads: list[Callable[[], Backup]] = [partial(read_backup, store, found[0]) for found in wanted]
    if not store.is_local:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(_READ_AT_ONCE) as pool:
            reads = [pool.submit(read).result for read in reads]
    for found, read in zip(wanted, reads, strict=True):
        try:
            if (backup := read()).json_file == found[0]:
                catalog.backups.append(backup)
        except Damaged as error:
            if (taken_at_ms := _time_in(found)) is not None:
                catalog.unreadable.append(Unreadable(found[1], taken_at_ms, error))
        except FileNotFoundError:  # The backup was pruned just now.
            continue
    catalog.backups.sort(key=lambda each: (each.taken_at_ms, each.name))
    return catalog


def list_backups(store: Store, name: str | None = None) -> Catalog:
    """Works like `read_catalog`, and warns about each damaged JSON file."""
    catalog = read_catalog(store, name)
    for each in catalog.unreadable:
        notify(f"{each.error}, so that backup is left alone.")
    return catalog


def undescribed_differentials(store: Store, catalog: Catalog) -> list[int]:
    """Returns the times of the differential backups whose JSON file is damaged or lost. They still open."""
    names, known = {each.name for each in catalog.backups}, {each.stem for each in catalog.backups}
    stems = {each.rpartition(frames.ENDING + ".")[0] for each in store.list() if frames.ENDING + "." in each}
    matches = (_JSON_NAME.fullmatch(f"{stem}.json") for stem in stems - known)
    return [moment for found in matches if found and found[1] in names and (moment := _time_in(found))]


def warn_of_undescribed(
    store: Store, name: str | None, after_ms: int = 0, until_ms: int | None = None
) -> None:
    """A backup that is being made or deleted has a JSON file too, under a pending name."""
    files = store.list()
    described = {found[1] for each in files if (found := re.search(rf"{_TIME}[.-]json", each))}
    for found in filter(None, map(_DATA_NAME.fullmatch, files)):
        is_in_time = after_ms < (at_ms := _time_in(found) or 0) <= (until_ms or at_ms)
        if is_in_time and name in (None, found[1]) and found[2] not in described:
            notify(f"{found[0]} has no JSON file, so it does not count. It can be named by its path.")


def _time_in(file_name: re.Match[str]) -> int | None:
    with suppress(ValueError):
        return round(datetime.fromisoformat(file_name[2]).timestamp() * 1000)
    return None


def refuse_archive(store: Store) -> None:
    """A place that held both an archive and backups would be read as only one of them."""
    from rdbkit.aof.locate import INDEX_NAME, SHARDS_NAME

    if not {INDEX_NAME, SHARDS_NAME}.isdisjoint(store.list()) and not has_backups(store):
        hint = "`aoftool inspect` shows how far back it reaches. Backups need a place of their own."
        raise Refused("this is an archive, and holds no backups", path=store.locate(), hint=hint)


def require_name(store: Store, name: str | None, *, may_be_several: bool = True) -> None:
    """Refuses a name that no backup has.

    Unless `may_be_several`, it also refuses an ambiguous lack of one.
    """
    names = sorted({found[1] for file in store.list() if (found := _JSON_NAME.fullmatch(file))})
    if not names:
        refuse_archive(store)
    if name not in names and (name is not None or (len(names) > 1 and not may_be_several)):
        held = f"backups of {', '.join(names)}" if names else "no backups"
        raise BadArgument(f"the directory holds {held}", path=store.locate(), remedy="backup_name")


def problems_in(store: Store, catalog: Catalog) -> list[str]:
    """Names each backup that cannot be read or is missing. One that was pruned just now does not count."""
    missing = (each for each in catalog.backups if not each.is_whole_in(store))
    files = set(store.list())
    baseless = (each for each in catalog.backups if each.base and each.base not in files)
    return [
        *(str(each.error) for each in catalog.unreadable),
        *(f"{each.file} is missing or of the wrong size" for each in missing if store.size(each.json_file)),
        *(f"{each.file} needs {each.base}, which is missing" for each in baseless if each.json_file in files),
    ]


def usable_backups(store: Store, name: str | None, as_of_ms: int | None) -> list[Backup]:
    """Returns the backups by `as_of_ms` that are neither shrunk nor dated in the future, oldest first."""
    require_name(store, name, may_be_several=False)
    (backups, unreadable), path, now = read_catalog(store, name), store.locate(), now_ms()
    if not backups:
        raise Damaged(
            "none of the JSON files in the directory can be read",
            path=path,
            hint="Name a backup's own file.",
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
            each.error.hint = f"Name that backup's own file. The backup before it is {chosen.file}."
            raise each.error
    warn_of_undescribed(store, chosen.name, chosen.taken_at_ms, as_of_ms)
    passed_over = in_time[in_time.index(chosen) + 1 :]
    for shrunk in [each for each in passed_over if each.shrunk][-1:]:
        notify(f"{shrunk.file} is flagged as shrunk, so the older {chosen.file} is used.")
    for future in [each for each in passed_over if not each.shrunk][-1:]:
        notify(f"{future.file} is dated in the future, so {chosen.file} is used. Check the clocks.")
    return [*earlier, chosen]
