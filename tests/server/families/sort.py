from tests.support.differential import Step
from tests.support.wire import as_bytes

# No number is out of range, because after meeting one, Redis refuses valid numbers too for a while.
NUMBERS = [*range(-2, 10), "1.5", "1e1", "01", " 3", "", "inf", "-inf", "0x2", "-0"]
WORDS = ["a", "b", "B", "ab", "nan", "3 ", " ", b"\xff", b"1\0a", b"1\0b"]
PATTERNS = ["weight:*", "weight:*", "record:*->a", "record:*->b", "record:*", "weight:*->a", "weight:*->"]
PATTERNS += ["#", "nosort", "weight:*\0", "weight\0:*"]


def element(r, numeric):
    return r.choice(NUMBERS if numeric or r.random() < 0.5 else WORDS)


def sort(r):
    return r.choice([fill, sort_in_known_order, sort_without_ties])(r)


def fill(r):
    """The sets stay small, so that both servers hold them in the same order."""
    number = r.randrange(4)
    elements = [element(r, number > 0) for _ in range(r.choice([1, 3, 8, 30]))]
    scored = [word for member in elements for word in (r.randrange(4), as_bytes(member).replace(b"\0", b"0"))]
    name, weight = (as_bytes(element(r, r.random() < 0.9)) for _ in range(2))
    source = f"{r.choice(['sortlist', 'sortset', 'sortzset'])}:{number}"
    argv = r.choice(
        [
            ["RPUSH", f"sortlist:{number}", *elements],
            ["SADD", f"sortset:{number}", *elements],
            ["ZADD", f"sortzset:{number}", *scored],
            ["SET", b"weight:" + name, weight],
            ["APPEND", b"weight:" + name, ""],
            ["HSET", b"record:" + name, r.choice("ab"), weight],
            ["DEL", source, b"weight:" + name, b"record:" + name],
            ["LRANGE", stored(r), 0, -1],
        ]
    )
    return Step(argv, garbles=False)


def stored(r):
    return f"sorted:{r.randrange(2)}"


def sorting(r, source, *more):
    gets = [["get", r.choice([*PATTERNS, "*"])] for _ in range(2)]
    options = r.some("ASC", "desc", "DESC", *gets) + r.maybe("LIMIT", r.index(), r.index())
    return Step(
        [r.choice(["SORT", "SORT", "sort_ro"]), source, *options, *more, *r.maybe("STORE", stored(r))]
    )


def sort_in_known_order(r):
    source = f"{r.choice(['sortlist', 'sortset'])}:{r.randrange(4)}"
    by = [word for _ in range(r.choice([0, 1, 1, 2])) for word in ("BY", r.choice(PATTERNS))]
    alpha = r.maybe("ALPHA", odds=0.5)
    # Garbling could name a sorted set in place of the source, and its ties have no known order.
    return sorting(r, source, *by, *alpha)._replace(garbles=not (by and alpha))


def sort_without_ties(r):
    """Ties need both BY and ALPHA, and Redis leaves them in the order of a hash table."""
    source, pattern = f"sortzset:{r.randrange(4)}", r.choice(PATTERNS)
    weights_only = ["SORT", source, "BY", "weight:*", "ALPHA", "GET", "weight:*", "STORE", stored(r)]
    return r.choice(
        [
            sorting(r, r.key(r.choice(["list", "set", "zset"])), *r.maybe("alpha", odds=0.6)),
            sorting(r, source, *r.maybe("ALPHA")),
            sorting(r, source, "BY", pattern),
            sorting(r, source, "BY", "nosort", *r.maybe("ALPHA"))._replace(garbles=False),
            Step(weights_only, garbles=False),
        ]
    )
