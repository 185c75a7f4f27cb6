"""How to reach a server, and which backup of a directory to take: the choices that go with any SOURCE."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from rdbkit.errors import BadArgument
from rdbkit.protocol.addresses import Address, Tls, parse_address

if TYPE_CHECKING:
    from rdbkit.protocol.connection import Connection


@dataclass(frozen=True)
class Access:
    password: bytes | None = field(default=None, repr=False)  # unless the URL has one
    tls: Tls = field(default_factory=Tls)
    sentinel_master: str | None = None
    timeout_seconds: float = 60
    scans: bool = False
    allows_disk_sync: bool = False
    name: str | None = None
    as_of_ms: int | None = None
    is_cluster: bool = False
    reads_replicas: bool = False
    node: tuple[str, int] | None = None  # of the cluster, in place of the one that the URL names

    def address(self, url: str) -> Address:
        address = parse_address(url, is_sentinel=self.sentinel_master is not None)
        if self.node is None:
            return address
        host, port = self.node
        name = f"redis{'s' * address.uses_tls}://{f'[{host}]' if ':' in host else host}:{port}"
        return replace(address, name=name, places=(self.node,))

    def to_node(self, url: str, host: str, port: int) -> "Access":
        """A node that gives no host is on the one that was asked."""
        asked = self.address(url).places[0]
        return replace(self, node=(host or (asked[0] if isinstance(asked, tuple) else "localhost"), port))

    @contextmanager
    def connection(self, url: str) -> Iterator["Connection"]:
        from rdbkit.protocol.connection import connect

        address = self.address(url)
        if self.tls != Tls() and not address.uses_tls:
            raise BadArgument("the --tls flags need a rediss:// address", path=address.name)
        address = replace(address, password=address.password or self.password)
        with closing(connect(address, self.tls, self.timeout_seconds, master=self.sentinel_master)) as opened:
            yield opened


def read_password(file: str | None) -> bytes | None:
    if file is None:
        return os.environb.get(b"REDISCLI_AUTH")
    return Path(file).read_bytes().removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n")
