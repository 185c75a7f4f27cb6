"""Filters commands, and writes each as a line of text or of JSON, or in RESP."""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint64_t

from rdbkit.aof._scan cimport DATA, SELECT, UNTIMED, Scanner, Verb, key_place, word_data, word_size
from rdbkit.jsonl._strings cimport put_string
from rdbkit.kernels._buffer cimport (
    Sink, drain_if_full, put, put_byte, put_literal, put_signed, put_unsigned, room
)
from rdbkit.kernels._filter cimport KeyFilter
from rdbkit.protocol._resp cimport put_header
from rdbkit.text._escapes cimport escape_piece, room_for_piece

import json

from rdbkit.protocol.reach import REACHES, SWEEPS, TRANSFERS, named_databases
from rdbkit.text import printable
from rdbtool.common.units import iso_text

cdef enum:
    LISTED_SWEEPS = 10

cdef frozenset CROSSINGS = SWEEPS | TRANSFERS


cdef inline object usual_name(Verb verb):
    return None if verb.signature is None else verb.signature.name


cdef int put_quoted(Sink out, const uint8_t* data, size_t size) except -1:
    """Writes the bytes escaped and in double quotes, and holds little of them at a time."""
    cdef size_t done = 0
    cdef uint8_t* at
    put_byte(out, b'"')
    while done < size:
        if done:
            drain_if_full(out)
        at = room(out, room_for_piece(size - done))
        done += escape_piece(&at, data + done, size - done, True)
        out.size = at - out.data
    return put_byte(out, b'"')


@cython.final
cdef class Printer:
    """`sweeps` lists the first commands on whole databases that a key filter left out."""

    cdef Sink out
    cdef KeyFilter keys
    cdef frozenset names, dbs
    cdef int64_t since_ms, until_ms, shown_ms, shown_db
    cdef bint is_json, is_resp, has_keys, has_times, is_filtered
    cdef bytes file, time
    cdef readonly uint64_t printed, untimed
    cdef readonly list sweeps
    cdef readonly bint is_past_until

    def __init__(self, Sink out not None, form, KeyFilter keys not None, names, dbs, since_ms, until_ms):
        self.out, self.is_json, self.is_resp = out, form == "jsonl", form == "resp"
        self.keys, self.has_keys, self.names, self.dbs = keys, bool(keys), frozenset(names), frozenset(dbs)
        self.since_ms, self.until_ms = since_ms or 0, INT64_MAX if until_ms is None else until_ms
        self.has_times = since_ms is not None or until_ms is not None
        self.is_filtered = self.has_keys or self.has_times or self.names or self.dbs
        self.shown_ms, self.time, self.sweeps = UNTIMED, b"-", []
        self.shown_db = -1 if self.is_filtered else 0

    def print_all(self, Scanner scanner not None, name):
        name = printable(name)
        self.file = (json.dumps(name)[1:-1] if self.is_json else name).encode()
        while scanner.advance():
            if self.is_filtered and not self.admits(scanner):
                continue
            self.printed += 1
            if self.is_resp:
                self.put_resp(scanner)
            elif self.is_json:
                self.put_json(scanner)
            else:
                self.put_text(scanner)
            drain_if_full(self.out)
        self.out.drain()

    def admitted(self, Scanner scanner not None, name):
        """Prints nothing, and yields the scanner at each command that passes the filters."""
        self.file = printable(name).encode()
        while scanner.advance():
            if not self.is_filtered or self.admits(scanner):
                yield scanner

    cdef inline bint admits(self, Scanner scanner) except -1:
        cdef Verb verb = scanner.verb
        cdef size_t count, number, place
        if verb.memo is None:
            # Half of a transaction would leave a server that is sent these commands waiting.
            is_framing = self.is_resp and verb.role != DATA
            verb.memo = not is_framing and (not self.names or not self.names.isdisjoint(verb.names()))
        if self.has_times and not self.is_in_time(scanner):
            return False
        if verb.memo is False:
            return False
        count = scanner.find_keys(False) if self.has_keys else 0
        if not count and self.keys.narrows:
            if verb.writes and len(self.sweeps) < LISTED_SWEEPS and usual_name(verb) in SWEEPS:
                self.sweeps.append(f"{printable(verb.name)} at {self.file.decode()}:{scanner.start}")
            return False
        if self.dbs and scanner.db not in self.dbs and not self.reaches_across(scanner):
            return False
        for number in range(count):
            place = key_place(scanner, number)
            if self.keys.admits(0, 0, word_data(scanner, place), word_size(scanner, place)):
                return True
        return not count

    cdef bint reaches_across(self, Scanner scanner) except -1:
        """Returns whether the command changes a chosen database from another database.

        RESP output leaves such a command out, since it would change other databases too.
        """
        name = usual_name(scanner.verb)
        if name not in CROSSINGS or self.is_resp:
            return False
        databases = named_databases(name, scanner.argv())
        return REACHES[name].in_every_database or not self.dbs.isdisjoint(databases)

    cdef inline bint is_in_time(self, Scanner scanner) noexcept:
        if scanner.time_ms == UNTIMED:
            self.untimed += 1
            return False
        self.is_past_until = scanner.time_ms > self.until_ms
        cdef int64_t latest_ms = scanner.time_ms if scanner.time_is_exact else scanner.time_ms + 999
        return not self.is_past_until and latest_ms >= self.since_ms

    cdef int put_text(self, Scanner scanner) except -1:
        cdef Sink out = self.out
        cdef size_t at
        if scanner.time_ms != self.shown_ms:
            self.shown_ms = scanner.time_ms
            self.time = b"-" if self.shown_ms == UNTIMED else iso_text(self.shown_ms).encode()
        self.put_position(scanner)
        put_byte(out, b" ")
        put(out, <char*>self.time, len(self.time))
        put_literal(out, " db")
        put_unsigned(out, scanner.db)
        for at in range(scanner.count):
            drain_if_long(out)
            put_byte(out, b" ")
            put_word(out, word_data(scanner, at), word_size(scanner, at))
        return put_byte(out, b"\n")

    cdef int put_json(self, Scanner scanner) except -1:
        cdef Sink out = self.out
        cdef size_t at
        put_literal(out, '{"position":"')
        self.put_position(scanner)
        put_literal(out, '","db":')
        put_unsigned(out, scanner.db)
        put_literal(out, ',"time_ms":')
        put_literal(out, "null") if scanner.time_ms == UNTIMED else put_signed(out, scanner.time_ms)
        put_literal(out, ',"argv":')
        for at in range(scanner.count):
            drain_if_long(out)
            put_byte(out, c"," if at else c"[")
            put_string(out, word_data(scanner, at), word_size(scanner, at))
        return put_literal(out, "]}\n")

    cdef int put_position(self, Scanner scanner) except -1:
        put(self.out, <char*>self.file, len(self.file))
        put_byte(self.out, b":")
        return put_unsigned(self.out, scanner.start)

    cdef int put_resp(self, Scanner scanner) except -1:
        cdef size_t at
        if <int64_t>scanner.db != self.shown_db and scanner.verb.role != SELECT:
            number = b"%d" % scanner.db
            self.out.write(b"*2\r\n$6\r\nSELECT\r\n$%d\r\n%b\r\n" % (len(number), number))
        self.shown_db = scanner.db
        put_header(self.out, b"*", scanner.count)
        for at in range(scanner.count):
            put_header(self.out, b"$", word_size(scanner, at))
            self.out.stream(word_data(scanner, at), word_size(scanner, at))
            put_literal(self.out, "\r\n")
        return 0


cdef inline int drain_if_long(Sink out) except -1:
    """Output normally stops between lines, but a line of very many words is not held whole."""
    return out.drain() if out.size >= 2 * out.threshold else 0


cdef int put_word(Sink out, const uint8_t* data, size_t size) except -1:
    """Quotes the word where needed, so that redis-cli would read it back."""
    cdef size_t at
    for at in range(size):
        if not 33 <= data[at] <= 126 or data[at] in b"\"'\\":
            return put_quoted(out, data, size)
    return out.stream(data, size) if size else put_literal(out, '""')
