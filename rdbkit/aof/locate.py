"""Tells the files of a log from others: single files, manifests and their parts, and archives."""

import re
from contextlib import suppress
from pathlib import Path

from rdbkit.aof.archive.index import INDEX_NAME
from rdbkit.aof.manifest import read_manifest
from rdbkit.aof.seals import LINE
from rdbkit.errors import BadArgument, Damaged, Mangled, WrongFormat
from rdbkit.io.metadata_files import described_directory
from rdbkit.rdb.read.diagnosis import not_an_rdb

USUAL_DIRECTORY = "appendonlydir"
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
    """A directory holds neither a log nor a dump."""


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


def is_tar(head: bytes) -> bool:
    """A dump or a log is never taken for one, whatever its values hold."""
    has_magic = head.startswith((b"ustar\x0000", b"ustar  \x00"), _TAR_MAGIC_AT)
    return has_magic and not head.startswith((b"REDIS0", b"VALKEY0", b"*", b"#"))


def is_emptied_base(name: str, size: int) -> bool:
    """Servers load it as no keys, but never write it so."""
    return not size and name.endswith(".base.rdb")


def may_be_log(head: bytes, tail: bytes) -> bool:
    """Of a single file that could also be a dump."""
    is_flagged = re.search(rb"\xfa(\x0caof-preamble|\x08aof-base)\xc0\x01", head[:1024])
    return begins_with_commands(head) or (has_preamble(head) and bool(is_flagged or tail.endswith(b"\r\n")))


def begins_with_commands(head: bytes) -> bool:
    return bool(_COMMANDS.match(head))


def refuse_other_files(head: bytes, name: str, tail: bytes = b"") -> None:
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
        error = not_an_rdb(head, tail)
        error.cause = error.cause.replace("not an RDB file", "not a log").partition(", not REDIS")[0]
        error.path = name
        raise error


def archive_at(path: Path) -> Path | None:
    return described_directory(path, INDEX_NAME)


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
