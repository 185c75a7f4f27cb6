import gc
import random
import tracemalloc
from dataclasses import replace

import pytest

from rdbkit import open_rdb, values
from rdbkit.values import StreamId
from server.core.replies import Block
from server.core.types.stream import Stream
from tests.server.families.streams import streams
from tests.server.families.strings import strings
from tests.support.core import START_MS, Core
from tests.support.differential import Chance, check_family
from tests.support.rdbserver import our_process
from tests.support.servers import REDIS_7_4, RELEASES, running
from tests.support.wire import NULL_ARRAY, Typed, Wire, as_bytes, is_error

TOP = 2**64 - 1


@pytest.fixture
def core():
    """Stream s has 1-0 to 3-0, and ann of group g has read the first."""
    core = Core()
    for ms in (1, 2, 3):
        core("XADD", "s", ms, "f", "v")
    core("XGROUP", "CREATE", "s", "g", 0)
    core("XREADGROUP", "GROUP", "g", "ann", "COUNT", 1, "STREAMS", "s", ">")
    return core


@pytest.fixture
def real():
    with running(REDIS_7_4) as server, Wire(server.socket) as wire:
        yield wire


def logged(core, line):
    core.log.clear()
    core(*line.split())
    return [b" ".join(argv).decode() for _, argv in core.log]


def unencoded(core, line):
    return core.engine.execute(core.session, line.encode().split())


def claim(consumer, id, count, last_id, at_ms=START_MS):
    return f"XCLAIM s g {consumer} 0 {id} TIME {at_ms} RETRYCOUNT {count} FORCE JUSTID LASTID {last_id}"


def setid(id, read):
    return f"XGROUP SETID s g {id} ENTRIESREAD {read}"


def fill(core, key, length):
    for ms in range(1, length + 1):
        core("XADD", key, ms, "field", f"value {ms}")


def held_streams(core):
    return {key: value for key, value in core.session.db.keys.items() if isinstance(value, Stream)}


@pytest.mark.parametrize("protocol", [2, 3])
def test_same_as_redis(protocol):
    check_family(streams, strings, protocol=protocol)


def test_nodes_end_where_they_do_in_redis(real):
    core, r = Core(), Chance(0)
    ms = 0
    for _ in range(6000):
        ms += 2 ** r.randrange(r.choice([3, 50]))
        number = r.choice([-1, 1]) * 2 ** r.randrange(65) - r.randrange(2)
        fields = [r.choice("ffg"), number, *r.maybe(7, "v" * r.choice([63, 64, 125, 126, r.randrange(200)]))]
        fields = fields * 70 if r.random() < 0.002 else fields
        argv = ["XADD", "s", f"{ms}-{r.choice([0, 5000, TOP])}", *fields]
        assert core(*argv) == real(*argv)
    while length := real("XLEN", "s"):
        argv = ["XTRIM", "s", "MAXLEN", "~", max(length - 100, 0)]
        assert core(*argv) == real(*argv)


@pytest.mark.parametrize(
    ("line", "effects"),
    [
        ("XADD s * f v", [f"XADD s {START_MS}-0 f v"]),
        ("XADD s NOMKSTREAM 3-* f v", ["XADD s NOMKSTREAM 3-1 f v"]),
        ("XADD none NOMKSTREAM * f v", []),
        ("XADD s MAXLEN ~ 1 LIMIT 9 4 f v", ["XADD s MAXLEN = 4 4-0 f v"]),
        ("XADD s MINID ~ 3 4 f v", ["XADD s MINID = 1-0 4-0 f v"]),
        ("XTRIM s MINID ~ 9", [f"XTRIM s MINID = {TOP}-{TOP}"]),
        ("XTRIM s MAXLEN 1", ["XTRIM s MAXLEN 1"]),
        ("XTRIM s MAXLEN ~ 1", []),
        ("XDEL s 9", []),
        ("XACK s g 1", ["XACK s g 1"]),
        ("XACK s g 2", []),
        ("XGROUP CREATECONSUMER s g ann", []),
        (
            "XREADGROUP GROUP g bob STREAMS s >",
            [claim("bob", "2-0", 1, "2-0"), claim("bob", "3-0", 1, "3-0"), setid("3-0", 3)],
        ),
        ("XREADGROUP GROUP g bob NOACK STREAMS s >", ["XGROUP CREATECONSUMER s g bob", setid("3-0", 3)]),
        ("XREADGROUP GROUP g ann STREAMS s 0", [claim("ann", "1-0", 2, "1-0")]),
        ("XREADGROUP GROUP g ann STREAMS s 1", []),
        ("XREADGROUP GROUP g bob STREAMS s 0", ["XGROUP CREATECONSUMER s g bob"]),
        ("XCLAIM s g bob 0 1 IDLE 5 LASTID 2", [claim("bob", "1-0", 2, "2-0", START_MS - 5)]),
        ("XCLAIM s g ann 0 9 LASTID 2", [setid("2-0", 1)]),
        ("XAUTOCLAIM s g bob 0 - JUSTID", [claim("bob", "1-0", 1, "1-0")]),
        ("XAUTOCLAIM s g ann 1 -", []),
    ],
)
def test_how_a_write_is_logged(core, line, effects):
    assert logged(core, line) == effects


def test_replaying_the_log_gives_the_same_streams():
    def without_consumer_times(stream):
        value = stream.to_value()
        for group in value.groups:
            group.consumers = [replace(each, seen_at_ms=0, active_at_ms=0) for each in group.consumers]
        return value

    core, replica, chance = Core(), Core(), Chance(0)
    replica.engine.shared.expires = False
    for _ in range(40):
        for _ in range(200):
            core.wait(1)
            core(*streams(chance).argv)
        replica.wait(1000)
        assert not any(is_error(replica(*effect)) for _, effect in core.log)
        core.log.clear()
        original, replayed = (
            {key: without_consumer_times(stream) for key, stream in held_streams(each).items()}
            for each in (core, replica)
        )
        assert replayed == original


def test_a_limit_on_an_exact_trim_is_ignored_in_a_log_and_refused_elsewhere(core):
    argv = ["XTRIM", "s", "MAXLEN", "=", 0, "LIMIT", 1]
    assert is_error(core(*argv))
    core.engine.shared.expires = False
    assert core(*argv) == 3


def test_an_approximate_trim_has_a_limit_by_default(core):
    fill(core, "long", 10_250)
    assert [core("XTRIM", "long", "MAXLEN", "~", 0) for _ in range(2)] == [10_000, 250]


def test_ids_go_on_rising_when_the_clock_goes_back(core):
    core("XADD", "s", f"{START_MS}-{TOP}", "f", "v")
    core.wait(-5)
    assert core("XADD", "s", "*", "f", "v") == as_bytes(f"{START_MS + 1}-0")


def test_idle_times(core):
    core.wait(50)
    core("XREADGROUP", "GROUP", "g", "ann", "STREAMS", "s", 1)
    core.wait(7)
    assert core("XINFO", "CONSUMERS", "s", "g")[0][4:] == [b"idle", 7, b"inactive", 57]
    assert core("XPENDING", "s", "g", "IDLE", 57, "-", "+", 9) == [[b"1-0", b"ann", 57, 1]]
    assert core("XPENDING", "s", "g", "IDLE", 58, "-", "+", 9) == []
    assert core("XCLAIM", "s", "g", "bob", 58, 1, "JUSTID") == []
    assert core("XCLAIM", "s", "g", "bob", 57, 1, "JUSTID") == [b"1-0"]
    core.wait(3)
    assert [core("XAUTOCLAIM", "s", "g", "ann", idle, "-", "JUSTID")[1] for idle in (4, 3)] == [[], [b"1-0"]]


def test_counters_stop_rather_than_overflow(core):
    core("XCLAIM", "s", "g", "ann", 0, 1, "RETRYCOUNT", 2**63 - 1)
    core("XCLAIM", "s", "g", "ann", 0, 1)
    assert core("XPENDING", "s", "g", "-", "+", 1)[0][3] == 2**63 - 1


def test_a_key_named_twice_loses_no_entries_in_resp3(core):
    core.session.resp3 = True
    reply = core("XREADGROUP", "GROUP", "g", "ann", "COUNT", 1, "STREAMS", "s", "s", ">", ">")
    assert reply == Typed("%", [b"s", [[b"2-0", [b"f", b"v"]], [b"3-0", [b"f", b"v"]]]])


def test_a_waiting_read_pins_the_last_id(core):
    assert unencoded(core, "XREAD BLOCK 5 STREAMS s a b $ $ +") == Block(
        (b"s", b"a", b"b"), Stream, 5, argv=b"XREAD BLOCK 5 STREAMS s a b 3-0 0-0 +".split()
    )


def test_a_wait_for_the_newest_entry_ends_as_in_redis(real):
    core, line = Core(), "XREAD BLOCK 5000 STREAMS s +"
    again = unencoded(core, line).argv
    with Wire(real.socket.getpeername()) as waiter:
        waiter.send(*line.split())
        while b"blocked_clients:1" not in real("INFO", "clients"):
            pass
        for argv in (["MULTI"], ["XADD", "s", 1, "f", "v"], ["XADD", "s", 2, "f", "v"], ["EXEC"]):
            assert core(*argv) == real(*argv)
        assert core(*again) == waiter.receive()


def test_destroying_a_group_wakes_its_readers(core):
    line, db = "XREADGROUP GROUP g ann BLOCK 0 STREAMS s >", core.session.db
    core("XGROUP", "SETID", "s", "g", "$")
    assert unencoded(core, line) == Block((b"s",), Stream, 0, wakes_when_gone=True)
    db.waiters[b"s"] = {}
    core("XGROUP", "DESTROY", "s", "g")
    assert list(core.engine.ready) == [(db, b"s")]
    assert core(*line.split()).value.startswith(b"NOGROUP")


def test_the_same_commands_fail_a_watch_as_in_redis(real):
    core, chance = Core(), Chance(0)
    for _ in range(2500):
        if (step := streams(chance)).mirror or step.in_transaction:
            continue
        has_failed = []
        for server in (core, real):
            server("WATCH", *(f"stream:{number}" for number in range(4)))
            server(*step.argv)
            server("MULTI")
            has_failed.append(server("EXEC") == NULL_ARRAY)
        assert has_failed[0] == has_failed[1], step.argv


def test_weight_returns_to_its_start():
    core, chance = Core(), Chance(0)
    for _ in range(4000):
        core(*streams(chance).argv)
    for key, stream in held_streams(core).items():
        assert stream.copy().weight == stream.weight
        for name, group in list(stream.groups.items()):
            for consumer in list(group.consumers):
                core("XGROUP", "DELCONSUMER", key, name, consumer)
            assert group.weight == type(group)(name, 0, None).weight
            core("XGROUP", "DESTROY", key, name)
        core("XTRIM", key, "MINID", f"{TOP}-{TOP}")
        core("XDEL", key, f"{TOP}-{TOP}")
        assert stream.weight == Stream().weight


@pytest.mark.parametrize(("keys", "length"), [(1, 5000), (500, 1)])
def test_weight_is_near_the_memory_taken_and_no_cycle_keeps_it(keys, length):
    core = Core()
    core.engine.journal = None
    gc.disable()
    tracemalloc.start()
    try:
        for key in range(keys):
            fill(core, key, length)
            core("XGROUP", "CREATE", key, "g", 0)
            core("XREADGROUP", "GROUP", "g", "ann", "STREAMS", key, ">")
        weight, taken = core.engine.shared.weight, tracemalloc.get_traced_memory()[0]
        core("DEL", *range(keys))
        left = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert 0.75 < weight / taken < 1.3
    assert left < taken / 5


def test_a_copy_shares_nothing_that_changes(core):
    before = held_streams(core)[b"s"].to_value()
    copy = held_streams(core)[b"s"].copy()
    core("XDEL", "s", 2)
    core("XCLAIM", "s", "g", "bob", 0, 1)
    assert copy.to_value() == before


@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_the_streams_of_real_files_come_back_whole(release):
    with open_rdb(release.fixture) as file:
        found = [record.value for record in file if getattr(record, "type", None) == "stream"]
    assert found
    for value in found:
        again = Stream.from_value(value).to_value()
        assert (again.entries, again.last_id) == (value.entries, value.last_id)
        assert again.idempotency == value.idempotency
        assert [group.pending for group in again.groups] == [group.pending for group in value.groups]
        if release.since((7, 2), valkey=True):
            assert again == value


def test_what_an_old_stream_lacks_is_estimated_and_released_ids_stay_so():
    first, last = StreamId(1, 0), StreamId(2, 0)
    group = values.Group(
        b"g", last, None, [values.Pending(first, 0, 1)], [values.Consumer(b"ann", 9)], [first]
    )
    entries = [values.Entry(id, [(b"f", b"v")]) for id in (first, last)]
    again = Stream.from_value(values.Stream(entries, last, groups=[group])).to_value()
    assert (again.entries_added, again.max_deleted_id, again.groups[0].entries_read) == (2, (0, 0), 2)
    assert again.groups[0].consumers == [values.Consumer(b"ann", 9, 9)]
    assert again.groups[0].nacked == [first]


@pytest.mark.parametrize("way", ["RESTORE", "load", "our own save"])
def test_a_saved_stream_keeps_its_nodes(way):
    chance = random.Random(3)
    with running(REDIS_7_4, stream_node_max_entries=7) as real:
        for number in range(1, 200):
            real("XADD", "s", number, chance.choice("fg"), "v" * chance.randrange(2000))
        # Our own files leave out deleted entries, so there the last of a node must not be one.
        real("XDEL", "s", *([] if way == "our own save" else chance.sample(range(1, 200), 60)), 999)
        real("XTRIM", "s", "MINID", 3)
        real("SAVE")
        with our_process(
            stream_node_max_entries=9, **({"dir": real.directory} if way == "load" else {})
        ) as ours:
            if way != "load":
                ours("RESTORE", "s", 0, real("DUMP", "s"))
            if way == "our own save":
                ours("DEBUG", "RELOAD")
            real("CONFIG", "SET", "stream-node-max-entries", 9)
            for number in range(200, 400):
                for argv in (("XADD", "s", number, "f", "v"), ("XTRIM", "s", "MINID", "~", 2 * number - 400)):
                    assert ours(*argv) == real(*argv), argv


@pytest.mark.parametrize("entries", [1, 0])
def test_the_default_limit_of_a_trim_follows_the_size_of_a_node(entries):
    script = "for n = 1, 10500 do redis.call('xadd', 's', n, 'f', 1) end return redis.call(unpack(ARGV))"
    with running(REDIS_7_4, stream_node_max_entries=entries) as real, our_process() as ours:
        ours("CONFIG", "SET", "stream-node-max-entries", entries)
        trimmed = [each("EVAL", script, 0, "XTRIM", "s", "MAXLEN", "~", 0) for each in (ours, real)]
    assert 0 < trimmed[0] == trimmed[1] < 10500
