import os
import select
import socket
import ssl
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import pytest
import redis

from rdbkit.errors import BadArgument, Unsupported
from server.config.settings import Settings
from server.config.tls import contexts_for
from tests.support.certificates import issue
from tests.support.logs import values_in
from tests.support.programs import rdbtool
from tests.support.rdbserver import info, our_process, wait_for
from tests.support.servers import REDIS_7_4, free_port, running
from tests.support.wire import Wire


@pytest.fixture(scope="module")
def issued(tmp_path_factory):
    return issue(tmp_path_factory.mktemp("tls"), "IP:127.0.0.1")


@pytest.fixture(scope="module")
def foreign(tmp_path_factory):
    return issue(tmp_path_factory.mktemp("tls"), "IP:127.0.0.1")


def real_process(**settings):
    return running(REDIS_7_4, **settings)


@contextmanager
def secured(start, issued, **settings):
    own = {"tls_port": (port := free_port()), "bind": "127.0.0.1", "tls_auth_clients": "yes"}
    with start(**issued.settings | own | settings) as server:
        server.port = port
        yield server


def client_of(server, trusted, own=None, **options):
    if own is not None:
        options |= {"ssl_certfile": own.certificate, "ssl_keyfile": own.key}
    return redis.Redis(
        "127.0.0.1", server.port, ssl=True, ssl_ca_certs=trusted.authority, retry=None, **options
    )


def test_only_a_client_with_a_trusted_certificate_gets_in(issued, foreign):
    with secured(our_process, issued) as ours:
        for own in (None, foreign):
            with client_of(ours, issued, own) as client, pytest.raises(redis.ConnectionError):
                client.set("k", "stranger")
        with socket.create_connection(("127.0.0.1", ours.port)) as plain:
            plain.sendall(b"SET k plain\r\n")
            assert b"OK" not in plain.makefile("rb").read()
        assert ours("DBSIZE") == 0
        with client_of(ours, issued, issued) as client:
            client.set("large", large := os.urandom(12 << 20))
            assert client.pipeline(transaction=False).get("large").get("large").execute() == [large] * 2
        ours("CONFIG", "SET", "tls-auth-clients", "optional")
        command = [
            REDIS_7_4.program("redis-cli"),
            "--tls",
            "--cacert",
            issued.authority,
            "-p",
            str(ours.port),
        ]
        assert subprocess.check_output([*command, "SET", "large", "small"], timeout=30) == b"OK\n"
        assert values_in(f"rediss://127.0.0.1:{ours.port}", "--tls-ca", issued.authority) == {
            "large": "small"
        }
        wait_for(lambda: info(ours, "connected_clients") == "1")


def test_a_refused_certificate_is_not_answered_with_advice_to_drop_tls(issued, foreign):
    with secured(our_process, issued) as ours:
        errors = rdbtool(
            "verify", f"rediss://127.0.0.1:{ours.port}", "--tls-ca", foreign.authority, expect=5
        ).stderr
    assert "--tls-ca" in errors
    assert "without TLS" not in errors


def test_unfinished_handshakes_count_towards_maxclients(issued):
    with secured(our_process, issued, maxclients=3) as ours, ExitStack() as stack:
        *waiting, refused = (
            stack.enter_context(socket.create_connection(("127.0.0.1", ours.port), 30)) for _ in range(4)
        )
        assert refused.recv(1) == b""
        assert select.select(waiting, [], [], 0)[0] == []


def test_a_certificate_can_name_the_user(issued):
    with secured(our_process, issued, tls_auth_clients_user="CN") as ours:
        for switch, name in (("off", "default"), ("on", "server")):
            ours("ACL", "SETUSER", "server", switch, "+@all")
            with client_of(ours, issued, issued) as client:
                assert client.acl_whoami() == name


def test_a_certificate_is_renewed_while_clients_stay(issued, foreign):
    with secured(our_process, issued, tls_auth_clients="no") as ours, client_of(ours, issued) as earlier:
        id = earlier.client_id()
        with pytest.raises(redis.ResponseError, match=r"tls-key-file .* cannot be used"):
            ours("CONFIG", "SET", "tls-cert-file", str(foreign.certificate))
        assert ours("CONFIG", "GET", "tls-cert-file")[1].decode() == str(issued.certificate)
        ours("CONFIG", "SET", "tls-cert-file", str(foreign.certificate), "tls-key-file", str(foreign.key))
        with client_of(ours, foreign) as later:
            assert (earlier.client_id(), later.client_id()) == (id, id + 1)


def has_killed(client):
    """During a script a handshake gets only two seconds, which a busy machine can miss."""
    with suppress(redis.ConnectionError):
        return client.script_kill()


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"])
def test_a_busy_script_can_be_killed_over_tls(issued, version):
    protocols = version.name.replace("_", ".")
    with (
        secured(our_process, issued, busy_reply_threshold=10, tls_protocols=protocols) as ours,
        client_of(ours, issued, issued) as earlier,
        client_of(ours, issued, issued, protocol=2) as later,
        Wire(ours.socket) as runner,
    ):
        id = earlier.client_id()
        runner.send("EVAL", "while true do end", 0)
        wait_for(lambda: "still running" in (ours.directory / "log").read_text())
        with pytest.raises(redis.ResponseError, match="BUSY"):
            earlier.get("k")
        wait_for(lambda: has_killed(later))
        assert b"killed" in runner.receive().value
        assert (earlier.client_id(), later.ping()) == (id, True)


def test_handshakes_that_fail_during_a_script_give_their_places_back(issued):
    with (
        secured(our_process, issued, busy_reply_threshold=10, maxclients=4) as ours,
        Wire(ours.socket) as runner,
    ):
        runner.send("EVAL", "while true do end", 0)
        wait_for(lambda: "still running" in (ours.directory / "log").read_text())
        for _ in range(5):
            with socket.create_connection(("127.0.0.1", ours.port), 30) as probe, suppress(OSError):
                probe.shutdown(socket.SHUT_WR)
                probe.recv(1)
        ours("SCRIPT", "KILL")
        assert b"killed" in runner.receive().value
        with client_of(ours, issued, issued) as client:
            assert client.ping()


@pytest.mark.parametrize(
    ("primary_kind", "replica_kind"),
    [(our_process, real_process), (real_process, our_process), (our_process, our_process)],
    ids=["to Redis", "from Redis", "both ours"],
)
def test_replication(issued, primary_kind, replica_kind):
    with (
        secured(primary_kind, issued, repl_diskless_sync_delay=0) as primary,
        secured(replica_kind, issued, tls_replication="yes") as replica,
    ):
        primary("SET", "before", os.urandom(1 << 20))
        replica("REPLICAOF", "127.0.0.1", primary.port)
        wait_for(lambda: replica("EXISTS", "before"))
        primary("CLIENT", "KILL", "TYPE", "replica")
        for number in range(20):
            primary("SET", number, os.urandom(40_000))
        assert primary("WAIT", 1, 25_000) == 1
        assert replica("DEBUG", "DIGEST") == primary("DEBUG", "DIGEST")
        assert (info(primary, "sync_full"), f"port={replica.port}," in info(primary, "slave0")) == ("1", True)
        primary("SET", "last", 1)
        primary.process.terminate()
        assert primary.process.wait(30) == 0
        wait_for(lambda: replica("EXISTS", "last"))


def test_a_replica_refuses_a_primary_that_it_cannot_trust(issued, foreign):
    with (
        secured(our_process, foreign, tls_auth_clients="no") as primary,
        secured(our_process, issued, tls_replication="yes") as replica,
    ):
        replica("SET", "kept", 1)
        replica("REPLICAOF", "127.0.0.1", primary.port)
        wait_for(lambda: "certificate" in (replica.directory / "log").read_text())
        assert replica("DBSIZE") == 1


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("tls-cert-file", "", "needs tls-cert-file and tls-key-file"),
        ("tls-key-file", "/nowhere", "/nowhere cannot be used: No such file"),
        ("tls-ca-cert-file", "", "is needed to check"),
        ("tls-protocols", "TLSv1", "must name TLSv1.2"),
        ("tls-protocols", "TLSv1.2 TLS1.3", "is no version"),
        ("tls-ciphers", "nonsense", "tls-ciphers nonsense cannot be used"),
        ("tls-ciphersuites", "TLS_AES_256_GCM_SHA384", "cannot choose"),
    ],
)
def test_a_wrong_setting_is_named(issued, name, value, cause):
    files = {key.replace("_", "-"): str(each) for key, each in issued.settings.items()}
    settings = Settings() | files | {"tls-auth-clients": "yes", name: value}
    assert contexts_for(settings) is None
    with pytest.raises((BadArgument, Unsupported), match=cause):
        contexts_for(settings | {"tls-port": "6380"})
