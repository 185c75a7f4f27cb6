import pytest

from rdbkit.config.directives import DIRECTIVES
from rdbkit.errors import BadArgument, Unsupported
from server.config.settings import read_settings
from tests.support.oracle import as_map
from tests.support.servers import running

CLEAN = 'port 7000\nmaxmemory 1gb\nrequirepass "a b\\x21"\nsave 900 1\nsave 60 5\nslave-read-only no\n'


@pytest.fixture
def read(saved):
    return lambda text, *flags: read_settings([str(saved(text.encode(), "redis.conf")), *flags])


def test_values_are_normalised(read):
    settings = read(
        CLEAN, "--timeout", "5", "--bind", "::1", "-127.0.0.1", "--port 7001", "--pidfile", "--odd"
    )
    assert [settings[name] for name in ("maxmemory", "requirepass", "save", "replica-read-only")] == [
        *("1073741824", "a b!", "900 1 60 5", "no")
    ]
    assert [settings[name] for name in ("timeout", "bind", "port", "pidfile")] == [
        "5",
        "::1 -127.0.0.1",
        "7001",
        "--odd",
    ]
    assert read(CLEAN, "--save", "")["save"] == read(CLEAN, "--save")["save"] == ""


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN.rstrip(),
        "  # it's a comment\n\n" + CLEAN.replace("\n", " \n\n\t"),
        CLEAN.replace("maxmemory 1gb", "MaxMemory\t1GB").replace("only no", "only 'NO'"),
    ],
    ids=["CRLF", "BOM", "blank lines", "letter case"],
)
def test_a_file_as_people_save_it(read, text):
    assert read(text) == read(CLEAN)


def test_a_flag_of_redis_cli_is_named():
    with pytest.raises(BadArgument, match="'-p' is not a directive"):
        read_settings(["-p", "6380"])


def test_include(read, saved, tmp_path):
    saved(b"port 1\ntimeout 1\n", "a.inc")
    saved(b"port 2\nhz 2\n", "b.inc")
    settings = read(f"timeout 9\ninclude {tmp_path}/*.inc\ninclude {tmp_path}/none*\nhz 3\n")
    assert [settings[name] for name in ("port", "timeout", "hz")] == ["2", "1", "3"]
    with pytest.raises(BadArgument, match="include each other"):
        read(f"include {tmp_path}/redis.conf")


@pytest.mark.parametrize("name", ["more.inc", "*.inc"])
def test_a_relative_include_starts_from_dir(read, saved, tmp_path, name):
    saved(b"timeout 7\n", "more.inc")
    assert read(f"dir {tmp_path}\ninclude {name}\n")["timeout"] == "7"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("maxmemroy 1gb", "unknown directive 'maxmemroy'"),
        ("maxmemory 1 gb", "maxmemory: wrong number of arguments"),
        ("port 70000", "port: argument must be between 0 and 65535"),
        ("daemonize true", "daemonize: argument must be 'yes' or 'no'"),
        ('requirepass "open', "unbalanced quotes"),
        ("dbfilename ../x", "can't be a path"),
        ("save 900", "Invalid save parameters"),
    ],
)
def test_a_wrong_line_is_named(read, line, cause):
    with pytest.raises(BadArgument, match=f"redis.conf, line 3: .*{cause}"):
        read(f"# comment\nport 1\n{line}\n")


@pytest.mark.parametrize(
    "line",
    [
        'rename-command FLUSHALL ""',
        "loadmodule search.so",
    ],
)
def test_what_must_not_be_ignored_is_refused(read, line):
    with pytest.raises(Unsupported, match=f"line 1: {line.split()[0]}: rdbserver does not support") as caught:
        read(line)
    assert "secret" not in str(caught.value)


def test_every_setting_of_a_real_server_is_understood(release):
    with running(release) as server:
        reported = as_map(server("CONFIG", "GET", "*"))
    for name, value in reported.items():
        directive = DIRECTIVES[name.decode()]
        if value:
            assert (
                directive.parse([value.decode()], directive.default) == value.decode().strip()
                or "limit" in directive.name
            )
