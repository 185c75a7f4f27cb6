"""A running server as a source."""

import subprocess

import pytest

from rdbkit.client.addresses import parse_address
from rdbkit.errors import BadArgument
from tests.support.live import fill, serving
from tests.support.logs import values_in
from tests.support.programs import rdbtool
from tests.support.proxy import proxied
from tests.support.rdbserver import wait_for
from tests.support.servers import REDIS_6_2, REDIS_7_4, REDIS_8_8, VALKEY_9_1, free_port


def keys_of(url, *flags, **options):
    return rdbtool("verify", url, "--json", *flags, **options).json["keys"]


@pytest.mark.parametrize("way", ["marker", "sized", "scan"])
def test_a_server_holds_what_it_saves(release, saved, way):
    flags = {"marker": [], "sized": ["--allow-disk-sync"], "scan": ["--scan", "--ttl-tolerance", "1s"]}[way]
    with serving(release, release.fixture, repl_diskless_sync="no" if way == "sized" else "yes") as server:
        done = rdbtool("diff", saved(server.save()), server.url, *flags)
        assert ("no single point in time" in done.stderr) == (way == "scan")


def test_valkey_gives_its_own_format():
    with serving(VALKEY_9_1) as server:
        server("HSETEX", "h", "EX", 1000, "FIELDS", 1, "f", "v")
        assert rdbtool("inspect", server.url, "--json").json["rdb_version"] == 80


@pytest.mark.parametrize("release", [REDIS_6_2, REDIS_8_8, VALKEY_9_1], ids=str)
def test_the_least_permissions_and_the_missing_one(release, tmp_path):
    with serving(release) as server:
        fill(server, 10)
        url = server.url.replace("://", "://cron:s3cr%2Ft@")
        for rights, missing in (("+sync", "+replconf"), ("+replconf", "+sync")):
            server("ACL", "SETUSER", "cron", "reset", "on", ">s3cr/t", rights)
            assert f"permission {missing}" in rdbtool("backup", url, tmp_path, expect=5).stderr
        server("ACL", "SETUSER", "cron", "+sync")
        done = rdbtool("backup", url, tmp_path, "--json")
        assert done.json["keys"] == 10
        assert "cannot be confirmed" in rdbtool("verify", url, expect=6).stderr
    assert b"s3cr" not in done.stdout + b"".join(
        path.read_bytes() + bytes(path) for path in tmp_path.iterdir()
    )


def test_passwords(saved):
    with serving(REDIS_7_4, requirepass="p@ss w#rd") as server:
        for login in (":p@ss w#rd@", "p%40ss%20w%23rd@", "default:p@ss w#rd@"):
            assert keys_of(server.url.replace("://", f"://{login}")) == 0
        assert keys_of(server.url, REDISCLI_AUTH="p@ss w#rd") == 0
        assert keys_of(server.url, "--password-file", saved(b"p@ss w#rd\r\n"), REDISCLI_AUTH="other") == 0
        assert "needs a password" in rdbtool("verify", server.url, expect=5).stderr
        wrong = server.url.replace("://", "://:hunter2@")
        for arguments, code in (([wrong], 5), (["x", wrong], 2), (["http://u:hunter2@host/x"], 2)):
            done = rdbtool("verify", *arguments, "--json", expect=code)
            assert "hunter2" not in done.stderr + done.text


def test_a_service_that_forbids_sync(tmp_path):
    renamed = {"rename_command": ("SYNC", "hidden", "--rename-command", "CONFIG", "concealed")}
    with serving(REDIS_6_2, **renamed) as server:
        fill(server, 1000)
        assert "--scan" in (message := rdbtool("backup", server.url, tmp_path, expect=5).stderr)
        assert "forbids SYNC" in message
        report = rdbtool("backup", server.url, tmp_path, "--scan", "--json").json
    assert (report["keys"], report["point_in_time"]) == (1000, False)
    assert "no single point in time" in rdbtool("verify", tmp_path).stderr


@pytest.fixture
def certificates(tmp_path):
    """Each certificate is its own authority."""
    for name in ("server", "client"):
        command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
        command += f" -subj /CN={name} -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.crt"
        openssl = REDIS_8_8.program("openssl")
        subprocess.run([openssl, *command.split()], cwd=tmp_path, check=True, capture_output=True)
    return {path.name: path for path in tmp_path.iterdir()}


def test_tls_with_a_client_certificate(certificates, saved):
    settings = {
        "tls_port": (port := free_port()),
        "bind": "127.0.0.1",
        "tls_ca_cert_file": certificates["client.crt"],
    }
    settings |= {"tls_cert_file": certificates["server.crt"], "tls_key_file": certificates["server.key"]}
    trust, url = ["--tls-ca", certificates["server.crt"]], f"rediss://127.0.0.1:{port}"
    identity = ["--tls-cert", certificates["client.crt"], "--tls-key", certificates["client.key"]]
    with serving(REDIS_8_8, **settings) as server:
        fill(server, 20_000)
        assert keys_of(url, *trust, *identity) == keys_of(url, "--tls-insecure", *identity) == 20_000
        rdbtool("replay", url, "--to", url, "--rename-prefix", "key=copy", *trust, *identity)
        assert server("DBSIZE") == 40_000
        assert "--tls-cert" in rdbtool("verify", url, *trust, expect=5).stderr
        assert "self-signed" in rdbtool("verify", url, *identity, expect=5).stderr
        assert "rediss://" in rdbtool("verify", f"redis://127.0.0.1:{port}", expect=5).stderr
        rdbtool("verify", url, "--tls-ca", saved(b"no certificate"), expect=2)


def test_a_master_found_through_sentinel(saved, tmp_path):
    port, watching, dead = free_port(), free_port(), free_port()
    config = f"bind 127.0.0.1\nport {watching}\ndir {tmp_path}\nsentinel monitor main 127.0.0.1 {port} 1\n"
    command = [REDIS_7_4.program("redis-sentinel"), saved(config.encode(), "sentinel.conf")]
    url = f"redis://127.0.0.1:{dead},127.0.0.1:{watching}"
    with (
        serving(REDIS_7_4, port=port, bind="127.0.0.1") as server,
        subprocess.Popen(command, stdout=subprocess.DEVNULL) as sentinel,
    ):
        try:
            server("SET", "a", 1)
            wait_for(lambda: rdbtool("verify", url, "--sentinel", "main", expect=None).code == 0)
            assert (
                rdbtool("backup", url, tmp_path / "b", "--sentinel", "main", "--json")
                .json["name"]
                .startswith("main-")
            )
            assert (
                "--sentinel"
                in rdbtool("backup", f"redis://127.0.0.1:{watching}", tmp_path / "c", expect=2).stderr
            )
            assert values_in(tmp_path / "b") == {"a": "1"}
            assert (
                "'other'"
                in rdbtool("verify", f"redis://127.0.0.1:{watching}", "--sentinel", "other", expect=5).stderr
            )
        finally:
            sentinel.kill()


def test_a_server_that_is_gone_or_silent(tmp_path):
    assert "cannot connect" in rdbtool("inspect", f"unix://{tmp_path}/none", expect=5).stderr
    with serving(REDIS_7_4) as server:
        fill(server, 20_000)
        with proxied(server, answers=100_000, stalls=True) as proxy:
            assert "in time" in rdbtool("inspect", proxy.url, "--timeout", "500ms", expect=5).stderr


@pytest.mark.parametrize(
    ("url", "name", "places", "user", "password", "db"),
    [
        ("redis://", "redis://", [("localhost", 6379)], None, None, 0),
        (
            " VALKEY://u:p:/@x@db.example:7/3",
            "valkey://db.example:7/3",
            [("db.example", 7)],
            b"u",
            b"p:/@x",
            3,
        ),
        ("rediss://[::1]/?password=a%26b", "rediss://[::1]/", [("::1", 6379)], None, b"a&b", 0),
        ("redis://h/?password=pa@ss", "redis://h/", [("h", 6379)], None, b"pa@ss", 0),
        ("unix://u:p@w@/run/a@b.sock", "unix:///run/a@b.sock", ["/run/a@b.sock"], b"u", b"p@w", 0),
        ("unix:///run/a@b.sock?db=2", "unix:///run/a@b.sock", ["/run/a@b.sock"], None, None, 2),
    ],
)
def test_addresses(url, name, places, user, password, db):
    found = parse_address(url)
    assert (found.name, list(found.places), found.user, found.password, found.db) == (
        name,
        places,
        user,
        password,
        db,
    )


@pytest.mark.parametrize(
    "url",
    [
        "host:6379",
        "redis://h:99999",
        "redis://h/zero",
        "redis://a,b",
        "redis://h?x=1",
        "redis://[h",
        "unix://:a@/b@/c",
    ],
)
def test_what_is_no_address(url):
    with pytest.raises(BadArgument):
        parse_address(url)
