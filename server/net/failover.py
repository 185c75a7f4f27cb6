"""Swaps roles with a replica for FAILOVER, and holds writes back meanwhile so that none is lost."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from server.net.blocking import BlockedClients
from server.process import log
from server.replication.replica import Replica, State
from server.replication.roles import Replication, became_replica
from server.replication.upstream import Takeover


@dataclass(frozen=True)
class Request:
    target: tuple[str, int] | None  # Without one, the first replica that catches up takes over.
    deadline: float  # This is a time on the monotonic clock.
    forces: bool


def is_server(replica: Replica) -> bool:
    """A tool such as `aoftool follow` names no port, and cannot take over."""
    return replica.said.port > 0


def place_of(replica: Replica) -> tuple[str, int]:
    return replica.host.lower(), replica.said.port


class Failover:
    def __init__(
        self, replication: Replication, blocked: BlockedClients, pause: Callable[[float], None]
    ) -> None:
        self._replication, self._blocked, self._pause = replication, blocked, pause
        self.request: Request | None = None

    @property
    def state(self) -> str:
        """Returns the state as INFO names it."""
        if self.request is None:
            return "no-failover"
        return "failover-in-progress" if self._replication.upstream else "waiting-for-sync"

    def start(self, request: Request) -> None:
        log.info("A failover begins, and writes wait until it has ended.")
        self.request = request
        self._pause(math.inf)

    def abort(self, cause: str) -> None:
        log.warning("The failover is given up, because %s.", cause)
        if self._replication.upstream is not None:
            self._replication.follow(None)
        self._end()

    def reconsider(self) -> None:
        if self.request is None:
            return
        if (upstream := self._replication.upstream) is None:
            self._wait_for_target(self.request)
        elif upstream.takeover is Takeover.FAILED:
            self.abort("the replica did not take over")
        elif upstream.takeover is None:
            self._end()

    def _wait_for_target(self, request: Request) -> None:
        places = (place_of(each) for each in self._replication.replicas if self._is_level(each))
        place = next((each for each in places if request.target in (None, each)), None)
        if place is None and time.monotonic() < request.deadline:
            return
        if place is None and not request.forces:
            self.abort("no replica caught up in time")
            return
        self._blocked.release_all(became_replica())
        self._replication.follow(place or request.target, Takeover.WANTED)

    def _is_level(self, replica: Replica) -> bool:
        can_serve = replica.state is State.ONLINE and replica.has_acknowledged and is_server(replica)
        return can_serve and replica.offset == self._replication.feed.offset

    def _end(self) -> None:
        self.request = None
        self._pause(0)
