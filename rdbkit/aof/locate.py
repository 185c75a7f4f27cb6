"""Recognises the files of an AOF: single files, manifests and their parts, and archives."""

import re
from contextlib import suppress
from pathlib import Path

from rdbkit.aof.manifest import Manifest, Part, read_manifest
from rdbkit.aof.seals import LINE
from rdbkit.errors import BadArgument, Damaged, Mangled, WrongFormat
from rdbkit.io.metadata_files import described_directory
from rdbkit.rdb.dragonfly.names import files_of_set, summary_for
from rdbkit.rdb.read.diagnosis import not_an_rdb

USUAL_DIRECTORY = "appendonlydir"
INDEX_NAME = "archive.json"
SHARDS_NAME = "shards.json"  # This marks the archive of a cluster, which has a folder for each shard.
PART_NAME = re.compile(r".+\.\d+\.(base\.(rdb|aof)|incr\.aof)")
RECORD_START = re.compile(rb"\*[1-9]\d{0,9}\r\n\$\d\d?\r\n[A-Za-z][\w.-]{1,40}\r\n|" + LINE.pattern)

_TAR_MAGIC_AT = 257
_MANIFEST = re.compile(
    rb"(?i)(\xef\xbb\xbf)?(\s*#[^\n]*\n)*\s*(?=[^\n]*\bseq\s)(?=[^\n]*\btype\s)(file|seq|type)\s"
)
_COMMANDS = re.compile(rb"(#[^\n]*\n)*\*\d+\r*\n\$\d|#(TS|SEAL):\d")
_MANGLINGS = (
    (rb"(#[^\n]*\n)*\*\d+\n\$\d+\n[\w.]+\n", "each CR LF became LF"),
    (rb"(#[^\n]*\n)*\*\d+\r\r\n", "each LF byte became CR LF"),
    (rb"\xef\xbb\xbf[*#]", "it was saved as UTF-8 text, with a byte order mark"),
    (rb"(\xff\xfe|\xfe\xff\x00)[*#]\x00", "it was saved as UTF-16 text"),
)


class NoData(WrongFormat):
    """A directory holds neither an AOF nor a dump."""


class LostManifest(Damaged):
    hint = "`aoftool repair` rebuilds the manifest."

    def __init__(self, manifest: Path, parts: list[Path]) -> None:
        names = ", ".join(path.name for path in parts)
        super().__init__(
            f"the manifest is lost, but parts of an AOF are there: {names}", path=str(manifest.parent)
        )
        self.manifest = manifest


def is_manifest(path: Path) -> bool:
    if not path.is_file():  # A pipe can be read only once.
        return False
    with path.open("rb") as file:
        head = file.read(4096)
    return bool(_MANIFEST.match(head)) or (path.suffix == ".manifest" and not has_preamble(head))


def has_preamble(head: bytes) -> bool:
    return head.startswith((b"REDIS", b"VALKEY"))


def is_tar(head: bytes) -> bool:
    """A dump or an AOF is never taken for a tar, whatever its values hold."""
    has_magic = head.startswith((b"ustar\x0000", b"ustar  \x00"), _TAR_MAGIC_AT)
    return has_magic and not head.startswith((b"REDIS0", b"VALKEY0", b"*", b"#"))


def is_emptied_base(name: str, size: int) -> bool:
    """Servers load an empty base as having no keys, but they never write an empty base."""
    return not size and name.endswith(".base.rdb")


def may_be_log(head: bytes, tail: bytes) -> bool:
    """Tells a single-file AOF from a dump, although both can begin with an RDB."""
    is_flagged = re.search(rb"\xfa(\x0caof-preamble|\x08aof-base)\xc0\x01", head[:1024])
    return begins_with_commands(head) or (has_preamble(head) and bool(is_flagged or tail.endswith(b"\r\n")))


def begins_with_commands(head: bytes) -> bool:
    return bool(_COMMANDS.match(head))


def refuse_other_files(head: bytes, name: str, tail: bytes = b"") -> None:
    """Raises an error unless this is an AOF. An AOF with a torn, zeroed or overwritten start passes."""
    for pattern, how in _MANGLINGS:
        if re.match(pattern, head):
            raise Mangled(f"the file was mangled by a text-mode copy: {how}", path=name, offset=0)
    if _MANIFEST.match(head):
        raise BadArgument(
            "a manifest cannot be piped or compressed, since its parts lie beside it", path=name
        )
    is_torn = re.fullmatch(rb"(\*[\d\r\n$]*|#[^\n]*\n?)?\0*", head)
    if not (is_torn or has_preamble(head) or begins_with_commands(head) or RECORD_START.search(head)):
        error = not_an_rdb(head, tail)
        error.cause = error.cause.replace("not an RDB file", "not an AOF").partition(", not REDIS")[0]
        error.path = name
        raise error


def archive_at(path: Path) -> Path | None:
    return described_directory(path, INDEX_NAME)


def cluster_archive_at(path: Path) -> Path | None:
    return described_directory(path, SHARDS_NAME)


def manifest_naming(path: Path) -> Path | None:
    """Returns the manifest beside the file that lists the file as a part."""
    for manifest in sorted(path.parent.glob("*.manifest")) if path.is_file() else ():
        with suppress(Damaged, OSError):
            if any(part.name == path.name for part in read_manifest(manifest).parts):
                return manifest
    return None


def files_of(path: Path) -> list[Path]:
    """Returns every path that belongs to this input, so that no output overwrites any of them."""
    with suppress(Damaged, OSError):
        if summary := summary_for(path):
            return [path, *files_of_set(summary)]
        if directory := archive_at(path) or cluster_archive_at(path):
            return [directory]
        if is_manifest(path):
            return [path, *(path.with_name(part.name) for part in read_manifest(path).parts)]
    return [path]


def part_paths(manifest_path: Path, manifest: Manifest) -> list[Path]:
    """Returns the files that a server loads, in order.

    An upgrade from a single file writes the manifest before it moves that file into the AOF directory. After
    a crash between the two steps, the file is still in the directory above.
    """
    paths = [manifest_path.with_name(part.name) for part in manifest.parts]
    if manifest.base and not manifest.incrementals and manifest_path.name == f"{manifest.base.name}.manifest":
        unmoved = manifest_path.absolute().parent.with_name(manifest.base.name)
        if not paths[0].exists() and unmoved.is_file():
            return [unmoved]
    return paths


def parts_on_disk(manifest_path: Path) -> tuple[list[Part], list[Part]]:
    """Returns the bases and the incremental files that are named after the manifest, oldest first.

    The manifest itself is not read, so it may be lost. An upgraded single file counts as the first base.
    """
    bases, incrementals = list[Part](), list[Part]()
    for path in manifest_path.parent.iterdir() if manifest_path.parent.is_dir() else ():
        if is_usable_part(path) and (found := match_part_name(manifest_path, path.name)):
            (incrementals if found[2] else bases).append(Part(path.name, int(found[1] or 1)))
    return sorted(bases, key=lambda part: part.sequence), sorted(incrementals, key=lambda part: part.sequence)


def match_part_name(manifest_path: Path, name: str) -> re.Match[str] | None:
    """The groups of the match are the sequence number, and `incr` for an incremental file."""
    numbered = r"(?:\.([1-9]\d*)\.(?:base\.rdb|base\.aof|(incr)\.aof))?"
    return re.fullmatch(re.escape(manifest_path.stem) + numbered, name)


def is_usable_part(path: Path) -> bool:
    return path.is_file() and not is_emptied_base(path.name, path.stat().st_size)


def missing_part(manifest_path: Path, part: Path, hint: str) -> Damaged:
    return Damaged(f"the manifest names {part.name}, which is missing", path=str(manifest_path), hint=hint)


def one_part_only(path: Path, manifest: Path) -> BadArgument:
    hint = f"Name its manifest, {manifest}. To read this part alone, pipe it in."
    return BadArgument("this is one part of a multi-part AOF", path=str(path), hint=hint)
