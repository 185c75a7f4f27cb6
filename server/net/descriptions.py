"""Describes a client, for CLIENT LIST and the ACL log."""

import time

from server.net.peer import Peer


def age_of(client: Peer) -> int:
    return int(time.time() - client.connection.opened_at)


def description(client: Peer) -> bytes:
    connection, caching = client.connection, client.caching
    flags = {
        "S": client.replica is not None,
        "O": client.is_monitor,
        "P": client.is_subscribed,
        "x": client.queue is not None,
        "b": connection.is_blocked or connection.is_paused,
        "t": caching is not None,
        "R": caching is not None and caching.is_redirect_broken,
        "B": caching is not None and bool(caching.prefixes),
        "d": client.watch_failed,
        "c": connection.is_closing,
        "r": client.reads_replica,
        "U": connection.is_unix,
        "e": not client.can_be_evicted,
        "T": not client.touches_keys,
    }
    query_bytes, output_bytes = connection.pump.requests.held_bytes, connection.output_bytes
    fields = {
        "id": client.id,
        "addr": connection.address,
        "laddr": connection.own_address,
        "fd": connection.descriptor,
        "name": client.name.decode(),
        "age": age_of(client),
        "idle": int(connection.idle_seconds),
        "flags": "".join(letter for letter, is_set in flags.items() if is_set) or "N",
        "db": client.db.number,
        **{f"{kind.decode()}sub": len(names) for kind, names in client.subscriptions.items()},
        "multi": -1 if client.queue is None else len(client.queue),
        "watch": len(client.watched),
        "qbuf": query_bytes,
        **dict.fromkeys(("qbuf-free", "argv-mem"), 0),
        "multi-mem": client.queued_bytes,
        **dict.fromkeys(("rbs", "rbp", "obl", "oll"), 0),
        "omem": output_bytes,
        "tot-mem": query_bytes + client.queued_bytes + output_bytes,
        "events": "rw" if output_bytes else "r",
        "cmd": client.last_command.name if client.last_command else "NULL",
        "user": client.user.name.decode(errors="surrogateescape"),
        "redir": caching.redirect if caching else -1,
        "resp": 3 if client.resp3 else 2,
        **{name: value.decode() for name, value in client.library.items()},
    }
    return " ".join(f"{name}={value}" for name, value in fields.items()).encode(errors="surrogateescape")
