"""Prefetches the keys of the next commands into the CPU cache. This only affects speed.

Finding a key misses the cache three times in a row. For many keys at once, those waits overlap.
"""

from libc.stdint cimport uint32_t
from libc.string cimport memchr

from rdbkit.kernels._fingerprints cimport prefetch
from rdbkit.kernels._span cimport Span, left_in
from rdbkit.protocol._headers cimport take_header
from server.core.algorithms._blocks cimport Text
from server.core.algorithms._cell cimport Cell, object_in
from server.core.algorithms._table cimport Slot, TimedSlot, TimedTable, due_at, hash_of, slot_at


cdef enum:
    LOOKAHEAD = 32
    LIGHTEST_OBJECT = 10  # A lighter key has its value in its cell, so nothing need wait for that cell.
    SHORTEST_COMMAND = 20  # No command with a key is shorter.


cdef inline size_t look_ahead(TimedTable keys, Span unread, size_t foreseen) noexcept:
    """Call it before each command. `foreseen` is what the previous call returned, or 0."""
    return foreseen - 1 if foreseen > 1 else prefetch_keys(keys, unread)


cdef inline size_t prefetch_keys(TimedTable keys, Span unread) noexcept:
    """Returns how many commands it covered. It assumes that the second word of each is a key."""
    cdef uint32_t hashes[LOOKAHEAD]
    cdef uint32_t links[LOOKAHEAD]
    cdef Cell* cells[LOOKAHEAD]
    cdef size_t count = 0, found = 0, index
    cdef Span key = unread
    cdef Slot* slot
    while count < LOOKAHEAD and take_key(&unread, &key):
        if not count and left_in(&unread) < SHORTEST_COMMAND:
            return 1
        hashes[count] = hash_of(Text(key.at, left_in(&key)))
        prefetch(keys.bucket(hashes[count]))
        count += 1
    for index in range(count):
        links[index] = keys.bucket(hashes[index])[0]
        prefetch_slot(keys, links[index])
    for _ in range(3):  # Few chains are longer than this.
        for index in range(count):
            if not links[index]:
                continue
            slot = slot_at(keys, links[index] - 1)
            links[index] = 0 if slot.hash == hashes[index] else slot.next
            prefetch_slot(keys, links[index])
            if slot.hash == hashes[index]:
                cells[found] = slot.cell
                found += (<TimedSlot*>slot).weight >= LIGHTEST_OBJECT
                prefetch(slot.cell)
                prefetch(<char*>slot.cell + 47)  # Most cells end here.
                if (<TimedSlot*>slot).rank:
                    prefetch(due_at(keys, (<TimedSlot*>slot).rank - 1))
    for index in range(found):
        if object_in(cells[index]) != NULL:
            prefetch(object_in(cells[index]))
            prefetch(<char*>object_in(cells[index]) + 47)
    return count


cdef inline void prefetch_slot(TimedTable keys, uint32_t link) noexcept:
    if link:
        prefetch(slot_at(keys, link - 1))
        prefetch(<char*>slot_at(keys, link - 1) + keys.slots.width - 1)


cdef inline bint take_key(Span* unread, Span* key) noexcept:
    """Skips any AOF annotations and one whole command."""
    cdef size_t count, position, size
    cdef const unsigned char* ending
    while left_in(unread) and unread.at[0] == b"#":
        ending = <const unsigned char*>memchr(unread.at, b"\n", min(left_in(unread), <size_t>64))
        if ending == NULL:
            return False
        unread.at = ending + 1
    if not take_header(unread, b"*", &count) or not 0 < count <= 64:
        return False
    for position in range(count):
        if not take_header(unread, b"$", &size) or size + 2 > left_in(unread):
            return False
        if position <= 1:
            key[0] = Span(unread.at, unread.at + size)
        unread.at += size + 2
    return True
