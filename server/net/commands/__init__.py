"""The commands that need a connection or the process. Importing a module registers its handlers."""

from server.net.commands import (
    administration,
    clients,
    configuration,
    connection,
    info,
    introspection,
    migrate,
    persistence,
    pubsub,
    replication,
)

__all__ = [
    "administration",
    "clients",
    "configuration",
    "connection",
    "info",
    "introspection",
    "migrate",
    "persistence",
    "pubsub",
    "replication",
]
