"""Runs a shard's follower in a process of its own, so that a busy shard cannot make the others late."""

import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from aoftool.follow.link import Follower
from aoftool.follow.run import Plan, Totals, follow_server
from rdbtool.common.notices import notify
from rdbtool.live.servers import Server


class ShardProcess:
    """`outcome` is set when the process has ended."""

    def __init__(self, plan: Plan) -> None:
        self.name, self.server = plan.directory.name, plan.server
        self.outcome: Totals | Exception | None = None
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self._process = context.Process(target=_work, args=(plan, theirs))
        with theirs:
            self._process.start()

    def send(self, server: Server | None) -> None:
        """Names the shard's new master. None stops the follower."""
        self.server = server or self.server
        with suppress(OSError):
            self.pipe.send(server)

    def receive(self, tell: Callable[[str], None]) -> None:
        try:
            kind, *content = self.pipe.recv()
        except (EOFError, OSError):
            kind, content = "end", [ChildProcessError("its follower was killed")]
        if kind == "event":
            tell(f"{self.name}: {content[0]}")
        elif kind == "notice":
            notify(f"{self.name}: {content[0]}", content[1])
        else:
            self._process.join()
            self.pipe.close()
            self.outcome = content[0]


def _work(plan: Plan, pipe: Connection) -> None:
    sending = threading.Lock()

    def send(*message: object) -> None:
        with sending, suppress(OSError):
            pipe.send(message)

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        send("notice", str(message), getattr(message, "remedy", None))

    def obey(follower: Follower) -> None:
        main = threading.main_thread().ident or 0
        while True:
            try:
                server = pipe.recv()
            except (EOFError, OSError):
                os._exit(1)  # The parent was killed, and its successor will want this archive's lock.
            if server is not None:
                follower.server = server
            signal.pthread_kill(main, signal.SIGTERM if server is None else signal.SIGUSR1)

    def on_start(follower: Follower) -> None:
        signal.signal(signal.SIGUSR1, lambda *_: follower.turn())
        threading.Thread(target=obey, args=(follower,), daemon=True).start()

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("always", UserWarning)
    warnings.showwarning = show
    try:
        send("end", follow_server(plan, lambda event: send("event", event), on_start))
    except Exception as error:
        send("end", error)
