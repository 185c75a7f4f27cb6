"""Finds which names depend on each other, and sends each command to the share of its names."""

cimport cython
from libc.stdint cimport UINT64_MAX, uint32_t

from rdbkit.aof._scan cimport (
    HAS_DB,
    HAS_TIME,
    HAS_UNIT,
    IN_TRANSACTION,
    LABEL_BITS,
    TIME_IS_EXACT,
    UNTIMED,
    has_right_arity,
    key_place,
    word_data,
    word_size,
)
from rdbkit.kernels._buffer cimport drain_if_full, put, put_little, room
from rdbkit.protocol._resp cimport put_header
from rdbtool.logs.replay._names cimport (
    COMMON, FOREIGN, PATTERNED, TIED, TOUCHED, WHOLLY_NEEDED, Node, node_at
)

cdef enum:
    USES_AT_ONCE = 1 << 16
    MANY_DATABASES = 1 << 16


cdef struct Use:  # A command that lists several names has one of these for each.
    uint64_t number
    uint32_t node
    uint32_t is_written


@cython.final
cdef class Route:
    """Says where the commands of one verb go. `watch` is called with the scanner for each that is sent.

    BY_EACH_KEY is for a command that does the same if it is split by key. BY_EVERY_WORD is for one whose keys
    are not known. A command that `ties` makes its keys depend on each other from then on. `ties_in`
    returns the keys that a command's payload ties together.
    """

    def __init__(
        self, Way way, *, is_foreign=False, ties=False, renames=False, sorts=False, watch=None, ties_in=None
    ):
        self.way, self.is_foreign, self.watch, self.ties_in = way, is_foreign, watch, ties_in
        self.ties, self.renames, self.sorts = ties, renames, sorts


@cython.final
cdef class Router:
    """Call `tie` and `link_all` for whatever links names, then `finish_links`, and then `send_all`.

    The last `foreign_count` sinks are for a real server. If there are none, `refuse` is called for each
    needed command that only a server can run. With a selection, a command is sent only if a chosen key
    depends on it. With `is_whole`, everything goes to the first sink.
    """

    def __init__(
        self,
        Groups groups not None,
        route_of,
        refuse,
        list sinks not None,
        size_t foreign_count,
        size_t set_bytes,
        KeyFilter selection not None,
        *,
        crosses_databases,
        touches_all,
        is_whole,
    ):
        self.groups, self.route_of, self.refuse, self.sinks = groups, route_of, refuse, sinks
        self.own_count, self.foreign_count = len(sinks) - foreign_count, foreign_count
        self.selection = selection if selection and not is_whole else None
        self.crosses_databases, self.is_whole = crosses_databases, is_whole
        self.touches_all = touches_all or is_whole
        self.touched = NameSet(0 if self.touches_all else set_bytes)
        self.foreign = NameSet(set_bytes if foreign_count else 0)
        self.mentions, self.lanes, self.history = Buffer(), Buffer(), Spool()
        if groups.patterns:
            # Chosen keys can be among them. The node must be added before a pointer to it is taken.
            number = groups.add(PATTERNED)
            node_at(groups, number).needed_before = UINT64_MAX

    @property
    def common_share(self):
        return self.share_of(COMMON)

    cdef inline Route route(self, Scanner scanner):
        if scanner.verb.memo is None:
            scanner.verb.memo = self.route_of(scanner.verb)
        return <Route?>scanner.verb.memo

    cdef size_t gather(self, Scanner scanner, Route route) except? 0:
        """Fills `mentions` with the command's names, and returns their count."""
        cdef bint is_blind = route.way == BY_EVERY_WORD
        cdef size_t count = scanner.count - 1 if is_blind else scanner.find_keys(False), at, other
        cdef Mention* mentions = <Mention*>room(self.mentions, (count + 1) * sizeof(Mention))
        for at in range(count):
            other = at + 1 if is_blind else key_place(scanner, at)
            mentions[at].name = self.groups.name_of(word_data(scanner, other), word_size(scanner, other))
            mentions[at].place, mentions[at].is_written = other, is_blind or scanner.verb.has_fixed_keys
        if self.selection is not None and not (is_blind or scanner.verb.has_fixed_keys):
            at = 0
            for other in range(<size_t>scanner.find_keys(True)):  # These are among the keys, in their order.
                while at < count and mentions[at].place != key_place(scanner, other):
                    at += 1
                mentions[at].is_written = True
        if route.sorts and count and self.groups.patterns:
            mentions[count] = Mention(PATTERNED, 0, False)
            count += 1
        return count

    cdef bint is_chosen(self, Scanner scanner, Mention* mention) except -1:
        if not (self.crosses_databases or self.selection.admits_db(scanner.db)):
            return False
        cdef size_t place = mention.place
        return self.selection.admits_name(word_data(scanner, place), word_size(scanner, place))

    cdef bint is_needed(self, Scanner scanner, Mention* mention) except -1:
        if self.selection is None:
            return True
        cdef Node* node = self.groups.find(mention.name)
        if node != NULL and self.groups.root(node).marks & WHOLLY_NEEDED:
            return True
        return mention.is_written and (
            (node != NULL and self.number < node.needed_before) or self.is_chosen(scanner, mention)
        )

    def tie(self, uint64_t db, keys):
        """Links keys whose values name each other."""
        cdef bytes key
        cdef Py_ssize_t first = -1, number
        for key in keys:
            number = self.groups.add(self.groups.name_of(key, len(key)))
            first = number if first < 0 else first
            self.groups.join(first, number)
            node_at(self.groups, number).marks |= TIED
            if self.selection is not None and self.selection.admits_name(key, len(key)):
                if self.crosses_databases or self.selection.admits_db(db):
                    node_at(self.groups, number).needed_before = UINT64_MAX

    def watch(self, bytes key not None):
        """Sends the base's keys of that name to their share, even if no command lists the name."""
        self.touch(self.groups.name_of(key, len(key)))

    def link_all(self, Scanner scanner not None):
        cdef Route route
        cdef size_t count, at
        while scanner.advance():
            route = self.route(scanner)
            self.number += 1
            if route.ties_in is not None:
                self.tie(scanner.db, route.ties_in(scanner))
            count = self.gather(scanner, route) if route.way >= BY_KEYS else 0
            if count > 1 and route.way != BY_EACH_KEY:
                self.link(scanner, route, count)
            if route.is_foreign and self.foreign_count:
                if not count:
                    self.foreign.add(COMMON)
                for at in range(count):
                    self.foreign.add((<Mention*>self.mentions.data)[at].name)

    cdef int link(self, Scanner scanner, Route route, size_t count) except -1:
        cdef Mention* mention
        cdef Node* node
        cdef Use use
        cdef size_t at, first = 0
        cdef bint is_tied = route.ties
        for at in range(count):
            mention = <Mention*>self.mentions.data + at
            use = Use(self.number, self.groups.add(mention.name), mention.is_written)
            first = first if at else use.node
            self.groups.join(first, use.node)
            node = node_at(self.groups, use.node)
            # A series takes its rules to its new name, and only its module can rewrite them.
            is_tied |= route.renames and node.marks & TIED
            if is_tied:
                node.marks |= TIED
                self.foreign.add(mention.name)
            if self.selection is not None:
                if mention.place and self.is_chosen(scanner, mention):
                    node.needed_before = UINT64_MAX
                self.history.stream(<uint8_t*>&use, sizeof(use))
        return 0

    def finish_links(self):
        cdef Node* node
        cdef size_t number
        self.number = 0
        follow_needs(self.groups, self.history.finish())
        for number in range(self.groups.count):
            node = node_at(self.groups, number)
            if node.marks & TIED and node.needed_before:
                self.groups.root(node).marks |= WHOLLY_NEEDED
            if self.foreign_count and self.foreign.has(node.name):
                self.groups.root(node).marks |= FOREIGN

    def begin_part(self):
        """Each part's commands are read back by a scanner of their own."""
        cdef Lane* lanes = <Lane*>room(self.lanes, len(self.sinks) * sizeof(Lane))
        cdef size_t share
        for share in range(<size_t>len(self.sinks)):
            lanes[share] = Lane(0, UNTIMED)

    def send_all(self, Scanner scanner not None):
        cdef Route route
        cdef bint is_odd
        if self.lanes.capacity < len(self.sinks) * sizeof(Lane):
            raise ValueError("no part was begun")
        while scanner.advance():
            route = self.route(scanner)
            self.number += 1
            route.count += 1
            self.time_ms, self.time_is_exact = scanner.time_ms, scanner.time_is_exact
            is_odd = scanner.db >= MANY_DATABASES or not has_right_arity(scanner)  # A replay may refuse it.
            if (route.way != NOWHERE or is_odd) and self.send(scanner, route):
                self.routed += 1
                if route.watch is not None:
                    route.watch(scanner)

    cdef int send(self, Scanner scanner, Route route) except -1:
        """Returns whether the command went to any share."""
        cdef size_t count = self.gather(scanner, route) if route.way >= BY_KEYS else 0, at, share = 0
        cdef Mention* mentions = <Mention*>self.mentions.data
        cdef bint is_needed = not count, is_foreign = route.is_foreign
        cdef Node* node
        if route.way == EVERYWHERE:
            for share in range(<size_t>len(self.sinks)):
                self.copy(scanner, share)
            return True
        if route.way == BY_EACH_KEY and count > 1 and not self.is_whole:
            for at in range(count):
                if self.is_needed(scanner, mentions + at):
                    share = self.touch(mentions[at].name)
                    put_single(self.labelled(scanner, share), scanner, mentions[at].place)
                    is_needed = True
            return is_needed
        for at in range(count):
            is_needed = is_needed or self.is_needed(scanner, mentions + at)
        if not is_needed:
            return False
        if route.renames and count:
            node = self.groups.find(mentions[0].name)
            is_foreign = node != NULL and node.marks & TIED
        if is_foreign and not self.foreign_count:
            self.refuse(scanner)
            return False
        for at in range(count):
            share = self.touch(mentions[at].name)
        self.copy(scanner, share if count else self.share_of(COMMON))
        return True

    cdef size_t share_of(self, uint64_t name) noexcept:
        if self.is_whole:
            return 0
        cdef Node* node = self.groups.find(name)
        cdef bint is_foreign
        if node == NULL:
            is_foreign = self.foreign_count and self.foreign.has(name)
        else:
            node = self.groups.root(node)
            name, is_foreign = node.name, node.marks & FOREIGN
        if is_foreign:
            return self.own_count + <uint32_t>name % <uint32_t>self.foreign_count
        return <uint32_t>name % <uint32_t>self.own_count

    cdef inline size_t touch(self, uint64_t name) noexcept:
        """Returns the name's share."""
        cdef Node* node = self.groups.find(name)
        if node != NULL:
            self.groups.root(node).marks |= TOUCHED
        self.touched.add(name)
        return self.share_of(name)

    cdef bint is_touched(self, const uint8_t* key, size_t size) except -1:
        cdef uint64_t name = self.groups.name_of(key, size)
        if self.touches_all or self.touched.has(name):
            return True
        cdef Node* node = self.groups.find(name)
        return node != NULL and node.marks & TIED and self.groups.root(node).marks & TOUCHED

    cdef Sink labelled(self, Scanner scanner, size_t share):
        cdef Sink out = <Sink?>self.sinks[share]
        cdef Lane* lane = <Lane*>self.lanes.data + share
        cdef uint64_t label = scanner.start << LABEL_BITS
        label |= IN_TRANSACTION * scanner.in_transaction | TIME_IS_EXACT * scanner.time_is_exact
        label |= HAS_DB * (lane.db != scanner.db) | HAS_TIME * (lane.time_ms != scanner.time_ms)
        label |= HAS_UNIT * (scanner.unit != scanner.start)
        put_little(out, label, 8)
        if label & HAS_DB:
            put_little(out, scanner.db, 8)
        if label & HAS_TIME:
            put_little(out, scanner.time_ms, 8)
        if label & HAS_UNIT:
            put_little(out, scanner.unit, 8)
        lane[0] = Lane(scanner.db, scanner.time_ms)
        return out

    cdef int copy(self, Scanner scanner, size_t share) except -1:
        cdef Sink out = self.labelled(scanner, share)
        cdef size_t last = scanner.count - 1, place
        cdef const uint8_t* end = word_data(scanner, last) + word_size(scanner, last)
        if scanner.base != scanner.text.data:  # The command lies whole in the window.
            return out.stream(scanner.base, end + 2 - scanner.base)
        put_header(out, b"*", scanner.count)
        for place in range(scanner.count):
            put_word(out, word_data(scanner, place), word_size(scanner, place))
        return 0


cdef int put_word(Sink out, const uint8_t* data, size_t size) except -1:
    put_header(out, b"$", size)
    out.stream(data, size)
    put(out, b"\r\n", 2)
    return drain_if_full(out)


cdef int put_single(Sink out, Scanner scanner, size_t place) except -1:
    """Writes the command for one of its keys. The lower case marks it as a client's, and so as no expiry."""
    cdef bytes name = word_data(scanner, 0)[:word_size(scanner, 0)].lower()
    cdef size_t step = scanner.verb.key_step, at
    cdef bint is_complete = (scanner.count - 1) % step == 0  # Otherwise it must fail here as well.
    put_header(out, b"*", 1 + (step if is_complete else scanner.count - 1))
    put_word(out, name, len(name))
    for at in range(place if is_complete else 1, place + step if is_complete else scanner.count):
        put_word(out, word_data(scanner, at), word_size(scanner, at))
    return 0


cdef int follow_needs(Groups groups, object history) except -1:
    """Goes back in time. If a command writes a needed name, all its names are needed up to that command."""
    cdef size_t end = len(history) // sizeof(Use), start, at, first, last, reach = USES_AT_ONCE
    cdef const Use* uses
    cdef bytes block
    cdef bint is_needed
    cdef Node* node
    while end:
        start = 0 if type(history) is bytes else end - min(end, reach)
        if type(history) is bytes:
            block = history
        else:
            block = history.read_at(start * sizeof(Use), (end - start) * sizeof(Use))
        if <size_t>len(block) < (end - start) * sizeof(Use):
            raise OSError("a temporary file was cut short")
        uses, last = <const Use*><char*>block, end - start
        while last:
            first = last - 1
            while first and uses[first - 1].number == uses[first].number:
                first -= 1
            if not first and start:  # The command may begin before this block.
                break
            is_needed = False
            for at in range(first, last):
                node = node_at(groups, uses[at].node)
                is_needed |= uses[at].is_written and uses[at].number < node.needed_before
            for at in range(first, last if is_needed else first):
                node = node_at(groups, uses[at].node)
                node.needed_before = max(node.needed_before, uses[at].number)
            last = first
        reach *= 2 if start + last == end else 1
        end = start + last
    return 0
