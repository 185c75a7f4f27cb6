"""Compares clusters of rdbserver and of Redis 8.8: the outage after a kill, and a node's speed."""

import time
from contextlib import suppress

import redis

from benchmarks.measure import ROUNDS, report
from benchmarks.serving import rate
from tests.support.clusters import OURS, cluster_of, wait_for_agreement
from tests.support.servers import REDIS_8_8

TIMEOUT_MS = 2000
POLL_SECONDS = 0.005
USUAL = {"hz": 10}


def outage(release):
    """Returns the time from killing a master to its replica's first write, in node timeouts."""
    with cluster_of(release, 3, replicas=3, cluster_node_timeout=TIMEOUT_MS, **USUAL) as cluster:
        master, replica = cluster.masters[0], cluster.replicas[0]
        wait_for_agreement(cluster.nodes)
        master("INCR", "b")
        assert master("WAIT", 1, 30_000) == 1
        start = time.perf_counter()
        master.process.kill()
        while (elapsed := 1000 * (time.perf_counter() - start) / TIMEOUT_MS) < 20:
            with suppress(redis.ResponseError):
                assert replica("INCR", "b") == 2
                break
            time.sleep(POLL_SECONDS)
        return elapsed


def failover():
    ours, peer = zip(*((outage(OURS), outage(REDIS_8_8)) for _ in range(ROUNDS)), strict=True)
    detail = f"{min(ours):.2f} to {max(ours):.2f} node timeouts, against {min(peer):.2f} to {max(peer):.2f}"
    report("killed master: longest outage", max(ours), "x", at_most=2, detail=detail)


def throughput():
    with cluster_of(OURS, 1, **USUAL) as our_cluster, cluster_of(REDIS_8_8, 1, **USUAL) as peer_cluster:
        ports = [each.nodes[0].port for each in (our_cluster, peer_cluster)]
        for test, pipeline, target in (("set", 1, 0.8), ("get", 1, 0.8), ("set", 16, 0.8)):
            rounds = [[rate(port, test, pipeline) for port in ports] for _ in range(min(ROUNDS, 3))]
            ours, peer = map(max, zip(*rounds, strict=True))
            what, detail = (
                f"node, {test.upper()} -P {pipeline}: speed",
                f"{ours:,.0f}/s against {peer:,.0f}/s",
            )
            report(what, ours / peer, "x", at_least=target, detail=detail)


def main():
    failover()
    throughput()
