from tests.support.differential import Step
from tests.support.wire import Typed

TOP = 2**64 - 2
ITEMS = ["1.5", "-2.25", "0.1", "1e3", "1e30", 2**63 - 1, -(2**63), "0x10", "Abc", "abc def", "B_2", "a.c"]
GLOBS = ["*", "a*", "?", "[A-c]*", "*[^a]", "\\a"]
ATOMS = [*"abcAB12. _", "long", r"\.", r"\d", r"\w", r"\W", r"\s", r"\xff", "[a-c]", "[^a1]", "[]a-]"]
ATOMS += ["[[:digit:]]", "[[:upper:]_]"]
BAD_EXPRESSIONS = [
    "",
    "(",
    "[a",
    "a{2,1}",
    r"(a)\1",
    "a\\",
    "[[:what:]]",
    "[c-a]",
    "a**",
    "a{256}",
    "a" * 2049,
]


def index(r, key):
    """Only array:0 gets large indexes."""
    if key == "array:0" and r.random() < 0.2:
        return r.choice([4095, 4096, 10**7, 2**63, TOP - 2, TOP - 1, TOP])
    return r.randrange(14) if r.random() < 0.98 else r.choice([-1, TOP + 1, TOP + 2, "+3", "03", " 2"])


def items(r):
    words = [r.choice([r.word(), r.choice(ITEMS)]) for _ in range(r.randint(1, 5))]
    # Redis's expressions take the place before a NUL for the end of a word, so here that is only the start.
    return [word[::-1] if isinstance(word, bytes) else word for word in words]


def expression(r, depth=2):
    def piece():
        atom = f"({expression(r, depth - 1)})" if depth and r.random() < 0.2 else r.choice(ATOMS)
        return atom + r.choice(["", "", "", "*", "+", "?", "{2}", "{0,2}", "{1,}"])

    def branch():
        start, end = r.choice(["", "", "", "^", r"\<", r"\b"]), r.choice(["", "", "", "$", r"\>", r"\B"])
        middle = piece() + r.choice(["", piece()])
        # Redis misses some matches in which a counted repeat is empty beside an anchor.
        return start + middle + end if depth == 2 and "{0,2}" not in middle else middle

    return "|".join(branch() for _ in range(r.choice([1, 1, 2])))


def predicate(r):
    pattern = expression(r) if r.random() < 0.9 else r.choice(BAD_EXPRESSIONS)
    return r.choice(
        [["EXACT", items(r)[0]], ["match", r.choice("abC1")], ["GLOB", r.choice(GLOBS)], ["RE", pattern]]
    )


def without_storage(reply):
    fields = reply.value if isinstance(reply, Typed) and reply.mark == "%" else reply
    return (fields[:6], fields[::2]) if isinstance(fields, list) else reply


def arrays(r):
    key = r.key("array")
    ends = [index(r, key), index(r, key)]
    indexes = [index(r, key) for _ in range(r.randint(1, 3))]
    limit = ["LIMIT", r.choice([0, 1, 2, 50])]
    search = [*predicate(r), *r.some(predicate(r), "AND", "or", "NOCASE", "WITHVALUES", limit)]
    operation = r.choice([*["SUM", "min", "MAX", "AND", "OR", "XOR", "USED", "MATCH"]])
    return r.choice(
        [
            Step(["ARSET", key, ends[0], *items(r)]),
            Step(["ARMSET", key, *(word for at in indexes for word in (at, items(r)[0]))]),
            Step(["ARINSERT", key, *items(r)]),
            Step(["ARRING", key, r.choice([0, 1, 3, 8, 8, 8, 20, 2**63 - 1]), *items(r)]),
            Step(["ARSEEK", key, r.choice([0, ends[0]])]),
            Step(r.choice([["ARDEL", key, *indexes], ["ARDELRANGE", key, *ends, *r.maybe(*indexes)]])),
            Step(r.choice([["ARGET", key, ends[0]], ["ARMGET", key, *indexes]])),
            Step([r.choice(["ARLEN", "ARCOUNT", "ARNEXT", "TYPE"]), key]),
            Step(["ARGETRANGE", key, *ends]),
            Step(["ARSCAN", key, *r.choice([ends, [0, TOP], [TOP, 0]]), *r.maybe(*limit)]),
            Step(["ARLASTITEMS", key, r.index(), *r.maybe("REV")]),
            Step(["AROP", key, *ends, operation, *(items(r)[:1] if operation == "MATCH" else [])]),
            *[Step(["ARGREP", key, *r.choice([ends, "-+", "-+", "+-", [ends[0], "+"]]), *search])] * 2,
            Step(["ARINFO", key, *r.maybe("FULL")], without_storage),
            Step(["COPY", key, r.key("array"), "REPLACE"], garbles=False),
        ]
    )
