"""Tests the users in redis.conf and in an aclfile, which Redis must be able to read too."""

import pytest
import redis

from rdbkit.errors import BadArgument
from server.access.users import Users
from server.config.settings import read_settings
from tests.support.rdbserver import our_process
from tests.support.servers import REDIS_7_4, running
from tests.support.wire import OK, Wire

LINES = "user app on >secret ~app:* +@read (%W~log:* +xadd)\nuser off-duty off\n"


@pytest.fixture
def users_of(saved):
    def read(config, aclfile=None):
        if aclfile is not None:
            config += f"\naclfile {saved(aclfile.encode(), 'users.acl')}"
        users = Users(read_settings([str(saved(config.encode(), "redis.conf"))]))
        return {name: user.rules for name, user in users.items()}

    return read


@pytest.mark.parametrize(
    "text",
    [
        LINES.replace("\n", "\r\n"),
        "\ufeff" + LINES.rstrip(),
        "# Ours\n\n" + LINES.replace("user ", " USER\t"),
    ],
    ids=["CRLF", "BOM", "comments and case"],
)
def test_a_file_as_people_save_it(users_of, text):
    assert users_of("", text) == users_of(text) == users_of(LINES)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("user x on >secret +nosuch", "the rule '.nosuch' of the user 'x' is wrong: Unknown command"),
        ("user x on secret", "a rule of the user 'x' is wrong"),
        ("user x <secret", "does not exist"),
        ("user x (>secret", "Unmatched parenthesis"),
        ("user app", "defined twice"),
        ("user", "must have the word user, a name"),
    ],
)
def test_a_wrong_line_is_named_without_its_password(users_of, line, cause):
    for name, texts in (("redis.conf", [LINES + line]), ("users.acl", ["", LINES + line])):
        with pytest.raises(BadArgument, match=f"{name}, line 3: .*{cause}") as caught:
            users_of(*texts)
        assert "secret" not in str(caught.value).partition("line 3")[2]


def test_requirepass_is_never_silently_lost(users_of):
    assert users_of("requirepass p", LINES)[b"default"] == users_of("requirepass p")[b"default"]
    assert b"nopass" not in users_of("requirepass p")[b"default"]
    for texts in (["requirepass p\nuser default on nopass"], ["requirepass p", "user default on nopass"]):
        with pytest.raises(BadArgument, match="requirepass is set, but"):
            users_of(*texts)
    with pytest.raises(BadArgument, match="not in both"):
        users_of(LINES, "")


def test_the_default_user_as_a_real_server_writes_it(release, users_of):
    with running(release) as server:
        open_line = server("ACL", "LIST")[0].decode()
        server("CONFIG", "SET", "requirepass", "secret")
        line = server("ACL", "LIST")[0].decode()
    assert users_of(open_line) == users_of("")
    assert users_of(line) == users_of(f"{line}\nrequirepass secret") == users_of("requirepass secret")
    with pytest.raises(BadArgument, match="line 1: requirepass is set, but"):
        users_of(f"{line}\nrequirepass other")


def test_an_aclfile_goes_to_redis_and_back(saved):
    path = saved(LINES.encode(), "users.acl")
    with our_process(aclfile=path) as ours, Wire(ours.socket) as kept, Wire(ours.socket) as removed:
        ours("ACL", "SETUSER", "new", "on", "nopass", "+ping", '~"quoted', "(&c +publish)")
        ours("ACL", "SAVE")
        assert "secret" not in path.read_text()
        assert kept("AUTH", "app", "secret") == removed("AUTH", "new", "") == OK
        with running(REDIS_7_4, aclfile=path) as real:
            assert real("ACL", "LIST") == ours("ACL", "LIST")
            real("ACL", "DELUSER", "new")
            real("ACL", "SETUSER", "app", "+ping")
            real("ACL", "SAVE")
            ours("ACL", "LOAD")
            assert (listed := real("ACL", "LIST")) == ours("ACL", "LIST")
        assert kept("PING").value == b"PONG"
        assert removed.file.read() == b""
        path.write_text("user app off\nuser broken +nosuch\n")
        with pytest.raises(redis.ResponseError, match="line 2"):
            ours("ACL", "LOAD")
        assert ours("ACL", "LIST") == listed
        ours("ACL", "SETUSER", "odd", "(~a) +get)")
        with pytest.raises(redis.ResponseError, match="'odd' could not be read back"):
            ours("ACL", "SAVE")


def test_config_rewrite_keeps_the_users_as_they_are_now(saved):
    included = saved(b"user changed on nopass +@all\nuser deleted on nopass +@all\n", "users.conf")
    config = saved(f"include {included}\nrequirepass old\n{LINES}".encode(), "redis.conf")
    with our_process(config, requirepass="") as ours:
        ours("ACL", "DELUSER", "deleted", "off-duty")
        ours("ACL", "SETUSER", "changed", "-flushall", "~it's")
        ours("CONFIG", "REWRITE")
        listed = ours("ACL", "LIST")
    with our_process(config) as ours:
        *same, deleted = ours("ACL", "LIST")
    assert (same, deleted.split()[1:3]) == (listed, [b"deleted", b"off"])
    assert "secret" not in config.read_text()


def test_a_new_password_that_the_aclfile_lacks_never_opens_the_server(saved, users_of):
    config = saved(f"requirepass old\naclfile {saved(LINES.encode(), 'own.acl')}".encode(), "own.conf")
    with our_process(config) as ours, Wire(ours.socket) as admin:
        admin("AUTH", "old")
        assert admin("ACL", "SETUSER", "default", "resetpass", ">new") == admin("CONFIG", "REWRITE") == OK
        assert b"nopass" not in users_of(config.read_text())[b"default"]
        assert admin("ACL", "LOAD") == OK
        assert b"nopass" not in admin("ACL", "GETUSER", "default")[1]


def test_no_command_leaves_files_that_the_next_start_would_refuse(saved, users_of):
    config = saved(f"aclfile {saved(b'user default on nopass ~* &* +@all', 'own.acl')}".encode(), "own.conf")
    with our_process(config) as ours:
        ours("CONFIG", "SET", "requirepass", "secret")
        with pytest.raises(redis.ResponseError, match="requirepass is set, but"):
            ours("ACL", "LOAD")
        with pytest.raises(redis.ResponseError, match="ACL SAVE first"):
            ours("CONFIG", "REWRITE")
        ours("ACL", "SAVE"), ours("CONFIG", "REWRITE")
        assert b"nopass" not in users_of(config.read_text())[b"default"]

        ours("ACL", "SETUSER", "default", "nopass")
        with pytest.raises(redis.ResponseError, match="CONFIG REWRITE first"):
            ours("ACL", "SAVE")
        ours("CONFIG", "REWRITE"), ours("ACL", "SAVE")
        assert b"nopass" in users_of(config.read_text())[b"default"]
