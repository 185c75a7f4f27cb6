from weakref import WeakKeyDictionary

from tests.support.differential import Step
from tests.support.wire import Typed

TOP = 2**64 - 1
ODD_IDS = [0, "0-0", "0-1", "0-*", "-", "+", "$", ">", "1-", "-1", "1-2-3", "1--0", " 1-+2", "1--1", "1--01"]
ODD_IDS += ["(", "(-", "(0-0", f"({TOP}-{TOP}", f"{TOP + 1}-0", "1-2-*", "-*", "0" * 127 + "1", b"1-1\0x"]
LAST_IDS = [f"{TOP}-{TOP}", f"{TOP}-{TOP - 1}", f"{TOP}-*", f"{2**62}-{TOP}", f"{2**62}-*"]
HOUR_MS = 3_600_000
CLOCK_FIELDS = {b"idle", b"inactive", b"seen-time", b"active-time"}

# This is kept for each Chance and key, so that most ids are near entries that exist.
_newest_ms = WeakKeyDictionary()


def _masked(number):
    """All that two clocks agree on: whether it is "never", a time that a command named, or neither."""
    return number if number == -1 or 1000 * HOUR_MS < number < 1001 * HOUR_MS else "time"


def _timeless_rows(rows):
    return [[*row[:-2], _masked(row[-2]), row[-1]] for row in rows] if isinstance(rows, list) else rows


def timeless_info(reply):
    if isinstance(reply, Typed) and reply.mark == "%":
        return Typed("%", timeless_info(reply.value))
    if not isinstance(reply, list):
        return reply
    if reply[:1] not in ([b"name"], [b"length"]):
        return [timeless_info(item) for item in reply]
    return [_timeless_field(name, value) for name, value in zip(reply[::2], reply[1::2], strict=True)]


def _timeless_field(name, value):
    if name == b"radix-tree-nodes":
        return name, type(value)
    if name in CLOCK_FIELDS:
        return name, _masked(value)
    return name, _timeless_rows(value) if name == b"pending" else timeless_info(value)


def timeless_pending(reply):
    is_summary = isinstance(reply, list) and reply and isinstance(reply[0], int)
    return reply if is_summary else _timeless_rows(reply)


def carefully_garbled(r, argv, **options):
    """Never with 1, which as an idle time races the clock, or 2**63 - 1, which overflows Redis's counters."""
    garbled = r.garbled(argv) if r.random() < 0.15 else argv
    is_safe = all(garbled.count(number) <= argv.count(number) for number in (1, 2**63 - 1))
    return Step(garbled if is_safe else argv, garbles=False, **options)


class _Draw:
    """Draws the arguments of one command. stream:0 and stream:1 grow to many nodes, and the others stay
    short.
    """

    def __init__(self, r):
        self.r, self.key = r, r.key("stream")
        self.is_long = self.key in ("stream:0", "stream:1")
        self.newest = _newest_ms.setdefault(r, {})
        self.group = "g" if r.random() < 0.85 else r.choice(["h", ""])
        self.consumer = r.choice(["ann", "ann", "bob", "name", ""])

    def rarely(self, odds):
        return self.r.random() < (odds / 10 if self.is_long else odds)

    def near_id(self):
        back = self.r.choice([2, 6, 200 if self.is_long else 12])
        ms = max(self.newest.get(self.key, 0) + 1 - self.r.randint(0, back), 0)
        return f"{ms}-{self.r.choice([0, 0, 0, 1, 2])}"

    def id(self):
        if self.r.random() < 0.06:
            return self.r.choice(ODD_IDS + LAST_IDS[:1])
        return self.near_id().removesuffix(self.r.choice(["", "-0"]))

    def ids(self):
        return [self.id() for _ in range(self.r.randint(1, 4))]

    def new_id(self):
        if self.rarely(0.1):
            return self.r.choice(LAST_IDS) if self.rarely(0.1) else self.id()
        ms = self.newest[self.key] = self.newest.get(self.key, 0) + self.r.choice([0, 1, 1])
        return self.r.choice([ms, f"{ms}-*", f"{ms}-*", f"{ms}-*", f"{ms}-{self.r.choice([1, 2, 70000])}"])

    def range(self):
        return [self.r.choice([end, end, self.id(), f"({self.id()}"]) for end in "-+"]

    def count(self):
        return ["COUNT", self.r.choice([0, -1, 1, 1, 2, 3, 3, 150])]

    def fields(self):
        r = self.r
        if self.key == "stream:0" and r.random() < 0.9:
            return ["f", r.word()]
        values = [r.word(), "v" * r.randrange(300), r.choice([-1, 1]) * 2 ** r.randrange(65) - r.randrange(2)]
        names = ["f", "g"] if r.random() < 0.7 else r.words(3)
        return [word for name in names for word in (name, r.choice(values))]

    def trimming(self, signs=("~", "~", "=", None)):
        r, sign = self.r, self.r.choice(signs)
        length = r.randrange(100, 400) if self.is_long else r.randrange(8)
        id = self.id() if self.rarely(1) else max(self.newest.get(self.key, 0) - r.randrange(80, 300), 0)
        strategy, threshold = r.choice([("MAXLEN", length), ("minid", id)])
        limit = r.maybe("LIMIT", r.choice([0, 1, 30, 100, 150]), odds=0.4 if sign == "~" else 0.03)
        return [strategy, *([sign] if sign else []), threshold, *limit]

    def sources(self, *usual):
        keys = dict.fromkeys([self.key, *self.r.maybe(*self.r.keys("stream"), odds=0.2)])
        return ["STREAMS", *keys, *(self.r.choice([*usual, self.id()]) for _ in keys)]

    def idle(self):
        return self.r.choice([0, 0, -5, HOUR_MS, 10**6 * HOUR_MS])


def _add(r, draw):
    options = r.some("NOMKSTREAM", draw.trimming(), draw.trimming()) if r.random() < 0.15 else []
    return Step(["XADD", draw.key, *options, draw.new_id(), *draw.fields()], garbles=draw.rarely(0.3))


def _reshape(r, draw):
    key = draw.key
    if draw.rarely(0.1):
        draw.newest.pop(key, None)
        return Step(["DEL", key], garbles=False)
    if draw.rarely(0.02):
        trimming = r.maybe(*draw.trimming(["=", None]))
        return Step(["XADD", key, *trimming, "*", *draw.fields()], mirror="instead", garbles=False)
    if draw.rarely(0.25):
        added = ["ENTRIESADDED", r.choice([-1, 0, 3, 20, 1000])]
        return carefully_garbled(r, ["XSETID", key, draw.id(), *r.some(added, ["MAXDELETEDID", draw.id()])])
    if r.random() < (0.1 if key in ("stream:0", "stream:2") else 0.6):
        return Step(["XDEL", key, *draw.ids()])
    return Step(["XTRIM", key, *draw.trimming()], garbles=draw.rarely(1))


def _read(r, draw):
    waits = r.maybe("BLOCK", r.choice([1, -1, "x", 2**63 - 1]), odds=0.02)
    manner = {"garbles": not waits}
    if r.random() < 0.1:
        waits, manner = ["BLOCK", 0], {"in_transaction": True}
    group = ["GROUP", draw.group, draw.consumer]
    if r.random() < 0.3:
        options = [*r.some(draw.count()), *r.maybe(*r.choice([group, ["NOACK"]]), odds=0.03)]
        return Step(["XREAD", *options, *waits, *draw.sources("$", "+")], **manner)
    options = [*(group if r.random() < 0.98 else draw.count() * 2), *r.maybe(*draw.count(), odds=0.8)]
    options += r.maybe("NOACK", odds=0.15)
    return Step(["XREADGROUP", *options, *waits, *draw.sources(">", ">", ">", 0)], **manner)


def _manage(r, draw):
    target, position = [draw.key, draw.group], r.choice(["$", 0, draw.id()])
    read = ["ENTRIESREAD", r.choice([-2, -1, 0, 2, 5, 500])]
    create = ["CREATE", *target, position, *r.maybe("MKSTREAM"), *r.some("mkstream", read)]
    choices = [create] * 7 + [["SETID", *target, position, *r.some(read, read)]] * 3
    choices += [[name, *target, draw.consumer] for name in ("CREATECONSUMER", "DELCONSUMER")]
    return carefully_garbled(r, ["XGROUP", *r.choice([*choices, ["DESTROY", *target]])])


def _claim(r, draw):
    claimant = [draw.key, draw.group, draw.consumer, draw.idle()]
    if r.random() < 0.4:
        start = r.choice(["-", "0-0", draw.near_id(), f"({draw.id()}"])
        return carefully_garbled(r, ["XAUTOCLAIM", *claimant, start, *r.some(draw.count(), "JUSTID")])
    times = [["IDLE", r.choice([0, -9, 2 * HOUR_MS])], ["TIME", r.choice([-1, 1000 * HOUR_MS + 7, 2**62])]]
    retries = ["RETRYCOUNT", r.choice([-1, 0, 9])]
    options = r.some("FORCE", "force", "JUSTID", *times, retries, ["LASTID", draw.id()])
    return carefully_garbled(r, ["XCLAIM", *claimant, draw.near_id(), *draw.ids(), *options])


def _pending(r, draw):
    if r.random() < 0.3:
        return Step(["XACK", draw.key, draw.group, *draw.ids(), *draw.ids()])
    first, last = draw.range()
    idle = r.maybe("IDLE", draw.idle())
    # This number would become the idle time if garbling removed the real one.
    if idle and str(first).isdigit():
        first = f"{first}-0"
    details = r.maybe(*idle, first, last, draw.count()[1], *r.maybe(draw.consumer), odds=0.7)
    return carefully_garbled(r, ["XPENDING", draw.key, draw.group, *details], compare=timeless_pending)


def _inspect(r, draw):
    key, count = draw.key, r.some(draw.count())
    return r.choice(
        [
            Step(["XLEN", key]),
            Step(["XRANGE", key, *draw.range(), *count]),
            Step(["XREVRANGE", key, *draw.range()[::-1], *count]),
            Step(["XINFO", "STREAM", key, *r.maybe("FULL", *count, odds=0.6)], timeless_info),
            Step(["XINFO", "GROUPS", key]),
            Step(["XINFO", "CONSUMERS", key, draw.group], timeless_info),
        ]
    )


def streams(r):
    makers = {_add: 9, _reshape: 2, _read: 3, _manage: 2, _claim: 2, _pending: 2, _inspect: 5}
    return r.choices(list(makers), list(makers.values()))[0](r, _Draw(r))


def trimmed_streams(r):
    """Shows where the nodes end, in one stream whose entries can be large."""
    draw = _Draw(r)
    draw.key, draw.is_long = "stream:1", True
    if r.random() < 0.85:
        fields = ["f", "v" * r.randrange(20_000)] if r.random() < 0.01 else draw.fields()
        return Step(["XADD", draw.key, draw.new_id(), *fields], garbles=False)
    trimming = ["XTRIM", draw.key, *draw.trimming(["~"])]
    return Step(r.choice([trimming, ["XDEL", draw.key, *draw.ids()]]), garbles=False)
