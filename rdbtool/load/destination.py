"""Finds out what a running server is, accepts and already holds, without changing it."""

import secrets
from functools import cache
from itertools import count

from rdbkit.client.connection import Connection, is_error, is_withheld, mode_in
from rdbkit.client.reconnecting import ReconnectingLink
from rdbkit.errors import BadArgument, Refused, Unsupported
from rdbkit.protocol._slots import SLOTS, slot_of
from rdbkit.rdb.module_builds import stated_by_server
from rdbkit.rdb.targets import TARGETS, Target, target_of_server
from rdbtool.common.units import now_ms

_LEAST_LIMIT = 1 << 20  # No server can be configured with a lower limit.
_LARGEST_RESTORE = 64 << 20  # A larger RESTORE would block the server for seconds.
_COMMAND_ROOM = 64 << 10


class Destination:
    def __init__(self, line: ReconnectingLink, target: Target | None, *, in_cluster: bool = False) -> None:
        self.line, self._in_cluster, connection = line, in_cluster, line.connection
        facts = connection.about()
        mode = mode_in(facts)
        if mode != "standalone" and not in_cluster:
            remedy = "sentinel" if mode == "sentinel" else "cluster"
            raise Unsupported(f"the server runs in {mode} mode", path=connection.name, remedy=remedy)
        self.target = target or self._target_of(facts)
        bulk, buffer = (
            connection.setting(name) for name in ("proto-max-bulk-len", "client-query-buffer-limit")
        )
        # A server that hides its modules is taken to have only those that are built in.
        listed = connection.modules()
        self.modules = ["bundled:none"] if listed is None else [*stated_by_server(listed)]
        self.knows_limits = bulk is not None
        self.accepts_restores: bool | None = None  # This is None until a RESTORE has been tried.
        self.longest_string = int(bulk or _LEAST_LIMIT)
        self.longest_argument = min(self.longest_string, int(buffer or _LEAST_LIMIT) - _COMMAND_ROOM)
        self.largest_restore = min(self.longest_argument, _LARGEST_RESTORE)
        # A suffix is used so that ACL key patterns still match.
        self._suffix = f":rdbkit-tmp:{secrets.token_hex(6)}".encode()
        self._ahead_ms = connection.clock_ahead_ms() or 0
        self.db = 0

    @property
    def connection(self) -> Connection:
        return self.line.connection

    def wake(self) -> None:
        """Reconnects if the server has closed an idle connection. No replies may be outstanding."""
        if self.line.wake():
            db, self.db = self.db, 0
            self.select(db)

    def now_ms(self) -> int:
        return now_ms() + self._ahead_ms

    def select(self, db: int) -> None:
        if db != self.db and is_error(reply := self.connection.call("SELECT", db)):
            if str(reply).startswith("NOPERM"):
                self.connection.refuse("SELECT", str(reply))
            raise Unsupported(
                f"the server cannot take database {db}: {reply}",
                path=self.connection.name,
                hint="Use a server that is no cluster." if "cluster" in str(reply) else "Raise `databases`.",
                remedy="other_databases",
            )
        self.db = db

    def staging_name(self, key: bytes) -> bytes:
        """Returns a temporary name for the key. In a cluster, the name is in the same slot."""
        name = key + self._suffix
        if not self._in_cluster or slot_of(name) == (slot := slot_of(key)):
            return name
        tag = _tags()[slot]
        return name + tag if slot_of(name + tag) == slot else tag + name

    def try_restore(self, key: bytes) -> None:
        """Finds out whether RESTORE is allowed, by sending one whose payload the server must refuse."""
        reply = str(self.connection.call("RESTORE", self.staging_name(key), 0, b""))
        if reply.startswith("READONLY"):
            raise Refused(
                "the server is a read-only replica", path=self.connection.name, hint="Name its master."
            )
        self.accepts_restores = not is_withheld(reply)

    def libraries(self) -> dict[bytes, bytes]:
        """Returns the source of each function library on the server, by name."""
        listed = (
            dict(zip(each[::2], each[1::2], strict=True))
            for each in self.connection.require("FUNCTION", "LIST", "WITHCODE")
        )
        return {each[b"library_name"]: each[b"library_code"] for each in listed}

    def _target_of(self, facts: dict[str, str]) -> Target:
        if (target := target_of_server(facts)) is not None:
            return target
        if version := facts.get("redis_version"):
            raise Unsupported(
                f"redis {version} is older than {next(iter(TARGETS))}", path=self.connection.name
            )
        raise BadArgument("the server does not tell its version", path=self.connection.name, remedy="target")


@cache
def _tags() -> dict[int, bytes]:
    """Returns a hash tag for each slot."""
    tags: dict[int, bytes] = {}
    candidates = (b"{%d}" % number for number in count())
    while len(tags) < SLOTS:
        tags.setdefault(slot_of(tag := next(candidates)), tag)
    return tags
