"""Real servers as sources and destinations."""

import socket
import threading
from contextlib import contextmanager, suppress

from tests.support.servers import running


@contextmanager
def serving(release, dump=None, **settings):
    """With a `url`, and a diskless sync that starts at once."""
    with running(
        release, dump, **{"repl_diskless_sync": "yes", "repl_diskless_sync_delay": 0} | settings
    ) as server:
        server.url = f"unix://{server.socket}"
        yield server


def fill(server, count, prefix="key"):
    server("EVAL", f"for n = 1, {count} do redis.call('SET', '{prefix}:' .. n, redis.sha1hex(n)) end", 0)


@contextmanager
def relay(server, *, answers=None, requests=None, stalls=False):
    """Gives the URL of one connection to it, which is cut, or stalls, after so many bytes either way."""
    path, links, has_stalled = server.directory / "relay", [], threading.Event()

    def pass_on(source, target, left):
        with suppress(OSError):
            while left != 0 and (data := source.recv(min(left or 1 << 16, 1 << 16))):
                target.sendall(data)
                left = left and left - len(data)
            has_stalled.set()
            for link in () if stalls else links:
                link.shutdown(socket.SHUT_RDWR)

    def run():
        with suppress(OSError):
            links.extend([listener.accept()[0], socket.socket(socket.AF_UNIX)])
            links[1].connect(str(server.socket))
            threading.Thread(target=pass_on, args=(*links, requests), daemon=True).start()
            pass_on(*links[::-1], answers)

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        threading.Thread(target=run, daemon=True).start()
        try:
            yield f"unix://{path}"
        finally:
            for link in links:
                with suppress(OSError):
                    link.shutdown(socket.SHUT_RDWR)
                link.close()
            path.unlink()
