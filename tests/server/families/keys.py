from tests.support.differential import TYPES, Step, shape, unordered
from tests.support.handmade import listpack, sealed, string

PAYLOADS = [
    sealed(b"\x00" + string(b"restored") + b"\x09\x00"),
    sealed(b"\x10" + listpack(b"a", 1) + b"\x0a\x00"),
    sealed(b"\x10" + listpack(b"a", 1, b"a", 2) + b"\x0a\x00"),
    sealed(b"\x02\x00\x09\x00"),
    sealed(b"\x00\x01v\x63\x00"),
    b"not a payload",
]


def keys(r):
    key, other = (r.key(r.choice(TYPES)) for _ in range(2))
    db, deadline, seconds = (
        r.choice([0, 0, 1, 15, 16]),
        r.deadline_ms(),
        r.choice([-5, r.randrange(10**6, 10**8)]),
    )
    conditions = r.some("NX", "XX", "gt", "LT")
    restoring = r.some("REPLACE", "REPLACE", ["IDLETIME", r.choice([5, -1])], ["FREQ", r.choice([5, 256])])
    scanning = ["COUNT", 9999, *r.some(["MATCH", "s*:[01]"], ["TYPE", r.choice([*TYPES, "LIST", "nothing"])])]
    rare = r.choice(
        [["SELECT", db], ["SWAPDB", 0, db], [r.choice(["FLUSHDB", "FLUSHALL"]), *r.maybe("ASYNC")]]
    )
    return r.choice(
        [
            Step([r.choice(["DEL", "UNLINK", "EXISTS", "EXISTS", "TOUCH"]), key, *r.maybe(other)]),
            Step([r.choice(["TYPE", "PERSIST", "EXPIRETIME", "PEXPIRETIME"]), key]),
            Step([r.choice(["TTL", "PTTL", "DUMP"]), key], shape),
            Step(
                [*r.choice([["PEXPIREAT", key, deadline], ["EXPIREAT", key, deadline // 1000]]), *conditions]
            ),
            Step(
                r.choice([["EXPIRE", key, seconds], ["PEXPIRE", key, seconds * 1000]]),
                mirror="after",
                garbles=False,
            ),
            Step(
                [r.choice(["EXPIRE", "PEXPIRE", "EXPIREAT"]), key, r.choice([2**63 - 1, -(2**63), "x"])],
                garbles=False,
            ),
            Step([r.choice(["RENAME", "RENAMENX"]), key, other]),
            Step(["COPY", key, other, *r.some("REPLACE", ["DB", db])]),
            Step(["MOVE", key, db]),
            Step(["KEYS", r.choice(["*", "s*", "?set:[^1]"])], unordered),
            Step(["SCAN", 0, *scanning], lambda reply: [reply[0], unordered(reply[1])], garbles=False),
            Step(
                [
                    r.choice(["SCAN", "SCAN", "HSCAN", "SSCAN"]),
                    *r.maybe(key, odds=0.5),
                    *r.choice([["x"], [-1], [0, "COUNT", 0], [0, "MATCH"], [0, "TYPE"]]),
                ],
                garbles=False,
            ),
            Step(["RANDOMKEY"], shape),
            Step(["DBSIZE"]),
            Step(["OBJECT", r.choice(["ENCODING", "REFCOUNT", "IDLETIME", "FREQ", "what"]), key], shape),
            Step(["MEMORY", "USAGE", key, *r.maybe("SAMPLES", 0)], shape),
            Step(
                ["RESTORE", key, r.choice([0, deadline]), r.choice(PAYLOADS), "ABSTTL", *restoring],
                garbles=False,
            ),
            Step(
                ["RESTORE", key, r.choice([10**10, -1, "x"]), PAYLOADS[0], "REPLACE", *r.maybe("x")],
                mirror="after",
                garbles=False,
            ),
            Step(rare if r.random() < 0.1 else [r.choice(["NOSUCH", "get|x"]), *r.words()]),
        ]
    )
