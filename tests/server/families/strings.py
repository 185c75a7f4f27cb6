from tests.support.differential import Step

NUMBERS = [0, 1, -1, 10, 2**62, 2**63 - 1, -(2**63)]
DECIMALS = ["0.1", "-0.1", "1e17", "1e-18", "3.0e3", "1e4000", "inf", "0x1p3", 7]


def lifetime(r):
    """Long or invalid, since a short one would end at different steps on the two servers."""
    return r.randrange(10**7, 10**9) if r.random() < 0.9 else r.choice([0, -1, "x", "1.5", 2**63 - 1])


def expiry(r):
    deadline = r.deadline_ms()
    return r.choice(
        [["EX", lifetime(r)], ["px", lifetime(r)], ["EXAT", deadline // 1000], ["PXAT", deadline], "EX"]
    )


def strings(r):
    key, value = r.key("string"), r.choice([r.word(), r.choice(NUMBERS), r.choice(DECIMALS)])
    pairs = [word for name in r.keys("string") for word in (name, r.word())]
    timed = {"mirror": "after", "garbles": False}
    return r.choice(
        [
            Step([r.choice(["GET", "get", "STRLEN", "GETDEL", "INCR", "DECR"]), key]),
            Step([r.choice(["SET", "SETNX", "GETSET", "APPEND"]), key, value], garbles=False),
            Step(["SET", key, value, *r.some("NX", "xx", "GET", "KEEPTTL", expiry(r), expiry(r))], **timed),
            Step([r.choice(["SETEX", "PSETEX"]), key, lifetime(r), value], **timed),
            Step(["GETEX", key, *r.some("PERSIST", expiry(r), expiry(r))], **timed),
            Step(["MGET", *r.keys("string")]),
            Step([r.choice(["MSET", "MSETNX"]), *pairs]),
            Step([r.choice(["GETRANGE", "SUBSTR"]), key, r.index(), r.index()]),
            Step(["SETRANGE", key, r.choice([0, 1, 5, 90, -1, 2**29]), r.choice(["", "ab", "17"])]),
            Step([r.choice(["INCRBY", "DECRBY"]), key, r.choice(NUMBERS)]),
            Step(["INCRBYFLOAT", key, r.choice(DECIMALS)]),
        ]
    )
