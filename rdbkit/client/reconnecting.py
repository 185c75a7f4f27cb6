"""Reconnects after our own pauses, because a server with a `timeout` closes an idle connection."""

import time
from collections.abc import Callable

from rdbkit.client.connection import Connection
from rdbkit.errors import Unreachable

_IDLE_SECONDS = 0.4  # The shortest `timeout` is one second.


class ReconnectingLink:
    """Set `is_bound` when work in progress depends on this run of the server. A restart is then an error."""

    def __init__(self, connection: Connection, dial: Callable[[], Connection]) -> None:
        self.connection, self._dial, self.is_bound = connection, dial, False
        self._run_id = self._ask_run_id()

    def close(self) -> None:
        self.connection.close()

    @property
    def is_idle(self) -> bool:
        return time.monotonic() - self.connection.sent_at > _IDLE_SECONDS

    def wake(self) -> bool:
        """Returns True if it reconnected, so that the caller must set up again. No reply may be pending."""
        if not self.is_idle:
            return False
        try:
            self.connection.call("PING")  # An error reply also shows that the connection is open.
        except Unreachable:
            if self.is_bound and self._run_id is None:
                raise
        else:
            return False
        self.connection.close()
        self.connection, earlier = self._dial(), self._run_id
        self._run_id = self._ask_run_id()
        if self.is_bound and self._run_id != earlier:
            raise Unreachable("the server was restarted or replaced meanwhile", path=self.connection.name)
        return True

    def _ask_run_id(self) -> str | None:
        return self.connection.info("server").get("run_id")
