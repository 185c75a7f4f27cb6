"""The masters of a cluster as destinations, and the others that they send a key on to."""

import re
from contextlib import ExitStack

from rdbkit.rdb.targets import Target
from rdbtool.access import Access
from rdbtool.cluster.topology import masters_of, slot_ranges
from rdbtool.replay.destination import Destination

_REDIRECTION = re.compile(r"(MOVED|ASK) \d+ (.*):(\d+)")


class Cluster:
    def __init__(self, url: str, access: Access, target: Target | None, stack: ExitStack) -> None:
        self._url, self._access, self._target, self._stack = url, access, target, stack
        self._detours: dict[tuple[str, int], Destination] = {}
        self.patience_seconds = access.timeout_seconds
        masters = masters_of(url, access)
        self.masters = [self._open(node.access) for node in masters]
        self.is_migrating = any(node.migrating for node in masters)
        self.shards = [slot_ranges(node.slots) for node in masters]

    def detour(self, reply: str) -> tuple[Destination, bool] | None:
        """Where an error points, and whether that takes ASKING. Its connection has no replies under way."""
        if (found := _REDIRECTION.fullmatch(reply)) is None:
            return None
        if (place := (found[2], int(found[3]))) not in self._detours:
            self._detours[place] = self._open(self._access.to_node(self._url, *place))
        return self._detours[place], found[1] == "ASK"

    def _open(self, access: Access) -> Destination:
        return Destination(
            self._stack.enter_context(access.connection(self._url)), self._target, in_cluster=True
        )
