"""Loads and backups over links that are slow or break, and with servers that close idle connections."""

import subprocess

import pytest

from tests.support.clusters import cluster_of
from tests.support.handmade import rdb, select, text_key
from tests.support.live import fill, serving, time_out_others
from tests.support.programs import RDBTOOL, aoftool, rdbtool
from tests.support.proxy import proxied
from tests.support.rdbserver import info, wait_for
from tests.support.servers import REDIS_7_4
from tests.support.wire import request

SLOW = pytest.mark.parametrize("link", [{"tls": True}, {"delay": 0.02}, {"rate": 400_000}], ids="".join)
BROKEN = pytest.mark.parametrize(
    "link", [{}, {"tls": True}, {"stalls": True}], ids=["cut", "cut-tls", "stalled"]
)
DUMP = rdb(*(text_key(b"%d" % n, b"%40d" % n) for n in range(5000)), select(2), text_key(b"k"))


@SLOW
def test_a_load_and_a_scan_over_a_slow_link(link, saved, tmp_path):
    with serving(REDIS_7_4, maxmemory="8mb", timeout=1) as server, proxied(server, **link) as proxy:
        rdbtool("replay", source := saved(DUMP), "--to", proxy.url, *proxy.flags)
        rdbtool("backup", proxy.url, tmp_path / "backups", "--scan", *proxy.flags)
    rdbtool("diff", tmp_path / "backups", source)


@BROKEN
def test_a_load_over_a_broken_link_says_so_and_can_be_finished(link, saved):
    with serving(REDIS_7_4) as server, proxied(server, requests=250_000, **link) as proxy:
        line = ("replay", source := saved(DUMP), "--to", proxy.url, *proxy.flags, "--json")
        report = rdbtool(*line, "--timeout", "1s", expect=5).json
        assert report["keys"] <= server("DBSIZE") < 5000
        proxy.requests = None
        rdbtool(*line, "--on-conflict", "skip")
        rdbtool("diff", source, server.url)


@BROKEN
@pytest.mark.parametrize("way", [[], ["--scan"]], ids=["sync", "scan"])
def test_a_backup_over_a_broken_link_leaves_nothing(link, way, tmp_path):
    with serving(REDIS_7_4) as server, proxied(server, answers=100_000, **link) as proxy:
        fill(server, 5000)
        rdbtool("backup", proxy.url, tmp_path, *way, *proxy.flags, "--timeout", "1s", expect=5)
    assert list(tmp_path.iterdir()) == []


def load_after_the_timeout(servers, *arguments):
    """The source is long enough for the tool to connect, and ends only once each server has closed that."""
    data = rdb(*(text_key(b"%d" % n, b"%400d" % n) for n in range(5000)))
    command = [*RDBTOOL, "replay", "-", "--to", *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(data[:-20])
        process.stdin.flush()
        wait_for(lambda: all(info(each, "connected_clients") != "1" for each in servers))
        for server in servers:
            time_out_others(server)
        errors = process.communicate(data[-20:])[1]
        assert process.returncode == 0, errors
    assert sum(each("DBSIZE") for each in servers) == 5000


def test_a_source_that_takes_longer_than_the_servers_timeout():
    with serving(REDIS_7_4) as server:
        server("ACL", "SETUSER", "app", "on", ">secret", "+@all", "~*")
        load_after_the_timeout([server], server.url.replace("://", "://app:secret@"))


def test_a_source_that_takes_longer_than_a_clusters_timeout():
    with cluster_of(REDIS_7_4, 2) as cluster:
        load_after_the_timeout(cluster.masters, cluster.url, "--cluster")


def test_a_log_that_takes_longer_than_the_servers_timeout(saved):
    script = "local t = os.clock() while os.clock() - t < 2.5 do end redis.call('SET', 'k', 'v')"
    with serving(REDIS_7_4, timeout=1) as server:
        aoftool("replay", saved(request("EVAL", script, 0), "log.aof"), "--to", server.url)
        server.connection.disconnect()
        assert server("GET", "k") == b"v"
