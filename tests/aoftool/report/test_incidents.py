"""`inspect` must find bursts of destruction, and must stay silent about ordinary traffic."""

import math
import random
import shlex
import subprocess

import pytest

from aoftool.report import summary as summaries
from rdbkit.aof.opening import open_log
from rdbkit.protocol._slots import slot_of
from rdbtool.common.units import parse_moment_ms
from tests.support.clusters import cluster_of, migrate
from tests.support.handmade import key, length, string, text_key
from tests.support.logs import T0, base, directory_log, logging_server, position_of, rewrite
from tests.support.programs import aoftool
from tests.support.rdbserver import wait_for
from tests.support.servers import REDIS_7_4, REDIS_8_8, VALKEY_9_1
from tests.support.wire import request

timed_or_not = pytest.mark.parametrize("is_timed", [True, False], ids=["timed", "untimed"])


def users(count=22_000):
    return base(*(key(4, b"user:%d" % n, length(1), string(b"name"), string(b"x")) for n in range(count)))


def ordinary(seconds, rate=20, seed=1):
    """Maps each second to its commands: a cache, counters, a queue, and a few changes to users."""
    chance, found = random.Random(seed), {}
    for second in seconds:
        found[second] = [
            chance.choices(
                [
                    ("SET", f"cache:{chance.randrange(500)}", second),
                    ("DEL", f"cache:{chance.randrange(500)}"),
                    ("HINCRBY", f"user:{chance.randrange(10_000, 22_000)}", "visits", 1),
                    ("RPUSH", "queue", 1),
                    ("HSET", f"user:{chance.randrange(10_000, 22_000)}", "name", "y"),
                    ("DEL", f"user:{chance.randrange(10_000, 22_000)}"),
                ],
                [60, 8, 15, 14, 2.5, 0.5],
            )[0]
            for _ in range(rate(second) if callable(rate) else rate)
        ]
    return found


def spread(traffic, seconds, commands):
    """Mixes the commands evenly into those seconds."""
    chance = random.Random(2)
    for number, command in enumerate(commands):
        own = traffic.setdefault(seconds[number * len(seconds) // len(commands)], [])
        own.insert(chance.randrange(len(own) + 1), command)
    return traffic


def written(folder, traffic, is_timed=True, snapshot=None):
    content = b"".join(
        (b"#TS:%d\r\n" % (T0 + second) if is_timed else b"") + b"".join(request(*each) for each in commands)
        for second, commands in sorted(traffic.items())
    )
    return directory_log(folder, snapshot or users(), content)


def inspected(log):
    return aoftool("inspect", log, "--json").json


def counts(incident):
    return incident["deletions"], incident["overwrites"], incident["type_changes"]


def window(incident):
    return incident["first_ms"] // 1000 - T0, incident["last_ms"] // 1000 - T0


def words_of(line):
    """Has a real shell split the line."""
    return subprocess.check_output(["sh", "-c", rf"printf '%s\0' {line}"]).decode().split("\0")[:-1]


def wreck():
    return [each for n in range(1000) for each in (("DEL", f"user:{n}"), ("SET", f"user:{n + 1000}", "oops"))]


@pytest.mark.parametrize("seconds", [120, 1500])
def test_deletions_and_type_changes_in_two_seconds(seconds, tmp_path):
    log = written(tmp_path / "it's here", spread(ordinary(range(seconds)), [60, 61], wreck()))
    found = inspected(log)
    (incident,) = found["incidents"]
    assert (window(incident), incident["commands"], found["migrations"]) == ((60, 61), ["DEL", "SET"], [])
    assert counts(incident) == (pytest.approx(1001, abs=1), 0, 1000)
    assert words_of(incident["revert"]) == [
        *(
            "aoftool",
            "revert",
            str(log),
            "--since",
            "2023-11-14T22:14:20Z",
            "--until",
            "2023-11-14T22:14:21Z",
        ),
        *("--db", "0", "--match", "user:*", "--command", "DEL", "--command", "SET", "--dry-run"),
    ]
    assert parse_moment_ms("2023-11-14T22:14:20Z") == incident["first_ms"]
    assert sum(found["activity"]["type_changes"]) == 1000
    text = aoftool("inspect", log, COLUMNS="40").text
    assert incident["revert"] in text
    assert "1,000 type changes" in text


@pytest.mark.parametrize("after", [0, 60])
def test_a_window_by_position(after, tmp_path):
    traffic = ordinary(range(60)) | {
        60: [("MULTI",), *(("SET", f"user:{n}", "oops") for n in range(300)), ("EXEC",)]
    }
    traffic |= {61: [("INCR", "next")], **ordinary(range(62, 62 + after))} if after else {}
    log = written(tmp_path, traffic, is_timed=False)
    (incident,) = inspected(log)["incidents"]
    bounds = [
        "--from",
        position_of(log, "MULTI"),
        *(["--before", position_of(log, "INCR next")] if after else []),
    ]
    assert shlex.split(incident["revert"])[3:] == [
        *bounds,
        *shlex.split("--db 0 --match user:* --command SET --dry-run"),
    ]
    assert (counts(incident), incident["first_ms"]) == ((0, 0, 300), None)


@timed_or_not
@pytest.mark.parametrize(("start", "end"), [(1500, 3600), (200, 900), (900, 1500)])
def test_a_bad_deploy_of_ten_minutes(start, end, is_timed, tmp_path):
    deploy = [("HSET", f"user:{n}", "name", "") for n in range(3000)]
    traffic = spread(ordinary(range(end)), range(start, start + 600), deploy)
    log = written(tmp_path, traffic, is_timed)
    (incident,) = inspected(log)["incidents"]
    assert (incident["commands"], [each["pattern"] for each in incident["prefixes"]]) == (
        ["HSET"],
        ["user:*"],
    )
    meanwhile = [
        each for second in range(start, start + 600) for each in traffic[second] if each[0] == "HSET"
    ]
    assert incident["overwrites"] == pytest.approx(len(meanwhile), rel=0.01)
    if is_timed:
        assert start - 4 <= window(incident)[0] <= start
        assert start + 599 <= window(incident)[1] <= start + 603


@timed_or_not
@pytest.mark.parametrize("command", ["SET", "INCR"])
@pytest.mark.parametrize("rate", [5, 100])
def test_a_deploy_amid_traffic_that_only_adds(command, rate, is_timed, tmp_path):
    words = [1] if command == "SET" else []
    traffic = {second: [(command, f"e:{second}:{n}", *words) for n in range(rate)] for second in range(300)}
    spread(traffic, range(100, 200), [("HSET", f"user:{n}", "name", "") for n in range(500)])
    assert [*map(counts, inspected(written(tmp_path, traffic, is_timed))["incidents"])] == [(0, 500, 0)]


@timed_or_not
def test_a_log_with_nothing_but_the_incident(is_timed, tmp_path):
    in_two_halves = sorted(wreck(), key=lambda each: each[0])
    (incident,) = inspected(written(tmp_path, {0: in_two_halves[:1000], 1: in_two_halves[1000:]}, is_timed))[
        "incidents"
    ]
    assert counts(incident) == (1000, 0, 1000)


@timed_or_not
@pytest.mark.parametrize("batch", [50, 300])
def test_a_deploy_in_batches(batch, is_timed, tmp_path):
    deploy = [("SET", f"user:{n}", "oops") for n in range(10 * batch)]
    log = written(tmp_path, spread(ordinary(range(4000), 10), range(1000, 2500, 150), deploy), is_timed)
    assert [*map(counts, inspected(log)["incidents"])] == [(0, 0, 10 * batch)]


def test_an_incident_at_the_end_of_pipelined_traffic(tmp_path):
    """Each second has one batch of each command, and there are too few seconds to go by time."""
    traffic = {
        second: sorted(each, key=lambda it: it[0]) for second, each in ordinary(range(8), 2000).items()
    }
    (incident,) = inspected(written(tmp_path, spread(traffic, [6, 7], wreck())))["incidents"]
    assert counts(incident) == (pytest.approx(1020, abs=20), 0, 1000)


def test_a_brief_burst_in_a_long_log(tmp_path):
    """A cell of this log has more ordinary deletions than the burst has."""
    traffic = {
        second: [("SET", "cache:a", 1), ("DEL", "cache:a"), ("INCR", "n")] for second in range(0, 200_000, 2)
    }
    spread(traffic, [99_001], [("DEL", f"cache:{n}") for n in range(150)])
    (incident,) = inspected(written(tmp_path, traffic, snapshot=base()))["incidents"]
    assert (window(incident), counts(incident)) == ((99_001, 99_001), (150, 0, 0))


def test_separate_incidents_and_odd_prefixes(tmp_path):
    names = [b"a[x]*'s:%d" % n for n in range(200)]
    names += [b"\x1b\x00:%d" % n for n in range(200)]
    traffic = spread(ordinary(range(900)), [100], [("DEL", each) for each in names])
    traffic[600] += [("SELECT", 3), *(("UNLINK", f"app:order:{n}") for n in range(5000)), ("SELECT", 0)]
    first, second = inspected(written(tmp_path, traffic))["incidents"]
    assert {r"a\[x]\*'s:*", "base64:GwA6Kg=="} < {*words_of(first["revert"])}
    assert (second["db"], second["prefixes"]) == (3, [{"pattern": "app:order:*", "changes": 5000}])


def steady():
    return ordinary(range(1200))


def day_and_night():
    return ordinary(range(2400), lambda second: round(21 - 19 * math.cos(second / 380)))


def sudden_crowd():
    return ordinary(range(900), lambda second: 200 if 400 <= second < 430 else 10)


def bulk_load_and_then_traffic():
    load = [("HSET", f"new:{n}", field, 1) for n in range(15_000) for field in "ab"]
    return {second: load[1000 * second : 1000 * second + 1000] for second in range(30)} | ordinary(
        range(30, 200)
    )


def bulk_load_amid_traffic():
    return spread(ordinary(range(300)), [100, 101], [("SET", f"new:{n}", 1) for n in range(20_000)])


def batch_amid_traffic():
    return spread(ordinary(range(300)), [100, 101], [("RPUSH", "queue", n) for n in range(30_000)])


def bulk_load_and_then_only_overwrites():
    load = {second: [("SET", f"c:{1000 * second + n}", 1) for n in range(1000)] for second in range(20)}
    return load | {
        second: [("SET", f"c:{50 * second + n}", 2) for n in range(50)] for second in range(20, 90)
    }


def cache_that_fills():
    chance = random.Random(3)
    return {
        second: [("SET", f"c:{chance.randrange(40_000)}", 1) for _ in range(50)] for second in range(1000)
    }


def job_of_every_five_minutes():
    traffic = ordinary(range(2400), 10)
    for second in range(100, 2400, 300):
        spread(traffic, [second], [("SET", f"rates:{n}", second) for n in range(500)])
    return traffic


def mass_expiry():
    traffic = spread(
        ordinary(range(300)), [10], [("SET", f"t:{n}", 1, "PXAT", 1000 * (T0 + 200)) for n in range(900)]
    )
    spread(traffic, [11], [("PEXPIREAT", f"user:{n}", 1000 * (T0 + 200)) for n in range(900)])
    return spread(traffic, [200], [("DEL", f"{name}:{n}") for n in range(900) for name in ("t", "user")])


def reload_after_a_flush():
    traffic = ordinary(range(300))
    traffic[150] = [("FLUSHDB",), *(("SET", f"user:{n}", 1) for n in range(3000))]
    return traffic


@timed_or_not
@pytest.mark.parametrize(
    "traffic",
    [
        *(steady, day_and_night, sudden_crowd, bulk_load_and_then_traffic, bulk_load_amid_traffic),
        *(batch_amid_traffic, bulk_load_and_then_only_overwrites),
        *(cache_that_fills, job_of_every_five_minutes, mass_expiry, reload_after_a_flush),
    ],
)
def test_no_alarm(traffic, is_timed, tmp_path):
    found = inspected(written(tmp_path, traffic(), is_timed))
    assert (found["incidents"], found["migrations"]) == ([], [])


def test_keys_are_followed_through_swaps_and_renames(tmp_path):
    moves = [("SWAPDB", 0, 1), ("SELECT", 1), *(("RENAME", f"user:{n}", f"old:{n}") for n in range(400))]
    traffic = {0: moves, **ordinary(range(1, 100))}
    spread(traffic, [50], [("SET", f"{name}:{n}", 1) for n in range(400) for name in ("old", "user")])
    (incident,) = inspected(written(tmp_path, traffic))["incidents"]
    assert (incident["db"], incident["prefixes"]) == (1, [{"pattern": "old:*", "changes": 400}])


def test_more_keys_than_are_remembered(tmp_path, monkeypatch):
    monkeypatch.setattr(summaries, "REMEMBERED_KEYS", 8000)
    log = written(tmp_path, spread(ordinary(range(120)), [60, 61], wreck()))
    with open_log(log / "appendonly.aof.manifest") as opened:
        found = summaries.summarise(opened, 5)
    (incident,) = found["incidents"]
    assert (found["key_sampling"], window(incident)) == (4, (60, 61))
    assert counts(incident) == pytest.approx((1000, 0, 1000), abs=350)  # This is six standard deviations.


@pytest.mark.parametrize("preamble", ["yes", "no"])
def test_an_incident_on_a_real_server(preamble, tmp_path):
    with logging_server(
        REDIS_7_4, tmp_path, aof_timestamp_enabled="yes", aof_use_rdb_preamble=preamble
    ) as server:
        server.pipeline([("HSET", f"user:{n}", "name", n) for n in range(22_000)])
        rewrite(server)
        server.pipeline(
            [
                each
                for commands in spread(ordinary(range(200)), [90, 91], wreck()).values()
                for each in commands
            ]
        )
        server("PING")
        (incident,) = inspected(tmp_path)["incidents"]
    assert counts(incident) == (pytest.approx(1002, abs=2), 0, 1000)


def test_deleting_the_keys_of_one_tag_is_no_migration_if_others_stay(tmp_path):
    snapshot = base(*(text_key(b"{shop}:%d" % n) for n in range(900)))
    traffic = spread(ordinary(range(100)), [50], [("DEL", f"{{shop}}:{n}") for n in range(500)])
    assert [*map(counts, inspected(written(tmp_path, traffic, snapshot=snapshot))["incidents"])] == [
        (500, 0, 0)
    ]


@pytest.mark.parametrize(
    ("server", "is_atomic"), [(REDIS_7_4, False), (REDIS_8_8, True), (VALKEY_9_1, True)], ids=str
)
def test_slot_migrations_are_no_incidents(server, is_atomic):
    last = 2000 if is_atomic else 150
    names = [name for n in range(200_000) if slot_of((name := f"user:{n}").encode()) <= last][:1500]
    busy = [each for n in range(1500) for each in (("SET", f"{{c}}:{n % 90}", n), ("INCR", "{c}:count"))]

    def move(source, target):
        if not is_atomic:
            for slot in range(last + 1):
                target("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
                source("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
                migrate(source, target, *source("CLUSTER", "GETKEYSINSLOT", slot, 100))
                for node in (target, source):
                    node("CLUSTER", "SETSLOT", slot, "NODE", target.id)
        elif server.family == "redis":
            target("CLUSTER", "MIGRATION", "IMPORT", 0, last)
        else:
            source("CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", 0, last, "NODE", target.id)
        wait_for(
            lambda: not any(source("CLUSTER", "COUNTKEYSINSLOT", slot) for slot in range(last - 20, last + 1))
        )
        wait_for(lambda: source("DBSIZE") < 100 and target("DBSIZE") >= len(names))

    with cluster_of(server, 2, appendonly="yes", aof_timestamp_enabled="yes") as cluster:
        first, second = cluster.masters
        first.pipeline([*(("HSET", name, "a", 1) for name in names), *busy])
        move(first, second)
        first.pipeline(busy)
        if is_atomic:
            move(second, first)
        source, target = (inspected(node.directory) for node in (first, second))
    assert (source["incidents"], target["incidents"]) == ([], [])
    if "TRIMSLOTS" not in source["commands_by_name"]:
        assert [each["deletions"] for each in source["migrations"]] == [len(names)]
        assert [each["is_migration"] for each in source["destructive"]] == [True]
