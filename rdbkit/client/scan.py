"""Reads a server with SCAN and DUMP, and presents its keys as an RDB. This is not a point-in-time snapshot.

A step that the server refuses ends the scan, unless something else shows that the step would find nothing.
"""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain

from rdbkit.client.connection import Connection, is_error, is_withheld
from rdbkit.client.databases import databases_in_use
from rdbkit.client.reconnecting import ReconnectingLink
from rdbkit.client.replica_freshness import replica_silence_seconds
from rdbkit.client.scan_pacing import Pace
from rdbkit.client.swapdb_watch import SwapWatch
from rdbkit.errors import Unreachable, Unsupported
from rdbkit.io.inputs import Chunks
from rdbkit.kernels._fingerprints import FingerprintSet
from rdbkit.kernels.crc64 import with_checksum
from rdbkit.rdb.dialects import MODULE
from rdbkit.rdb.grammar._pack import pack_length, pack_strings
from rdbkit.rdb.grammar.module_ids import module_id
from rdbkit.rdb.payload import opened_payload, payload_version
from rdbkit.rdb.read.compatibility import SCANNED
from rdbkit.rdb.read.facts import LOST_RULES
from rdbkit.rdb.write.writer import aux_record

_KEYS_AT_ONCE = 200
_EMPTY_HEADER = b"REDIS0009"
_METADATA = 0xF3
_GONE = -2
# The last two bytes of a module's ID have its version.
_TIME_SERIES = pack_length(MODULE.code, module_id("TSDB-TYPE", 0))[:-2]
_FIRST_WITH_FUNCTIONS, _FIRST_WITH_NO_TOUCH = (7, 0), (7, 2)


class Scan:
    """The constructor checks the server but reads no keys. `dial` connects to the same server again."""

    def __init__(self, connection: Connection, dial: Callable[[], Connection]) -> None:
        self._link, self._header, self._db = ReconnectingLink(connection, dial), _EMPTY_HEADER, 0
        self._link.is_bound = True  # A SCAN cursor is not valid after a restart.
        about = connection.about()
        family = "valkey" if "valkey_version" in about else "redis"
        version = about.get(f"{family}_version", "")
        self._release = tuple(map(int, re.findall(r"\d+", version)[:2]))
        silence_seconds = replica_silence_seconds(connection)
        self._is_replica = silence_seconds is not None
        created_at = int(time.time()) - (silence_seconds or 0)
        self._aux = {f"{family}-ver": version, "ctime": str(created_at), SCANNED: "1"}
        self._databases, self._pace = databases_in_use(connection), Pace(connection)
        self._functions, self._ahead_ms = self._dumped_functions(), connection.clock_ahead_ms() or 0
        self.touches_keys = not self._set_up()
        self._swaps = SwapWatch(connection, self._databases)

    def stream(self) -> Chunks:
        return Chunks(with_checksum(self._chunks()))

    @property
    def _connection(self) -> Connection:
        return self._link.connection

    def _is_older_than(self, release: tuple[int, int]) -> bool:
        return bool(self._release) and self._release < release

    def _set_up(self) -> bool:
        """Returns whether reading leaves the keys' idle times and frequencies as they are."""
        connection = self._connection
        if self._db:
            connection.require("SELECT", self._db)
        # Only a cluster replica needs READONLY, so a refusal matters only once a key is redirected.
        self._readonly_reply = connection.call("READONLY") if self._is_replica else None
        if self._is_older_than(_FIRST_WITH_NO_TOUCH):
            return False
        reply = connection.call("CLIENT", "NO-TOUCH", "ON")
        if str(reply).startswith("NOPERM") and self._may_evict_by_use():
            advice = "Without it, a scan would change which keys the server evicts."
            connection.refuse("client|no-touch", str(reply), otherwise=advice)
        return not is_error(reply)

    def _may_evict_by_use(self) -> bool:
        memory = self._connection.info("memory")
        return memory.get("maxmemory") != "0" and memory.get("maxmemory_policy", "lru").endswith(
            ("lru", "lfu")
        )

    def _dumped_functions(self) -> bytes:
        if self._is_older_than(_FIRST_WITH_FUNCTIONS):
            return b""
        if not is_error(reply := self._connection.call("FUNCTION", "DUMP")):
            return self._body(reply)
        count = self._connection.info("memory").get("number_of_libraries")
        if count != "0" or not is_withheld(str(reply)):
            advice = "Its function libraries cannot be read without that."
            advice += "" if count else " If it has none, it is enough to allow INFO, which shows that."
            command = "function|dump" if str(reply).startswith("NOPERM") else "FUNCTION DUMP"
            self._connection.refuse(command, str(reply), otherwise=advice)
        return b""

    def _chunks(self) -> Iterator[bytes]:
        with closing(self._link):
            fields = (aux_record(name, text) for name, text in self._aux.items() if text)
            records = filter(None, self._records())
            first = next(records, b"")  # The header's RDB version comes from a DUMP payload.
            yield from chain([self._header, *fields, first], records, [b"\xff"])

    def _records(self) -> Iterator[bytes]:
        yield self._functions
        for db in self._databases:
            self._resume()
            if db != self._db:
                self._connection.require("SELECT", db)
                self._db = db
            for number, keys in enumerate(filter(None, map(self._dumped, self._keys()))):
                yield keys if number else b"\xfe" + pack_length(db) + keys
        self._resume()
        replica_silence_seconds(self._connection)  # A master may have become a replica.
        if self._swaps.has_seen_one(self._connection):
            cause = "databases were swapped during the scan, so one of them may have been missed"
            raise Unreachable(cause, path=self._connection.name, hint="Try again.")

    def _resume(self) -> None:
        """Reconnects if a slow reader of our output has let the connection time out."""
        if self._link.wake():
            self._set_up()

    def _keys(self) -> Iterator[list[bytes]]:
        """Yields batches of keys without the repeats that SCAN can return."""
        seen, cursor = FingerprintSet(), None
        while cursor != b"0":
            self._resume()
            cursor, keys = self._connection.require("SCAN", cursor or 0, "COUNT", _KEYS_AT_ONCE)
            yield [key for key in keys if seen.add(0, key)]

    def _dumped(self, keys: list[bytes]) -> bytes:
        connection, records, series = self._connection, list[bytes](), list[bytes]()
        payloads = [*self._pace.payloads(connection, keys)]
        for reply in map(str, filter(is_error, payloads)):
            if reply.startswith("MOVED") and is_error(self._readonly_reply):
                connection.refuse("READONLY", str(self._readonly_reply))
            connection.refuse("DUMP", reply)
        for key, payload, deadline in zip(keys, payloads, self._deadlines(keys), strict=True):
            if payload is None or deadline == _GONE:
                continue
            if (body := self._body(payload))[0] == _METADATA:
                raise Unsupported("a scan cannot carry a module's metadata", path=connection.name, key=key)
            expiry = b"\xfc" + deadline.to_bytes(8, "little") if deadline >= 0 else b""
            records += (expiry, body[:1], pack_strings([key]), body[1:])
            if body.startswith(_TIME_SERIES):
                series.append(key)
        records += (aux_record(LOST_RULES, key) for key in self._with_rules(series))
        if self._is_replica:  # A replica is empty for a while during a full resync.
            replica_silence_seconds(connection)
        return b"".join(records)

    def _with_rules(self, series: list[bytes]) -> Iterator[bytes]:
        """DUMP leaves out the rules of a time series, and no command gives the state of their buckets."""
        for key, reply in zip(
            series, self._connection.call_all(("TS.INFO", key) for key in series), strict=True
        ):
            if not is_error(reply):
                if dict(zip(reply[::2], reply[1::2], strict=True)).get(b"rules"):
                    yield key
            elif is_withheld(str(reply)):
                self._connection.refuse("TS.INFO", str(reply))

    def _deadlines(self, keys: list[bytes]) -> list[int]:
        """Returns the keys' expiry times. Redis 6.2 lacks PEXPIRETIME, so they are computed from PTTL."""
        deadlines = self._connection.call_all(("PEXPIRETIME", key) for key in keys)
        if not any(map(is_error, deadlines)):
            return deadlines
        left = self._connection.call_all(("PTTL", key) for key in keys)
        now_ms = time.time_ns() // 1_000_000 + self._ahead_ms
        for reply in filter(is_error, left):
            self._connection.refuse("PTTL", str(reply))
        return [each + now_ms if each >= 0 else each for each in left]

    def _body(self, payload: bytes) -> bytes:
        dialect, version = payload_version(payload)
        self._header = dialect.header(version)
        return opened_payload(payload, is_from_server=True)[1]
