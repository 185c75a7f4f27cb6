"""Names the likely cause when a file is not a readable RDB."""

import re

from rdbkit.errors import Damaged, Error, Mangled, Truncated, Unsupported, WrongFormat
from rdbkit.kernels.crc64 import crc64
from rdbkit.rdb.dialects import DIALECTS, DRAGONFLY, HEADER_BYTES, PAYLOAD_ENDING_BYTES, Dialect

_MAGIC = rb"(?:REDIS\d{4}|VALKEY\d{3})"
_EXTRACT = "Extract the dump from it first."
_REPAIR = "If it is a dump that has lost its start, `rdbtool repair` recovers the keys that remain."
_RESTORE = "It holds one value, without its key. `redis-cli -x RESTORE KEY 0 < FILE` loads it."
_DECRYPT = "Decrypt it first; the result can be piped in with `-`."
_FAILED_DOWNLOAD = "The download probably failed and saved an error message. Fetch the dump again."

# Each row has a pattern for the start of the file, what the file looks like, and what to do.
_LOOKALIKES: tuple[tuple[bytes, str, str | None], ...] = (
    (rb"(?is)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|h1|title)", "an HTML page", _FAILED_DOWNLOAD),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|error)", "an XML document", _FAILED_DOWNLOAD),
    (rb"(#[^\n]*\n)*\*\d+\r?\n\$\d", "an append-only file (AOF) or other RESP commands", None),
    (rb"(#[^\n]*\n)*file \S.* seq \d", "an AOF manifest", "The snapshot is the base file that it names."),
    (rb"-[A-Z]{3,} ", "an error reply from a server", "Read it: it says why there is no dump."),
    (
        rb"(\+FULLRESYNC [^\n]*\n)?\n*\$(\d+|EOF:.{40})\r\n" + _MAGIC,
        "a raw replication transfer",
        "Remove what comes before REDIS or VALKEY.",
    ),
    (rb"version https://git-lfs", "a Git LFS pointer", "Run `git lfs pull`."),
    (rb"UkVESVM|VkFMS0VZ", "a dump in Base64", "Decode it first, with `base64 -d`."),
    (rb"PK\x03\x04", "a ZIP archive", _EXTRACT),
    (rb"7z\xbc\xaf", "a 7-Zip archive", _EXTRACT),
    (rb"(?s).{257}ustar", "a tar archive", _EXTRACT),
    (rb"Salted__|age-encryption\.org|-----BEGIN (PGP|AGE)", "encrypted data", _DECRYPT),
    (rb"RDBKIT-DIFF", "a differential backup", "`rdbtool` reads it if its full backup lies beside it."),
    (rb"SQLite format 3", "an SQLite database", None),
    (rb"\x7fELF", "a program or a core dump", None),
    (rb"(\xef\xbb\xbf)?\s*\[\s*[\"{\[\]]", "a JSON array", "For JSON Lines, pass it through `jq -c '.[]'`."),
    (rb"(\xef\xbb\xbf)?\s*{", "JSON", None),
    (rb"\xff\xfe{\x00|\xfe\xff\x00{|{\x00\"\x00", "JSON saved as UTF-16", "Save it as UTF-8."),
    (rb"(\xef\xbb\xbf)?db,key,type,", "a CSV dump, which has no values", "Only JSON Lines can be read back."),
    (
        rb"(?s)[\t\n\r -~]{1,400}?" + _MAGIC + rb"\xfa",
        "a dump with text in front of it",
        "A message went to the same place as the dump. Remove what comes before REDIS or VALKEY.",
    ),
    (rb"[\t\n\r -~]+\Z", "plain text", None),
)

# Every dump since Redis 3.2 starts with aux fields (0xFA), one of whose names is ten (LF) bytes long.
_MANGLINGS = (
    (rb"(\xff\xfe|\xfe\xff\x00)?(R\x00E\x00D\x00I|V\x00A\x00L\x00K)", "it was saved as UTF-16 text"),
    (rb"\xef\xbb\xbf" + _MAGIC, "it was saved as UTF-8 text, with a byte order mark"),
    (_MAGIC + rb"(\xef\xbf\xbd|\xc3[\xba\xbe])", "its bytes were converted to UTF-8"),
    (_MAGIC + rb"[?z]?[\t\n](redis|valkey)-ver", "it lost every byte that is not ASCII"),
    (rb"(?s).{9,80}?\xfa\r+\n(redis-bits|valkey-ver)", "each LF byte became CR LF"),
    (rb"(?s).{9,80}?\xfa\r(redis-bits|valkey-ver)", "each LF byte became CR"),
)
_OPENING_BYTES = 512
_ENOUGH_LINE_FEEDS = 8
_ENOUGH_EXPECTED_PAIRS = 12
_TELLING_ZEROS = 16


def parse_header(head: bytes, tail: bytes = b"") -> tuple[Dialect, int]:
    """`head` is the start of the file, or all of a short file. The version may be newer than we know."""
    for dialect in DIALECTS:
        digits = head[len(dialect.magic) : HEADER_BYTES]
        if head.startswith(dialect.magic) and len(head) >= HEADER_BYTES and digits.isdigit():
            if (version := int(digits)) < dialect.versions.start:
                raise Damaged(f"the header is damaged: {dialect.name} has no RDB version {version}", offset=0)
            return DRAGONFLY if is_dragonfly(head) else dialect, version
    raise not_an_rdb(head, tail)


def is_dragonfly(head: bytes) -> bool:
    """Looks for Dragonfly's version among the first aux fields, which all have short strings."""
    at = HEADER_BYTES
    while head.startswith(b"REDIS0009") and head.startswith(b"\xfa", at) and at < _OPENING_BYTES:
        if head.startswith(b"\xfa\x06df-ver", at):
            return True
        at += 1
        for _ in range(2):
            first = int.from_bytes(head[at : at + 1])
            at += 1 + {0xC0: 1, 0xC1: 2, 0xC2: 4}.get(first, first)
    return False


def explain(error: Damaged, head: bytes, tail: bytes) -> Damaged:
    """Returns a clearer error if the file's two ends explain `error`. `tail` is empty when not known."""
    zeros = len(tail) - len(tail.rstrip(b"\0"))
    if how := _mangling(head):
        better: Damaged = _mangled(how)
    elif zeros >= _TELLING_ZEROS and "zero bytes" in error.cause:
        better = Truncated(f"{error.cause}, and the file ends in zeros: its end was never written")
    elif isinstance(error, Truncated) and tail[-9:-8] == b"\xff" and "claims" in error.cause:
        better = Damaged(f"{error.cause}; the file has its end, so that length is damaged")
    elif isinstance(error, Truncated):
        better = Truncated(f"the file is cut short: {error.cause}")
    elif _lost_carriage_returns(head):
        better = type(error)(
            f"{error.cause}; it has no CR LF pair, as if a text-mode copy had made each one LF",
            hint=Mangled.hint,
        )
    else:
        return error
    better.offset, better.key = error.offset, error.key
    return better


def not_an_rdb(head: bytes, tail: bytes = b"") -> Error:
    if not head:
        return Truncated("the file is empty", offset=0)
    if not head.strip(b"\0"):
        return Damaged(
            f"the file is all zeros for its first {len(head):,} bytes, with no RDB header",
            offset=0,
            hint=f"The data may never have reached the disk, so look for another copy. {_REPAIR}",
        )
    if re.fullmatch(rb"R(E(D(I(S\d{0,3})?)?)?)?|V(A(L(K(E(Y\d{0,2})?)?)?)?)?", head):
        return Truncated("the file is cut short, inside its header", offset=len(head))
    if re.match(rb"(?s)VCS.{0,7}\Z", head):
        return Truncated("the file is cut short, inside its header", offset=len(head))
    if re.match(rb"VCS[\x01-\x08]", head):
        return Unsupported(
            f"this is Valkey's whole-file compression, in the unknown form {head[3:7].hex(' ')}",
            offset=0,
            hint="Upgrade rdbkit, or have the server save without it.",
        )
    if how := _mangling(head, patterns_only=True):
        return _mangled(how)
    if re.match(rb"(?s).{9}\xfa(\x09redis|\x0avalkey)-ver|REDIS.{4}[\xfa\xfe]", head):
        return Damaged("the header is damaged, though what follows it looks like an RDB", offset=0)
    if _is_payload(head, tail):
        return WrongFormat("not an RDB file: it looks like a saved DUMP payload", offset=0, hint=_RESTORE)
    for pattern, looks_like, hint in _LOOKALIKES:
        if re.match(pattern, head[:4096]):
            return WrongFormat(f"not an RDB file: it looks like {looks_like}", offset=0, hint=hint)
    cause = f"not an RDB file: it begins with the bytes {head[:8].hex(' ')}, not REDIS or VALKEY"
    if tail[-9:-8] == b"\xff":
        return WrongFormat(f"{cause}, but it ends as a dump does", offset=0, hint=_REPAIR)
    return WrongFormat(cause, offset=0, hint=f"{WrongFormat.hint} {_REPAIR}")


def _is_payload(head: bytes, tail: bytes) -> bool:
    """A payload that redis-cli printed ends in a line break. A long payload is judged by its two ends."""
    for ending in (b"", b"\n"):
        if len(head) > PAYLOAD_ENDING_BYTES and not crc64(head.removesuffix(ending), 0):
            return True
        footer = tail.removesuffix(ending)[-PAYLOAD_ENDING_BYTES:]
        version = int.from_bytes(footer[:2], "little")
        if not head.endswith(tail) and any(
            version in each.versions and each.encoding_table(version)[head[0]] for each in DIALECTS
        ):
            return True
    return False


def _mangled(how: str) -> Mangled:
    return Mangled(f"the file was mangled by a text-mode copy: {how}", offset=0)


def _mangling(head: bytes, *, patterns_only: bool = False) -> str | None:
    for pattern, how in _MANGLINGS:
        if re.match(pattern, head):
            return how
    # An older file has no LF in a known place, so all of them are counted.
    has_aux = head[HEADER_BYTES : HEADER_BYTES + 1] == b"\xfa"
    if not (patterns_only or has_aux) and _ENOUGH_LINE_FEEDS <= head.count(b"\n") == head.count(b"\r\n"):
        return "each LF byte became CR LF"
    return None


def _lost_carriage_returns(head: bytes) -> bool:
    expected_pairs = head.count(b"\r") * head.count(b"\n") / max(len(head), 1)
    return expected_pairs >= _ENOUGH_EXPECTED_PAIRS and b"\r\n" not in head
