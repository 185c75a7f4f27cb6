"""Reads a whole RDB and checks its structure, either strictly or as its own server would."""

from typing import NamedTuple

from rdbkit.errors import BadChecksum, Damaged
from rdbkit.rdb.dialects import DRAGONFLY, TooNew, Unreadable
from rdbkit.rdb.grammar._visitor import Trait
from rdbkit.rdb.read._checks import Checker
from rdbkit.rdb.read.facts import Facts, faults_in
from rdbkit.rdb.read.reader import Reader
from rdbkit.text import quoted

LISTED_FAULTS = 20


def check_structure(reader: Reader, checker: Checker | None = None) -> int:
    """Returns the number of keys, or raises Damaged."""
    checker = checker or Checker()
    facts = reader.visit(checker)
    for trait, cause in _faults_of(facts).items():
        if trait in facts.traits:
            key, offset = facts.traits[trait]
            raise Damaged(cause, path=reader.source.name, offset=offset, key=key)
    return checker.key_count


def _faults_of(facts: Facts) -> dict[Trait, str]:
    """The limits of Redis do not bind a temporary RDB, or KeyDB's TTLs."""
    return faults_in(None if facts.rendering or facts.keys_with_keydb_ttls else facts.dialect)


class CheckResult(NamedTuple):
    # This is None if the records are too new to be read, so that only the checksum was checked.
    keys: int | None
    faults: list[str]


def check_for_keeping(reader: Reader, checker: Checker | None = None) -> CheckResult:
    """Accepts whatever the server that wrote the file would load. `checker` must allow flaws."""
    checker, facts = checker or Checker(allows_flaws=True), reader.facts
    try:
        reader.visit(checker)
    except TooNew as error:
        if facts.rendering is not None:  # The rest of such a source cannot be had without reading it.
            raise
        if reader.rest_has_right_checksum():
            return CheckResult(None, [])
        has_none = facts.dialect is DRAGONFLY or reader.source.tail().endswith(b"\xff" + bytes(8))
        if has_none and (facts.has_frame_checksum or isinstance(error, Unreadable)):
            facts.size = reader.source.position
            unchecked = (
                f"it has no checksum, so nothing after offset {error.offset} was checked: {error.cause}"
            )
            return CheckResult(None, [] if facts.has_frame_checksum else [unchecked])
        # The file has no checksum, or commands follow it.
        if reader.source.tail().endswith((bytes(8), b"\r\n")):
            raise
        cause = "the file is cut short, or its checksum is wrong"
        raise BadChecksum(f"{cause}; and {error.cause}", path=reader.source.name) from None
    except Damaged as error:
        # No server of these versions was at hand. If the bytes are as it wrote them, the error may be ours.
        is_untried = facts.version >= facts.dialect.exact_from and not facts.size
        if not is_untried or isinstance(error, BadChecksum) or not reader.rest_has_right_checksum():
            raise
        return CheckResult(None, [f"the records from offset {error.offset} on were not read: {error.cause}"])
    faults = [(key, offset, "the value is malformed") for key, offset in checker.flawed[:LISTED_FAULTS]]
    for trait, cause in _faults_of(facts).items():
        if trait in facts.traits:
            key, offset = facts.traits[trait]
            if trait is not Trait.WRONG_STREAM_LENGTH or facts.own_target.checks_stream_lengths:
                raise Damaged(cause, path=reader.source.name, offset=offset, key=key)
            faults.append((key, offset, cause))
    return CheckResult(
        checker.key_count, [f"key {quoted(key)} at offset {at}: {cause}" for key, at, cause in faults]
    )
