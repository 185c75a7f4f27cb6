"""Writes the keys that one RESTORE cannot carry. Each has a temporary name until it is whole."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

from rdbkit.client.connection import is_error
from rdbkit.kernels._buffer import Sink, chunks_of
from rdbkit.protocol._resp import write_commands
from rdbkit.rdb.payload import restore_payload
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.write.rebuild_commands import Argument, Command, key_commands, marking_commands
from rdbtool.load.destination import Destination

BUSY, EXPIRED = "BUSYKEY", "ERR no such key"

_STAGED_MS = 3_600_000  # After this time, the server removes the temporary keys that a killed run has left.
_UNANSWERED_COMMANDS = 2000
# A script's arguments are not bound by the bulk limit, so it can join what arrived in pieces.
_JOIN = b"""local whole = table.concat(redis.call('LRANGE', KEYS[1], 0, -1))
if ARGV[1] == 'string' then redis.call('SET', KEYS[1], whole)
else redis.call('RESTORE', KEYS[1], 0, whole, 'REPLACE') end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])"""


def write_staged(destination: Destination, records: Sequence[Record], *, replaces: bool) -> list[str | None]:
    """Returns the first error of each record, or None. A step begins only if the one before has succeeded."""
    names = [destination.staging_name(record.key) for record in records]
    errors: list[str | None] = [None] * len(records)
    for step in (partial(_building, destination), _timing, partial(_renaming, replaces), _marking):
        sound = [number for number, error in enumerate(errors) if error is None]
        commands = ((number, each) for number in sound for each in step(records[number], names[number]))
        for number, (verb,), reply in _exchange(destination, commands):
            errors[number] = errors[number] or _problem(verb, reply)
    destination.connection.call_all(("DEL", name) for name, error in zip(names, errors, strict=True) if error)
    return errors


def _problem(verb: Argument, reply: Any) -> str | None:
    if is_error(reply):
        return str(reply)
    if verb in (b"PERSIST", b"PEXPIREAT") and not reply:
        return "the key was removed while it was being built"
    return BUSY if verb == b"RENAMENX" and not reply else None


def _building(destination: Destination, record: Record, name: bytes) -> Iterator[Command]:
    packed, version = record._packed, destination.target.version
    stand_in = Record(name, packed, metadata=record.metadata)
    # Without RESTORE there is no other way, and a limit that is unknown is most likely the default.
    is_worth_trying = not (
        destination.accepts_restores or destination.knows_limits or record.type == "string"
    )
    if is_worth_trying or _fits(destination, stand_in):
        commands = key_commands(stand_in, packed, version, replaces=False, target=destination.target)
    else:
        commands = _joined(destination, stand_in)
    yield from islice(commands, 1)
    yield b"PEXPIRE", name, _STAGED_MS
    yield from commands


def _fits(destination: Destination, record: Record) -> bool:
    size = 0
    for command in key_commands(record, record._packed, destination.target.version):
        longest = max(len(each) for each in command if not isinstance(each, int))
        if record.type == "string":
            size += longest
        if longest > destination.longest_argument or size > destination.longest_string:
            return False
    return True


def _joined(destination: Destination, record: Record) -> Iterator[Command]:
    packed, step = record._packed, destination.longest_argument // 2
    is_plain = record.type == "string" and not record.metadata
    chunks = (
        packed.parts()
        if is_plain
        else chunks_of(restore_payload(packed, record.metadata, destination.target.version))
    )
    for chunk in chunks:
        assert isinstance(chunk, bytes)
        yield from ((b"RPUSH", record.key, chunk[at : at + step]) for at in range(0, len(chunk), step))
    yield b"EVAL", _JOIN, 1, record.key, b"string" if is_plain else b"payload", _STAGED_MS


def _timing(record: Record, name: bytes) -> Iterator[Command]:
    """A temporary key that expired and was begun again has no TTL, so PERSIST answers 0."""
    yield b"PERSIST", name
    if record.expires_at_ms is not None:
        yield b"PEXPIREAT", name, record.expires_at_ms


def _renaming(replaces: bool, record: Record, name: bytes) -> Iterator[Command]:
    yield b"RENAME" if replaces else b"RENAMENX", name, record.key


def _marking(record: Record, _: bytes) -> Iterator[Command]:
    return marking_commands(record)


def _exchange(
    destination: Destination, commands: Iterator[tuple[int, Command]]
) -> Iterator[tuple[int, Command, Any]]:
    """Yields each reply with only the name of its command, since the arguments can be large."""
    out = Sink(destination.connection.send)
    while True:
        sent = []
        for number, command in islice(commands, _UNANSWERED_COMMANDS):
            write_commands(out, [command])
            sent.append((number, command[:1]))
        if not sent:
            return
        out.drain()
        yield from ((number, name, destination.connection.receive()) for number, name in sent)
