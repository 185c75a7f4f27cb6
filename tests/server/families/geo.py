from tests.support.differential import Step

TOWNS = [(13.4, 38.1), (13.4, 38.1), (0, 0), (179.9, -20), (-179.9, -20), (20, 70), (-60, -82), (100, 85)]
EDGES = [(180, 85.05112878), (-180, -85.05112878), (180, 0), (0, 85.05112878), (0, 0), (181, 0), (0, -86)]
UNITS = ["m", "KM", "km", "km", "ft", "mi"]


def key(r):
    return r.key("geo")


def point(r):
    if r.random() < 0.05:
        return r.choice(EDGES)
    spread = r.choice([0, 0, 1e-5, 0.01, 1, 30])  # With no spread, distances tie.
    centre = zip(r.choice(TOWNS), (180, 85), strict=True)
    return [max(-limit, min(at + r.uniform(-spread, spread), limit)) for at, limit in centre]


def place(r):
    return r.word() if r.random() < 0.7 else f"p{r.randrange(300)}"


def crowd(r):
    """Many places on a few spots."""
    spots = [point(r) for _ in range(r.choice([3, 10, 100]))]
    return [word for number in r.sample(range(300), 150) for word in (*r.choice(spots), f"p{number}")]


def size(r):
    return r.choice([0, 1e-320, 1e300, "inf", -1]) if r.random() < 0.1 else 10 ** r.uniform(-1, 4.7)


def options(r, stores):
    count = ["COUNT", r.choice([1, 2, 3, 10, 30, 100, r.index()]), *r.maybe("ANY")]
    details = r.some("WITHDIST", "withcoord", "WITHHASH") if not stores or r.random() < 0.1 else []
    return [*details, *r.some("ASC", "desc", count, count), *r.maybe("ANY", odds=0.02)]


def search(r):
    centres = [["FROMLONLAT", *point(r)], ["frommember", place(r)]]
    shapes = [["BYRADIUS", size(r), r.choice(UNITS)], ["bybox", size(r), size(r), r.choice(UNITS)]]
    parts = [r.choices(kind, k=r.choice([1] * 20 + [0, 2])) for kind in (centres, shapes)]
    return [word for kind in r.sample(parts, 2) for part in kind for word in part]


def geo(r):
    places = [word for _ in range(r.randint(1, 6)) for word in (*point(r), place(r))]
    name, *centre = r.choice([["GEORADIUS", *point(r)], ["GEORADIUSBYMEMBER", place(r)]])
    circle, target = [*centre, size(r), r.choice(UNITS)], r.choice(["geo:found"] * 9 + [key(r)])
    storing = r.some(["STORE", target], ["STOREDIST", target])
    return r.choice(
        [
            Step(["GEOADD", key(r), *(places if r.random() < 0.95 else crowd(r))]),
            Step(["GEOADD", key(r), *r.some("NX", "xx", "CH"), *places]),
            Step([r.choice(["GEOPOS", "GEOHASH"]), key(r), *(place(r) for _ in range(r.randrange(4)))]),
            Step(["GEODIST", key(r), place(r), place(r), *r.maybe(r.choice(UNITS), odds=0.7)]),
            Step([name + r.choice(["", "_RO"]), key(r), *circle, *options(r, stores=False)]),
            Step([name + r.choice(["", "", "", "_RO"]), key(r), *circle, *storing, *options(r, stores=True)]),
            Step(["GEOSEARCH", key(r), *search(r), *options(r, stores=False), *r.maybe(*storing, odds=0.05)]),
            Step(
                [
                    "GEOSEARCHSTORE",
                    target,
                    key(r),
                    *search(r),
                    *r.maybe("STOREDIST"),
                    *options(r, stores=True),
                ]
            ),
            Step(["ZRANGE", target, 0, -1, "WITHSCORES"]),
        ]
    )
