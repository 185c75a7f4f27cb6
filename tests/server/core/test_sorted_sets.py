import pytest

from server.core.replies import Block
from server.core.types.sorted_set import SortedSet
from tests.server.families.sorted_sets import sorted_sets
from tests.server.families.strings import strings
from tests.support.core import Core
from tests.support.differential import check_family


@pytest.fixture
def core():
    core = Core()
    core("ZADD", "z", 1, "a", 2, "b", 3, "c")
    core.log.clear()
    return core


def fill(core, key, count):
    for number in range(count):
        core("ZADD", key, number / 7, f"member:{number}")


@pytest.mark.parametrize("protocol", [2, 3])
def test_same_as_redis(protocol):
    check_family(sorted_sets, sorted_sets, sorted_sets, strings, protocol=protocol)


@pytest.mark.parametrize(
    ("sent", "logged"),
    [
        ("BZPOPMIN none z 0", "ZPOPMIN z"),
        ("BZPOPMAX z 0", "ZPOPMAX z"),
        ("ZMPOP 2 none z min", "ZPOPMIN z 1"),
        ("BZMPOP 0 1 z MAX COUNT 9", "ZPOPMAX z 3"),
        ("ZPOPMIN z 9", "ZPOPMIN z 9"),
        ("ZINCRBY z 0.1 a", "ZINCRBY z 0.1 a"),
        ("ZINTERSTORE z 2 z none", "ZINTERSTORE z 2 z none"),
    ],
)
def test_how_writes_are_logged(core, sent, logged):
    core(*sent.split())
    assert core.log == [(0, logged.encode().split())]


@pytest.mark.parametrize(
    "sent",
    [
        *("ZADD z 1 a", "ZADD z GT 0 a", "ZADD none XX 1 a", "ZADD z 5 a x b", "ZINCRBY z 0 a", "ZREM z x"),
        *("ZPOPMIN z 0", "ZMPOP 1 none MIN", "ZREMRANGEBYSCORE z 7 8", "ZREMRANGEBYLEX z [x +"),
        *("ZUNIONSTORE none 1 none", "ZRANGESTORE none z 5 6"),
    ],
)
def test_what_changes_nothing_is_not_logged(core, sent):
    core(*sent.split())
    assert core.log == []


@pytest.mark.parametrize("sent", [b"BZPOPMIN x y 1.5", b"BZPOPMAX x y 1.5", b"BZMPOP 1.5 2 x y MIN COUNT 2"])
def test_pops_block_on_missing_keys(core, sent):
    assert core.engine.execute(core.session, sent.split()) == Block((b"x", b"y"), SortedSet, 1500)


def test_storing_drops_the_deadline(core):
    core.session.db.set_deadline(b"z", core.session.now_ms + 1000)
    core("ZUNIONSTORE", "z", 1, "z")
    assert core.session.db.deadline(b"z") is None


@pytest.mark.parametrize("size", [20, 300])
def test_random_members(core, size):
    fill(core, "big", size)
    everyone = set(core("ZRANGE", "big", 0, -1))
    assert len(set(core("ZRANDMEMBER", "big", 15)) & everyone) == 15
    assert set(core("ZRANDMEMBER", "big", -30 * size)) == everyone
    member, score = core("ZRANDMEMBER", "big", 1, "WITHSCORES")
    assert core("ZSCORE", "big", member) == score


def test_scan_finds_what_stays_while_others_go(core):
    fill(core, "big", 500)
    cursor, seen = None, set()
    while cursor != b"0":
        cursor, words = core("ZSCAN", "big", cursor or 0)
        seen.update(words[::2])
        core("ZPOPMIN", "big", 3)
    assert seen >= set(core("ZRANGE", "big", 0, -1)) > set()


def test_compact_set_is_scanned_in_order(core):
    core("ZADD", "z", 0.1, "d")
    assert core("ZSCAN", "z", 0, "COUNT", 1) == [b"0", b"d 0.1 a 1 b 2 c 3".split()]


def test_names_in_the_order_of_different_scores_can_be_searched(core):
    core("ZADD", "big", *(word for number in range(100, 400) for word in (number, number)))
    assert core("ZRANGEBYLEX", "big", "(200", "[202") == [b"201", b"202"]


def test_copy_is_independent(core):
    original = core.session.db.peek(b"z")
    original.copy().remove(b"a")
    assert original.in_order() == [b"a", b"b", b"c"]
    assert SortedSet.from_value(original.to_value()).weight == original.weight


def test_weight_returns_to_its_start(core):
    weights = set()  # The first round leaves the compact encoding for good.
    for _ in range(3):
        core("ZADD", "z", *(word for number in range(300) for word in (number + 10, f"m{number}")))
        core("ZUNIONSTORE", "z", 1, "z")
        core("ZINCRBY", "z", 1, "m5")
        core("ZREM", "z", "m7")
        core("ZPOPMAX", "z", 50)
        full = core.session.db.weight
        core("ZREMRANGEBYRANK", "z", 3, -1)
        weights.add(core.session.db.weight)
    assert len(weights) == 1
    assert weights.pop() < full / 2
    core("ZPOPMIN", "z", 3)
    assert core.engine.shared.weight == Core().engine.shared.weight
