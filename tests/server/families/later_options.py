"""Draws the commands that Redis 8 and Valkey 9 add for strings, hashes and sorted sets.

Where both have a command, our errors are those of Redis, so Valkey is sent only valid forms of it.
"""

from xxhash import xxh3_64_hexdigest

from tests.server.families import geo
from tests.server.families.sorted_sets import scored
from tests.server.families.strings import DECIMALS, NUMBERS
from tests.support.differential import Step, unordered_pairs
from tests.support.handmade import YEAR_2100

VALUES = ["a", "b", 7, "long" * 70]
TIMED = {"mirror": "after", "garbles": False}


def moment(r):
    deadline = r.deadline_ms()
    return r.choice([["PXAT", deadline], ["exat", max(deadline // 1000, 1)]])


def far_moment(r):
    return ["PXAT", YEAR_2100 + r.randrange(3)]


def duration(r):
    return [r.choice(["EX", "px"]), r.randrange(10**7, 10**8)]


def comparison(r):
    word, value = r.choice(["IFEQ", "ifne", "IFDEQ", "IFDNE"]), str(r.choice(VALUES))
    digest = xxh3_64_hexdigest(value.encode())
    return [word, r.choice([digest, digest.upper()]) if "D" in word else value]


def several(r):
    pairs = [word for name in r.keys("string") for word in (name, r.choice(VALUES))]
    return [len(pairs) // 2, *pairs]


def later_strings(r):
    key, value = r.key("string"), r.choice(VALUES)
    conditional = ["SET", key, value, *comparison(r)]
    amounts = r.choice([NUMBERS, [1, 5, -5, 20], DECIMALS])
    by = ["BYFLOAT" if amounts is DECIMALS else "byint", r.choice(amounts)]
    bounds = r.some(["LBOUND", r.choice(amounts)], ["UBOUND", r.choice(amounts)], "SATURATE", "saturate")
    increment = ["INCREX", key, *r.maybe(*by, odds=0.8), *bounds]
    operation = r.choice(["DIFF", "diff1", "ANDOR", "ONE"])
    return r.choice(
        [
            Step(["SET", key, r.choice([value, r.choice(NUMBERS), r.randbytes(20_000)])], garbles=False),
            Step([r.choice(["GET", "DIGEST", "PEXPIRETIME"]), key]),
            Step(
                [*conditional, *r.some("GET", "KEEPTTL", "NX", far_moment(r), comparison(r))], garbles=False
            ),
            Step(["SET", key, value, "IFDEQ", "short"], garbles=False),
            Step(["DELEX", key, *r.maybe(*comparison(r), odds=0.9)]),
            Step(["MSETEX", *several(r), *r.some("NX", "xx", "KEEPTTL", far_moment(r))]),
            Step(["MSETEX", *several(r), *r.choice([moment(r), duration(r)])], **TIMED),
            Step([*increment, *r.some("PERSIST", "ENX", moment(r), moment(r))]),
            Step([*increment, *duration(r), *r.maybe("ENX")], **TIMED),
            Step(["BITOP", operation, key, *r.keys("string", 4)]),
        ]
    )


def fields(r, *, with_values=False):
    names = r.words(3)
    return ["FIELDS", len(names), *(word for name in names for word in [name, r.word()][: 1 + with_values])]


def field_reads(r, key):
    return [Step(["HGETALL", key], unordered_pairs), Step(["HPEXPIRETIME", key, *fields(r)], garbles=False)]


def later_hashes(r):
    key, filled = r.key("hash"), fields(r, with_values=True)

    def around(words, *options):
        return [*r.some(*options), *words, *r.maybe(*r.some(*options))]

    setting = ["HSETEX", key, *around(filled, "FNX", "fxx", "KEEPTTL", moment(r), moment(r))]
    # These options are Valkey's.
    if r.random() < 0.15 and not {"NX", "XX"} & {*(garbled := r.garbled(setting))}:
        setting = garbled
    return r.choice(
        [
            *[Step(setting, garbles=False)] * 3,
            Step(["HSETEX", key, *duration(r), *filled], **TIMED),
            Step(["HGETEX", key, *around(fields(r), "PERSIST", moment(r), moment(r))]),
            Step(["HGETEX", key, *duration(r), *fields(r)], **TIMED),
            Step(["HGETDEL", key, *fields(r)]),
            *field_reads(r, key),
        ]
    )


def counted_unions(r):
    key, keys = r.key("zset"), [r.key(r.choice(["zset", "zset", "set"])) for _ in range(r.randint(1, 4))]
    weights = r.maybe("WEIGHTS", *(r.choice([0, 1, -2, 0.1, 0.2, "inf", "-inf"]) for _ in keys), odds=0.6)
    name, inputs = r.choice(["ZUNION", "ZINTER"]), [len(keys), *keys, *weights, "AGGREGATE", "count"]
    return r.choice(
        [
            Step(["ZADD", key, *scored(r, 4)], garbles=False),
            Step(["SADD", f"set:{r.randrange(4)}", *r.words()]),
            Step([name, *inputs, "WITHSCORES"], garbles=False),
            Step([f"{name}STORE", key, *inputs]),
        ]
    )


def valkey_options(r):
    key, hash_key, value = r.key("string"), r.key("hash"), r.choice(VALUES)
    lifetime = r.choice([[], ["KEEPTTL"], far_moment(r)])
    on_key, on_fields = (r.maybe(r.choice(words), odds=0.5) for words in (["NX", "xx"], ["FNX", "FXX"]))
    argv = r.choice(
        [
            ["SET", key, value, *r.maybe("IFEQ", r.choice(VALUES), odds=0.7), *r.maybe("GET"), *lifetime],
            ["DELIFEQ", key, value],
            ["MSETEX", *several(r), *on_key, *lifetime],
            *[["HSETEX", hash_key, *on_key, *on_fields, *lifetime, *fields(r, with_values=True)]] * 2,
            ["HGETEX", hash_key, *r.choice([[], ["PERSIST"], moment(r)]), *fields(r)],
            ["HGETDEL", hash_key, *fields(r)],
        ]
    )
    return r.choice([Step(argv, garbles=False)] * 6 + field_reads(r, hash_key))


def polygons(r):
    key, (x, y) = f"geo:{r.randrange(2)}", r.choice(geo.TOWNS)
    spread, count = r.choice([1e-4, 0.02, 2, 40]), r.choice([2, 3, 3, 4, 7])
    vertices = [
        max(-limit, min(at + r.uniform(-spread, spread), limit))
        for _ in range(count)
        for at, limit in ((x, 180), (y, 85))
    ]
    shape = ["BYPOLYGON", r.choice([count] * 20 + [count + 1, "x"]), *vertices]
    shape += r.maybe(*r.choice([["FROMLONLAT", 0, 0], ["BYRADIUS", 1, "m"]]), odds=0.03)
    order = r.some("ASC", "desc", ["COUNT", 3, "ANY"])
    argv = r.choice(
        [
            ["GEOADD", key, *geo.crowd(r)[: r.choice([9, 450])]],
            ["GEOSEARCH", key, *shape, *order, *r.some("WITHDIST", "WITHHASH")],
            ["GEOSEARCHSTORE", f"geo:found{r.randrange(9)}", key, *shape, *order, *r.maybe("STOREDIST")],
        ]
    )
    return Step(argv, garbles=False)
