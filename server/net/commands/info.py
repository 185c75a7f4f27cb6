"""Implements INFO, with those of Redis's fields that have a meaning here."""

import os
import sys
import time
from collections.abc import Callable, Mapping
from typing import TypeAlias

from rdbkit.version import VERSION
from server import process
from server.core.keyspace.database import Database
from server.core.registry import COMMANDS, command
from server.core.replies import Reply, Verbatim, shown
from server.net.client import Client
from server.net.commands.connection import REDIS_VERSION
from server.net.commands.replication import replication_fields
from server.net.state import ServerState
from server.persistence.jobs import Job

Fields: TypeAlias = Mapping[str, object]

_COUNTERS = (
    *(
        "total_connections_received",
        "rejected_connections",
        "expired_keys",
        "expired_subkeys",
        "evicted_keys",
    ),
    *("client_query_buffer_limit_disconnections", "client_output_buffer_limit_disconnections"),
    *("sync_full", "sync_partial_ok", "sync_partial_err"),
    *(f"acl_access_denied_{reason}" for reason in ("auth", "cmd", "key", "channel")),
    *("total_net_repl_output_bytes", "unexpected_error_replies"),
)
_TTL_SAMPLES = 100


def _server(server: ServerState) -> Fields:
    settings, system = server.settings, os.uname()
    uptime = int(time.time() - server.statistics.started_at)
    return {
        "redis_version": REDIS_VERSION,
        "rdbserver_version": VERSION,
        "redis_mode": "cluster" if server.cluster else "standalone",
        "os": f"{system.sysname} {system.release} {system.machine}",
        "arch_bits": sys.maxsize.bit_length() + 1,
        "multiplexing_api": "uvloop",
        "process_id": os.getpid(),
        "process_supervised": process.supervisor(settings),
        "run_id": server.run_id,
        "tcp_port": settings.own_port(is_tls=not settings.number("port")),
        "server_time_usec": server.time_microseconds,
        "uptime_in_seconds": uptime,
        "uptime_in_days": uptime // 86400,
        "hz": settings["hz"],
        "configured_hz": settings["hz"],
        "executable": os.path.abspath(sys.argv[0]),
        "config_file": settings.path,
    }


def _clients(server: ServerState) -> Fields:
    clients, databases = server.clients.values(), server.engine.databases
    return {
        "connected_clients": len(clients),
        "cluster_connections": len(server.cluster.bus.channels) if server.cluster else 0,
        "maxclients": server.settings["maxclients"],
        "blocked_clients": len(server.blocked) + sum(client.connection.is_paused for client in clients),
        "tracking_clients": len(server.tracking.caching),
        "pubsub_clients": sum(client.is_subscribed for client in clients),
        "watching_clients": sum(bool(client.watched) for client in clients),
        "total_watched_keys": sum(len(db.watchers) for db in databases),
        "total_blocking_keys": server.blocked.total_blocking_keys,
        "total_blocking_keys_on_nokey": server.blocked.total_blocking_keys_on_nokey,
    }


def _human(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.2f}{' KMGT'[power]}" if power else f"{size}B"


def _memory(server: ServerState) -> Fields:
    engine = server.engine
    used, resident = engine.shared.weight, process.resident_bytes()
    sizes = {
        "used_memory": used,
        "used_memory_rss": resident,
        "used_memory_peak": max(used, server.statistics.peak_weight),
        "total_system_memory": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        "maxmemory": server.settings.number("maxmemory"),
    }
    fields: dict[str, object] = {}
    for name, size in sizes.items():
        fields |= {name: size, f"{name}_human": _human(size)}
    return fields | {
        "used_memory_dataset": used,
        "number_of_cached_scripts": len(engine.scripts),
        "number_of_functions": sum(len(library.functions) for library in engine.libraries.values()),
        "number_of_libraries": len(engine.libraries),
        "maxmemory_policy": engine.evictor.policy,
        "mem_fragmentation_ratio": f"{resident / (used + server.statistics.resident_at_start):.2f}",
        "lazyfree_pending_objects": sum(map(len, engine.discarded)),
    }


def _running_seconds(job: Job) -> int:
    return int(time.time() - job.child.started_at) if job.child else -1


def _persistence(server: ServerState) -> Fields:
    state = server.persistence
    saving, rewriting, appender = state.dump.job, state.aof.job, state.aof.appender
    fields = {
        **dict.fromkeys(("loading", "async_loading"), 0),
        "rdb_changes_since_last_save": state.dump.unsaved_changes,
        "rdb_bgsave_in_progress": int(saving.child is not None),
        "rdb_last_save_time": int(state.dump.saved_at),
        "rdb_last_bgsave_status": "err" if saving.failures else "ok",
        "rdb_last_bgsave_time_sec": saving.seconds,
        "rdb_current_bgsave_time_sec": _running_seconds(saving),
        "rdb_saves": saving.runs,
        "rdb_last_cow_size": saving.copied_bytes,
        "rdb_last_load_keys_expired": state.dump.expired_at_load,
        "rdb_last_load_keys_loaded": state.loaded_keys,
        "aof_enabled": int(appender is not None),
        "aof_rewrite_in_progress": int(rewriting.child is not None),
        "aof_rewrite_scheduled": int(rewriting.is_scheduled),
        "aof_last_rewrite_time_sec": rewriting.seconds,
        "aof_current_rewrite_time_sec": _running_seconds(rewriting),
        "aof_last_bgrewrite_status": "err" if rewriting.failures else "ok",
        "aof_rewrites": rewriting.runs,
        "aof_rewrites_consecutive_failures": rewriting.failures,
        "aof_last_write_status": "err" if appender and appender.error else "ok",
        "aof_last_cow_size": rewriting.copied_bytes,
    }
    if appender is None:
        return fields
    return fields | {
        "aof_current_size": state.aof.size,
        "aof_base_size": state.aof.base_size,
        "aof_pending_rewrite": int(rewriting.is_scheduled),
        "aof_buffer_length": len(appender.pending),
        "aof_pending_bio_fsync": int(appender.is_syncing),
        "aof_delayed_fsync": appender.delays,
    }


def _stats(server: ServerState) -> Fields:
    statistics, listeners = server.statistics, server.pubsub.listeners
    return {
        **{name: statistics.counters[name] for name in _COUNTERS},
        "total_commands_processed": statistics.commands_processed,
        "instantaneous_ops_per_sec": statistics.operations_a_second,
        "total_net_input_bytes": statistics.bytes_in,
        "total_net_output_bytes": statistics.bytes_out,
        "keyspace_hits": server.engine.shared.hits,
        "keyspace_misses": server.engine.shared.misses,
        "pubsub_channels": len(listeners[b""]),
        "pubsub_patterns": len(listeners[b"p"]),
        "pubsubshard_channels": len(listeners[b"s"]),
        "latest_fork_usec": server.persistence.fork_microseconds,
        "migrate_cached_sockets": len(server.migration_targets),
        "total_forks": server.persistence.forks,
        "tracking_total_keys": len(server.tracking.readers),
        "tracking_total_items": sum(map(len, server.tracking.readers.values())),
        "tracking_total_prefixes": len(server.tracking.prefixes),
        "total_error_replies": statistics.errors.total(),
    }


def _cpu(_: ServerState) -> Fields:
    times = os.times()
    names = ("used_cpu_user", "used_cpu_sys", "used_cpu_user_children", "used_cpu_sys_children")
    return {name: f"{seconds:.6f}" for name, seconds in zip(names, times[:4], strict=True)}


def _commandstats(_: ServerState) -> Fields:
    return {
        f"cmdstat_{name}": f"calls={each.calls},usec={each.nanoseconds // 1000},"
        f"usec_per_call={each.nanoseconds / 1000 / max(each.calls, 1):.2f},"
        f"rejected_calls={each.rejected},failed_calls={each.failed}"
        for name, each in COMMANDS.items()
        if each.calls or each.rejected
    }


def _average_ttl(db: Database) -> int:
    ranks = range(0, db.keys.timed, db.keys.timed // _TTL_SAMPLES + 1)
    return sum(max(db.keys.timed_at(rank)[1] - db.shared.now_ms, 0) for rank in ranks) // max(len(ranks), 1)


def _keyspace(server: ServerState) -> Fields:
    return {
        f"db{db.number}": f"keys={len(db.keys)},expires={db.keys.timed},avg_ttl={_average_ttl(db)},"
        f"subexpiry={len(db.expiring_hashes)}"
        for db in server.engine.databases
        if len(db.keys)
    }


_SECTIONS: dict[str, Callable[[ServerState], Fields]] = {
    "Server": _server,
    "Clients": _clients,
    "Memory": _memory,
    "Persistence": _persistence,
    "Stats": _stats,
    "Replication": replication_fields,
    "CPU": _cpu,
    "Modules": lambda _: {},
    "Commandstats": _commandstats,
    "Errorstats": lambda server: {
        f"errorstat_{code}": f"count={n}" for code, n in server.statistics.errors.items()
    },
    "Cluster": lambda server: {"cluster_enabled": int(server.cluster is not None)},
    "Keyspace": _keyspace,
}


@command("info")
def info(c: Client, *names: bytes) -> Reply:
    asked = {shown(name).lower() for name in names} or {"default"}
    sections = [
        f"# {title}\r\n" + "".join(f"{name}:{value}\r\n" for name, value in fields(c.server).items())
        for title, fields in _SECTIONS.items()
        if asked & {title.lower(), "all", "everything"} or ("default" in asked and title != "Commandstats")
    ]
    return Verbatim(os.fsencode("\r\n".join(sections)))
