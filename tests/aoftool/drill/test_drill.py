"""Tests that `aoftool drill` passes a sound server, and that it can fail."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from xml.etree import ElementTree

import pytest

from aoftool.choices import Fault, Fsync
from aoftool.drill.clients import History
from aoftool.drill.judge import judge
from aoftool.drill.plan import Aim, Promise, plan_rounds
from tests.support.live import serving
from tests.support.programs import AOFTOOL, aoftool
from tests.support.rdbserver import info, wait_for
from tests.support.servers import REDIS_7_4, REDIS_8_8, ROOT, VALKEY_9_1, free_port

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the faults need Linux")


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


@pytest.fixture
def careless(saved):
    def program(flaw):
        script = f'#!/bin/sh\nexec {sys.executable} {ROOT}/tests/support/careless_server.py {flaw} "$@"\n'
        (path := saved(script.encode(), flaw)).chmod(0o700)
        return path

    return program


def drill(*flags, expect=0):
    return aoftool("drill", "--seed", 1, "--json", *flags, expect=expect).json


def problems_of(report):
    return " ".join(problem for each in report["results"] for problem in each["problems"])


def test_rdbserver_keeps_its_promises_under_every_fault(scratch, tmp_path):
    flags = ("--duration", "400ms", "--scratch", scratch, "--junit", tmp_path / "junit.xml")
    report = drill("--fsync", "always", "--fsync", "everysec", "--rounds", 12, *flags)
    assert (report["rounds"], report["policies"]["always"]["lost"], report["broken"]) == (12, 0, 0)
    assert report["acknowledged"] > report["lost"] > 0
    assert {each["aim"] for each in report["results"]} == {*Aim}
    assert len(ElementTree.parse(tmp_path / "junit.xml").findall("*/testcase")) == 12
    assert not list(scratch.iterdir())


def test_too_few_rounds_are_noted():
    report = drill("--fsync", "always", "--rounds", 1, "--duration", "100ms")
    assert report["notes"] == ["2 pairs of a policy and a fault had no round; see --rounds."]


@pytest.mark.parametrize("release", [REDIS_8_8, VALKEY_9_1], ids=str)
def test_a_real_server_loses_nothing_under_always(release):
    report = drill("--server", release.program("redis-server"), "--fsync", "always", "--duration", "300ms")
    assert (report["lost"], report["server"].lower()) == (0, release.name.replace("-", " "))


def test_it_catches_a_server_that_skips_its_fsync(careless, scratch, tmp_path):
    flags = ("--server", careless("fsync"), "--rounds", 1, "--scratch", scratch)
    assert drill(*flags, "--fsync", "always", "--fault", "kill")["lost"] == 0
    assert drill(*flags, "--fsync", "everysec", "--fault", "power", expect=1)["max_loss_ms"] > 2000
    failed = aoftool(
        "drill",
        *flags,
        "--fsync",
        "always",
        "--fault",
        "power",
        "--keep",
        "--junit",
        tmp_path / "x",
        expect=1,
    )
    (kept,) = scratch.glob("*/round-1")
    assert ("BROKEN" in failed.text, str(kept) in failed.text) == (True, True)
    assert list(kept.glob("after-the-fault/appendonlydir/*.manifest"))
    assert "no loss" in ElementTree.parse(tmp_path / "x").find("*/testcase/failure").get("message")


def test_it_catches_a_server_that_skips_the_directory_sync_after_a_rewrite(careless):
    flags = ("--fsync", "always", "--fault", "power", "--rounds", 12, "--duration", "200ms")
    report = drill("--server", careless("directory"), *flags, expect=1)
    assert {each["aim"] for each in report["results"] if each["problems"]} == {"rewrite"}


def test_it_catches_no_held_to_the_promise_of_always():
    flags = ("--fsync", "no", "--fault", "power", "--rounds", 1, "--duration", "300ms")
    assert drill(*flags)["lost"] > 0
    assert "the promise is no loss" in problems_of(drill(*flags, "--max-window", 0, expect=1))


def test_it_catches_a_log_that_gives_other_data(careless):
    flags = ("--fsync", "no", "--fault", "kill", "--rounds", 1)
    assert "no prefix of the writes" in problems_of(drill("--server", careless("wrong"), *flags, expect=1))


def test_a_configuration_reaches_nothing_real_and_its_save_rules_are_the_promise(saved, tmp_path):
    with serving(REDIS_7_4, port=(port := free_port()), bind="127.0.0.1") as real:
        saved(f"REPLICAOF 127.0.0.1 {port}\r\nsave 1 1\r\n".encode(), "more.conf")
        lines = [
            f"include {tmp_path}/more.conf",
            f"dir {tmp_path}",
            f"port {port}",
            f"unixsocket {real.socket}",
        ]
        lines += [
            f"{name} {tmp_path}/{name}"
            for name in ("pidfile", "logfile", "cluster-config-file", "never-heard-of")
        ]
        config = saved(
            "\n".join([*lines, "daemonize yes", "cluster-enabled yes", "requirepass x"]).encode(),
            "redis.conf",
        )
        connections = info(real, "total_connections_received")
        flags = (
            "--server",
            REDIS_7_4.program("redis-server"),
            "--config",
            config,
            "--fault",
            "power",
            "--rounds",
            2,
        )
        report = drill(*flags)
        assert (info(real, "total_connections_received"), real.socket.exists()) == (connections, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["more.conf", "redis.conf"]
    assert (report["policies"]["save"]["promise"], report["lost"] < report["acknowledged"]) == (
        "save 1 1",
        True,
    )
    assert "replicaof, dir, port" in report["notes"][0]


def test_a_save_rule_is_broken_only_once_it_was_due():
    promise, lost_at = Promise(save_rules=[(60, 1), (2, 100)]), [number / 100 for number in range(450)]
    assert "`save 2 100` was due" in promise.broken_by(lost_at, Fault.POWER)
    assert promise.broken_by(lost_at[:350], Fault.POWER) is None
    assert promise.broken_by(lost_at[::5], Fault.POWER) is None


def test_the_judge_tells_a_loss_from_a_hole_a_half_transaction_and_an_invention():
    def verdict(**held):
        writes = [
            [(b"SET", b"c:a", b"1")],
            [(b"SET", b"c:b", b"2"), (b"SET", b"c:c", b"3")],
            [(b"SET", b"c:d", b"4")],
        ]
        data = {key.replace("_", ":").encode(): b"%d" % value for key, value in held.items()}
        lost_at, problems = judge(data, {b"old": b"0"}, [[History(b"c", writes, [10, 20])]])
        return lost_at, " ".join(problems)

    assert verdict(old=0, c_a=1, c_b=2, c_c=3, c_d=4) == verdict(old=0, c_a=1, c_b=2, c_c=3) == ([], "")
    assert verdict(old=0, c_a=1) == ([20], "")
    assert "only a part of the transaction" in verdict(old=0, c_a=1, c_b=2)[1]
    assert "no prefix" in verdict(old=0, c_a=1, c_d=4)[1]
    assert "no prefix" in verdict(old=0, c_a=7)[1]
    assert "nobody wrote" in verdict(old=0, x_y=1)[1]
    assert "saved long before" in verdict()[1]


@pytest.mark.parametrize("policies", [1, 2, 3, 4])
@pytest.mark.parametrize("faults", [1, 2, 3])
def test_the_seed_gives_the_plan_and_the_default_covers_every_case(policies, faults):
    asked = (None, dict.fromkeys([*Fsync][:policies], 1), [*Fault][:faults])
    rounds = plan_rounds(7, *asked)
    assert rounds == plan_rounds(7, *asked) != plan_rounds(8, *asked)
    assert len({(each.policy, each.fault, (each.number - 1) % 4) for each in rounds}) == 4 * policies * faults


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_drill_leaves_no_file_and_no_server(scratch, number):
    def is_at_work_there(pid):
        with suppress(OSError):
            return str(scratch) in os.readlink(f"/proc/{pid}/cwd")

    with subprocess.Popen([*AOFTOOL, "drill", "--scratch", scratch], stderr=subprocess.PIPE) as process:
        wait_for(lambda: list(scratch.glob("*/round-*/data/*")))
        process.send_signal(number)
        assert (process.wait(30), process.stderr.read()) == (128 + number, b"")
    assert (list(scratch.iterdir()), [*filter(is_at_work_there, os.listdir("/proc"))]) == ([], [])


def test_a_missing_or_unfit_server_is_named(saved):
    assert (
        "no-such-server: no such program" in aoftool("drill", "--server", "no-such-server", expect=5).stderr
    )
    config = saved(b"maxmemory-policy whatever", "redis.conf")
    error = json.loads(aoftool("drill", "--config", config, "--json", expect=2).stdout)["error"]
    assert "does not start, even with no data" in error["message"]
