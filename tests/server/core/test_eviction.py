import pytest

from server.core import housekeeping
from server.core.keyspace.eviction import POLICIES
from tests.support.core import Core
from tests.support.wire import OK, is_error

VALUE = "v" * 100


def filled(policy):
    """1,000 keys that just fit: the odd ones expire, the later the higher, and those below 200 are in use."""
    core = Core()
    core.engine.evictor.policy = policy
    for number in range(1000):
        core("SET", f"{number:04}", VALUE, *(["EX", 10_000 + number] if number % 2 else []))
        core.wait(1)
    for number in list(range(200)) * 30:
        core("GET", f"{number:04}")
        core.wait(1)
    core.engine.memory_limit = core.engine.shared.weight
    return core


def evicted(core):
    return [int(argv[1]) for _, argv in core.log if argv[0] == b"DEL" and argv[1].isdigit()]


@pytest.mark.parametrize("policy", [name for name in POLICIES if name != "noeviction"])
def test_each_policy_takes_its_own_victims(policy):
    core = filled(policy)
    assert [core("SET", f"n{number:03}", VALUE) for number in range(201)] == [OK] * 201
    gone = evicted(core)
    assert core("DBSIZE") == 1000
    assert all(number % 2 for number in gone) == policy.startswith("volatile")
    in_use = sum(number < 200 for number in gone)
    if policy == "volatile-ttl":
        assert gone == list(range(1, 400, 2))
    else:
        assert in_use > 20 if policy.endswith("random") else in_use <= 2


@pytest.mark.parametrize("policy", ["noeviction", "volatile-lru", "volatile-ttl"])
def test_without_victims_writes_are_refused_and_the_rest_goes_on(policy):
    core = filled(policy)
    replies = [core("SET", f"n{number:03}", VALUE) for number in range(600)]
    assert replies.count(OK) == (1 if policy == "noeviction" else 501)
    assert replies[-1].value == b"OOM command not allowed when used memory > 'maxmemory'."
    assert core("GET", "0000") == VALUE.encode()
    assert [core("MULTI"), is_error(core("SET", "k", "v")), core("EXEC").value[:9]] == [
        OK,
        True,
        b"EXECABORT",
    ]
    assert (core("DEL", "0000", "0002"), core("SET", "k", "v")) == (2, OK)


def test_a_lowered_limit_is_reached_bit_by_bit():
    core = filled("allkeys-lru")
    core.engine.memory_limit -= 9 * core.engine.databases[0].weight // 10
    assert core("DBSIZE") == 800
    list(housekeeping.steps(core.engine))
    assert core("DBSIZE") == 100


def test_the_estimate_follows_every_change_back_to_nothing():
    core = Core()
    shared = core.engine.shared
    for grow, shrink in [
        ("RPUSH k a b", "LTRIM k 0 0"),
        ("SADD k a b", "SREM k a b"),
        ("HSET k a b", "HDEL k a"),
    ]:
        core(grow.split()[0], "k", *["first" * 20] * (1 + grow.startswith("H")))
        before = shared.weight
        core(*grow.replace(" b", " " + "b" * 9000).split())
        assert shared.weight > before + 9000
        core(*shrink.replace(" b", " " + "b" * 9000).split())
        assert shared.weight == before
        core("COPY", "k", "copy", "DB", 3)
        core("SWAPDB", 0, 3)
        core("FLUSHALL")
        assert shared.weight == Core().engine.shared.weight
    list(housekeeping.steps(core.engine))
    assert not core.engine.discarded
