"""Our nodes with stock tools, and in one cluster with real servers."""

import re
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import redis

from tests.support.clusters import OURS, cluster_node, cluster_of, wait_for_agreement
from tests.support.following import pass_ms
from tests.support.rdbserver import HUGE_WRITE, info, short_of_memory, wait_for
from tests.support.servers import REDIS_6_2, REDIS_7_0, REDIS_7_4, REDIS_8_8, VALKEY_9_1
from tests.support.wire import NULL, Wire


def stock_tool(*words):
    command = [REDIS_7_4.program("redis-cli"), "--cluster", *map(str, words), "--cluster-yes"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def place(node):
    return f"127.0.0.1:{node.port}"


def line_about(node, other):
    return next(line for line in node("CLUSTER", "NODES").splitlines() if line.startswith(other.id)).split()


def fill(node, tag):
    node("SET", f"{{{tag}}}string", "v", "PX", 10**8)
    node("RPUSH", f"{{{tag}}}list", *range(300))
    node("HSET", f"{{{tag}}}hash", "a", 1)
    node("ZADD", f"{{{tag}}}zset", 1.5, "a")
    node("SADD", f"{{{tag}}}set", "a", "b")
    node("XADD", f"{{{tag}}}stream", "1-1", "a", 1)
    node("XGROUP", "CREATE", f"{{{tag}}}stream", "group", 0)
    node("XREADGROUP", "GROUP", "group", "reader", "STREAMS", f"{{{tag}}}stream", ">")


def test_the_stock_tool_creates_checks_and_reshards():
    with ExitStack() as stack:
        nodes = [stack.enter_context(cluster_node(OURS, cluster_node_timeout=4000)) for _ in range(6)]
        assert "All 16384 slots covered" in stock_tool("create", *map(place, nodes), "--cluster-replicas", 1)
        wait_for_agreement(nodes)
        client = stack.enter_context(redis.RedisCluster("127.0.0.1", nodes[0].port))
        values = {f"key:{number}": b"%d" % number for number in range(3000)}
        client.mset_nonatomic(values)
        source, target = (node.id.decode() for node in nodes[:2])
        before = nodes[1]("DBSIZE")
        moving = ("--cluster-from", source, "--cluster-to", target, "--cluster-slots", 40)
        stock_tool("reshard", place(nodes[0]), *moving)
        wait_for_agreement(nodes)
        assert nodes[1]("DBSIZE") - before == sum(client.keyslot(key) < 40 for key in values) > 0
        assert "3000 keys in 3 masters" in stock_tool("check", place(nodes[2]))
        assert [client.get(key) for key in values] == list(values.values())

        stock_tool("del-node", place(nodes[0]), (spare := nodes[5]).id.decode())
        assert (spare.role(), spare("DBSIZE"), spare("CLUSTER", "NODES").count(b"\n")) == (b"master", 0, 1)
        wait_for_agreement(nodes[:5])
        spare("CLUSTER", "RESET", "HARD")
        stock_tool("add-node", place(spare), place(nodes[0]), "--cluster-slave")
        wait_for_agreement(nodes)
        assert spare.role() == b"slave"


@pytest.mark.parametrize("release", [REDIS_6_2, REDIS_7_0, REDIS_7_4, REDIS_8_8, VALKEY_9_1], ids=str)
def test_we_join_take_a_slot_give_it_back_and_fail_over_both_ways(release):
    with (
        cluster_of(release, 2, cluster_node_timeout=3000) as cluster,
        cluster_node(OURS, cluster_node_timeout=3000) as ours,
    ):
        real, nodes = cluster.masters[0], [*cluster.nodes, ours]
        ours("CLUSTER", "MEET", "127.0.0.1", real.port)
        wait_for_agreement(nodes)
        fill(real, "3560")  # This tag is in slot 0.
        held = cluster.held()
        for source, target in ((real, ours), (ours, real)):
            moving = ("--cluster-from", source.id.decode(), "--cluster-to", target.id.decode())
            stock_tool("reshard", place(real), *moving, "--cluster-slots", 1)
            wait_for_agreement(nodes)
            assert target("CLUSTER", "COUNTKEYSINSLOT", 0) == 6
            assert source is ours or not real("DBSIZE")
        assert cluster.held().keys() == held.keys()

        wait_for(lambda: ours.role() == b"slave")  # A master that gives away its last slot follows the taker.
        for count, (master, heir) in enumerate(((real, ours), (ours, real)), 1):
            wait_for(lambda heir=heir: info(heir, "master_link_status") == "up")
            wait_for_agreement(nodes)
            assert master("INCR", "{3560}count") == count
            heir("CLUSTER", "FAILOVER")
            wait_for(lambda master=master, heir=heir: (master.role(), heir.role()) == (b"slave", b"master"))
            if release == REDIS_6_2:  # It would hold even its new master's writes back for ten seconds.
                real("CLIENT", "UNPAUSE")
            with pytest.raises(redis.exceptions.MovedError, match=f"0 {place(heir)}"):
                master("INCR", "{3560}count")
        assert real("MGET", "{3560}count", "{3560}string") == [b"2", b"v"]


@pytest.mark.parametrize(("dying", "heir"), [(REDIS_7_4, OURS), (OURS, REDIS_7_4)], ids=str)
def test_a_killed_master_is_replaced_with_votes_from_both_kinds(dying, heir):
    with cluster_of([dying, OURS, REDIS_7_4, heir], 3, replicas=1, cluster_node_timeout=2000) as cluster:
        (master, *others), (replica,) = cluster.masters, cluster.replicas
        wait_for_agreement(cluster.nodes)
        fill(master, "3560")
        assert master("WAIT", 1, 30_000) == 1
        master.process.kill()
        wait_for(lambda: replica.role() == b"master")
        wait_for_agreement([replica, *others])
        assert all(line_about(node, master)[2] == b"master,fail" for node in others)
        assert (replica("DBSIZE"), replica("INCR", "{3560}count")) == (6, 1)


def test_a_replica_with_half_a_transaction_stands_for_no_election():
    with cluster_of([REDIS_7_4] * 3 + [OURS], 3, replicas=1, cluster_node_timeout=2000) as cluster:
        (master, *others), (replica,) = cluster.masters, cluster.replicas
        wait_for_agreement(cluster.nodes)
        master("CONFIG", "SET", "repl-diskless-sync", "yes", "repl-diskless-sync-delay", 1000)
        with short_of_memory(replica):
            master.pipeline([("MULTI",), ("SET", "{3560}before", 1), HUGE_WRITE, ("EXEC",)])
            wait_for(lambda: int(info(master, "sync_full")) > 1)
        master.process.kill()
        wait_for(lambda: all(line_about(node, master)[2] == b"master,fail" for node in (replica, *others)))
        pass_ms(1000)  # An election would begin within a fifth of this.
        assert (replica.role(), replica("DBSIZE")) == (b"slave", 1)


def test_no_confirmed_write_is_lost_in_planned_failovers():
    with cluster_of(OURS, 1, replicas=1) as cluster:
        (master, heir), confirmed = cluster.nodes, []
        for _ in range(4):
            wait_for(lambda heir=heir: info(heir, "master_link_status") == "up")
            with suppress(redis.ResponseError):  # It ends with MOVED, or with UNBLOCKED in WAIT.
                for step in range(10**6):
                    if step == 20:
                        heir("CLUSTER", "FAILOVER")
                    master("SADD", "written", name := b"%d" % len(confirmed))
                    confirmed += [name] * master("WAIT", 1, 30_000)
            wait_for(lambda master=master: master.role() == b"slave")
            master, heir = heir, master
        assert len(confirmed) >= 80
        assert set(confirmed) <= set(master("SMEMBERS", "written"))


def test_a_master_that_was_replaced_while_it_stood_still_takes_no_write():
    with cluster_of(OURS, 1, replicas=1) as cluster, Wire(cluster.nodes[0].socket) as client:
        master, heir = cluster.nodes
        master("CONFIG", "SET", "cluster-node-timeout", 300)
        wait_for(lambda: client("GET", "k") == NULL)
        master.process.send_signal(signal.SIGSTOP)
        try:
            wait_for(
                lambda: Path(f"/proc/{master.process.pid}/stat").read_text().rpartition(") ")[2][0] == "T"
            )
            client.send("SET", "k", 1)
            heir("CLUSTER", "FAILOVER", "TAKEOVER")
            time.sleep(0.4)  # A longer sleep would do no harm.
        finally:
            master.process.send_signal(signal.SIGCONT)
        assert client.receive().value.split()[0] in (b"CLUSTERDOWN", b"MOVED")


def test_clients_of_a_master_that_hands_over():
    with cluster_of(OURS, 1, replicas=1) as cluster:
        master, heir = cluster.nodes
        with Wire(master.socket) as blocked, Wire(master.socket) as listener:
            blocked.send("BLPOP", "b", 0)
            listener("SSUBSCRIBE", "b")
            wait_for(lambda: info(master, "blocked_clients") == "1")
            heir("CLUSTER", "FAILOVER")
            assert blocked.receive().value == f"MOVED 3300 {place(heir)}".encode()
            heir("SPUBLISH", "b", "still here")
            assert listener.receive() == [b"smessage", b"b", b"still here"]


def test_a_node_that_runs_a_long_script_still_shows_life():
    with cluster_of([OURS, REDIS_7_4], 2, cluster_node_timeout=1000, busy_reply_threshold=10) as cluster:
        ours, real = cluster.nodes

        def is_busy():
            try:
                return not ours("PING")
            except redis.ResponseError as error:
                return "BUSY" in str(error)

        with Wire(ours.socket) as client:
            client.send("EVAL", "while true do end", 0)
            wait_for(is_busy)
            real("CONFIG", "RESETSTAT")
            wait_for(lambda: re.search(rb"pong_received:([5-9]|\d\d)", real("CLUSTER", "INFO")))
            ours("SCRIPT", "KILL")
            assert b"killed" in client.receive().value


def test_publications_cross_between_both_kinds():
    with cluster_of([REDIS_7_4, OURS, OURS, REDIS_7_4], 2, replicas=2) as cluster:
        wait_for_agreement(cluster.nodes)
        for master, replica, channel in zip(cluster.masters, cluster.replicas, (b"b", b"a"), strict=True):
            replica("SSUBSCRIBE", channel)
            replica("SUBSCRIBE", b"to " + channel)
            master("SPUBLISH", channel, large := b"x" * 3_000_000)
            master("PUBLISH", b"to " + channel, "")
            master("SPUBLISH", channel, "end")
            heard = [replica.connection.read_response()[1:] for _ in range(3)]
            assert heard == [[channel, large], [b"to " + channel, b""], [channel, b"end"]]
