"""Encodes and decodes the messages of the bus.

A message has two client ports. The first is the TLS port if the bus has TLS, which is what `tls` says.
"""

import re
import struct
from collections.abc import Iterator

from rdbkit.config.directives import NAMES
from server.cluster.messages import HEARTBEATS, PUBLICATIONS, Address, Kind, Message, Rumour

NODE_ID = re.compile(r"[0-9a-z]{40}")
IP, HOSTNAME, HUMAN_NAME = (re.compile(NAMES[kind][0]) for kind in ("address", "hostname", "nodename"))

LONGEST_MESSAGE = 8 << 20  # This holds the most rumours that a header can count. A publication may be longer.

_SIGNATURE, _VERSION = b"RCmb", 1
_SLOT_BYTES = 2048
_PREFIX = struct.Struct(">4sIHHHH")
_HEADER = struct.Struct(f">QQQ40s{_SLOT_BYTES}s40s46sH30xHHHBB2x")
_BODY_AT = _PREFIX.size + _HEADER.size
_RUMOUR = struct.Struct(">40sII46sHHHH2x")
_EXTENSION = struct.Struct(">IH2x")
_BAN = struct.Struct(">40sQ")
_UPDATE = struct.Struct(f">Q40s{_SLOT_BYTES}s")
_LENGTHS = struct.Struct(">II")
_HOSTNAME, _HUMAN_NAME, _FORGOTTEN, _SHARD_ID = range(4)
_PAUSED, _MANUAL, _EXTENDED = 1, 2, 4
_KINDS = {kind.value: kind for kind in Kind}


class Malformed(ValueError):
    """The link must be closed."""


def encode(message: Message, *, tls: bool = False) -> bytes:
    extensions = list(_extensions_of(message))
    body = b"".join([*_body_of(message, tls), *extensions])
    address = message.address
    marks = _PAUSED * message.is_paused | _MANUAL * message.is_manual | _EXTENDED * message.knows_extensions
    prefix = _PREFIX.pack(
        _SIGNATURE, _BODY_AT + len(body), _VERSION, address.port(tls=tls), message.kind, len(message.gossip)
    )
    header = _HEADER.pack(
        *(message.current_epoch, message.config_epoch, message.offset, message.sender.encode()),
        *(message.slots.to_bytes(_SLOT_BYTES, "little"), (message.master or "").encode()),
        *(address.ip.encode(), len(extensions), address.port(tls=not tls), address.bus_port),
        *(message.flags, not message.is_cluster_ok, marks),
    )
    return prefix + header + body


def _body_of(message: Message, tls: bool) -> Iterator[bytes]:
    for id, address, flags, ping_sent, pong_received in message.gossip:
        where = address.ip.encode(), address.port(tls=tls), address.bus_port
        yield _RUMOUR.pack(id.encode(), ping_sent, pong_received, *where, flags, address.port(tls=not tls))
    if message.kind is Kind.FAIL:
        yield message.subject.encode()
    elif message.kind is Kind.UPDATE:
        slots = message.subject_slots.to_bytes(_SLOT_BYTES, "little")
        yield _UPDATE.pack(message.subject_epoch, message.subject.encode(), slots)
    elif message.kind in PUBLICATIONS:
        yield from (
            _LENGTHS.pack(len(message.channel), len(message.payload)),
            message.channel,
            message.payload,
        )


def _extensions_of(message: Message) -> Iterator[bytes]:
    def framed(kind: int, data: bytes) -> bytes:
        data += bytes(-len(data) % 8)
        return _EXTENSION.pack(_EXTENSION.size + len(data), kind) + data

    for kind, text in ((_HOSTNAME, message.hostname), (_HUMAN_NAME, message.human_name)):
        if text:
            yield framed(kind, text.encode() + b"\0")
    for id, seconds in message.forgotten.items():
        yield framed(_FORGOTTEN, _BAN.pack(id.encode(), seconds))
    if message.shard_id:
        yield framed(_SHARD_ID, message.shard_id.encode())


class Parser:
    """Cuts one link's bytes into messages. It skips those of a kind or version that it does not know."""

    def __init__(self, *, tls: bool = False) -> None:
        self._tls, self._buffer = tls, bytearray()
        self.longest_publication = LONGEST_MESSAGE

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def next(self) -> Message | None:
        """Returns None if more bytes are needed. A wrong length is refused before its bytes are awaited."""
        buffer = self._buffer
        while len(buffer) >= _PREFIX.size:
            signature, length, version, _, kind, _ = _PREFIX.unpack_from(buffer)
            if signature != _SIGNATURE:
                raise Malformed("it does not speak the protocol of the cluster bus")
            if (
                not _PREFIX.size
                <= length
                <= (self.longest_publication if kind in PUBLICATIONS else LONGEST_MESSAGE)
            ):
                raise Malformed(f"a message claims to have {length} bytes")
            if len(buffer) < length:
                break
            data = bytes(buffer[:length])
            del buffer[:length]
            if version == _VERSION and kind in _KINDS:
                try:
                    return _decode(data, self._tls)
                except struct.error:
                    raise Malformed("a message is shorter than its content") from None
        return None


def _decode(data: bytes, tls: bool) -> Message:
    *_, port, kind, rumours = _PREFIX.unpack_from(data)
    current_epoch, config_epoch, offset, sender, slots, master, ip, *rest = _HEADER.unpack_from(
        data, _PREFIX.size
    )
    extensions, other_port, bus_port, flags, is_down, marks = rest
    message = Message(
        _KINDS[kind],
        _id(sender),
        _address(ip, port, other_port, bus_port, tls),
        flags,
        _id(master) if any(master) else None,
        _counter(current_epoch),
        _counter(config_epoch),
        int.from_bytes(slots, "little"),
        _counter(offset),
        is_cluster_ok=not is_down,
        is_paused=bool(marks & _PAUSED),
        is_manual=bool(marks & _MANUAL),
        knows_extensions=bool(marks & _EXTENDED),
    )
    end = _BODY_AT
    if kind in HEARTBEATS:
        end += rumours * _RUMOUR.size
        message.gossip = [_rumour(data, at, tls) for at in range(_BODY_AT, end, _RUMOUR.size)]
        end = _read_extensions(message, data, end, extensions if message.knows_extensions else 0)
    elif kind == Kind.FAIL:
        message.subject, end = _id(data[end:]), len(data)
    elif kind == Kind.UPDATE:
        epoch, subject, slots = _UPDATE.unpack_from(data, end)
        message.subject, message.subject_epoch = _id(subject), _counter(epoch)
        message.subject_slots, end = int.from_bytes(slots, "little"), end + _UPDATE.size
    elif kind in PUBLICATIONS:
        channel_bytes, payload_bytes = _LENGTHS.unpack_from(data, end)
        middle = end + _LENGTHS.size + channel_bytes
        message.channel, message.payload = data[end + _LENGTHS.size : middle], data[middle:]
        end = middle + payload_bytes
    if end != len(data):
        raise Malformed(f"a message has {len(data)} bytes, and its content has {end}")
    return message


def _rumour(data: bytes, at: int, tls: bool) -> Rumour:
    id, ping_sent, pong_received, ip, port, bus_port, flags, other_port = _RUMOUR.unpack_from(data, at)
    return Rumour(_id(id), _address(ip, port, other_port, bus_port, tls), flags, ping_sent, pong_received)


def _read_extensions(message: Message, data: bytes, at: int, count: int) -> int:
    """Returns where they end. A name that we could not store is left out, since nothing depends on it."""
    message.forgotten = forgotten = {}
    for _ in range(count):
        length, kind = _EXTENSION.unpack_from(data, at)
        if length < _EXTENSION.size or length % 8 or at + length > len(data):
            raise Malformed(f"an extension claims to have {length} bytes")
        content, at = data[at + _EXTENSION.size : at + length], at + length
        if kind == _HOSTNAME and HOSTNAME.fullmatch(_text(content)):
            message.hostname = _text(content)
        elif kind == _HUMAN_NAME and HUMAN_NAME.fullmatch(_text(content)):
            message.human_name = _text(content)
        elif kind == _SHARD_ID:
            message.shard_id = _id(content[:40])
        elif kind == _FORGOTTEN:
            id, seconds = _BAN.unpack_from(content)
            forgotten[_id(id)] = seconds
    return at


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode("latin-1")


def _id(field: bytes) -> str:
    if not NODE_ID.fullmatch(text := field.decode("latin-1")):
        raise Malformed("a message has an invalid ID")
    return text


def _counter(number: int) -> int:
    """An epoch must leave room to count on, and an offset must fit into a reply."""
    if number >> 62:
        raise Malformed("a message has an impossible epoch or offset")
    return number


def _address(ip: bytes, port: int, other_port: int, bus_port: int, tls: bool) -> Address:
    if not IP.fullmatch(text := _text(ip)):
        raise Malformed("a message has an invalid address")
    return Address(text, other_port, port, bus_port) if tls else Address(text, port, other_port, bus_port)
