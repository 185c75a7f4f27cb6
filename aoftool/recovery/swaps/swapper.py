"""Makes swaps with WATCH and MULTI, so that a key that anyone writes meanwhile is never replaced."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from aoftool.recovery.swaps.swap_file import ABSENT, Swap, Version
from aoftool.recovery.swaps.versions import is_same, record_of
from rdbkit.client.connection import Word, is_error, is_withheld
from rdbkit.kernels._buffer import chunks_of
from rdbkit.protocol._slots import slot_of
from rdbkit.rdb.dialects import MODULE
from rdbkit.rdb.grammar._visitor import Trait
from rdbkit.rdb.losses import Ledger
from rdbkit.rdb.payload import restore_payload
from rdbkit.rdb.read._packed import Packed
from rdbkit.rdb.write.adapt import Adapter
from rdbkit.rdb.write.linked_keys import keys_named_in
from rdbkit.rdb.write.writer import unfit_traits
from rdbtool.diff.facets import Rules
from rdbtool.load.destination import Destination
from rdbtool.load.memory_gauge import Gauge

# A swap ends in one of these two, or in the reason why its key was left.
SWAPPED, WAS_SO = "swapped", "it had that value already"
DIFFERS = "the server has another value than expected"
BUSY = "it was written again at every attempt"
_ELSEWHERE = "its slot is on another node, or is moving"
_FULL = "the server is at its maxmemory"
_LINKED = "it is a time series with rules, which come back only in a dump"

_MOST_KEYS, _MOST_BYTES = 128, 256 << 10
_SORTED_KEYS, _SORTED_BYTES = 1 << 16, 16 << 20
_PLAIN_TYPES = ("string", "list", "set", "zset", "hash")
_MODULE = bytes([MODULE.code])
_ATTEMPTS = 5
_RELATIVE_TOLERANCE_MS = 100
_REDIRECTIONS = ("MOVED ", "ASK ", "TRYAGAIN ")


class _Job(NamedTuple):
    number: int
    swap: Swap
    command: Sequence[Word]


Ending = tuple[int, Swap, str]


class _Refusal(Exception):
    """The server cannot be given this value."""


class Swapper:
    def __init__(self, destination: Destination, *, in_cluster: bool) -> None:
        self._destination, self._in_cluster = destination, in_cluster
        self._adapter = self._new_adapter()
        # Servers before Redis 7 tell only the time that a key has left.
        self._is_relative = is_withheld(str(destination.connection.call("PEXPIRETIME")))
        self._unfit_traits = int(unfit_traits(destination.target) | Trait.FIELD_TTL | Trait.MEMBER_TTL)
        self._is_full = False

    def swap_all(self, swaps: Iterable[tuple[int, Swap]]) -> Iterator[Ending]:
        """Takes numbered swaps, and yields each with its ending."""
        self._destination.wake()
        gauge = Gauge(self._destination.connection)
        for batch, size in _batches(_by_slot(swaps) if self._in_cluster else swaps):
            self._is_full |= not gauge.takes(size)
            if self._is_full:
                yield from ((number, swap, _FULL) for number, swap in batch)
                continue
            jobs, rules = [], self._rules()
            for number, swap in batch:
                try:
                    jobs.append(_Job(number, swap, self._command(swap, rules)))
                except _Refusal as refusal:
                    yield number, swap, str(refusal)
            self._destination.wake()
            self._destination.select(batch[0][1].db)
            for group in self._groups(jobs):
                yield from self._swap(group)
            self._destination.connection.send(gauge.questions)
            self._is_full |= gauge.take_answers(self._destination.connection, size) > 0

    def _groups(self, jobs: list[_Job]) -> Iterable[list[_Job]]:
        """In a cluster, a transaction has the keys of only one slot."""
        groups: dict[int, list[_Job]] = {}
        for job in jobs:
            groups.setdefault(slot_of(job.swap.key) if self._in_cluster else 0, []).append(job)
        return groups.values()

    def _swap(self, jobs: list[_Job], attempts: int = _ATTEMPTS) -> Iterator[Ending]:
        """If a transaction fails, its halves are tried apart, so that one busy key holds up no other."""
        connection, due = self._destination.connection, []
        if (versions := self._watch([job.swap.key for job in jobs])) is None:
            connection.call("UNWATCH")
            yield from ((number, swap, _ELSEWHERE) for number, swap, _ in jobs)
            return
        rules = self._rules()
        for job, live in zip(jobs, versions, strict=True):
            if is_same(live, job.swap.expected, rules):
                due.append(job)
            else:
                yield job.number, job.swap, WAS_SO if is_same(live, job.swap.wanted, rules) else DIFFERS
        if not due:
            connection.call("UNWATCH")
            return
        *queued, replies = connection.call_all([("MULTI",), *(job.command for job in due), ("EXEC",)])
        if isinstance(replies, list):
            for job, reply in zip(due, replies, strict=True):
                yield job.number, job.swap, _refusal_text(reply) if is_error(reply) else SWAPPED
        elif len(jobs) > 1:
            for half in filter(None, (due[: len(due) // 2], due[len(due) // 2 :])):
                yield from self._swap(half)
        elif replies is None and attempts > 1:
            yield from self._swap(due, attempts - 1)
        else:
            error = next(filter(is_error, [*queued, replies]), None)
            yield due[0].number, due[0].swap, BUSY if error is None else _refusal_text(error)

    def _watch(self, keys: list[bytes]) -> list[Version] | None:
        """Returns the keys' versions, or None if this node does not serve them."""
        connection, timing = self._destination.connection, "PTTL" if self._is_relative else "PEXPIRETIME"
        reads = chain.from_iterable((("DUMP", key), (timing, key)) for key in keys)
        commands: list[Sequence[Word]] = [("WATCH", *keys), *reads]
        replies = connection.call_all(commands)
        for command, reply in zip(commands, replies, strict=True):
            if is_error(reply):
                if str(reply).startswith(_REDIRECTIONS):
                    return None
                connection.refuse(str(command[0]), str(reply))
        origin = self._destination.now_ms() if self._is_relative else 0
        return [
            ABSENT if payload is None else Version(payload, None if time < 0 else origin + time)
            for payload, time in zip(replies[1::2], replies[2::2], strict=True)
        ]

    def _rules(self) -> Rules:
        tolerance_ms = _RELATIVE_TOLERANCE_MS if self._is_relative else 0
        return Rules(tolerance_ms, expired_by_ms=self._destination.now_ms())

    def _command(self, swap: Swap, rules: Rules) -> Sequence[Word]:
        record, is_of_module = record_of(swap.key, swap.wanted, rules), swap.expected.payload[:1] == _MODULE
        replaced = record_of(swap.key, swap.expected, rules) if is_of_module else None
        if any(each and each.type == "module" and keys_named_in(each._packed) for each in (record, replaced)):
            raise _Refusal(_LINKED)
        if record is None:
            return "UNLINK", swap.key
        packed = record._packed if self._fits(record._packed) else self._adapter.value(record)
        if packed is None or self._adapter.ledger.losses:
            lost, self._adapter = self._adapter.ledger.losses, self._new_adapter()
            raise _Refusal(f"the server cannot hold it: {'; '.join(each.description for each in lost)}")
        payload = b"".join(chunks_of(restore_payload(packed, (), self._destination.target.version)))
        if self._destination.knows_limits and len(payload) > self._destination.longest_argument:
            raise _Refusal("it is larger than the server's proto-max-bulk-len or query buffer")
        return "RESTORE", swap.key, record.expires_at_ms or 0, payload, "ABSTTL", "REPLACE"

    def _fits(self, packed: Packed) -> bool:
        is_plain = packed.encoding.type in _PLAIN_TYPES and not packed.traits & self._unfit_traits
        return is_plain and self._destination.target.knows(packed.encoding)

    def _new_adapter(self) -> Adapter:
        return Adapter(self._destination.target, Ledger(), self._destination.modules)


def _refusal_text(reply: Any) -> str:
    return _ELSEWHERE if str(reply).startswith(_REDIRECTIONS) else f"the server refused it: {reply}"


def _by_slot(swaps: Iterable[tuple[int, Swap]]) -> Iterator[tuple[int, Swap]]:
    """Brings the keys of a slot together, as far as a little memory allows, to share transactions."""
    held, size = list[tuple[int, Swap]](), 0

    def slot(each: tuple[int, Swap]) -> tuple[int, int]:
        return each[1].db, slot_of(each[1].key)

    for number, swap in swaps:
        held.append((number, swap))
        size += len(swap.key) + len(swap.expected.payload) + len(swap.wanted.payload)
        if len(held) == _SORTED_KEYS or size > _SORTED_BYTES:
            yield from sorted(held, key=slot)
            held, size = [], 0
    yield from sorted(held, key=slot)


def _batches(swaps: Iterable[tuple[int, Swap]]) -> Iterator[tuple[list[tuple[int, Swap]], int]]:
    """Yields swaps of one database and of different keys, with the size of their new values."""
    batch, keys, size, both = list[tuple[int, Swap]](), set[bytes](), 0, 0
    for number, swap in swaps:
        is_apart = bool(batch) and (swap.db != batch[0][1].db or swap.key in keys)
        if is_apart or len(batch) == _MOST_KEYS or both > _MOST_BYTES:
            yield batch, size
            batch, keys, size, both = [], set(), 0, 0
        batch.append((number, swap))
        keys.add(swap.key)
        size += len(swap.wanted.payload)
        both += len(swap.wanted.payload) + len(swap.expected.payload)
    if batch:
        yield batch, size
