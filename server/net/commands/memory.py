"""Implements the subcommands of MEMORY that are about the whole server."""

import ctypes
import sys
from contextlib import suppress

from server import process
from server.core.registry import command
from server.core.replies import OK, Reply, Verbatim
from server.net.client import Client
from server.net.state import ServerState

_NOTABLE_BYTES = 32 << 20
_NOTABLE_RATIO = 1.5


def _overheads(server: ServerState) -> dict[str, int]:
    """Measures what the server holds besides its keys, which `used_memory` leaves out."""
    buffers = {True: 0, False: 0}
    for client in server.clients.values():
        link = client.connection
        held = link.output_bytes + link.pump.output_size + link.pump.requests.unread_bytes
        buffers[client.replica is not None] += held + client.queued_bytes
    appender = server.persistence.aof.appender
    return {
        "startup.allocated": server.statistics.resident_at_start,
        "replication.backlog": len(server.replication.feed.backlog),
        "clients.slaves": buffers[True],
        "clients.normal": buffers[False],
        "aof.buffer": 0 if appender is None else len(appender.pending),
        "lua.caches": server.engine.scripts.lua_bytes,
        "functions.caches": sum(len(each.source) for each in server.engine.libraries.values()),
    }


@command("memory|stats")
def stats(c: Client) -> dict[str, Reply]:
    overheads, dataset, resident = _overheads(c.server), c.shared.weight, process.resident_bytes()
    overhead, keys = sum(overheads.values()), sum(len(db.keys) for db in c.engine.databases)
    total, peak = overhead + dataset, overhead + max(dataset, c.server.statistics.peak_weight)
    since_start = total - overheads["startup.allocated"]
    return {
        "peak.allocated": peak,
        "total.allocated": total,
        **overheads,
        "overhead.total": overhead,
        "keys.count": keys,
        "keys.bytes-per-key": since_start // keys if keys else 0,
        "dataset.bytes": dataset,
        "dataset.percentage": 100 * dataset / max(since_start, 1),
        "peak.percentage": 100 * total / peak,
        "fragmentation": resident / total,
        "fragmentation.bytes": resident - total,
    }


@command("memory|doctor")
def doctor(c: Client) -> Reply:
    figures, findings = stats(c), []
    total = figures["total.allocated"]
    if (fall := figures["peak.allocated"] - total) > max(_NOTABLE_BYTES, total * (_NOTABLE_RATIO - 1)):
        findings.append(f"The data was once {fall:,} bytes larger, and the process may keep that memory.")
    if figures["fragmentation.bytes"] > _NOTABLE_BYTES and figures["fragmentation"] > _NOTABLE_RATIO:
        spare = f"The process holds {figures['fragmentation.bytes']:,} bytes more than it accounts for."
        findings.append(f"{spare} MEMORY PURGE may return some of them.")
    for name, whose in (("clients.normal", "Clients'"), ("clients.slaves", "Replicas'")):
        if figures[name] > _NOTABLE_BYTES:
            findings.append(
                f"{whose} buffers hold {figures[name]:,} bytes. CLIENT LIST shows whose they are."
            )
    return Verbatim("".join(f"{each}\n" for each in findings or ["No memory problem was found."]).encode())


@command("memory|malloc-stats")
def malloc_stats(_: Client) -> Reply:
    figures = (sys.getallocatedblocks(), process.resident_bytes())
    return Verbatim(b"Blocks from Python's allocator: %d\nResident bytes: %d\n" % figures)


@command("memory|purge")
def purge(_: Client) -> Reply:
    with suppress(AttributeError):  # Only glibc has this function.
        ctypes.CDLL(None).malloc_trim(0)
    return OK
