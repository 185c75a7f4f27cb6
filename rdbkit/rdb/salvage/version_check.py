"""Tells a dump of a newer RDB version from an ordinary one whose version digits are damaged."""

import re
from contextlib import suppress
from itertools import pairwise

from rdbkit.damage.ranges import Spliced, read_range
from rdbkit.errors import Error
from rdbkit.rdb.dialects import TooNew, Unreadable
from rdbkit.rdb.grammar._walk import Opcode
from rdbkit.rdb.read.diagnosis import parse_header
from rdbkit.rdb.read.reader import Reader, is_likely_real
from rdbkit.rdb.salvage.record_runs import Survey
from rdbkit.rdb.targets import TARGETS, nearest_target

_FAR_OFF = re.compile(rb"REDIS(?!00[0-2])\d{4}|VALKEY[1-9]\d\d")
_SECTOR_BYTES = 512


def claims_newer_version(source: Spliced) -> bool:
    with suppress(Error):
        dialect, version = parse_header(source.head)
        return version not in dialect.versions
    return False


def is_far_off(source: Spliced) -> bool:
    """Returns whether the version is so high that no release will reach it for years."""
    return bool(_FAR_OFF.match(source.head))


def names_a_known_server(source: Spliced) -> bool:
    facts = Reader(source.reopened()).opening_facts()
    newest = max(each.release for each in TARGETS.values() if each.family == facts.family)
    found = re.match(r"(\d{1,3})\.(\d{1,3})", facts.server_version or "")
    return found is not None and (int(found[1]), int(found[2])) <= newest


def is_version_belied(source: Spliced) -> bool:
    """One flipped bit turns version 12 into 16, which the server that the file names never wrote."""
    with suppress(Error):
        facts = Reader(source.reopened()).opening_facts()
        server = nearest_target(facts.family, facts.server_version or "")
        return server is not None and server.version < facts.dialect.exact_from <= facts.version
    return False


def may_have_unknown_records(survey: Survey) -> bool:
    """Garbage also begins with an unknown byte, but it has no key name and fills a sector or more."""
    source, opcodes = survey.probe.source, survey.probe.dialect.opcode_table(survey.probe.version)
    for piece, following in pairwise([*survey.pieces, None]):
        assert piece is not None
        if piece.error is not None and (at := piece.error.offset) is not None:
            kind, length, *rest = read_range(source, at, at + 66).ljust(2, b"\0")
            has_name = 0 < length <= len(rest) and bytes(rest[:length]).decode("latin-1").isprintable()
            is_brief = (following.start if following else source.size) - at < _SECTOR_BYTES
            if opcodes[kind] is Opcode.UNKNOWN and (has_name or is_brief):
                return True
    return not survey.pieces


def refuse_unreadable_records(survey: Survey) -> None:
    """A salvage would drop such a key as if it were damage."""
    for piece in survey.own_pieces:
        if isinstance(error := piece.error, Unreadable) and is_likely_real(error):
            error.path = survey.probe.source.name
            raise error


def too_new_to_salvage(source: Spliced) -> TooNew:
    dialect, version = parse_header(source.head)
    error = dialect.too_new(version, "it has no correct checksum, so it cannot be repaired", None)
    error.path = source.name
    error.hint = "A salvage could take its new records for damage. Look for a sound copy, or upgrade rdbkit."
    return error
