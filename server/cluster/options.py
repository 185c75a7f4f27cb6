"""Turns the cluster-* directives into the options of the protocol."""

from typing import NamedTuple

from rdbkit.errors import BadArgument
from server.cluster.messages import Address
from server.config.settings import Settings

BUS_PORT_OFFSET = 10000


class Options(NamedTuple):
    """`address` has an IP only if one is announced."""

    address: Address
    node_timeout: int = 15000
    hostname: str = ""
    human_name: str = ""
    requires_full_coverage: bool = True
    validity_factor: int = 10
    replication_ping_ms: int = 10000
    never_fails_over: bool = False
    migrates_replicas: bool = True
    migration_barrier: int = 1

    @property
    def tick_ms(self) -> int:
        return min(max(self.node_timeout // 20, 10), 100)


def options_in(settings: Settings) -> Options:
    address = Address(
        settings["cluster-announce-ip"],
        settings.number("cluster-announce-port") or settings.number("port"),
        settings.number("cluster-announce-tls-port") or settings.number("tls-port"),
        settings.number("cluster-announce-bus-port") or bus_port_in(settings),
    )
    return Options(
        address,
        node_timeout=settings.number("cluster-node-timeout"),
        hostname=settings["cluster-announce-hostname"],
        human_name=settings["cluster-announce-human-nodename"],
        requires_full_coverage=settings.flag("cluster-require-full-coverage"),
        validity_factor=settings.number("cluster-replica-validity-factor"),
        replication_ping_ms=1000 * settings.number("repl-ping-replica-period"),
        never_fails_over=settings.flag("cluster-replica-no-failover"),
        migrates_replicas=settings.flag("cluster-allow-replica-migration"),
        migration_barrier=settings.number("cluster-migration-barrier"),
    )


def bus_port_in(settings: Settings) -> int:
    if not (port := settings.own_port(is_tls=settings.flag("tls-cluster"))):
        raise BadArgument("a cluster node needs a port, or else a tls-port and tls-cluster")
    if (bus_port := settings.number("cluster-port") or port + BUS_PORT_OFFSET) >> 16:
        raise BadArgument(
            f"the bus would be on port {bus_port}", hint="Set cluster-port, or use a lower port."
        )
    return bus_port
