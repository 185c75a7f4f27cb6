"""Runs the commands of docs/server/recipes.md on both servers, and checks what the page says of them."""

import os
import re
import runpy
import shlex
import subprocess
import sys

import pytest
import redis

from tests.support import programs
from tests.support.rdbserver import our_process, wait_for
from tests.support.servers import REDIS_7_4, ROOT, running

PAGE, RECIPES = (ROOT / "docs/server/recipes.md").read_text(), ROOT / "examples/recipes"
URL = "redis://127.0.0.1:7777"


@pytest.fixture(params=["rdbserver", "redis"])
def server(request, tmp_path):
    given = {
        name.replace("-", "_"): value for name, value in re.findall(r"--(\S+) (\S+)", command("rdbserver"))
    }
    settings = given | {"port": 0, "dir": tmp_path, "appendfsync": "no", "repl_diskless_sync_delay": 0}
    with (
        our_process(**settings) if request.param == "rdbserver" else running(REDIS_7_4, **settings) as started
    ):
        started.url, started.data = f"unix://{started.socket}", tmp_path
        yield started


def command(start, text=PAGE):
    return re.search(rf"(?m)^{start} .*", text)[0]


def followed(server, recipe, way):
    """Runs the example. Returns a function that runs one of the section's tools, with more flags."""
    (section,) = (each for each in PAGE.split("\n## ") if f"python examples/recipes/{recipe}.py" in each)

    def words(start):
        return [
            {URL: server.url, "demo": server.data}.get(each, each)
            for each in shlex.split(command(start, section))
        ]

    def tool(name, *flags):
        return getattr(programs, name)(*words(name)[1:], *flags)

    printed = subprocess.check_output([sys.executable, *words("python")[1:-1], way], cwd=ROOT, timeout=300)
    assert printed.decode() == f"{way}: " + re.search(rf"\| `{way}` \| (.*?) \|", section)[1] + "\n"
    return tool


def logged(tool):
    return [
        [each["argv"][0].upper(), *each["argv"][1:]] for each in tool("aoftool", "--format", "jsonl").lines
    ]


def findings(tool):
    return {each["kind"]: each for each in tool("rdbtool", "--json").json["findings"]}


@pytest.mark.parametrize(("way", "stocks"), [("without", ["10", "9", "9"]), ("with", ["10", "9", "8"])])
def test_lock(server, way, stocks):
    log = logged(followed(server, "lock", way))
    assert [argv[2] for argv in log if argv[:2] == ["SET", "recipe:lock:stock"]] == stocks
    is_lost = log.index(["DEL", "recipe:lock:lock"]) < log.index(["SET", "recipe:lock:stock", "9"])
    assert is_lost == (way == "without")


@pytest.mark.parametrize(("way", "keys"), [("without", 1100), ("with", 113)])
def test_bloom_filter(server, way, keys):
    largest = followed(server, "bloom_filter", way)("rdbtool", "--json").json["prefixes"][0]
    assert (largest["pattern"], largest["keys"]) == ("recipe:bloom:user:*", keys)


@pytest.mark.parametrize(("way", "rebuilds"), [("without", 8), ("mutex", 1), ("logical", 1)])
def test_hot_key(server, way, rebuilds):
    tool = followed(server, "hot_key", way)
    assert sum("new" in argv[2] for argv in logged(tool)) == rebuilds
    assert findings(tool)["hot_keys"]["examples"] == ["recipe:hot:product"]


@pytest.mark.parametrize("way", ["without", "with"])
def test_jitter(server, way):
    assert ("expiry_avalanche" in findings(followed(server, "jitter", way))) == (way == "without")


@pytest.mark.parametrize(("way", "later"), [("without", []), ("with", [None, "new"])])
def test_double_deletion(server, way, later):
    versions = followed(server, "double_delete", way)("rdbtool", "--json").json["versions"]
    assert [each.get("value") for each in versions] == ["old", None, "old", *later]


@pytest.fixture
def locks(monkeypatch):
    monkeypatch.syspath_prepend(RECIPES)
    return runpy.run_path(str(RECIPES / "lock.py"))


def test_a_lock_that_was_lost_says_so_and_leaves_the_next_owner_alone(server, locks):
    with redis.Redis.from_url(server.url) as client:
        first, second = (locks["Lock"](client, "k") for _ in range(2))
        assert (first.try_acquire(), second.try_acquire()) == (True, False)
        client.delete("k")
        with second:
            with pytest.raises(locks["LockLost"]):
                first.__exit__()
            assert client.hvals("k") == [b"1"]
        assert not client.exists("k")


def test_the_lock_of_node_redisson_works_and_waits_for_ours(server, locks):
    if not (modules := ROOT / ".servers/node-clients/node_modules").exists():
        pytest.skip("node-redisson is missing: install npm, and run `make servers`")
    line = ["node", RECIPES / "redisson_lock.js", server.url]
    environment = {"PATH": os.environ["PATH"], "NODE_PATH": str(modules)}
    with redis.Redis.from_url(server.url) as client:
        ours = locks["Lock"](client, locks["LOCK"])
        assert ours.try_acquire()
        with subprocess.Popen(line, env=environment, stdout=subprocess.PIPE, text=True) as node:
            try:
                wait_for(client.pubsub_channels)
                ours.__exit__()
                printed = node.communicate(timeout=120)[0]
            finally:
                node.kill()
    assert printed.splitlines() == [
        "the owner has entered 2 times",
        "another client gets the lock: false",
        "the watchdog has renewed the lease",
        "the other client has had its turn, and the lock is held: false",
    ]
