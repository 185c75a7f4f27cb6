"""A real Sentinel, quick to fail over, that knows one master as `main`."""

import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import redis

from tests.support.oracle import as_map
from tests.support.rdbserver import wait_for
from tests.support.servers import Server, free_port


class Sentinel(Server):
    def master_port(self):
        return int(self("SENTINEL", "get-master-addr-by-name", "main")[1])

    def replicas(self):
        return {int(each[b"port"]): each for each in map(as_map, self("SENTINEL", "replicas", "main"))}

    def can_promote(self, port):
        found = self.replicas().get(port, {})
        return (found.get(b"flags"), found.get(b"master-link-status")) == (b"slave", b"ok")

    def fail_over(self, replica_port):
        wait_for(lambda: self.can_promote(replica_port) and self.try_failover() == "OK")

    def try_failover(self):
        try:
            return self("SENTINEL", "failover", "main").decode()
        except redis.ResponseError as error:
            return str(error)


@contextmanager
def watching(release, master_port, *more_lines):
    with tempfile.TemporaryDirectory(prefix="rdbkit-") as name:
        directory, port = Path(name), free_port()
        (directory / "sentinel.conf").write_text(
            f"port {port}\nbind 127.0.0.1\nunixsocket {directory}/socket\ndir {directory}\nlogfile log\n"
            f"sentinel monitor main 127.0.0.1 {master_port} 1\n"
            "sentinel down-after-milliseconds main 1500\nsentinel failover-timeout main 3000\n"
            + "".join(f"{line}\n" for line in more_lines)
        )
        with subprocess.Popen(
            [release.program("redis-sentinel"), directory / "sentinel.conf"], env={}
        ) as process:
            sentinel = Sentinel(release, directory, process)
            sentinel.url = f"redis://127.0.0.1:{port}"
            try:
                sentinel.wait_until_loaded("PING")
                # In a failover Sentinel asks for INFO once a second, and trusts the answer for five pings.
                sentinel("SENTINEL", "DEBUG", "INFO-PERIOD", 200, "PING-PERIOD", 500, "PUBLISH-PERIOD", 200)
                # Otherwise a stall of two seconds makes it refuse to act for half a minute.
                sentinel("SENTINEL", "DEBUG", "TILT-TRIGGER", 60_000)
                yield sentinel
            finally:
                sentinel.connection.disconnect()
                process.kill()
