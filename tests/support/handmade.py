"""Builds RDB bytes without rdbkit, for what no installable server writes."""

import struct

import anycrc

YEAR_2100 = 4102444800000
_crc64 = anycrc.Model("CRC64-REDIS").calc


def rdb(*records, header=b"REDIS0009"):
    body = header + b"".join(records) + b"\xff"
    return body if int(header[-3:]) < 5 else sealed(body)


def sealed(body):
    return body + struct.pack("<Q", _crc64(body))


def length(number):
    if number < 64:
        return bytes([number])
    if number < 16384:
        return struct.pack(">H", 0x4000 | number)
    return struct.pack(">BI", 0x80, number) if number < 2**32 else struct.pack(">BQ", 0x81, number)


def string(data):
    return length(len(data)) + data


def strings(*items):
    return b"".join(map(string, items))


def milliseconds(number):
    return struct.pack("<q", number)


def key(code, name, *value):
    return bytes([code]) + string(name) + b"".join(value)


def text_key(name, value=b"v", *, expires_at_ms=None):
    deadline = b"" if expires_at_ms is None else b"\xfc" + milliseconds(expires_at_ms)
    return deadline + key(0, name, string(value))


def aux(name, value):
    return b"\xfa" + strings(name, value)


def select(db):
    return b"\xfe" + length(db)


def function(source):
    return b"\xf5" + string(source)


def listpack(*entries, count=None, padded=False):
    body = b""
    for entry in entries:
        if isinstance(entry, int):
            data = bytes([entry]) if 0 <= entry < 128 else b"\xf4" + struct.pack("<q", entry)
        else:
            data = (
                bytes([0x80 | len(entry)]) if len(entry) < 64 else struct.pack("<BI", 0xF0, len(entry))
            ) + entry
        groups = [len(data) >> shift & 127 for shift in range(0, len(data).bit_length(), 7)][::-1]
        groups = [0] * (padded and len(data) in (16383, 2097151)) + groups
        body += data + bytes([groups[0], *(group | 128 for group in groups[1:])])
    return string(
        struct.pack("<IH", len(body) + 7, len(entries) if count is None else count) + body + b"\xff"
    )


def intset(*numbers):
    return string(struct.pack(f"<II{len(numbers)}h", 2, len(numbers), *numbers))


def raw_id(ms, seq=0):
    return struct.pack(">QQ", ms, seq)


def stream_group(name, pending, consumers):
    """Builds a group of stream version 1.

    Ids are given as milliseconds, and `consumers` pairs names with ids.
    """
    record = string(name) + length(1) + length(0) + length(len(pending))
    record += b"".join(raw_id(ms) + milliseconds(5) + length(1) for ms in pending) + length(len(consumers))
    for consumer, owned in consumers:
        record += string(consumer) + milliseconds(5) + length(len(owned)) + b"".join(map(raw_id, owned))
    return record


def stream(*groups, claimed_length=1, nodes=None):
    """Builds the key `s`, a stream of version 1 with the entry 1-0."""
    if nodes is None:
        nodes = [string(raw_id(1)) + listpack(1, 0, 1, b"f", 0, 2, 0, 0, b"v", 4)]
    ending = length(claimed_length) + length(1) + length(0)
    return key(15, b"s", length(len(nodes)), *nodes, ending, length(len(groups)), *groups)


def module_id(name, version=0):
    alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
    return length(int("".join(f"{alphabet.index(letter):06b}" for letter in name), 2) << 10 | version)


MODULE_FIELDS = b"\x01\x05\x02\x07\x03" + bytes(4) + b"\x04" + bytes(8) + b"\x05\x02hi\x00"


def module_aux(name, *, after_keys=False):
    return b"\xf7" + module_id(name) + length(2) + length(1 + after_keys) + MODULE_FIELDS
