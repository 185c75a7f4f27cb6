from tests.support.differential import Step

ENDS = ["LEFT", "right"]


def lists(r):
    key, other, end = r.key("list"), r.key("list"), r.choice(ENDS)
    keys, count = r.keys("list"), r.choice([0, 1, 2, 5, 1000])
    many = [f"item {number}" * r.choice([1, 9]) for number in range(300)] if r.random() < 0.03 else r.words()
    search = r.some(["RANK", r.choice([1, 2, -1, -2, 0])], ["COUNT", count], ["MAXLEN", count])
    waiting = r.choice(
        [
            [r.choice(["BLPOP", "BRPOP"]), *keys, r.choice([0, 0.5, -1, "x", "1e19", "-0.0001"])],
            ["BLMOVE", key, other, end, r.choice([*ENDS, "up"]), r.choice([0, -1])],
            ["BRPOPLPUSH", key, other, 0],
            ["BLMPOP", r.choice([0, -1]), len(keys), *keys, end, *r.maybe("COUNT", count)],
        ]
    )
    return r.choice(
        [
            *[Step([r.choice(["LPUSH", "RPUSH"]), key, *many])] * 4,
            Step([r.choice(["LPUSHX", "RPUSHX"]), key, *r.words()]),
            Step([r.choice(["LPOP", "RPOP"]), key, *r.maybe(count)]),
            Step(["LMPOP", len(keys), *keys, end, *r.maybe("COUNT", count)]),
            Step(["LMOVE", key, other, end, r.choice(ENDS)]),
            Step(["RPOPLPUSH", key, other]),
            Step(["LLEN", key]),
            Step(["LINDEX", key, r.index()]),
            # Redis takes an index near 2**63 for a small one.
            Step(["LSET", key, r.choice([r.randint(-8, 8), "x"]), r.word()], garbles=False),
            Step([r.choice(["LRANGE", "LRANGE", "LTRIM"]), key, r.index(), r.index()]),
            Step(["LINSERT", key, r.choice(["BEFORE", "after"]), r.word(), r.word()]),
            Step(["LREM", key, r.index(), r.word()]),
            Step(["LPOS", key, r.word(), *search]),
            Step(waiting, in_transaction=True),
        ]
    )
