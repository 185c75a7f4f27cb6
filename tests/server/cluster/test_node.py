"""Tests a node's files, its start, TLS, MIGRATE, and our own tools on it."""

import shutil
import socket
import ssl
import tempfile
from random import Random

import pytest
import redis

from rdbkit.errors import Damaged
from server.cluster.messages import Address
from server.cluster.node_lines import restore
from server.cluster.options import Options
from server.cluster.state import State
from tests.aoftool.follow.test_follow_clusters import caught_up
from tests.support.certificates import issue
from tests.support.clusters import (
    OURS,
    cluster_node,
    cluster_of,
    migrate,
    wait_for_agreement,
)
from tests.support.following import following
from tests.support.forking import SERVER, started
from tests.support.live import on_loopback
from tests.support.logs import values_in
from tests.support.programs import aoftool, rdbtool
from tests.support.rdbserver import RDBSERVER, info, our_process, our_thread, wait_for
from tests.support.servers import REDIS_6_2, REDIS_7_2, REDIS_7_4, REDIS_8_8, VALKEY_9_1, free_port
from tests.support.wire import Typed, Wire

ME, OTHER, THIRD = "a" * 40, "b" * 40, "c" * 40


def configuration(port, mine="0-99", theirs="100-16383"):
    """The other nodes' bus is this node's client port, so that no foreign process is dialled."""
    return (
        f"{ME} 127.0.0.1:{port}@{port + 10000} myself,master - 0 0 3 connected {mine}\n"
        f"{THIRD} 127.0.0.1:2@{port},third.example slave {OTHER} 0 0 5 connected\n"
        f"{OTHER} 127.0.0.1:1@{port} master - 0 0 5 connected {theirs}\n"
        "vars currentEpoch 7 lastVoteEpoch 6\n"
    )


def lasting_facts(node):
    lines = (line.split() for line in node("CLUSTER", "NODES").splitlines())
    return sorted([each[0], each[1].split(b",")[0], *each[2:4], *each[8:]] for each in lines)


def failed_start(directory, *flags, port=None):
    command = [
        *RDBSERVER,
        "--cluster-enabled",
        "yes",
        "--dir",
        directory,
        "--port",
        port or free_port(),
    ]
    with tempfile.TemporaryFile() as errors, started([*command, *flags], SERVER, stderr=errors) as process:
        code = process.wait(60)
        errors.seek(0)
        return code, errors.read().decode()


@pytest.mark.parametrize("release", [REDIS_6_2, REDIS_7_4, REDIS_8_8, VALKEY_9_1], ids=str)
def test_nodes_conf_goes_both_ways(release, data):
    port, facts = free_port(), []
    (data / "nodes.conf").write_text(
        configuration(port, f"0-98 [5->-{OTHER}] [200-<-{OTHER}]", "99 100-16383")
    )
    for each in (OURS, release, OURS):
        with cluster_node(each, port=port, dir=data) as node:
            facts.append(lasting_facts(node))
            node("CLUSTER", "SAVECONFIG")
        assert "vars currentEpoch 7 lastVoteEpoch 6" in (data / "nodes.conf").read_text()
    assert facts[0] == facts[1] == facts[2]
    assert facts[0][1][4] == b"99-16383"


def test_a_file_from_an_editor_loads(data):
    port = free_port()
    (data / "nodes.conf").write_text("\ufeff\n" + configuration(port), newline="\r\n")
    with cluster_node(OURS, port=port, dir=data) as node:
        assert node.id.decode() == ME


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0-99", "0-100", "line 3 does not describe a cluster node: another line has one of its slots"),
        ("100-16383", "100-16384", "line 3 does not describe a cluster node: '16384' is not a number below"),
        ("myself,", "", "exactly one line must have the flag `myself`"),
        ("\nvars currentEpoch 7 lastVoteEpoch 6", "\nvars currentEpoch", "line 4"),
    ],
)
def test_damage_in_nodes_conf_is_named(old, new, message):
    with pytest.raises(Damaged, match=message):
        restore(State(Options(Address()), None, Random(1), 1), configuration(1).replace(old, new))


def test_a_damaged_nodes_conf_stops_the_start_and_stays(data):
    (data / "nodes.conf").write_text(text := configuration(1)[:60])
    code, errors = failed_start(data)
    assert (code, "nodes.conf" in errors, (data / "nodes.conf").read_text()) == (3, True, text)


def test_other_reasons_not_to_start(data):
    assert failed_start(data, "--replicaof", "127.0.0.1", "1")[0] == 2
    assert "needs a port" in failed_start(data, "--port", "0", "--unixsocket", "socket")[1]
    with cluster_node(OURS, dir=data):
        code, errors = failed_start(data, "--save", "")
    assert (code, "another node is using" in errors) == (6, True)
    with our_process(dir=data) as alone:
        alone.pipeline([("SELECT", 3), ("SET", "k", 1), ("SAVE",)])
    code, errors = failed_start(data)
    assert (code, "keys in database 3" in errors) == (6, True)


def test_keys_found_at_the_start_keep_their_slots_open(data):
    with our_process(dir=data) as alone:
        alone.pipeline([("MSET", "a", 1, "b", 2), ("SAVE",)])
    port = free_port()
    (data / "nodes.conf").write_text(configuration(port, theirs="10000-16383"))
    with cluster_node(OURS, port=port, dir=data) as node:
        assert lasting_facts(node)[0][4:] == [b"0-99", b"3300", f"[15495-<-{OTHER}]".encode()]
        assert node("DBSIZE") == 2


def test_the_bus_listens_only_where_clients_do():
    with cluster_node(OURS) as node, socket.socket() as other:
        other.bind(("127.0.0.2", node.port + 10000))  # This would fail beside a listener on all addresses.


def test_protected_mode_keeps_other_machines_off_the_bus(data):
    own = {"port": free_port(), "cluster_enabled": "yes", "cluster_config_file": data / "nodes.conf"}
    with our_thread(**own) as node:
        node("PING")
        assert node.inside.cluster.accept("192.0.2.1", "192.0.2.2") is None
        node("CONFIG", "SET", "protected-mode", "no")
        assert node.inside.cluster.accept("192.0.2.1", "192.0.2.2") is not None


def test_a_replica_that_is_reset_tells_its_clients_to_empty_their_caches():
    with cluster_of(OURS, 1, replicas=1) as cluster, Wire((replica := cluster.nodes[1]).socket) as client:
        client("HELLO", 3)
        client("CLIENT", "TRACKING", "ON")
        replica("CLUSTER", "RESET")
        assert client.receive() == Typed(">", [b"invalidate", Typed("_")])


def test_a_node_that_cannot_store_its_state_serves_nothing(data):
    (folder := data / "state").mkdir()
    with cluster_of(OURS, 1, cluster_config_file=folder / "nodes.conf") as cluster:
        (node,) = cluster.nodes
        shutil.rmtree(folder)
        with pytest.raises(redis.ResponseError, match="error saving the cluster node config"):
            node("CLUSTER", "SAVECONFIG")
        with pytest.raises(redis.exceptions.ClusterDownError):
            node("SET", "k", 1)
        folder.mkdir()
        wait_for(lambda: b"state:ok" in node("CLUSTER", "INFO"))
        assert node.id in (folder / "nodes.conf").read_bytes()


def test_a_replica_restarts_as_one_and_spares_its_data_from_a_new_node_at_its_masters_address(data):
    (config := data / "redis.conf").write_text("")
    port, own = free_port(), {"dir": data, "appendonly": "yes"}
    with cluster_of(OURS, 1) as cluster:
        (master,) = cluster.nodes
        master("SET", "k", 1)
        with our_process(config, port=port, cluster_enabled="yes", **own) as replica:
            replica("CLUSTER", "MEET", "127.0.0.1", master.port)
            wait_for_agreement([master, replica])
            replica("CLUSTER", "REPLICATE", master.id)
            wait_for(lambda: info(replica, "master_link_status") == "up")
            replica("CONFIG", "REWRITE")
    assert "replicaof" not in config.read_text()
    with cluster_node(OURS, port=master.port), cluster_node(OURS, port=port, **own) as replica:
        log = replica.directory / "log"
        wait_for(lambda: "Cannot replicate" in log.read_text() and b"noaddr" in replica("CLUSTER", "NODES"))
        assert (replica.role(), replica("DBSIZE")) == (b"slave", 1)
        replica("CLUSTER", "RESET")
        assert (replica.role(), replica("DBSIZE")) == (b"master", 0)
    with cluster_node(OURS, port=port, **own) as node:
        assert (node.role(), node("DBSIZE")) == (b"master", 0)


def test_the_keys_of_a_lost_slot_go_from_the_replica_and_the_log_too(data):
    with cluster_of(OURS, 2, replicas=1, appendonly="yes") as cluster:
        loser, taker, replica = cluster.nodes
        for key in ("{b}1", "{b}2", "c"):
            loser("SET", key, 1)
        assert loser("WAIT", 1, 30_000) == 1
        taker("CLUSTER", "SETSLOT", 3300, "IMPORTING", loser.id)
        taker("CLUSTER", "SETSLOT", 3300, "NODE", taker.id)
        wait_for(lambda: replica("KEYS", "*") == [b"c"])
        loser("DEBUG", "LOADAOF")
        assert (loser("KEYS", "*"), loser("CLUSTER", "COUNTKEYSINSLOT", 7365)) == ([b"c"], 1)


def test_tls_on_the_bus_in_replication_and_in_migrate(tmp_path):
    certificates = issue(tmp_path, "DNS:localhost")
    releases = [REDIS_7_4, OURS, OURS]
    with cluster_of(releases, 2, replicas=1, tls=certificates, tls_replication="yes") as cluster:
        real, ours, replica = cluster.nodes
        ours("SET", "a", 1)
        real("CLUSTER", "SETSLOT", 15495, "IMPORTING", ours.id)
        migrate(ours, real, "a")
        wait_for(lambda: replica("DBSIZE") == 1)
        assert replica("CLUSTER", "SHARDS")[0][3][0][2:4] == [b"tls-port", real.port]

        anonymous = ssl.create_default_context(cafile=certificates.authority)
        anonymous.verify_flags &= ~ssl.VERIFY_X509_STRICT
        plain = socket.create_connection(("127.0.0.1", ours.port + 10000), 30)
        with (
            anonymous.wrap_socket(plain, server_hostname="localhost") as link,
            pytest.raises(ssl.SSLError, match="certificate required"),
        ):
            link.recv(1)


def test_migrate_keeps_its_connection_and_survives_its_loss():
    with our_process() as source, on_loopback(REDIS_7_4) as target:
        source("MSET", "a", 1, "b", 2, "c", 3)
        before = int(info(target, "total_connections_received"))
        migrate(source, target, "a")
        migrate(source, target, "b")
        assert int(info(target, "total_connections_received")) - before == 1
        assert target("CLIENT", "KILL", "TYPE", "normal") == 1
        migrate(source, target, "c")
        assert (target("DBSIZE"), source("DBSIZE"), info(source, "migrate_cached_sockets")) == (3, 0, "1")


def test_migrate_keeps_what_an_older_server_cannot_hold():
    with our_process() as source, on_loopback(REDIS_7_2) as target:
        source.pipeline([("HSET", "plain", "f", 1), ("HSET", "timed", "f", 1)])
        source("HEXPIRE", "timed", 1000, "FIELDS", 1, "f")
        with pytest.raises(redis.ResponseError, match="payload version"):
            migrate(source, target, "plain", "timed")
        assert (source("KEYS", "*"), target("KEYS", "*")) == ([b"timed"], [b"plain"])


def test_our_tools_back_up_restore_and_follow_our_cluster(tmp_path):
    folder, archive = tmp_path / "backups", tmp_path / "archive"
    expected = {f"key:{number}": str(number) for number in range(100)}
    with cluster_of(OURS, 2, repl_ping_replica_period=1) as old, cluster_of(OURS, 3) as new:
        with following(old.url, archive, "--cluster") as follower:
            caught_up(follower, old.masters)
            for key, value in expected.items():
                old("SET", key, value)
            moment = caught_up(follower, old.masters)
            assert rdbtool("backup", old.url, folder, "--cluster", "--json").json["keys"] == 100
            rdbtool("replay", folder, "--cluster", "--to", new.url)
            assert {key: new("GET", key).decode() for key in expected} == expected
            for master in old.masters:
                master("FLUSHALL")
            caught_up(follower, old.masters)
        assert (values_in(archive, "--as-of", moment), values_in(archive)) == (expected, {})
        aoftool("replay", archive, "--until", moment, "--to", old.url, "--cluster")
        assert {key: old("GET", key).decode() for key in expected} == expected
