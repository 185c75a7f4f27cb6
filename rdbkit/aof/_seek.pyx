"""Moves a scanner to a time, a command or an annotation, and finds the start of a command's transaction."""

from libc.stdint cimport int64_t, uint64_t

from rdbkit.aof._scan cimport DATA, UNTIMED, Scanner
from rdbkit.rdb.grammar._cursor cimport offset_of


def seek_time(Scanner scanner not None, int64_t limit_ms, bint follows_untimed):
    """Returns the offset of the first command after `limit_ms`, or None if there is no such command.

    The second result says whether the command before that offset has no time.
    """
    cdef uint64_t unit = scanner.committed
    scanner.is_shallow = True
    while True:
        if not scanner.in_transaction:
            unit = scanner.committed
        if not scanner.advance():
            return None, follows_untimed
        if scanner.time_ms > limit_ms:
            return unit, follows_untimed
        if scanner.verb.role == DATA:
            follows_untimed = scanner.time_ms == UNTIMED


def seek_offset(Scanner scanner not None, uint64_t offset):
    """Moves to the command at or after `offset`. Returns its start, or the start of its transaction."""
    scanner.is_shallow = True
    while scanner.advance():
        if offset_of(scanner.cursor) > offset:
            return scanner.unit
    return None


def seek_commit(Scanner scanner not None):
    while scanner.in_transaction and scanner.advance():
        pass
    return scanner.committed


def seek_annotation(Scanner scanner not None):
    """Reads past the next annotation, and returns whether there was one."""
    scanner.is_shallow = True
    while offset_of(scanner.cursor) < scanner.end:
        scanner.read_record()
        if scanner.in_annotation:
            return True
    return False


def seek_seal(Scanner scanner not None):
    """Reads past the next seal. Returns the start of the bytes that it covers and its time, or None."""
    cdef uint64_t known = scanner.seals
    while seek_annotation(scanner):
        if scanner.seals > known:
            return scanner.covered_start, scanner.sealed_ms
    return None


def offsets_of(Scanner scanner not None, bytes name not None):
    """Yields the transaction's offset and the command's offset for each command that has this name."""
    scanner.is_shallow = True
    while scanner.advance():
        if scanner.verb.memo is None:
            scanner.verb.memo = name in scanner.verb.names()
        if scanner.verb.memo is True:
            yield scanner.unit, scanner.start
