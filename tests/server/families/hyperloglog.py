from tests.support.differential import Step

STALE_COUNT = bytes(7) + b"\x80"


def header(r, form):
    return b"HYLL" + bytes([form, 0, 0, 0]) + r.choice([STALE_COUNT, STALE_COUNT, r.randbytes(8)])


def gap(length):
    return (0x4000 | length - 1).to_bytes(2)


def crowded(r):
    """Returns a sparse value whose short runs cover every register, so any element splits or joins some."""
    runs = bytes(r.choice([0x00, 0x01, 0x80, 0x80, 0x81, 0x83, 0x84, 0x86, 0xFC]) for _ in range(8))
    length = sum((code & 3) + 1 for code in runs)
    repeats = 16383 // length
    return header(r, 1) + runs * repeats + gap(16384 - repeats * length)


def handmade(r):
    match r.randrange(6):
        case 0:
            return crowded(r)
        case 1:
            return header(r, 0) + r.randbytes(r.choice([12288, 12288, 12287]))
        case 2:
            return header(r, r.choice([1, 1, 2]))[: r.choice([16, 16, 15])]
        case 3:
            return header(r, 1) + gap(r.choice([1, 9000, 16383, 16384])) + r.choice([b"", b"\0", b"\x83"])
        case 4:
            return header(r, 1) + r.randbytes(r.randrange(12)) + b"\0\0"
    return header(r, 1) + gap(16384)


def hyperloglog(r):
    if r.random() < 0.0002:  # Redis takes seconds for this command.
        return Step(["PFSELFTEST"])
    key = r.key("hll")
    many = [r.randbytes(r.randrange(20)) for _ in range(r.choice([5, 50, 600]))]
    action = r.choice(["ENCODING", "decode", "DECODE", "nonsense"] * 5 + ["GETREG", "todense"])
    return r.choice(
        [
            Step(["PFADD", key, *r.words()[1:]]),
            Step(["PFADD", key, *many]),
            Step(["PFCOUNT", key]),
            Step(["PFCOUNT", *r.keys("hll")]),
            Step(["PFMERGE", *r.keys("hll")]),
            Step(["PFDEBUG", action, key]),
            Step(["GET", key]),
            Step(["SET", key, handmade(r)] if r.random() < 0.4 else ["GETDEL", key], garbles=False),
        ]
    )
