"""Compares what users may do with Redis: for every command, and for seeded random rules."""

import random

import pytest

import server.net.server  # noqa: F401
from rdbkit.protocol.signatures import CONTAINERS, SIGNATURES
from server.access.selector import CATEGORIES
from server.core.registry import COMMANDS
from tests.server.net.test_conversations import transcript
from tests.support.rdbserver import our_thread
from tests.support.servers import REDIS_7_4, REDIS_8_8, running
from tests.support.wire import OK, Wire

FORMS = """
    set a 1; set a 1 GET; bitfield a GET u8 0; bitfield a SET u8 0 1; delex a; delex a IFEQ 1
    msetex 2 a 1 b 1; sort a; sort a STORE b; georadius a 0 0 1 m STORE b
    georadiusbymember a x 1 m STOREDIST b
    migrate h 1 a 0 1; migrate h 1  0 1 KEYS a b; xread STREAMS a b 0 0; xreadgroup GROUP g c STREAMS a b 0 0
    psubscribe a*; psubscribe a?; select 0; select 1"""
KEY_RULES = [
    "~a",
    "%R~a",
    "%W~a",
    "%R~a %W~b",
    "%W~a %R~b",
    "~a %W~b",
    "~a %R~b",
    "%R~* %W~*",
    "&a*",
    "&a &b",
]


def example_of(signature):
    """The first key is `a`, and the others are `b`."""
    words = signature.name.split("|")
    argv = words + ["1"] * (max(abs(signature.arity), 3 if signature.arity < 0 else 0) - len(words))
    try:
        positions = signature.key_positions([word.encode() for word in argv])
    except ValueError:
        return None
    for number, at in enumerate(
        positions or ([1] if "pubsub" in signature.flags and len(words) == 1 else [])
    ):
        argv[at] = "b" if number else "a"
    return argv


def examples_known_to(real):
    known = {name.decode() for name in real("COMMAND", "LIST")} & COMMANDS.keys()
    forms = [each.strip().split(" ") for each in FORMS.replace("\n", ";").split(";") if each.strip()]
    plain = [example_of(SIGNATURES[name]) for name in sorted(known) if name not in CONTAINERS]
    return [*filter(None, plain), *(each for each in forms if each[0] in known)]


@pytest.fixture(scope="module")
def pair():
    with running(REDIS_7_4) as real, our_thread() as ours, Wire(real.socket) as b, Wire(ours.socket) as a:
        yield a, b


def differences(pair, commands):
    replies = []
    for wire in pair:
        for argv in commands:
            wire.send(*argv)
        replies.append([wire.receive() for _ in commands])
    return [(argv, ours, real) for argv, ours, real in zip(commands, *replies, strict=True) if ours != real]


def dry_runs(pair, rules, examples):
    assert differences(pair, [("ACL", "SETUSER", "u", "reset", *rules), ("ACL", "GETUSER", "u")]) == []
    batches = (examples[at : at + 100] for at in range(0, len(examples), 100))
    return [it for each in batches for it in differences(pair, [("ACL", "DRYRUN", "u", *x) for x in each])]


@pytest.mark.parametrize("rules", KEY_RULES)
def test_every_command_needs_the_same_rights_to_its_keys(pair, rules):
    assert dry_runs(pair, ["+@all", *rules.split()], examples_known_to(pair[1])) == []


def test_the_commands_of_redis_8_need_the_same_rights(pair):
    with running(REDIS_8_8) as server, Wire(server.socket) as real:
        older = examples_known_to(pair[1])
        examples = [each for each in examples_known_to(real) if each not in older]
        assert len(examples) > 25
        for rules in KEY_RULES:
            assert dry_runs((pair[0], real), ["+@all", *rules.split()], examples) == []


def test_every_category_has_the_same_commands(pair):
    examples, categories = examples_known_to(pair[1]), [each.decode() for each in pair[1]("ACL", "CAT")]
    assert {*categories} <= {*CATEGORIES}
    for category in categories:
        assert dry_runs(pair, ["~*", "&*", f"+@{category}"], examples) == []
        assert dry_runs(pair, ["~*", "&*", "+@all", f"-@{category}"], examples) == []


def test_every_key_has_the_same_flags(pair):
    asked = [("COMMAND", "GETKEYSANDFLAGS", *each) for each in examples_known_to(pair[1])]
    assert differences(pair, asked) == []


def test_random_rules(pair):
    rng, examples = random.Random(25), examples_known_to(pair[1])
    names = "@all @read @write @admin @slow @string get SET config config|get client|id select select|0 get|a"
    rights = [sign + name for name in names.split() for sign in "++-"]
    rights += [*" ".join(KEY_RULES).split(), "resetkeys", "resetchannels", "allkeys", "allchannels", "~b*"]
    others = ["on", "off", "nopass", "resetpass", ">p", ">q", "<p", "clearselectors", "reset", "nocommands"]
    wrong = ["%~a", "%X~a", "%RR~a", "+no", "+@no", "+config|no", "+config|get|x", "+get|", "#1", "(", "what"]
    for _ in range(300):
        rules = rng.choices(rights + others, k=rng.randrange(8)) + rng.sample(wrong, rng.random() < 0.2)
        for _ in range(rng.randrange(3)):
            selector = f"({' '.join(rng.choices(rights, k=rng.randrange(4)))})"
            rules += rng.choice([[selector], selector.split()])
        sample = rng.sample(examples, 20) + examples[-19:]
        assert dry_runs(pair, rules, sample) == [], rules


def test_what_a_user_is_listed_as_makes_the_same_user(pair):
    ours, real = pair
    rules = ["on", ">p", "~a:*", "%R~b", "&c", "+@read", "-get", "+select|0", "(%W~d", "+set", "allchannels)"]
    assert differences(pair, [("ACL", "SETUSER", "u", "reset", *rules), ("ACL", "LIST")]) == []
    assert real("ACL", "SETUSER", "u", "reset", *ours("ACL", "LIST")[1].split()[2:]) == OK
    assert differences(pair, [("ACL", "LIST")]) == []


SCRIPTS = {
    "logging in": """
        a ACL WHOAMI; a ACL SETUSER u >p +@all ~*; b AUTH u p; a ACL SETUSER u on; b AUTH u q; b AUTH u p
        b ACL WHOAMI; a ACL SETUSER u off; b GET k; c HELLO 2 AUTH u p; b RESET; b ACL WHOAMI; a ACL USERS
        a ACL SETUSER default off; d PING; d AUTH default x; a ACL SETUSER default on >p; d AUTH p
        a CONFIG SET requirepass q; e AUTH p; e AUTH q; a ACL GETUSER default; a ACL DELUSER default
        a ACL SETUSER 'a b'; a ACL GETUSER nobody; a ACL CAT nothing; a ACL GENPASS 0; a ACL CAT a b
        a ACL DRYRUN nobody get k; a ACL DRYRUN u nosuch; a ACL DRYRUN u get; a ACL LOG x""",
    "transactions": """
        a ACL SETUSER u on nopass +@all -lpush ~a &a; b AUTH u x; b GET b; b LPUSH a 1; b PUBLISH b 1
        b MULTI; b SET a 1; b SET b 1; b EXEC; a GET a; b WATCH b
        b MULTI; b SET a 1; b GET a; b PUBLISH a 1; b PING
        a ACL SETUSER u resetkeys resetchannels -set; b EXEC
        a MULTI; a ACL SETUSER default -get; a GET a; a EXEC""",
    "scripts": """
        a ACL SETUSER u on nopass +@all -lpush ~a; b AUTH u x; b EVAL 'return 1' 1 b
        b EVAL 'return redis.call("set", "b", 1)' 0; b EVAL 'return redis.pcall("lpush", "a", 1)' 0
        b EVAL 'return redis.call("publish", "c", 1)' 0; b EVAL 'return redis.call("set", "a", 1)' 0
        b EVAL 'return {redis.acl_check_cmd("get", "a"), redis.acl_check_cmd("get", "b")}' 0
        b EVAL 'return redis.acl_check_cmd("nosuch")' 0
        b MULTI; b EVAL 'return redis.call("get", "b")' 0; b EXEC; a EXISTS b""",
    "patterns of SORT": """
        a ACL SETUSER u on nopass +@all ~a; a RPUSH a 1; a SET w1 secret; b AUTH u x; b SORT a GET w*
        b SORT_RO a BY w*; b SORT a BY nosort; b EVAL 'return redis.call("sort", "a", "get", "w*")' 0
        a ACL SETUSER u (%R~* +get); b SORT a GET w*; a ACL SETUSER u (%R~* +sort); b SORT a GET w*
        b SORT a GET w* STORE a""",
    "waiting and listening": """
        a ACL SETUSER u on nopass +@all ~q &a &b*; b AUTH u x; b< BLPOP q 0; a ACL SETUSER u resetkeys
        a RPUSH q 1; b>; a LLEN q; b SUBSCRIBE a; c AUTH u x; c PSUBSCRIBE b?; c PSUBSCRIBE b*
        a ACL SETUSER u resetchannels &b*; a PUBLISH a 1; a PUBLISH b 1; c>; a CLIENT KILL USER u
        d AUTH u x; d ACL DELUSER u nobody; a CLIENT KILL USER u""",
}


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_same_as_redis(script):
    def log_of(server):
        entries = (dict(zip(each[::2], each[1::2], strict=True)) for each in server("ACL", "LOG", 99))
        fields = (b"count", b"reason", b"context", b"object", b"username", b"entry-id")
        counters = [line for line in server("INFO", "stats").split() if line.startswith(b"acl_access")]
        return [(list(each), [each[name] for name in fields]) for each in entries], counters

    with running(REDIS_7_4) as real, our_thread() as ours:
        assert ours("PING") == real("PING")
        pairs = zip(transcript(ours, script, 2), transcript(real, script, 2), strict=True)
        assert [(our, expected[1]) for our, expected in pairs if our != expected] == []
        assert log_of(ours) == log_of(real)


@pytest.mark.parametrize(
    "command",
    ["XREADGROUP COUNT 1 GROUP streams A STREAMS secret >", "GEORADIUS A 0 0 1 m STORE store ASC"],
)
def test_a_name_that_looks_like_an_option_hides_no_key(pair, command):
    assert pair[0]("ACL", "SETUSER", "u", "reset", "+@all", "~[AS]*") == OK
    assert b"no permissions to access the 's" in pair[0]("ACL", "DRYRUN", "u", *command.split())


def test_passwords_stay_out_of_the_slow_log_and_the_acl_log():
    with our_thread(slowlog_log_slower_than=0) as ours, Wire(ours.socket) as client:
        client("ACL", "SETUSER", "u", "on", ">secret")
        client("CONFIG", "SET", "masterauth", "auth", "tls-key-file-pass", "secret")
        client("AUTH", "u", "secret2")
        client("HELLO", 2, "AUTH", "u", "secret")
        shown = str([ours("SLOWLOG", "GET"), ours("ACL", "LOG"), ours("ACL", "LIST")])
    assert shown.count("(redacted)") == 9
    assert "secret" not in shown
