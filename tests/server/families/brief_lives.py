"""Keys and fields that expire within moments. Two servers would differ on when, so this is only for logs."""

from tests.support.differential import Step
from tests.support.handmade import YEAR_2100

LONGEST_MS = 30


def brief_lives(r):
    """Nothing persists a field: on replay, Redis loses one whose old deadline has passed by then."""
    text, items, fields = (f"brief:{kind}{r.randrange(3)}" for kind in ("text", "items", "fields"))
    life, name = r.randint(1, LONGEST_MS), r.choice("abc")
    chosen, condition = ["FIELDS", 2, name, r.choice("abc")], r.maybe(r.choice(["NX", "XX", "GT", "LT"]))
    argv = r.choice(
        [
            ["SET", text, 1, "PX", life, *r.maybe("NX")],
            ["PSETEX", text, life, 2],
            ["GETEX", text, "PX", life],
            ["MSETEX", 1, text, 3, "PX", life],
            ["INCREX", text, "PX", life, *r.maybe("ENX")],
            [r.choice(["INCR", "INCR", "PERSIST", "GET"]), text],
            [r.choice(["APPEND", "SETNX", "INCRBYFLOAT"]), text, 4],
            ["RPUSH", items, r.word()],
            ["PEXPIRE", items, life, *condition],
            ["PEXPIREAT", r.choice([text, items]), YEAR_2100],
            ["HSET", fields, name, 1, r.choice("abc"), 2],
            *[["HPEXPIRE", fields, life, *r.choice([condition + chosen, chosen + condition])]] * 2,
            ["HPEXPIREAT", fields, YEAR_2100, *r.choice([condition + chosen, chosen + condition])],
            ["HSETEX", fields, *r.maybe(r.choice(["FNX", "FXX"])), "PX", life, "FIELDS", 1, name, 5],
            ["HSETEX", fields, "KEEPTTL", "FIELDS", 1, name, 6],
            ["HGETEX", fields, "PX", life, *chosen],
            ["HGETDEL", fields, *chosen],
            [r.choice(["HINCRBY", "HINCRBYFLOAT", "HSETNX"]), fields, name, 7],
            [r.choice(["HGET", "HDEL"]), fields, name],
        ]
    )
    return Step(argv, garbles=False)
