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
    password_file: str | None = None
    tls: Tls = field(default_factory=Tls)
    sentinel_master: str | None = None
    timeout_seconds: float = 60
    scans: bool = False
    allows_disk_sync: bool = False
    name: str | None = None
    as_of_ms: int | None = None

    def address(self, url: str) -> Address:
        return parse_address(url, is_sentinel=self.sentinel_master is not None)

    @contextmanager
    def connection(self, url: str) -> Iterator["Connection"]:
        from rdbkit.protocol.connection import connect

        address = self.address(url)
        if self.tls != Tls() and not address.uses_tls:
            raise BadArgument("the --tls flags need a rediss:// address", path=address.name)
        address = replace(address, password=address.password or self._password())
        with closing(connect(address, self.tls, self.timeout_seconds, master=self.sentinel_master)) as opened:
            yield opened

    def _password(self) -> bytes | None:
        if self.password_file is None:
            return os.environb.get(b"REDISCLI_AUTH")
        return Path(self.password_file).read_bytes().removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n")
