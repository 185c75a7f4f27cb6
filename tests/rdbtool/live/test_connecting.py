"""Certificates, Sentinels and logins, as they are set up in practice."""

import socket
import ssl
from contextlib import closing
from pathlib import Path

import pytest

from rdbkit.client.addresses import Tls, parse_address
from rdbkit.client.connecting import connect
from tests.support.certificates import issue
from tests.support.clusters import cluster_of
from tests.support.following import following
from tests.support.live import fill, on_loopback, serving
from tests.support.programs import rdbtool
from tests.support.proxy import proxied
from tests.support.rdbserver import wait_for
from tests.support.sentinels import watching
from tests.support.servers import REDIS_7_4


def test_an_authority_that_strict_x509_refuses(monkeypatch):
    """Python 3.13 makes its default context strict."""
    usual = ssl.create_default_context

    def strict(**options):
        (context := usual(**options)).verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)
    with serving(REDIS_7_4) as server, proxied(server, tls=True) as proxy:
        with pytest.raises(ssl.SSLCertVerificationError):
            strict(cafile=proxy.flags[1]).wrap_socket(
                socket.create_connection(("127.0.0.1", proxy.port)), server_hostname="127.0.0.1"
            )
        with closing(connect(parse_address(proxy.url), Tls(proxy.flags[1]), 30)) as connection:
            assert connection.call("PING") == b"PONG"


@pytest.mark.parametrize(
    "link", [{"tls": True}, {"delay": 0.05}, {"rate": 200_000}], ids=lambda link: "".join(link)
)
def test_a_backup_over_a_bad_link(link, saved, tmp_path):
    with serving(REDIS_7_4) as server, proxied(server, **link) as proxy:
        fill(server, 3000)
        dump = saved(server.save())
        rdbtool("backup", proxy.url, tmp_path / "backups", *proxy.flags)
        rdbtool("diff", tmp_path / "backups", dump)


def test_a_cluster_that_announces_addresses_under_a_certificate_for_a_name(tmp_path):
    files = issue(tmp_path, "DNS:localhost")
    with cluster_of(REDIS_7_4, 2, tls=files) as cluster:
        cluster.masters[1]("SET", "a", 1), cluster.masters[0]("SET", "b", 1)
        port, flags = cluster.masters[0].port, ["--cluster", "--tls-ca", files.authority, "--json"]
        assert rdbtool("verify", f"rediss://localhost:{port}", *flags).json["keys"] == 2
        assert "--sni" in rdbtool("verify", f"rediss://127.0.0.1:{port}", *flags, expect=5).stderr
        assert rdbtool("verify", f"rediss://127.0.0.1:{port}", "--sni", "localhost", *flags).json["keys"] == 2
        rdbtool("verify", f"rediss://localhost:{port}", "--sni", "other.invalid", *flags, expect=5)


def test_a_cluster_that_prefers_host_names(tmp_path):
    settings = {"cluster_announce_hostname": "localhost", "cluster_preferred_endpoint_type": "hostname"}
    with cluster_of(REDIS_7_4, 2, **settings) as cluster:
        wait_for(lambda: cluster.masters[0]("CLUSTER", "NODES").count(b",localhost") == 2)
        path = rdbtool("backup", cluster.url, tmp_path, "--cluster", "--json").json["path"]
    assert Path(path, "cluster.json").read_text().count("redis://localhost:") == 2


def test_sentinel_and_its_master_have_different_logins(saved, tmp_path):
    lines = ("sentinel auth-pass main of-master", "user watcher on >of-sentinel +@all allchannels")
    with (
        on_loopback(REDIS_7_4, requirepass="of-master") as master,
        watching(REDIS_7_4, master.port, *lines) as sentinel,
    ):
        sentinel("ACL", "SETUSER", "default", "resetpass", ">unknown")
        flags = ["--sentinel", "main", "--password-file", saved(b"of-master", "master")]
        assert "--sentinel-password-file" in rdbtool("verify", sentinel.url, *flags, expect=5).stderr
        flags += [
            "--sentinel-user",
            "watcher",
            "--sentinel-password-file",
            saved(b"of-sentinel\n", "sentinel"),
        ]
        rdbtool("verify", sentinel.url, *flags)


@pytest.mark.parametrize("rights", ["+@all", "+sync"])
def test_a_replica_that_sentinel_still_names_is_not_taken_for_the_master(rights, tmp_path):
    with (
        on_loopback(REDIS_7_4) as new,
        on_loopback(REDIS_7_4) as old,
        watching(REDIS_7_4, old.port) as sentinel,
    ):
        old("ACL", "SETUSER", "cron", "on", ">word", "+replconf", rights)
        old("REPLICAOF", "127.0.0.1", new.port)
        url = sentinel.url.replace("://", "://cron:word@")
        done = rdbtool("backup", url, tmp_path, "--sentinel", "main", "--timeout", "500ms", expect=5)
        assert "is a replica" in done.stderr


def test_a_full_server_is_not_taken_for_a_wrong_password(tmp_path):
    with serving(REDIS_7_4) as server:
        server("ACL", "SETUSER", "cron", "on", ">word", "+@all")
        url, archive = server.url.replace("://", "://cron:word@"), tmp_path / "archive"
        with following(url, archive) as follower:
            follower.catch_up(server)
        server("CLIENT", "KILL", "USER", "cron"), server("CONFIG", "SET", "maxclients", 1)
        error = rdbtool("verify", url, "--json", expect=5).json["error"]
        assert error["kind"] == "network"
        with following(url, archive) as follower:
            wait_for(lambda: "max number of clients" in follower.messages)
            server("CONFIG", "SET", "maxclients", 100)
            follower.catch_up(server)


def test_a_server_that_does_not_know_auth_repeats_no_password():
    with serving(REDIS_7_4, rename_command=("AUTH", "hidden")) as server:
        assert "hunter2" not in rdbtool("verify", server.url.replace("://", "://:hunter2@"), expect=5).stderr
