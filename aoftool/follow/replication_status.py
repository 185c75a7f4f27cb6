"""Reads a server's replication status from INFO."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from rdbkit.client.addresses import Place
from rdbkit.client.connection import Connection
from rdbkit.client.sync import Position
from rdbkit.errors import Denied
from rdbtool.common.units import SECOND, now_ms

_REPLICA = re.compile(r"ip=(.*),port=(\d+),state=online,offset=\d+,lag=(\d+)")


class ReplicationStatus(NamedTuple):
    """The status was true at some moment between `asked_ms` and `answered_ms`, by our clock."""

    asked_ms: int
    answered_ms: int
    position: Position
    facts: Mapping[str, str]

    @property
    def is_master(self) -> bool:
        return self.facts.get("role") == "master"

    @property
    def has_lost_master(self) -> bool:
        return self.facts.get("master_link_status") == "down"

    @property
    def counts_replicas(self) -> bool:
        """Returns whether the server is a master with `min-replicas-to-write`."""
        return self.is_master and "min_slaves_good_slaves" in self.facts

    @property
    def is_shutting_down(self) -> bool:
        return "shutdown_in_milliseconds" in self.facts

    @property
    def started_ms(self) -> int:
        """The result can be wrong by a second."""
        return self.answered_ms - SECOND * int(self.facts.get("uptime_in_seconds", 0))

    @property
    def fork(self) -> Position:
        """Returns the last position that this server shares with an earlier master's stream."""
        return Position(
            self.facts.get("master_replid2", ""), int(self.facts.get("second_repl_offset", 0)) - 1
        )

    @property
    def replicas(self) -> dict[Place, int]:
        """Maps each replica that has a port to the last moment at which it was surely attached."""
        lines = (text for name, text in self.facts.items() if name.startswith("slave"))
        found = [each for each in map(_REPLICA.match, lines) if each and int(each[2])]
        # A healthy replica acknowledges once a second.
        return {
            (each[1], int(each[2])): self.asked_ms - (SECOND * lag if (lag := int(each[3])) > 1 else 0)
            for each in found
        }

    def can_resume(self, reached: Position | None) -> bool:
        if reached is None or self.facts.get("repl_backlog_active") != "1":
            return False
        shared = next(
            (each for each in (self.position, self.fork) if each[0] == reached.replication_id), None
        )
        first = int(self.facts.get("repl_backlog_first_byte_offset", 0))
        return shared is not None and first - 1 <= reached.offset <= shared.offset


def read_status(connection: Connection, *other_sections: str) -> ReplicationStatus:
    facts: dict[str, str] = {}
    for section in other_sections:
        facts |= connection.info(section)
    asked_ms = now_ms()
    facts |= connection.info("replication")
    if "master_repl_offset" not in facts:
        cause = "this user lacks +info, or the server forbids INFO"
        hint = "Only INFO shows when a write ran, and whether following is safe. Grant it with ACL SETUSER."
        raise Denied(cause, path=connection.name, hint=hint)
    return ReplicationStatus(
        asked_ms, now_ms(), Position(facts["master_replid"], int(facts["master_repl_offset"])), facts
    )
