from tests.support.differential import Step, shape, unordered_pairs

SCORES = [0, 0, "-0", 1, 1, 2, 3, -1, 0.1, 0.2, 2.5, 1e18, 5e18, 1e308, 5e-324, "inf", "-inf", "0x1p2"]
LARGE = 140  # A listpack cannot hold this many members.


def score(r):
    return r.choice(SCORES) if r.random() < 0.8 else r.uniform(-5, 5)


def member(r):
    return r.word() if r.random() < 0.9 else f"m{r.randrange(2 * LARGE)}"


def scored(r, count):
    return [word for _ in range(count) for word in (score(r), member(r))]


def many(r):
    return [f"m{number}" for number in r.sample(range(2 * LARGE), r.choice([100, 127, LARGE]))]


def score_ends(r):
    ends = [r.choice(["-inf", score(r), score(r), ""]), r.choice(["+inf", "inf", score(r), "1e999"])]
    return [f"{r.choice(['', '', '('])}{end}" for end in ends]


def name_ends(r):
    def end():
        return r.choice("[(") + r.choice([*"abcdefgh", "", "m1", "m20", "m5", "a\0"])

    return [r.choice(["-", "-", "+", end(), end(), end()]), r.choice(["+", "+", "-\0", end(), end(), end()])]


def limit(r):
    return ["LIMIT", r.choice([0, 1, 2, r.index()]), r.choice([-1, r.index()])]


def adding(r, key):
    flags = r.some("NX", "xx", "GT", "LT", "CH", "INCR")
    return [
        Step(["ZADD", key, *scored(r, 1)]),
        Step(["ZADD", key, *scored(r, r.randint(2, 6))]),
        Step(["ZADD", key, *flags, *scored(r, r.choice([1, 1, 3]))]),
        Step(["ZADD", key, *flags, *(word for name in many(r) for word in (score(r), name))])
        if r.random() < 0.2
        else Step(["ZINCRBY", key, *scored(r, 1)]),
        Step(["ZINCRBY", key, *scored(r, 1)]),
    ]


def reading(r, key):
    count = r.choice([r.index(), r.index(), -(2**63)])
    return [
        Step(["ZCARD", key]),
        Step(["ZSCORE", key, member(r)]),
        Step(["ZMSCORE", key, *r.words()]),
        Step([r.choice(["ZRANK", "ZREVRANK"]), key, member(r), *r.maybe("WITHSCORE", odds=0.5)]),
        Step(["ZRANDMEMBER", key, *r.maybe(count, *r.maybe("WITHSCORES"), odds=0.8)], shape),
        Step(["ZRANDMEMBER", key, 1000, *r.maybe("WITHSCORES")], garbles=False),
        Step(
            ["ZSCAN", key, 0, "COUNT", 10**5, *r.some(["MATCH", "m1*"], ["match", "?"], "NOVALUES", "COUNT")],
            lambda reply: [reply[0], unordered_pairs(reply[1])] if isinstance(reply, list) else reply,
            garbles=False,
        ),
    ]


def removing(r, key):
    keys = r.keys("zset")
    popping = [len(keys), *keys, r.choice(["MIN", "max"]), *r.maybe("COUNT", r.index(), odds=0.5)]
    return [
        Step(["ZREM", key, *r.words()]),
        Step([r.choice(["ZPOPMIN", "ZPOPMAX"]), key, *r.maybe(r.index(), odds=0.5)]),
        Step(["ZMPOP", *popping]),
        Step(["BZMPOP", r.choice([0.001, 0.001, -1, "x"]), *popping], garbles=False),
        Step([r.choice(["BZPOPMIN", "BZPOPMAX"]), *keys, r.choice([0.001, 0.001, -1, "x"])], garbles=False),
        Step(["BZMPOP", 0, *popping], in_transaction=True),
        Step([r.choice(["BZPOPMIN", "BZPOPMAX"]), *keys, 0], in_transaction=True),
        Step(["ZREMRANGEBYRANK", key, r.index(), r.index()]),
        Step(["ZREMRANGEBYSCORE", key, *score_ends(r)]),
    ]


def ranges(r, key):
    ends, indexes, target = score_ends(r), [r.index(), r.index()], r.key("zset")
    options = r.some("WITHSCORES", "withscores", limit(r), limit(r))
    any_range = r.choice(
        [
            [*indexes, *r.maybe("REV")],
            [*ends, "BYSCORE"],
            [*ends[::-1], "rev", "byscore", *r.maybe("REV", odds=0.05)],
        ]
    )
    return [
        Step([r.choice(["ZRANGE", "ZREVRANGE"]), key, *r.choice([indexes, [0, -1]]), *options]),
        Step(["ZRANGE", key, 0, -1, "WITHSCORES"]),
        Step(["ZRANGE", key, *any_range, *options]),
        Step(["ZRANGESTORE", target, key, *any_range, *r.some(limit(r)), *r.maybe("WITHSCORES", odds=0.05)]),
        Step(["ZRANGEBYSCORE", key, *ends, *options]),
        Step(["ZREVRANGEBYSCORE", key, *ends[::-1], *options]),
        Step(["ZCOUNT", key, *ends]),
    ]


def by_name(r):
    """In a large set whose scores differ, Redis's answers depend on chance, so these keys are kept apart."""
    key, added = r.choice(
        [
            ("zset:level", [word for name in r.choice([many(r), r.words(8)]) for word in (7, name)]),
            ("zset:small", [word for name in r.sample("abcdefgh", 5) for word in (r.randrange(3), name)]),
        ]
    )
    ends, options = name_ends(r), [*r.some(limit(r)), *r.maybe("WITHSCORES", odds=0.05)]
    by_lex = r.choice([[*ends, "BYLEX", *options], [*ends[::-1], "bylex", "REV", *options]])
    if r.random() < 0.01:
        return Step(["SET", "zset:text", "wrong type"], garbles=False)
    source = key if r.random() < 0.95 else "zset:text"
    head, rest = r.choice(
        [
            (["ZRANGE"], by_lex),
            (["ZRANGESTORE", r.key("zset")], by_lex),
            (["ZRANGEBYLEX"], [*ends, *options]),
            (["ZREVRANGEBYLEX"], [*ends[::-1], *options]),
            ([r.choice(["ZLEXCOUNT", "ZREMRANGEBYLEX"])], ends),
        ]
    )
    tail = r.garbled([source, *rest]) if r.random() < 0.15 else [source, *rest]  # This form spares the key.
    return Step(["ZADD", key, *added] if r.random() < 0.2 else [*head, *tail], garbles=False)


def combining(r, key):
    keys = [r.key(r.choice(["zset", "zset", "zset", "set"])) for _ in range(r.randint(1, 4))]
    inputs, name = [len(keys), *keys], r.choice(["ZUNION", "ZINTER"])
    weights = ["WEIGHTS", *(score(r) for _ in keys)]
    options = r.some(weights, weights, ["AGGREGATE", r.choice(["SUM", "min", "MAX"])])
    return [
        Step([name, *inputs, *options, *r.maybe("WITHSCORES", odds=0.8)]),
        Step([f"{name}STORE", key, *inputs, *options, *r.maybe("WITHSCORES", odds=0.05)]),
        Step(["ZDIFF", *inputs, *r.maybe("WITHSCORES", odds=0.8), *r.maybe(*options, odds=0.1)]),
        Step(["ZDIFFSTORE", key, *inputs]),
        Step(["ZINTERCARD", *inputs, *r.maybe("LIMIT", r.index(), odds=0.5), *r.maybe(*options, odds=0.1)]),
        Step(["SADD", f"set:{r.randrange(4)}", *r.words()]),
    ]


def sorted_sets(r):
    if r.random() < 0.15:
        return by_name(r)
    return r.choice(r.choice([adding, adding, reading, removing, ranges, combining])(r, r.key("zset")))
