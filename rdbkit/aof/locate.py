"""Finds the log that a path means: a single file, a manifest, an AOF directory or the data directory."""

import re
from contextlib import suppress
from pathlib import Path

from rdbkit.aof.archive.index import BY_HAND, FILE_NAME, INDEX_NAME
from rdbkit.aof.manifest import read_manifest
from rdbkit.aof.seals import LINE
from rdbkit.documents import described_directory
from rdbkit.errors import BadArgument, Damaged, Mangled, WrongFormat
from rdbkit.rdb.diagnosis import not_an_rdb

USUAL_DIRECTORY = "appendonlydir"
PART_NAME = re.compile(r".+\.\d+\.(base\.(rdb|aof)|incr\.aof)")
RECORD_START = re.compile(rb"\*[1-9]\d{0,9}\r\n\$\d\d?\r\n[A-Za-z][\w.-]{1,40}\r\n|" + LINE.pattern)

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


class NoLog(WrongFormat):
    """Of a directory."""


class LostManifest(Damaged):
    hint = "`aoftool repair` writes it anew."

    def __init__(self, manifest: Path, parts: list[Path]) -> None:
        names = ", ".join(path.name for path in parts)
        super().__init__(
            f"the manifest is lost, but parts of a log are there: {names}", path=str(manifest.parent)
        )
        self.manifest = manifest


def is_manifest(path: Path) -> bool:
    if not path.is_file():  # a pipe can be read only once
        return False
    with path.open("rb") as file:
        head = file.read(4096)
    return bool(_MANIFEST.match(head)) or (path.suffix == ".manifest" and not has_preamble(head))


def has_preamble(head: bytes) -> bool:
    return head.startswith((b"REDIS", b"VALKEY"))


def is_emptied_base(name: str, size: int) -> bool:
    """Servers load it as no keys, but never write it so."""
    return not size and name.endswith(".base.rdb")


def may_be_log(head: bytes, tail: bytes) -> bool:
    """Of a single file that could also be a dump."""
    is_flagged = re.search(rb"\xfa(\x0caof-preamble|\x08aof-base)\xc0\x01", head[:1024])
    return begins_with_commands(head) or (has_preamble(head) and bool(is_flagged or tail.endswith(b"\r\n")))


def begins_with_commands(head: bytes) -> bool:
    return bool(_COMMANDS.match(head))


def refuse_other_files(head: bytes, name: str) -> None:
    """A log whose very start is torn, zeroed or overwritten is still a log."""
    for pattern, how in _MANGLINGS:
        if re.match(pattern, head):
            raise Mangled(f"the file was mangled by a text-mode copy: {how}", path=name, offset=0)
    if _MANIFEST.match(head):
        raise BadArgument(
            "a manifest cannot be piped or compressed, since its parts lie beside it", path=name
        )
    is_torn = re.fullmatch(rb"(\*[\d\r\n$]*|#[^\n]*\n?)?\0*", head)
    if not (is_torn or has_preamble(head) or begins_with_commands(head) or RECORD_START.search(head)):
        error = not_an_rdb(head)
        error.cause = error.cause.replace("not an RDB file", "not a log").partition(", not REDIS")[0]
        error.path = name
        raise error


def archive_at(path: Path) -> Path | None:
    return described_directory(path, INDEX_NAME)


def log_in(directory: Path) -> Path:
    """Its manifest, or its single file."""
    if any(FILE_NAME.fullmatch(path.name) for path in directory.glob("*.base.rdb.lz4")):
        raise Damaged(f"this is an archive, but its {INDEX_NAME} is lost", path=str(directory), hint=BY_HAND)
    for pattern in ("*.manifest", "*/*.manifest"):
        if found := _only(directory, [p for p in directory.glob(pattern) if not p.name.startswith("temp-")]):
            return found
    for pattern in ("*", "*/*"):
        if parts := sorted(path for path in directory.glob(pattern) if PART_NAME.fullmatch(path.name)):
            manifests = {path.with_name(f"{path.name.rsplit('.', 3)[0]}.manifest") for path in parts}
            raise LostManifest(_only(directory, list(manifests)) or directory, parts)
    if found := _only(directory, [p for p in directory.glob("*.aof") if not p.name.startswith("temp-")]):
        return found
    dumps = sorted(directory.glob("*.rdb*"))
    advice = f"For a dump, name the file, such as {dumps[0]}." if dumps else None
    raise NoLog("this is a directory with no log in it, and no backup", path=str(directory), hint=advice)


def _only(directory: Path, found: list[Path]) -> Path | None:
    if len(found) > 1:
        hint = f"Name one of them: {', '.join(sorted(map(str, found))[:10])}"
        raise BadArgument(f"there are {len(found)} logs in it", path=str(directory), hint=hint)
    return found[0] if found else None


def manifest_naming(path: Path) -> Path | None:
    """The one beside the file that has it as a part."""
    for manifest in sorted(path.parent.glob("*.manifest")) if path.is_file() else ():
        with suppress(Damaged, OSError):
            if any(part.name == path.name for part in read_manifest(manifest).parts):
                return manifest
    return None


def files_of(path: Path) -> list[Path]:
    """What an output must keep clear of, if `path` is an input."""
    with suppress(Damaged, OSError):
        if directory := archive_at(path):
            return [directory]
        if is_manifest(path):
            return [path, *(path.with_name(part.name) for part in read_manifest(path).parts)]
    return [path]
