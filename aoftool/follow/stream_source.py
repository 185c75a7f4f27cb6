"""Chooses the server that sends the stream, so that following changes nothing that the owner relies on."""

from contextlib import suppress

from aoftool.follow.replication_status import ReplicationStatus, read_status
from rdbkit.errors import Refused, Unreachable
from rdbtool.live.servers import Server


def replica_to_follow(master: Server, status: ReplicationStatus) -> tuple[Server, ReplicationStatus]:
    """Finds a replica of a master with `min-replicas-to-write`.

    That master would count us, though we could never take over.
    """
    for place in status.replicas:
        replica = master.to_node(*place)
        with suppress(Unreachable), replica.connection() as connection:
            own = read_status(connection, "server", "cluster")
            is_in_step = own.position.replication_id == status.position.replication_id
            if is_in_step and not (own.is_master or own.has_lost_master or own.is_shutting_down):
                return replica, own
    cause = "a follower would count toward its min-replicas-to-write, and it has no replica to follow instead"
    hint = "Give the address of a replica, or let the replicas take the same login."
    raise Refused(cause, path=master.name, hint=hint)
