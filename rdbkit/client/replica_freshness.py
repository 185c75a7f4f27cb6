"""Checks that a server's data is current. A replica keeps answering after it has lost its master."""

from rdbkit.client.connection import Connection
from rdbkit.errors import Denied, Unreachable

_USUAL_LINK_TIMEOUT = b"60"


def replica_silence_seconds(connection: Connection) -> int | None:
    """Returns the seconds since a replica heard from its master, or None for a master.

    It raises an error for a replica whose link is down.
    """
    if facts := connection.info("replication"):
        if facts.get("role") != "slave":
            return None
        is_linked, silence = facts.get("master_link_status") == "up", facts.get("master_last_io_seconds_ago")
    elif role := connection.optional("ROLE"):
        if role[0] != b"slave":
            return None
        # ROLE gives no age, but a link that is silent for longer than repl-timeout is closed.
        is_linked, silence = role[3] == b"connected", _link_timeout(connection)
    elif connection.greeting().get("role") == b"master":
        return None
    else:
        cause = "the server may be a replica that has lost its master, and this user cannot check that"
        raise Denied(cause, path=connection.name, hint="Grant the user +info or +role, or read the master.")
    if not is_linked:
        cause = "the server is a replica whose link to its master is down, so its keys are stale or missing"
        raise Unreachable(cause, path=connection.name, hint="Read the master, or wait for the link.")
    return max(int(silence or 0), 0)


def _link_timeout(connection: Connection) -> str:
    return (connection.setting("repl-timeout") or _USUAL_LINK_TIMEOUT).decode()
