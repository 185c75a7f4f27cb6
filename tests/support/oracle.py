"""A dataset in one comparable shape: as a real server reports it, and as our JSON Lines describe it.

Nothing here uses rdbkit. The shape is {(db, key): {"type", "expires_at_ms", "value", ...}}, with
function libraries under (None, name).
"""

import base64
import json

LAST_ARRAY_INDEX = 2**64 - 2
PLAIN_TYPES = {
    "string": ["GET"],
    "list": ["LRANGE", 0, -1],
    "set": ["SMEMBERS"],
    "zset": ["ZRANGE", 0, -1, "WITHSCORES"],
}
UNUSED_IDEMPOTENCY = ("idempotency", [100, 100, 0])


def as_map(flat):
    return dict(zip(flat[::2], flat[1::2], strict=True))


def held_by(server):
    found = {}
    for line in server("INFO", "keyspace").splitlines()[1:]:
        db = int(line[2 : line.index(b":")])
        server("SELECT", db)
        keys = server("KEYS", "*")
        lasting = _lasting_values(server, keys)
        for key in keys:
            if key in lasting:
                found[db, key] = {"expires_at_ms": None, **lasting[key]}
                continue
            kind = server("TYPE", key).decode()
            # Valkey goes on listing a hash for a moment after its last field has expired.
            if kind != "none" and (kind != "hash" or server("HKEYS", key)):
                found[db, key] = {"expires_at_ms": _deadline(server, key), **_value(server, key, kind)}
    server("SELECT", 0)
    if server.release.has_functions:
        for library in map(as_map, server("FUNCTION", "LIST", "WITHCODE")):
            found[None, library[b"library_name"]] = {"type": "function", "value": library[b"library_code"]}
    return found


def _lasting_values(server, keys):
    """Reads the plain values without a TTL in pipelines. The others can expire between two questions."""
    kinds = server.pipeline([("TYPE", key) for key in keys])
    ttls = server.pipeline([("PTTL", key) for key in keys])
    chosen = {
        key: kind.decode()
        for key, kind, ttl in zip(keys, kinds, ttls, strict=True)
        if ttl == -1 and kind.decode() in PLAIN_TYPES
    }
    replies = server.pipeline([_question(key, kind) for key, kind in chosen.items()])
    return {key: _plain(kind, reply) for (key, kind), reply in zip(chosen.items(), replies, strict=True)}


def _question(key, kind):
    name, *operands = PLAIN_TYPES[kind]
    return name, key, *operands


def _plain(kind, reply):
    if kind == "zset":
        reply = {member: float(score) for member, score in as_map(reply).items()}
    return {"type": kind, "value": sorted(reply) if kind == "set" else reply}


def _deadline(server, key):
    if server.release.since((7, 0), valkey=True):
        return None if (deadline := server("PEXPIRETIME", key)) == -1 else deadline
    while True:  # Redis 6.2 reports only the time left, so ask until the clock is the same before and after.
        before, left, after = _now(server), server("PTTL", key), _now(server)
        if left == -1 or before == after:
            return None if left == -1 else before + left


def _now(server):
    seconds, microseconds = map(int, server("TIME"))
    return seconds * 1000 + microseconds // 1000


def _value(server, key, kind):
    found = {"type": kind}
    if kind in PLAIN_TYPES:
        found = _plain(kind, server(*_question(key, kind)))
    elif kind == "hash":
        fields = found["value"] = as_map(server("HGETALL", key))
        found["field_deadlines"] = {}
        if server.release.has_field_ttls:
            deadlines = zip(fields, server("HPEXPIRETIME", key, "FIELDS", len(fields), *fields), strict=True)
            found["field_deadlines"] = {field: deadline for field, deadline in deadlines if deadline >= 0}
    elif kind == "array":
        found["value"] = {int(index): item for index, item in server("ARSCAN", key, 0, LAST_ARRAY_INDEX)}
        found["next_index"] = LAST_ARRAY_INDEX + 1 if (index := server("ARNEXT", key)) is None else int(index)
    elif kind == "stream":
        found |= _stream(as_map(server("XINFO", "STREAM", key, "FULL", "COUNT", 0)))
    else:
        found = {"type": "module", "value": kind}
    return found


def _stream(info):
    groups = [as_map(group) for group in info[b"groups"]]
    consumers = {group[b"name"]: [as_map(consumer) for consumer in group[b"consumers"]] for group in groups}
    found = {
        "value": info[b"entries"],
        "last_id": info[b"last-generated-id"],
        "groups": {
            group[b"name"]: {
                "last_id": group[b"last-delivered-id"],
                "consumers": sorted(consumer[b"name"] for consumer in consumers[group[b"name"]]),
                "pending": {id: [owner or None, at, count] for id, owner, at, count in group[b"pending"]},
            }
            for group in groups
        },
        "seen_at_ms": {
            (group, consumer[b"name"]): consumer[b"seen-time"]
            for group, members in consumers.items()
            for consumer in members
        },
    }
    if b"entries-added" in info:
        reads = {group[b"name"]: group[b"entries-read"] for group in groups}
        found["counters"] = [info[b"max-deleted-entry-id"], info[b"entries-added"], reads]
    if b"idmp-duration" in info:
        found["idempotency"] = [info[name] for name in (b"idmp-duration", b"idmp-maxsize", b"iids-tracked")]
    return found


def described_by(json_lines):
    found = {}
    for line in map(json.loads, json_lines.splitlines()):
        if "key" in line:
            deadline = line["expires_at_ms"]
            place = (line["db"], _bytes(line["key"]))
            assert place not in found
            found[place] = {"type": line["type"], "expires_at_ms": deadline and int(deadline), **_line(line)}
        elif line["type"] == "function":
            found[None, _bytes(line["library"])] = {"type": "function", "value": _bytes(line["source"])}
    return found


def _bytes(text):
    return base64.b64decode(text[7:], validate=True) if text.startswith("base64:") else text.encode()


def _line(line):
    value = line["value"]
    match line["type"]:
        case "string":
            return {"value": _bytes(value)}
        case "list":
            return {"value": list(map(_bytes, value))}
        case "set":
            return {"value": sorted(map(_bytes, value))}
        case "zset":
            return {"value": {_bytes(member): float(score) for member, score in value.items()}}
        case "hash":
            deadlines = line.get("field_expires_at_ms", {})
            return {
                "value": {_bytes(field): _bytes(text) for field, text in value.items()},
                "field_deadlines": {_bytes(field): int(deadline) for field, deadline in deadlines.items()},
            }
        case "array":
            items = {int(index): _bytes(text) for index, text in value.items()}
            return {"value": items, "next_index": int(line.get("next_index", 0))}
        case "module":
            return {"value": value["module"]}
    return _stream_line(value)


def _stream_line(value):
    groups = {_bytes(group["name"]): group for group in value["groups"]}
    found = {
        "value": [
            [entry["id"].encode(), [_bytes(text) for pair in entry["fields"] for text in pair]]
            for entry in value["entries"]
        ],
        "last_id": value["last_id"].encode(),
        "groups": {name: _group_line(group) for name, group in groups.items()},
        "seen_at_ms": {
            (name, _bytes(consumer["name"])): consumer["seen_at_ms"]
            for name, group in groups.items()
            for consumer in group["consumers"]
        },
    }
    if "entries_added" in value:
        reads = {name: group["entries_read"] and int(group["entries_read"]) for name, group in groups.items()}
        found["counters"] = [value["max_deleted_id"].encode(), int(value["entries_added"]), reads]
    if limits := value.get("idempotency"):
        tracked = sum(len(producer["ids"]) for producer in limits["producers"])
        found["idempotency"] = [limits["duration_seconds"], limits["max_size"], tracked]
    return found


def _group_line(group):
    owners = dict.fromkeys(group["nacked"])
    owners |= {id: _bytes(consumer["name"]) for consumer in group["consumers"] for id in consumer["pending"]}
    return {
        "last_id": group["last_id"].encode(),
        "consumers": sorted(_bytes(consumer["name"]) for consumer in group["consumers"]),
        "pending": {
            row["id"].encode(): [owners[row["id"]], row["delivered_at_ms"], int(row["delivery_count"])]
            for row in group["pending"]
        },
    }


def without(dataset, *aspects):
    return {
        place: {aspect: value for aspect, value in key.items() if aspect not in aspects}
        for place, key in dataset.items()
    }


def without_unused_idempotency(dataset):
    """Redis 8 tells a stream's default limits, and rdbserver nothing until they are used."""
    return {
        place: {aspect: value for aspect, value in key.items() if (aspect, value) != UNUSED_IDEMPOTENCY}
        for place, key in dataset.items()
    }


def assert_same(a, b):
    """Names the first thing that differs, where a comparison of the whole would print megabytes."""
    assert a.keys() == b.keys(), a.keys() ^ b.keys()
    for place, key in a.items():
        for aspect in key.keys() | b[place].keys():
            first, second = key.get(aspect), b[place].get(aspect)
            assert first == second, f"{place} {aspect}: {first!r:.1000} != {second!r:.1000}"
