"""Describes a running server, and the login and TLS options that are needed to connect to it."""

import os
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

from rdbkit.client.addresses import Address, Place, Sentinel, Tls, parse_address
from rdbtool.common.endpoints import Endpoint, Options, option

if TYPE_CHECKING:
    from rdbkit.client.connection import Connection


@dataclass(frozen=True)
class Server(Endpoint):
    kind = "a server"
    url: str = field(repr=False)
    # This is set for another node that the URL's server has named.
    node: Place | None = field(default=None, kw_only=True)

    password: bytes | None = option("--password-file")
    sentinel_master: str | None = option("--sentinel")
    sentinel_user: bytes | None = option("--sentinel-user")
    sentinel_password: bytes | None = option("--sentinel-password-file")
    timeout_seconds: float = option("--timeout", default=60)
    tls_ca: str | None = option("--tls-ca")
    tls_certificate: str | None = option("--tls-cert")
    tls_key: str | None = option("--tls-key")
    tls_server_name: str | None = option("--sni")
    tls_is_insecure: bool = option("--tls-insecure", default=False)

    @classmethod
    def at(cls, url: str, options: Options, side: int = 0) -> Self:
        server = options.apply(cls(parse_address(url, is_sentinel=True).name, url), side)
        return replace(server, name=server.address.name)

    def flags(self) -> dict[str, str]:
        uses_tls = parse_address(self.url, is_sentinel=True).uses_tls
        return {
            flag: name for flag, name in super().flags().items() if uses_tls or not name.startswith("tls_")
        }

    @property
    def address(self) -> Address:
        address = parse_address(self.url, is_sentinel=self.sentinel_master is not None)
        return address if self.node is None else replace(address.leading_to(self.node), name=self.name)

    def to_node(self, host: str, port: int) -> Self:
        """Returns another node of the cluster, or a replica. An empty host means the host that was asked."""
        asked = self.address.places[0]
        host = host or (asked[0] if isinstance(asked, tuple) else "localhost")
        scheme = "rediss" if self.address.uses_tls else "redis"
        return replace(
            self, name=f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}", node=(host, port)
        )

    @property
    def sentinel(self) -> Sentinel | None:
        if self.sentinel_master is None or self.node is not None:
            return None
        return Sentinel(self.sentinel_master, self.sentinel_user, self.sentinel_password)

    def dial(self) -> "Connection":
        from rdbkit.client.connecting import connect

        return connect(*self._way_in(), self.sentinel)

    def connection(self) -> "closing[Connection]":
        return closing(self.dial())

    def sentinel_connection(self) -> "closing[Connection]":
        from rdbkit.client.connecting import connect_to_sentinel

        assert self.sentinel is not None
        return closing(connect_to_sentinel(*self._way_in(), self.sentinel))

    def _way_in(self) -> tuple[Address, Tls, float]:
        address = self.address
        password = os.environb.get(b"REDISCLI_AUTH") if self.password is None else self.password
        tls = Tls(self.tls_ca, self.tls_certificate, self.tls_key, self.tls_is_insecure, self.tls_server_name)
        return replace(address, password=address.password or password), tls, self.timeout_seconds


@dataclass(frozen=True)
class ServerDestination(Server):
    is_cluster: bool = option("--cluster", default=False)
