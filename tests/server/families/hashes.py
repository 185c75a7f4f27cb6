from tests.server.families.strings import DECIMALS, NUMBERS
from tests.support.differential import Step, shape, unordered, unordered_pairs


def scanned_pairs(reply):
    return [reply[0], unordered_pairs(reply[1])] if isinstance(reply, list) else reply


def hashes(r):
    key, names = r.key("hash"), r.words(3)
    filled = range(600) if r.random() < 0.02 else names
    pairs = [word for name in filled for word in (name, r.choice([r.word(), r.choice(NUMBERS)]))]
    fields, condition = ["FIELDS", len(names), *names], r.maybe(r.choice(["NX", "XX", "gt", "LT"]))
    deadline, seconds = r.deadline_ms(), r.randrange(10**6, 10**8)
    sampled = r.maybe(r.choice([0, 2, -3, 999, 2**62]), *r.maybe("WITHVALUES", odds=0.5), odds=0.7)
    return r.choice(
        [
            *[Step([r.choice(["HSET", "HMSET"]), key, *pairs])] * 3,
            Step(["HSETNX", key, r.word(), r.word()]),
            Step([r.choice(["HDEL", "HMGET"]), key, *filled]),
            Step([r.choice(["HGET", "HEXISTS", "HSTRLEN"]), key, r.word()]),
            Step([r.choice(["HLEN", "HKEYS", "HVALS"]), key], unordered),
            Step(["HGETALL", key], unordered_pairs),
            Step(["HINCRBY", key, r.word(), r.choice(NUMBERS)]),
            Step(["HINCRBYFLOAT", key, r.word(), r.choice(DECIMALS)]),
            Step(["HRANDFIELD", key, *sampled], shape, garbles=False),
            Step(["HSCAN", key, 0, "COUNT", 9999, *r.maybe("MATCH", "[a-c1]")], scanned_pairs, garbles=False),
            Step(
                [
                    *r.choice([["HPEXPIREAT", key, deadline], ["HEXPIREAT", key, deadline // 1000]]),
                    *condition,
                    *fields,
                ]
            ),
            Step(
                [*r.choice([["HEXPIRE", key, seconds], ["HPEXPIRE", key, seconds * 1000]]), *fields],
                mirror="after",
                garbles=False,
            ),
            Step([r.choice(["HPERSIST", "HEXPIRETIME", "HPEXPIRETIME"]), key, *fields]),
            Step([r.choice(["HTTL", "HPTTL"]), key, *fields], shape),
        ]
    )
