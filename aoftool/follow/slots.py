"""Asks a cluster's master which slots it has, and notes each change."""

import re
from collections import deque

from rdbkit.aof.archive.claims import Claim
from rdbkit.client.connection import Connection
from rdbkit.errors import Unreachable
from rdbtool.common.units import now_ms

_OWN_LINE = re.compile(rb"(?m)^(\w+) \S+ \S*myself\S* \S+ \d+ \d+ (\d+) \S+ ?([ -~]*)")


class SlotWatch:
    def __init__(self) -> None:
        self.claims = deque[Claim]()
        self._last: tuple[str, int, str] | None = None
        self._asked_ms = self._time_ms = 0
        self._syncs: str | None = None

    def ask(self, connection: Connection) -> None:
        asked_ms = now_ms()
        if (own := _OWN_LINE.search(connection.require("CLUSTER", "NODES"))) is None:
            raise Unreachable(
                "the server does not list itself as a node of the cluster", path=connection.name
            )
        if (state := (own[1].decode(), int(own[2]), own[3].decode())) != self._last:
            self._time_ms = max(now_ms(), self._time_ms + 1)
            # Both Redis and Valkey move whole slots with this command.
            syncs = connection.info("commandstats").get("cmdstat_cluster|syncslots", "").partition(",")[0]
            self.claims.append(Claim(self._time_ms, self._asked_ms, syncs != self._syncs, *state))
            self._last, self._syncs = state, syncs
        self._asked_ms = asked_ms
