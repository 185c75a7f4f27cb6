"""Tests the patterns of key names, and that their counts are exact and stable."""

import base64
import random
import uuid
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rdbkit.kernels._filter import glob_filter
from rdbtool.report._patterns import PrefixRules
from rdbtool.report._prefixes import PrefixTree
from rdbtool.report.prefixes import patterns_of
from tests.support.handmade import rdb, text_key
from tests.support.programs import rdbtool

UUID = "8f14e45f-ceea-467f-abcd-8f14e45fceea"


def counts_of(names, rules=None, heavy=()):
    tree = PrefixTree(rules)
    for name in names:
        tree.add(name, 5 << 20 if name in heavy else 50)
    return {each.pattern: each.keys for each in patterns_of(tree)}


def word(chance, size=9):
    return bytes(chance.choices(b"ghijklmnopqrstuvwxyz", k=size))


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        (":1:django.contrib.sessions.cacheXYZ", ":1:django.contrib.sessions.cache*"),
        (":2:django.contrib.sessions.cache" + "a7" * 16, ":2:django.contrib.sessions.cache*"),
        ("product_7_price", "product_*_price"),
        ("feed.7.items", "feed.*.items"),
        (f"celery-task-meta-{UUID}", "celery-task-meta-*"),
        (f"rq:job:{UUID}:dependents", "rq:job:*:dependents"),
        ("{user:1}:cart", "{user:*}:cart"),
        ("rate:10.0.0.1:2026-01-02", "rate:*:*"),
        ("user123", "user*"),
        ("i18n:v2:en-US", "i18n:v2:en-US"),
        ("reset:ann.lee@example.org:token", "reset:*:token"),
        ("token:aB_x9Qz3kLm-Tq", "token:*"),
        ("UserNotificationPreferences:7", "UserNotificationPreferences:*"),
        ("城市:7", "城市:*"),
        ("a*b?", r"a\*b\?"),
        ("leaderboard", "leaderboard"),
        ("", ""),
    ],
)
def test_a_name_alone_gives_its_pattern(name, pattern):
    assert PrefixRules().pattern_of(name.encode()).decode() == pattern
    assert counts_of([name.encode()]) == {pattern.encode(): 1}


PIECES = [*(bytes([code]) for code in b":_.-/@*?[]\\aZ07\0\xff"), b"user", b"v2", b"x" * 60, UUID.encode()]
NAMES = st.lists(st.sampled_from(PIECES), max_size=30).map(b"".join) | st.binary()


@given(st.lists(NAMES, max_size=40), st.sampled_from([b"", b":", b"]@\0"]))
def test_a_pattern_matches_its_key_whatever_came_before(names, separators):
    rules = PrefixRules(separators=separators)
    names += [name.replace(b"7", b"0").replace(b"2", b"3") for name in names]
    for name in names:
        pattern = rules.pattern_of(name)
        assert glob_filter(pattern, [name]) == [name]
        assert pattern == PrefixRules(separators=separators).pattern_of(name)
        assert b"**" not in pattern.replace(b"\\\\", b"").replace(b"\\*", b"")
    counts = counts_of(names, rules)
    assert sum(counts.values()) == len(names)
    assert all(len(glob_filter(pattern, names)) >= keys for pattern, keys in counts.items())


def test_counts_are_exact_in_any_order():
    """There are enough words to fill the room of the keys that wait, several times."""
    chance = random.Random(1)
    groups = {
        b"member:*:settings": [b"member:%b:settings" % word(chance) for _ in range(100_000)],
        b"member:all:*": [b"member:all:%d" % number for number in range(3000)],
        b"*": [word(chance, 12) for _ in range(60_000)],
        b"orders:*:items": [b"orders:%d:items" % number for number in range(500)],
        b"leaderboard": [b"leaderboard"],
    }
    names = [name for group in groups.values() for name in group]
    for order in (names, names[::-1], chance.sample(names, len(names))):
        assert counts_of(order, heavy={b"leaderboard"}) == {key: len(group) for key, group in groups.items()}


@pytest.mark.parametrize("carts", [25, 250, 400])
def test_longer_names_keep_their_pattern_beside_many_ids(carts):
    chance = random.Random(4)
    names = [*(b"user:%d" % n for n in range(1500)), *(b"user:%b:cart" % word(chance) for _ in range(carts))]
    assert counts_of(names) == {b"user:*": 1500, b"user:*:cart": carts}


def test_random_tokens_make_no_rows_of_their_own():
    chance = random.Random(2)
    makers = {
        b"oauth:*": lambda: b"oauth:" + base64.urlsafe_b64encode(chance.randbytes(24)),
        b"short:*": lambda: b"short:" + bytes(chance.choices(b"abcdefghijklmnopqrstuvwxyz0123456789", k=8)),
        b"job_*": lambda: b"job_" + str(uuid.UUID(int=chance.getrandbits(128))).encode(),
        b"raw:*": lambda: b"raw:" + chance.randbytes(16).translate(None, b":/|"),
    }
    assert counts_of([make() for make in makers.values() for _ in range(5000)]) == dict.fromkeys(makers, 5000)


def test_small_namespaces_keep_their_rows_beside_a_large_one():
    names = [
        b"app:%b:%d" % (word(random.Random(space)), number) for space in range(40) for number in range(50)
    ]
    counts = counts_of([*names, *(b"app:cache:%d" % number for number in range(20_000))])
    assert Counter(counts.values()) == {50: 40, 20_000: 1}


def test_a_full_tree_loses_no_key():
    chance = random.Random(3)
    names = [b":".join(word(chance, 1) for _ in range(12)) for _ in range(12_000)]
    counts = counts_of(names)
    assert sum(counts.values()) == len(names)
    assert not any(b"**" in pattern for pattern in counts)


def test_separators_and_globs_are_the_users_to_choose():
    names = [b"user:ann:cart", b"user:bob:cart", b"user:7:name", b"a+1_x", b"a+2_y"]
    dump = rdb(*map(text_key, names))

    def found(*flags):
        rows = rdbtool("inspect", "-", "--json", *flags, stdin=dump).json["prefixes"]
        return {row["pattern"]: row["keys"] for row in rows}

    globs = ["--prefix", "user:*:cart", "--prefix", "user:*", "--prefix", "unused*"]
    assert found(*globs) == {"user:*:cart": 2, "user:*": 1, "a+*_x": 1, "a+*_y": 1}
    assert found(*globs, "--separator", "+") == {"user:*:cart": 2, "user:*": 1, "a+*": 2}
    for flags in (["--separator", "x"], ["--separator", "*"], ["--separator", ""], ["--prefix", ""]):
        rdbtool("inspect", "-", *flags, stdin=dump, expect=2)
