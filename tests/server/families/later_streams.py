"""Draws the commands that Redis 8 adds for streams.

The ids lie in the future, so that `*` gives the same id on every server.
"""

from weakref import WeakKeyDictionary

from tests.server.families.streams import HOUR_MS, carefully_garbled, timeless_info, timeless_pending
from tests.support.differential import Step
from tests.support.handmade import YEAR_2100
from tests.support.wire import Typed, is_error

POLICIES = ["KEEPREF", "delref", "ACKED", "ACKED"]
UNUSED_PRODUCERS = {b"idmp-duration": 100, b"idmp-maxsize": 100, b"iids-tracked": 0, b"iids-added": 0}

# This roughly counts the entries for each Chance and key, so that most ids are of entries that exist.
_added = WeakKeyDictionary()


def _idle_masked(reply):
    """In a reply of XREADGROUP, a claimed entry is its id, its fields, its idle time and its deliveries."""
    if isinstance(reply, Typed) and reply.mark == "%":
        return _idle_masked(reply.value)
    if not isinstance(reply, list):
        return reply
    if len(reply) == 4 and isinstance(reply[2], int):
        return [*reply[:2], reply[2] // HOUR_MS > 0, reply[3]]
    return [_idle_masked(item) for item in reply]


def _producers_and_groups(reply):
    """Takes a reply of XINFO STREAM FULL. Only one of the servers leaves out fields about unused features."""
    if is_error(reply):
        return reply
    info = dict(getattr(fields := timeless_info(reply), "value", fields))
    groups = [{b"nacked-count": 0} | dict(getattr(group, "value", group)) for group in info[b"groups"]]
    told = (b"name", b"last-delivered-id", b"nacked-count", b"pending")
    return (
        info[b"entries"],
        {name: info.get(name, unused) for name, unused in UNUSED_PRODUCERS.items()},
        info.get(b"iids-duplicates", 0),
        [[group[name] for name in told] for group in groups],
    )


def later_streams(r):
    """The stream queue:0 grows to several nodes."""
    key, group, consumer = r.key("queue"), r.choice("ggh"), r.choice(["ann", "bob"])
    added, is_long = _added.setdefault(r, {}), key == "queue:0"
    if key not in added or r.random() < 0.04:
        added[key] = added.get(key, 0) + 1
        return Step(["XADD", key, f"{YEAR_2100}-{added[key]}", "f", "v"], garbles=False)

    def near_id():
        return f"{YEAR_2100}-{max(added[key] - r.randrange(r.choice([4, 12, 200 if is_long else 20])), 0)}"

    ids = [near_id() for _ in range(r.randint(1, 4))]
    listed, policy = ["IDS", len(ids), *ids], r.maybe(r.choice(POLICIES), odds=0.8)
    producer, name = r.choice(["p", "q"] * 20 + [""]), r.randrange(9)
    approximate = r.maybe("~")
    strategy, threshold = r.choice([("MAXLEN", r.randrange(12) + 150 * is_long), ("MINID", ids[0])])
    if is_long and r.random() < 0.95:
        strategy, threshold = "MAXLEN", r.randrange(150, 300)
    trimming = [strategy, *approximate, threshold, *(r.maybe("LIMIT", r.choice([5, 120])) * len(approximate))]

    if r.random() < 0.35:
        mark = r.maybe(*r.choice([["IDMP", producer, name], ["IDMPAUTO", producer]]), odds=0.4)
        pairs = [word for field in r.sample("fg", r.randint(1, 2)) for word in (field, r.randrange(3))]
        added[key] += not mark or r.random() < 0.4
        options = [*mark, *r.maybe(*policy, *trimming, odds=0.15), *r.maybe(*mark, odds=0.02)]
        id = "*" if r.random() < 0.98 else f"{YEAR_2100}-*"
        return Step(["XADD", key, "NOMKSTREAM", *options, id, *pairs], garbles=False)

    claim = r.maybe("CLAIM", r.choice([0, 0, HOUR_MS, HOUR_MS, -1, "x"]), odds=0.6)
    reading = ["GROUP", group, consumer, *r.maybe("COUNT", r.randint(1, 4), odds=0.7), *claim]
    reading += [*r.maybe("NOACK", odds=0.1), "STREAMS", key, r.choice([">"] * 9 + [0])]
    releasing = [r.choice(["SILENT", "fail", "FATAL"]), *listed, *r.some("FORCE", ["RETRYCOUNT", r.index()])]
    limits = [["IDMP-DURATION", r.choice([0, 100, 500])], ["idmp-maxsize", r.choice([2, 5, 100, 10001])]]
    claimant = [key, group, consumer, r.choice([0, HOUR_MS])]
    return r.choice(
        [
            Step(["XGROUP", "CREATE", key, group, 0], garbles=False),
            *[Step(["XREADGROUP", *reading], _idle_masked, garbles=False)] * 3,
            Step(["XACK", key, group, *ids], garbles=False),
            *[carefully_garbled(r, ["XNACK", key, group, *releasing])] * 2,
            Step(["XDELEX", key, *policy, *listed, *r.maybe(*policy, odds=0.1)]),
            Step(["XACKDEL", key, group, *r.choice([policy + listed, listed + policy])]),
            Step(["XTRIM", key, *trimming, *policy], garbles=False),
            Step(["XIDMPRECORD", key, producer, name, ids[0]]),
            Step(["XCFGSET", key, *r.some(*limits)] if r.random() < 0.3 else ["XLEN", key]),
            Step(["XCLAIM", *claimant, *ids, *r.some("JUSTID", ["TIME", 1000 * HOUR_MS + 7])], garbles=False),
            Step(["XAUTOCLAIM", *claimant, ids[0], "COUNT", 2], garbles=False),
            Step(
                ["XPENDING", key, group, *r.maybe("IDLE", HOUR_MS), "-", "+", 9],
                timeless_pending,
                garbles=False,
            ),
            Step(["XINFO", "STREAM", key, "FULL"], _producers_and_groups, garbles=False),
        ]
    )
