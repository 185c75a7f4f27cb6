from tests.support.differential import Step, shape, unordered


def scanned(reply):
    return [reply[0], unordered(reply[1])] if isinstance(reply, list) else reply


def sets(r):
    key, keys = r.key("set"), r.keys("set")
    many = r.choice([range(140), range(600), map(chr, range(200, 340))]) if r.random() < 0.03 else r.words()
    combination = r.choice(["SINTER", "SUNION", "SDIFF"])
    return r.choice(
        [
            *[Step(["SADD", key, *many])] * 3,
            Step(["SADD", key, r.randrange(-9, 9), r.randrange(99)]),
            Step(["SREM", key, *many]),
            Step(["SMOVE", key, r.key("set"), r.word()]),
            Step([r.choice(["SCARD", "SMEMBERS"]), key], unordered),
            Step([r.choice(["SISMEMBER", "SMISMEMBER"]), key, *r.words(2)]),
            Step(
                ["SRANDMEMBER", key, *r.maybe(r.choice([0, 1, 3, -4, 999, "x", -(2**63)]), odds=0.7)],
                shape,
                garbles=False,
            ),
            Step(["SPOP", key, *r.maybe(r.choice([0, 1, 3, 999]), odds=0.5)], mirror="instead"),
            Step(
                ["SSCAN", key, 0, "COUNT", 9999, *r.maybe("MATCH", r.choice(["*", "[a-c1]*"]))],
                scanned,
                garbles=False,
            ),
            Step([combination, *keys], unordered),
            Step([f"{combination}STORE", key, *keys]),
            Step(["SINTERCARD", len(keys), *keys, *r.maybe("LIMIT", r.randrange(3))]),
        ]
    )
