from collections import Counter

from benchmarks.workloads import aof as workload
from tests.support.differential import Chance
from tests.support.logs import T0, base, commands, directory_log, position_of
from tests.support.programs import aoftool
from tests.support.wire import request


def summary(log, *flags):
    return aoftool("inspect", log, "--json", *flags).json


def test_the_whole_report(tmp_path):
    first = commands(
        1, "SET user:1 FLUSHALL", "hset user:2 f v", "HSET user:2 g v", 3, "SUNIONSTORE d user:1"
    )
    second = commands("SELECT 4", "flushdb async", 90, "SWAPDB 0 1", "MOD.SET user:2 1")
    log = directory_log(tmp_path, base(), first, second)
    found = summary(log)
    assert [(file["role"], file["commands"]) for file in found["files"]] == [
        ("base", 0),
        *[("incremental", 4)] * 2,
    ]
    assert (found["producer"], found["commands"], found["writes"]) == ("Redis 7.2.0", 8, 7)
    assert found["recoverable"] == {"first_ms": 1000 * T0, "last_ms": 1000 * (T0 + 90)}
    assert (found["commands_by_name"]["HSET"], found["unknown_commands"]) == (2, ["MOD.SET"])
    assert found["timeline"] == {"first_ms": 1000 * T0, "step_ms": 2000, "writes": [3, 2, *[0] * 43, 2]}
    assert [tuple(each.values()) for each in found["top_keys"]] == [
        *((0, "user:2", 2), (0, "d", 1), (0, "user:1", 1), (4, "user:2", 1))
    ]
    assert [
        (each["command"], each["position"], each["time_ms"], each["db"]) for each in found["destructive"]
    ] == [
        ("FLUSHDB", position_of(log, "flushdb async"), 1000 * (T0 + 3), 4),
        ("SWAPDB", position_of(log, "SWAPDB 0 1"), 1000 * (T0 + 90), 4),
    ]
    assert "2:23  2023-11-14T22:13:23Z  db4  FLUSHDB async" in aoftool("inspect", log, COLUMNS="30").text


def test_bursts_of_deletions_stand_out_from_steady_ones(log):
    steady = commands(*(line for n in range(500) for line in (f"SET s{n} 1", f"SET t{n} 1", f"DEL s{n}")))
    burst = commands(*(line for n in range(200) for line in (f"UNLINK a{n} b{n}", f"SET c{n} 1")))
    gap = commands("SET gap 1")
    content = steady + gap + burst + steady + steady + gap + request("del", *range(150))
    found = summary(log(content))
    assert [(each["position"], each["keys"]) for each in found["destructive"]] == [
        (position_of(log(content), "UNLINK a0 b0"), 400),
        (f"log.aof:{content.rindex(b'*151')}", 150),
    ]
    assert (found["recoverable"], found["timeline"]) == (None, None)


def test_hot_keys_among_more_keys_than_are_counted(log):
    chance, counts, content = Chance(1), Counter(), []
    for number, argv in enumerate(workload(500_000, chance)):
        content.append(request(*argv))
        if number % 50 == 0:
            counts[key := f"hot:{min(chance.randrange(9), chance.randrange(9))}"] += 1
            content.append(request("INCR", key))
    found = summary(log(b"".join(content)), "--top", 3)
    assert [(each["key"], each["writes"]) for each in found["top_keys"]] == counts.most_common(3)
    assert [each["pattern"] for each in found["prefixes"]][:1] == ["session:*"]
    assert not found["top_keys_exact"]


def test_names_stay_text(log):
    text = aoftool("inspect", log(request(b"\x1b[2J", b"\x1b]0;x\a") + request("FLUSHALL", b"\x1b[H"))).text
    assert (text.count("\\x1b") >= 3, "\x1b" in text) == (True, False)
