"""The programs in docs/reference/library.md, run as scripts and checked by mypy."""

import re
import subprocess
import sys

from rdbtool import api
from tests.support.backups import key_pair
from tests.support.logs import logging_server
from tests.support.servers import REDIS_7_4, ROOT

EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/library.md").read_text(), re.DOTALL)


def python(*arguments, cwd):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True, timeout=250)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout.splitlines()


def test_the_examples_run_and_print_only_their_own_lines(tmp_path):
    keys, data = key_pair(tmp_path / "key.txt"), tmp_path / "var/lib/redis"
    (tmp_path / "key.pub").write_text(keys.public)
    data.parent.mkdir(parents=True)
    with logging_server(REDIS_7_4, data, appendfsync="always", repl_diskless_sync_delay=0) as server:
        server("SET", "lost", 1), server("FLUSHALL"), server("SET", "other", 1)
        server("HSET", "user:7", "mail", "ada@example.com")
        (tmp_path / "dump.rdb").write_bytes((server("SAVE"), (data / "dump.rdb").read_bytes())[1])
        url, memory = f"unix://{server.socket}", api.get(tmp_path / "dump.rdb", "user:7").memory
        api.backup(url, tmp_path / "var/backups/redis", encrypt_to=keys.public)
        scripts = (each.replace('"/var', '"var').replace("redis://localhost", url) for each in EXAMPLES)
        first, plain, source, jobs, logs = (python("-c", each, cwd=tmp_path) for each in scripts)
    assert first[0].startswith("12 Redis 7.4")
    assert api.get(tmp_path / "users.rdb", "user:7").value == {b"mail": b"ada@example.com"}
    assert re.fullmatch(r"b'Ada' 2 listpack \d\d \d\d+", *plain)
    assert source == [str(memory)]
    assert jobs == [
        "['it has 2 keys, and the minimum is 1,000,000']",
        "Hash(fields={b'mail': b'ada@example.com'}, expires_at_ms={})",
        "b'user:7' ()",
        "[('removed', b'user:7')]",
        "user:7",
        "2",
        "0",
    ]
    assert logs[0].split()[0] == "1"
    assert api.get(tmp_path / "before-the-flush.rdb", "lost").value == b"1"


def test_the_examples_pass_a_strict_type_check(tmp_path):
    for number, example in enumerate(EXAMPLES):
        (tmp_path / f"example_{number}.py").write_text(example)
    checked = python("-m", "mypy", "--strict", *tmp_path.glob("*.py"), cwd=ROOT)
    assert checked == [f"Success: no issues found in {len(EXAMPLES)} source files"]
