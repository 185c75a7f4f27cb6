from tests.support.differential import Step

TYPES = ["i1", "u1", "i5", "u7", "i8", "u8", "i16", "u31", "i63", "u63", "i64"]
BAD_TYPES = ["u64", "i65", "i0", "I8", "U8", "8", "u", "i08"]
BAD_OFFSETS = [-1, 2**32, 2**63, "x", "", "#", "#-1", "##1", f"#{2**32}"]


def offset(r, unit=""):
    if r.random() < 0.03:
        return r.choice(BAD_OFFSETS)
    return f"{unit}{r.randrange(r.choice([8, 24, 100, 2000]))}"


def bounds(r):
    ends = [r.choice([r.index(), r.index(), r.randint(-900, 900)]) for _ in range(2)]
    return [*ends, r.choice(["BIT", "bit", "BYTE"])][: r.choice([0, 1, 2, 3, 3])]


def field_operation(r):
    field = [r.choice(TYPES if r.random() < 0.97 else BAD_TYPES), offset(r, r.choice(["", "#"]))]
    edge = 2 ** r.choice([0, 4, 7, 8, 15, 31, 62, 63])
    number = r.choice([edge - 1, -edge, 1 - edge, edge // 2, r.randint(-200, 200), 200 - 2**63])
    overflow = r.maybe("OVERFLOW", r.choice(["WRAP", "sat", "SAT", "FAIL"]), odds=0.6)
    return overflow + r.choice([["GET", *field], ["SET", *field, number], ["incrby", *field, number]])


def bitmaps(r):
    key = r.key("string")
    operations = [word for _ in range(r.randrange(4)) for word in field_operation(r)]
    filled = r.choice([b"\0", b"\xff"]) * r.choice([0, 1, 3, 70, 200, 40_000]) + r.randbytes(r.randrange(3))
    return r.choice(
        [
            Step(["SET", key, filled], garbles=False),
            Step(["GET", key]),
            Step(["SETBIT", key, offset(r), r.choice([0, 1, 0, 1, 2, -1, "x"])], garbles=False),
            Step(["GETBIT", key, offset(r)]),
            Step(["BITCOUNT", key, *bounds(r)]),
            Step(["BITPOS", key, r.randrange(2), *bounds(r)]),
            Step(["BITOP", r.choice(["AND", "or", "XOR", "NOT"]), key, *r.keys("string")]),
            Step(["BITFIELD", key, *operations], garbles=False),
            Step(["BITFIELD", key, *operations[:-1]], garbles=False),
            Step(["BITFIELD_RO", key, *operations]),
        ]
    )
