import random
import select
import signal
import subprocess
from contextlib import contextmanager

import pytest

from rdbkit.protocol.quoted_words import split_words
from tests.support.logs import T0, base, commands, directory_log, logging_server, rewrite, sealed_at
from tests.support.programs import AOFTOOL, aoftool
from tests.support.rdbserver import our_process, wait_for_children
from tests.support.servers import REDIS_6_2, REDIS_8_8, VALKEY_9_1
from tests.support.wire import request


def chosen(log, *flags):
    return [" ".join(line["argv"]) for line in aoftool("dump", log, "--format", "jsonl", *flags).lines]


def test_a_line_has_position_time_and_database(log):
    path = log(commands("SET a 1", 5, "SELECT 3") + sealed_at(6789, "set 'a b' ''"))
    assert aoftool("dump", path).text.splitlines() == [
        "log.aof:0 - db0 SET a 1",
        "log.aof:43 2023-11-14T22:13:25Z db3 SELECT 3",
        'log.aof:66 2023-11-14T22:13:26.789Z db3 set "a b" ""',
    ]
    assert aoftool("dump", path, "--format", "jsonl").lines[::2] == [
        {"position": "log.aof:0", "db": 0, "time_ms": None, "argv": ["SET", "a", "1"]},
        {"position": "log.aof:66", "db": 3, "time_ms": 1000 * T0 + 6789, "argv": ["set", "a b", ""]},
    ]


def test_any_bytes_come_back_from_every_format(log):
    chance = random.Random(1)
    words = [
        b"\x1b[2J",
        b"\r\n",
        b"it's",
        b'"\\',
        "ü\u202e\x85".encode(),
        b"base64:",
        chance.randbytes(400_000),
    ]
    every = [[b"RPUSH", b"k", word] for word in words] + [[b"SADD", *(b"%d" % n for n in range(3000))]]
    content = b"".join(request(*argv) for argv in every)
    lines = aoftool("dump", log(content)).stdout.split(b"\n")[:-1]
    assert [split_words(line)[3:] for line in lines] == every
    assert all(line.decode().isprintable() for line in lines)
    assert aoftool("dump", log(content), "--format", "resp").stdout == content
    assert aoftool("dump", log(content), "--format", "jsonl").lines[5]["argv"][2] == "base64:YmFzZTY0Og=="


def test_a_keys_history_goes_by_real_key_positions(log):
    about = [
        "MSET x 1 k 2",
        "rename x k",
        "ZUNIONSTORE d 2 x k",
        "XGROUP CREATE k g 0",
        "SORT x STORE k",
        "MOD.X k",
    ]
    others = [
        "SET x k",
        "MSET x k",
        "ZUNIONSTORE d 1 x WEIGHTS k",
        "XGROUP CREATE s k 0",
        "SORT x BY k",
        "flushall",
    ]
    path = log(commands(*(line for pair in zip(about, others, strict=True) for line in pair)))
    assert chosen(path, "--key", "k") == chosen(path, "--match", "[j-l]") == about
    assert "FLUSHALL at log.aof:" in aoftool("dump", path, "--key", "k").stderr
    assert chosen(path, "--command", "FlushAll", "--command", "xgroup|create") == [
        about[3],
        others[3],
        others[5],
    ]
    assert chosen(path, "--command", "mset", "--exclude", "x") == [about[0]]
    assert chosen(path, "--command", "del", "--map-command", "mod.x=DEL") == ["MOD.X k"]


def test_a_misspelt_command_is_pointed_out(log):
    path, known = log(commands("DEL a", "FLUSHALL")), ["--command", "del", "--command", "xgroup"]
    assert aoftool("dump", path, *known).stderr == ""
    assert 'named "FLUSHAL"' in aoftool("dump", path, *known, "--command", "flushal").stderr


def test_a_databases_history_has_what_reached_into_it(log):
    reaching = ["MOVE a 3", "COPY a b DB 3 REPLACE", "SWAPDB 3 1", "flushall"]
    path = log(commands("SET a 3", "COPY a 3", "MOVE 3 2", "FLUSHDB", *reaching))
    assert chosen(path, "--db", 3) == reaching
    assert chosen(path, "--db", 3, "--key", "b") == reaching[1:2]


def test_filtered_resp_keeps_each_command_in_its_database(tmp_path):
    first = commands("SELECT 2", "MULTI", "SET k 1", "SET x 1", "EXEC", "FLUSHALL")
    log = directory_log(tmp_path, base(), first, commands("SET k 2"))
    assert aoftool("dump", log, "--format", "resp", "--key", "k").stdout == commands(
        "SELECT 2", "SET k 1", "SELECT 0", "SET k 2"
    )
    assert aoftool("dump", log, "--format", "resp").stdout == first + commands("SELECT 0", "SET k 2")
    assert chosen(log, "--db", 0) == ["FLUSHALL", "SET k 2"]


def test_times(tmp_path, log):
    stamped = directory_log(
        tmp_path, base(), commands("SET a 0", 1, "SET a 1", 2, "SET a 2"), commands("SET b 2")
    )
    assert chosen(stamped, "--until", T0 + 1) == ["SET a 0", "SET a 1"]
    assert chosen(stamped, "--since", 1000 * T0 + 2500) == ["SET a 2", "SET b 2"]
    sealed = log(sealed_at(100, "SET a 1", "SET a 2") + sealed_at(200, "SET a 3") + commands("SET a 4"))
    assert chosen(sealed, "--since", 1000 * T0 + 101) == ["SET a 3"]
    assert "1 command with no time" in aoftool("dump", sealed, "--since", T0).stderr
    assert (
        "local time: 2023-11-14 21:00:00 UTC"
        in aoftool("dump", sealed, "--since", "2023-11-14 22:00", TZ="CET-1").stderr
    )
    assert "no timestamps" in aoftool("dump", log(commands("SET a 1")), "--since", "1h ago", expect=2).stderr


@contextmanager
def following(log):
    command = [*AOFTOOL, "dump", log, "--follow", "--command", "set"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as process:

        def next_value():
            assert select.select([process.stdout], [], [], 30)[0]
            return int(process.stdout.readline().split()[-1])

        try:
            yield next_value
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30) == (b"", b"")
        finally:
            process.kill()


@pytest.mark.parametrize("release", [REDIS_6_2, REDIS_8_8, VALKEY_9_1, None], ids=str)
def test_follow_gives_each_command_once_across_rewrites(data, release):
    data.mkdir()
    with logging_server(release, data) if release else our_process(dir=data, appendonly="yes") as server:
        server("SET", "n", 0)
        with following(data) as next_value:
            assert next_value() == 0
            for start in range(1, 400, 100):
                rewrite(server) if start == 1 else server("BGREWRITEAOF")
                for number in range(start, start + 100):
                    server("SET", "n", number)
                wait_for_children(server)
                server("SET", "n", -1)
                assert [next_value() for _ in range(101)] == [*range(start, start + 100), -1]


def test_follow_waits_for_the_rest_of_a_command(log):
    second = commands("SET n 2")
    path = log(commands("SET n 1") + second[:10])
    with following(path) as next_value, path.open("ab", buffering=0) as file:
        assert next_value() == 1
        file.write(second[10:])
        assert next_value() == 2
