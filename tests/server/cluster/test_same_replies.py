"""Sends the same commands to a cluster of ours and to one of Redis 7.4, and compares the replies."""

import re
import shlex
from contextlib import ExitStack
from random import Random

import pytest

from tests.support.clusters import OURS, cluster_node, cluster_of, wait_for_agreement
from tests.support.rdbserver import wait_for
from tests.support.servers import REDIS_7_4
from tests.support.wire import Typed, Wire

# The tags b and c are in slots 3300 and 7365 of node 0, and a and d are in slots 15495 and 11298 of node 1.
# Node 2 is the replica of node 0. A step starts with the number of its node, and @N is that node's ID.
QUESTIONS = """
0 CLUSTER; 0 CLUSTER NOPE; 0 CLUSTER KEYSLOT {b}x; 0 CLUSTER KEYSLOT {}b; 0 CLUSTER KEYSLOT; 0 CLUSTER MYID
0 CLUSTER COUNTKEYSINSLOT x; 0 CLUSTER COUNTKEYSINSLOT 16384; 0 CLUSTER GETKEYSINSLOT 0 -1; 0 SET b 1
0 CLUSTER COUNTKEYSINSLOT 3300; 0 CLUSTER GETKEYSINSLOT 3300 5; 0 CLUSTER GETKEYSINSLOT 3300 0
0 CLUSTER COUNT-FAILURE-REPORTS @1; 0 CLUSTER COUNT-FAILURE-REPORTS x; 0 CLUSTER REPLICAS x
0 CLUSTER REPLICAS @2; 0 CLUSTER SLAVES @1; 0 CLUSTER SAVECONFIG; 0 CONFIG GET databases; 0 CLUSTER MEET x 1
0 CLUSTER MEET 127.0.0.1 x; 0 CLUSTER MEET 127.0.0.1 1 x; 0 CLUSTER MEET 127.0.0.1 70000
0 CLUSTER MEET a b c d; 0 CLUSTER FORGET @0; 2 CLUSTER FORGET @0; 0 CLUSTER FORGET x; 0 CLUSTER ADDSLOTS 1
0 CLUSTER ADDSLOTS x; 0 CLUSTER ADDSLOTS 16384; 0 CLUSTER DELSLOTS 1 1; 0 CLUSTER ADDSLOTSRANGE 1 2 3
0 CLUSTER ADDSLOTSRANGE 2 1; 0 CLUSTER DELSLOTSRANGE 1 2 2 3; 0 CLUSTER FLUSHSLOTS; 0 CLUSTER RESET
0 CLUSTER RESET x; 0 CLUSTER RESET a b; 0 CLUSTER SET-CONFIG-EPOCH 1; 0 CLUSTER SET-CONFIG-EPOCH -1
0 CLUSTER REPLICATE @0; 0 CLUSTER REPLICATE @2; 0 CLUSTER REPLICATE @1; 0 CLUSTER REPLICATE x
0 CLUSTER FAILOVER; 2 CLUSTER FAILOVER x; 2 CLUSTER FAILOVER a b; 2 CLUSTER SETSLOT 1 STABLE
0 CLUSTER SETSLOT x STABLE; 0 CLUSTER SETSLOT 1 x; 0 CLUSTER SETSLOT 1 STABLE x
0 CLUSTER SETSLOT 1 IMPORTING @1; 1 CLUSTER SETSLOT 1 MIGRATING @0; 0 CLUSTER SETSLOT 1 MIGRATING x
0 CLUSTER SETSLOT 1 MIGRATING @2; 0 CLUSTER SETSLOT 1 NODE x; 0 CLUSTER SETSLOT 3300 NODE @1
0 CLUSTER BUMPEPOCH; 0 CLUSTER BUMPEPOCH; 0 SELECT 0; 0 SELECT 1; 0 SELECT x; 0 MOVE b 1; 0 MOVE a 1
0 SWAPDB 0 0; 0 COPY b {b}2 DB 1; 0 COPY b {b}2 DB 0; 0 REPLICAOF 127.0.0.1 1; 2 REPLICAOF NO ONE
0 RPUSH {b}l 2 1; 0 SORT {b}l BY w*; 0 SORT {b}l BY nosort; 0 SORT {b}l BY {b}w*; 0 SORT {b}l BY {c}w*
0 SORT_RO {b}l GET *{b}; 0 SORT {b}l GET {b}* GET #; 0 SORT {b}l STORE c; 0 SORT {b}l STORE {b}by
0 MULTI; 0 SELECT 1; 0 MOVE b 1; 0 SORT {b}l BY w*; 0 GET b; 0 EXEC
0 EVAL "return redis.pcall('select', 1)" 0; 0 EVAL "#!lua flags=no-cluster\nreturn 1" 0
0 EVAL "return redis.call('get', 'a')" 0; 0 EVAL "return {redis.call('get', 'b'), redis.call('get', 'c')}" 0
0 EVAL "return redis.call('mget', 'b', 'c')" 0
0 EVAL "#!lua\nreturn {redis.call('get', 'b'), redis.call('get', 'c')}" 0
0 EVAL "#!lua\nreturn redis.call('get', 'c')" 1 b
0 EVAL "#!lua flags=allow-cross-slot-keys\nreturn redis.call('get', 'c')" 1 b; 0 EVAL "return 1" 2 b c
0 EVAL "return 1" 5 a; 2 READONLY; 2 EVAL "#!lua\nreturn 1" 1 b; 2 EVAL "#!lua flags=no-writes\nreturn 1" 1 b
2 EVAL "return redis.call('del', 'b')" 1 b; 2 RESET; 2 GET c; 2 FLUSHALL; 0 WATCH a; 0 WATCH b c
0 SSUBSCRIBE a; 0 SSUBSCRIBE b c; 2 SPUBLISH b x; 1 SPUBLISH b x
"""
DOWN = """
0 SET b 1; 0 CLUSTER ADDSLOTSRANGE 0 8191; 0 GET b; 0 GET a; 0 SPUBLISH b x; 0 PUBLISH b x; 0 DBSIZE
0 EVAL "return redis.call('get', 'b')" 0; 0 EVAL "return redis.call('get', 'a')" 0
0 CONFIG SET cluster-allow-reads-when-down yes cluster-allow-pubsubshard-when-down no; 0 GET b; 0 SET b 1
0 SPUBLISH b x; 0 EVAL "return redis.call('set', 'b', 1)" 1 b; 0 EVAL "#!lua\nreturn 1" 1 b
0 CLUSTER DELSLOTS 5 7; 0 CLUSTER DELSLOTS 5; 0 CLUSTER ADDSLOTS 7 7; 0 CLUSTER SLOTS; 0 CLUSTER INFO
0 CLUSTER NODES; 0 CLUSTER SHARDS; 0 CLUSTER LINKS; 0 CONFIG SET cluster-announce-hostname a,b
0 CONFIG SET cluster-announce-hostname one.example cluster-announce-ip 127.0.0.1; 0 CLUSTER NODES
0 CLUSTER SLOTS; 0 CONFIG SET cluster-preferred-endpoint-type hostname; 0 CLUSTER SLOTS; 0 CLUSTER SHARDS
0 CONFIG SET cluster-preferred-endpoint-type unknown-endpoint; 0 CLUSTER SLOTS; 0 CLUSTER SHARDS
0 CLUSTER SET-CONFIG-EPOCH 7; 0 CLUSTER SET-CONFIG-EPOCH 8; 0 CLUSTER FLUSHSLOTS; 0 CLUSTER RESET
0 CLUSTER INFO; 0 INFO cluster; 0 CONFIG SET cluster-enabled no
"""


class Side:
    """Holds a connection to each node, and hides their IDs and ports in the replies."""

    def __init__(self, stack, nodes, protocol):
        self.nodes = nodes
        self.wires = [stack.enter_context(Wire(("127.0.0.1", node.port))) for node in nodes]
        for wire in self.wires:
            hello = wire("HELLO", protocol)
            assert b"cluster" in (hello if protocol == 2 else hello.value)

    def __call__(self, number, *words):
        words = [self.nodes[int(word[1:])].id if str(word)[:1] == "@" else word for word in words]
        return self.neutral(self.wires[int(number)](*words))

    def neutral(self, reply):
        # A script's name and line are compared elsewhere, and Redis counts its size only after two seconds.
        text = re.sub(r" script: \w+(, on @user_script:\d+)?\.|cluster_size:\d", "", repr(reply))
        for number, node in enumerate(self.nodes):
            text = text.replace(node.id.decode(), f"@{number}")
            text = re.sub(rf"\b({node.port}|{node.port + 10000})\b", f"port{number}", text)
        return text


def assert_same_replies(sides, steps):
    replies = [(step, *(side(*step) for side in sides)) for step in steps]
    differences = [f"{step}\n  ours: {ours}\n  real: {real}" for step, ours, real in replies if ours != real]
    assert not differences, "\n".join(differences)


def steps_in(text):
    return [shlex.split(step) for step in re.split(r"; |\n(?=\d)", text.strip())]


@pytest.fixture(scope="module")
def clusters():
    with cluster_of(OURS, 2, replicas=1) as ours, cluster_of(REDIS_7_4, 2, replicas=1) as real:
        yield ours, real


@pytest.fixture
def sides(clusters):
    with ExitStack() as stack:
        for cluster in clusters:
            for master in cluster.masters:
                master.pipeline([("FLUSHALL",), ("CLUSTER", "SETSLOT", 3300, "STABLE")])
            wait_for_agreement(cluster.nodes)
        yield [Side(stack, cluster.nodes, 3) for cluster in clusters]


def test_questions_and_refusals(sides):
    assert_same_replies(sides, steps_in(QUESTIONS))


@pytest.mark.parametrize("protocol", [2, 3])
def test_a_lone_node_that_is_down(protocol):
    with ExitStack() as stack:
        nodes = [stack.enter_context(cluster_node(release)) for release in (OURS, REDIS_7_4)]
        assert_same_replies([Side(stack, [node], protocol) for node in nodes], steps_in(DOWN))


def test_redirections_while_a_slot_moves(sides):
    chance = Random(1)

    def step():
        node, key, other = (
            chance.choice("0011"),
            *(chance.choice(["{b}1", "{b}2", "{b}3"] * 3 + ["a", "c"]) for _ in "12"),
        )
        return node, *chance.choice(
            [
                *[("ASKING",), ("EXEC",)] * 3,
                *[("MULTI",), ("DISCARD",), ("PING",), ("GET", key), ("INCR", key), ("DEL", key)],
                *[
                    ("MGET", key, other),
                    ("MSET", key, 1, other, 2),
                    ("RENAME", key, other),
                ],
                ("EVAL", "return redis.pcall('mget', KEYS[1], ARGV[1])", 1, key, other),
                ("RESTORE-ASKING", key, 0, "nonsense"),
            ]
        )

    for _ in range(25):
        for side in sides:
            source, target, _ = side.nodes
            for node in (source, target):
                node("FLUSHALL")
                node("CLUSTER", "SETSLOT", 3300, "STABLE")
            source("MSET", "{b}1", 1, "{b}2", 2)
            target("CLUSTER", "SETSLOT", 3300, "IMPORTING", source.id)
            source("CLUSTER", "SETSLOT", 3300, "MIGRATING", target.id)
        assert_same_replies(sides, [("0", "SPUBLISH", "{b}3", 1), *(step() for _ in range(100))])


def test_a_message_does_not_let_a_transaction_write_a_key_that_has_left(sides):
    """Redis would run it, and the key could then be on both nodes."""
    steps = "0 MULTI; 0 SPUBLISH b x; 0 SET b 1"
    assert "QUEUED" in [sides[0](*step) for step in steps_in(steps)][-1]
    source, target, _ = sides[0].nodes
    source("CLUSTER", "SETSLOT", 3300, "MIGRATING", target.id)
    assert "ASK 3300" in sides[0](0, "EXEC")


def test_reading_from_a_replica(sides):
    for side in sides:
        side(0, "SET", "b", 1)
        side(0, "WAIT", 1, 30_000)
        wait_for(lambda side=side: all(len(node("CLUSTER", "SLOTS")[0]) == 4 for node in side.nodes))
    steps = """
2 GET b; 2 READONLY; 2 GET b; 2 GET a; 2 SET b 2; 2 MULTI; 2 GET b; 2 EXEC; 2 MULTI; 2 SET b 2; 2 EXEC
2 READWRITE; 2 GET b; 2 CLUSTER SLOTS
"""
    assert_same_replies(sides, steps_in(steps))


def test_waiting_clients_are_sent_on_when_their_slot_leaves(sides):
    def heard(side):
        source, target, _ = side.nodes
        with Wire(("127.0.0.1", source.port)) as blocked:
            blocked.send("BLPOP", "c", 0)
            wait_for(lambda: b"blocked_clients:1" in source("INFO", "clients"))
            for number in (0, 2):
                side(number, "SSUBSCRIBE", "c")
            target("CLUSTER", "SETSLOT", 7365, "IMPORTING", source.id)
            target("CLUSTER", "SETSLOT", 7365, "NODE", target.id)
            replies = [blocked.receive(), side.wires[0].receive(), side.wires[2].receive()]
        source("CLUSTER", "SETSLOT", 7365, "IMPORTING", target.id)
        source("CLUSTER", "SETSLOT", 7365, "NODE", source.id)
        assert replies[1] == Typed(">", [b"sunsubscribe", b"c", 0])
        return side.neutral(replies)

    assert heard(sides[0]) == heard(sides[1])
