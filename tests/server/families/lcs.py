from tests.support.differential import Step


def lcs(r):
    # Few letters make many answers equally long.
    letters = r.choice([b"ab", b"abc", b"abcdefgh\0\xff"])
    text = bytes(r.choices(letters, k=r.randrange(r.choice([4, 12, 100]))))
    keys = [r.key("text"), r.key("text")]
    shortest = ["MINMATCHLEN", r.randint(-1, 4)]
    return r.choice(
        [
            Step(["SET", keys[0], text], garbles=False),
            Step(["LCS", *keys, *r.some("LEN", "idx", "WITHMATCHLEN", shortest)]),
            Step(["LCS", *keys, "IDX", *r.some("withmatchlen", shortest)]),
        ]
    )
