"""Runs the loops over every command that an AOF repair needs."""

cimport cython
from libc.stdint cimport uint64_t

from rdbkit.aof._scan cimport EXEC, MULTI, SELECT, Scanner, has_right_arity, key_place, word_data, word_size
from rdbkit.rdb.grammar._cursor cimport offset_of

cpdef enum Stop:
    END
    UNFIT  # A command would stop a server from loading, or an EXEC has no MULTI.
    NESTED_MULTI


@cython.final
cdef class CommandChecker:
    """Finds the offset `whole`, up to which the commands can be loaded on their own.

    `omitted` is the range of a seal that must be left out, because it covers bytes before the start.
    """

    cdef readonly uint64_t whole, db, last_record
    cdef readonly set databases
    cdef readonly object omitted

    def run(self, Scanner scanner not None, bint allows_lone_exec):
        cdef uint64_t origin = offset_of(scanner.cursor), known
        self.whole = self.last_record = origin
        self.db, self.databases = scanner.db, {scanner.db}
        scanner.is_shallow, scanner.unchecked_before = True, origin
        while offset_of(scanner.cursor) < scanner.end:
            known = scanner.seals + scanner.stamps
            scanner.read_record()
            self.last_record = scanner.start
            if scanner.in_annotation:
                if scanner.seals + scanner.stamps == known:  # Garbage can look like an unknown annotation.
                    continue
                if scanner.covered_end == scanner.start and scanner.covered_start < origin and scanner.seals:
                    self.omitted = range(scanner.start, offset_of(scanner.cursor))
            elif scanner.nested_multi is not None:
                return Stop.NESTED_MULTI
            elif scanner.misfit is not None or (scanner.lone_exec is not None and not allows_lone_exec):
                return Stop.UNFIT
            elif scanner.verb.role == SELECT:
                self.databases.add(scanner.db)
            if not scanner.in_transaction:
                self.whole, self.db = offset_of(scanner.cursor), scanner.db
        return Stop.END


def meets_exec_first(Scanner scanner not None, uint64_t most_commands):
    """Returns whether an EXEC comes before any MULTI or seal, or None if none of the three is found."""
    scanner.is_shallow = True
    while scanner.advance():
        if scanner.seals or scanner.verb.role == MULTI or scanner.commands > most_commands:
            return False
        if scanner.verb.role == EXEC:
            return True
    return False if scanner.seals else None


def seek_select(Scanner scanner not None):
    scanner.is_shallow = True
    while scanner.advance():
        if scanner.verb.role == SELECT and has_right_arity(scanner):
            return True
    return False


def note_databases(Scanner scanner not None, dict databases not None):
    """For each key in `databases`, adds to its set every database in which a command names the key."""
    cdef size_t number, place
    while scanner.advance():
        for number in range(<size_t>scanner.find_keys(False)):
            place = key_place(scanner, number)
            found = databases.get(word_data(scanner, place)[:word_size(scanner, place)])
            if found is not None:
                found.add(scanner.db)
