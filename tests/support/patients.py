"""Makes data directories for `rdbtool doctor`, and asks real servers what they do with them."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import redis

from tests.support.programs import rdbtool
from tests.support.rdbserver import wait_for_children
from tests.support.servers import free_port, running

HOUR = 3600
SERVER_UID = 4242


@cache
def written_by(release, appendonly, keys=100):
    """Returns the files of a server that stopped cleanly. In an AOF, 60 of the keys are in the base."""
    with running(release, appendonly="yes" if appendonly else "no") as server:
        server.pipeline([("SET", f"key:{n}", f"value\n{n}") for n in range(min(keys, 60))])
        if appendonly:
            server("BGREWRITEAOF")
            wait_for_children(server)
        server.pipeline([("HSET", f"key:{n}", "field", n) for n in range(60, keys)])
        with suppress(redis.ConnectionError):
            server("SHUTDOWN", "NOSAVE" if appendonly else "SAVE")
        server.process.wait()
        paths = (each for each in server.directory.rglob("*") if each.is_file() and each.name != "log")
        return {str(each.relative_to(server.directory)): each.read_bytes() for each in paths}


class Patient:
    """A data directory and its configuration. Both have names that a shell would trip over."""

    def __init__(self, home, release):
        self.release, self.uid = release, None
        self.dir, self.config = home / "it's $(data) *", home / "my redis.conf"
        self.dir.mkdir(parents=True)
        self.config.write_text("port 0")  # The last line has no line break.

    def set(self, *lines):
        self.config.write_text("\n".join([self.config.read_text(), *lines]))

    def put(self, name, content, age_seconds=0):
        (path := self.dir / name).parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        if age_seconds:
            os.utime(path, (time.time() - age_seconds,) * 2)
        return path

    def dump(self, name="dump.rdb", keys=100, release=None, age_seconds=0):
        return self.put(name, written_by(release or self.release, False, keys)["dump.rdb"], age_seconds)

    def log(self, release=None, *, is_on=True, age_seconds=0):
        for name, content in written_by(release or self.release, True).items():
            self.put(name, content, age_seconds)
        if is_on:
            self.set("appendonly yes")

    def file(self, ending):
        (found,) = (each for each in self.dir.rglob(f"*{ending}") if "before-" not in str(each))
        return found

    def change(self, ending, how):
        (path := self.file(ending)).write_bytes(how(path.read_bytes()))

    def give_away(self):
        self.uid = SERVER_UID
        for path in (self.dir, *self.dir.rglob("*")):
            os.chown(path, SERVER_UID, SERVER_UID)

    def state(self):
        fields = ("st_mode", "st_uid", "st_gid", "st_mtime_ns", "st_ctime_ns")
        return {
            path: (path.is_file() and path.read_bytes(), *(getattr(path.lstat(), each) for each in fields))
            for path in (self.dir, self.config, *self.dir.rglob("*"))
        }

    def doctor(self, *flags, with_config=True):
        before = self.state()
        flags = flags or ("--target", self.release.target)
        done = rdbtool(
            "doctor", self.dir, *["--config", self.config] * with_config, *flags, "--json", expect=None
        )
        assert done.code == (1 if done.json.get("findings") else 0), done.stderr
        assert self.state() == before
        return done.json

    def cure(self, command):
        """Runs the command in a plain shell. Whatever the files held must still be in some file."""
        before = {content for content, *_ in self.state().values() if content}
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        done = subprocess.run(
            ["sh", "-c", command], capture_output=True, text=True, env=os.environ | {"PATH": path}
        )
        assert done.returncode == 0, f"{command}\n{done.stderr}"
        kept = [each.read_bytes() for each in self.dir.parent.rglob("*") if each.is_file()]
        for content in before:
            is_split = any(content == head + tail for head in kept for tail in kept)
            assert is_split or any(each.startswith(content) for each in kept), command

    @contextmanager
    def restored_afterwards(self):
        home = self.dir.parent
        _copy(home, spare := home.with_name("spare"))
        yield
        shutil.rmtree(home)
        spare.rename(home)

    def real_keys(self):
        """Starts the real server on a copy. Returns how many keys it holds, or None if it does not start."""
        with tempfile.TemporaryDirectory(prefix="rdbkit-") as name:
            os.chmod(name, 0o777)
            _copy(self.dir, copy := Path(name, "data"))
            shutil.copy(self.config, config := Path(name, "redis.conf"))
            port = free_port() if "cluster-enabled" in config.read_text() else 0
            own = {
                "port": port,
                "bind": "127.0.0.1",
                "unixsocket": f"{name}/socket",
                "crash-log-enabled": "no",
            }
            with config.open("a") as file:
                file.writelines(f"\n{key} {value}" for key, value in (own | {"dir": copy}).items())
            with subprocess.Popen(
                [self.release.program("redis-server"), config],
                **{"user": self.uid, "group": self.uid, "extra_groups": []} if self.uid else {},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={},
            ) as process:
                try:
                    return _keys_of(process, own["unixsocket"])
                finally:
                    process.kill()


def _copy(source, destination):
    subprocess.run(["cp", "-pR", source, destination], check=True)


def _keys_of(process, socket):
    deadline = time.monotonic() + 60
    while process.poll() is None:
        assert time.monotonic() < deadline
        with (
            suppress(redis.ConnectionError),
            redis.Redis(unix_socket_path=socket, protocol=2, retry=None) as client,
        ):
            client.dbsize()  # This fails until the data is loaded.
            totals = client.info("keyspace")
            if (
                client.info("replication")["role"] == "slave"
                and not client.info("cluster")["cluster_enabled"]
            ):
                return sum(each["keys"] for each in totals.values())
            numbers = (int(name.removeprefix("db")) for name in totals)
            return sum(len(redis.Redis(unix_socket_path=socket, protocol=2, db=db).keys()) for db in numbers)
        time.sleep(0.005)
    return None
