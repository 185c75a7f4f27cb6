"""Drives the cluster's state machine: gives it the time and the messages, and does what it asks."""

import asyncio
import copy
import ipaddress
import random
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Protocol

from rdbkit.errors import BadArgument, Refused
from rdbkit.protocol._slots import SLOTS, slot_of
from server.cluster import failures, ownership, wire
from server.cluster.bus import Bus
from server.cluster.machine import Machine
from server.cluster.messages import Kind, Message
from server.cluster.nodes import Link
from server.cluster.nodes_file import NodesFile
from server.cluster.options import bus_port_in, options_in
from server.cluster.sending import announce
from server.cluster.slots import ranges_in
from server.cluster.state import Deliver, Dial, DropKeys, HangUp, Send
from server.config.settings import Settings
from server.config.tls import Contexts
from server.core.arguments import INT64_MAX
from server.core.engine import Engine
from server.core.replies import Push
from server.net.blocking import BlockedClients
from server.net.cluster_routing import Router
from server.net.durability import Durability
from server.net.listeners import listening
from server.net.peer import Peer
from server.net.pubsub import PubSub
from server.net.secured import Handshakes, Secured
from server.net.statistics import Statistics
from server.persistence.jobs import FAILURES
from server.persistence.manager import Persistence
from server.process import log
from server.replication.roles import Replication, became_replica
from server.replication.upstream import NOWHERE

_MOST_STRANGERS = 100  # Their links must not use up the descriptors that saving needs.
_MOVED_AWAY = ("-", "del")  # No class of notifications has this letter, since the key may live on elsewhere.


class Host(Protocol):
    """This is the running server, which state.py implements."""

    settings: Settings
    engine: Engine
    clients: dict[int, Peer]
    blocked: BlockedClients
    pubsub: PubSub
    persistence: Persistence
    replication: Replication
    durability: Durability
    statistics: Statistics
    tls: Contexts | None

    @property
    def is_protected(self) -> bool: ...

    @property
    def is_stopping(self) -> bool: ...

    def settle(self) -> None: ...

    def pause_for_failover(self, until: float) -> None: ...


class _Data:
    """Answers the state machine's questions about the data."""

    def __init__(self, server: Host) -> None:
        self._replication, self._db = server.replication, server.engine.databases[0]

    @property
    def offset(self) -> int:
        feed, upstream = self._replication.feed, self._replication.upstream
        feed.flush()  # A paused master's offset must be its last.
        return feed.offset if upstream is None or self.age_ms is not None else 0

    @property
    def is_in_sync(self) -> bool:
        return (upstream := self._replication.upstream) is not None and upstream.state == "connected"

    @property
    def age_ms(self) -> int | None:
        if (upstream := self._replication.upstream) is None or upstream.drift or not upstream.has_been_up:
            return None
        if not self._replication.is_between_transactions:
            return None
        heard_at = upstream.applier.heard_at if upstream.applier else upstream.down_since
        return int(1000 * (time.monotonic() - heard_at))

    def count_keys(self, slot: int) -> int:
        return self._db.by_slot().count_in(slot)


class ClusterNode:
    def __init__(self, server: Host) -> None:
        """Takes the bus port and nodes.conf, so that a failure shows before the data is loaded."""
        self._server, settings = server, server.settings
        self._tls = settings.flag("tls-cluster")
        if settings["replicaof"]:
            raise BadArgument("replicaof is not allowed in cluster mode", hint="Use CLUSTER REPLICATE.")
        self._bus_port = bus_port_in(settings)
        self._epoch_ms = time.time_ns() // 1_000_000 - time.monotonic_ns() // 1_000_000
        self.machine = Machine(options_in(settings), _Data(server), random.SystemRandom(), self._now())
        self.router = Router(self.machine, settings, server.blocked)
        self.bus = Bus(self, tls=self._tls)
        self._file = NodesFile(Path(settings["cluster-config-file"]))
        with ExitStack() as held:
            held.callback(self._file.close)
            self._file.load(self.machine, tls=self._tls)
            of_bus = copy.copy(settings)
            of_bus.update({"port": str(self._bus_port), "tls-port": "0", "unixsocket": ""})
            self._sockets = held.enter_context(listening(of_bus))
            self._held = held.pop_all()
        self._contexts: Contexts | None = None
        self._contexts_like: Contexts | None = None
        self._handshakes = Handshakes(lambda: len(self.machine.nodes) + _MOST_STRANGERS)
        self._timer: asyncio.TimerHandle | None = None
        self._paused_until, self._was_ok = 0, False
        self._shard_id, self._shard_slots = self.machine.myself.shard_id, self.machine.myself.leader.slots
        self.served_slots, self.save_problem = bytearray(SLOTS // 8), ""
        settings["databases"] = settings.in_file["databases"] = "1"
        master = self.machine.myself.master
        server.replication.primary_id = master.id if master else None
        server.replication.set_primary(self._master_place())

    def _now(self) -> int:
        """This is Unix time as of the start, which no change of the system's clock makes jump."""
        return self._epoch_ms + time.monotonic_ns() // 1_000_000

    def _advance(self) -> None:
        was, self.machine.now = self.machine.now, self._now()
        failures.note_standstill(self.machine, self.machine.now - was)
        late_ms = self.machine.now + self.machine.options.node_timeout - self._epoch_ms
        self._server.statistics.late_at_ns = min(1_000_000 * late_ms, INT64_MAX)

    def catch_up(self) -> None:
        """After a standstill, a client's turn can come before the timer."""
        with self._between_commands() as machine:
            machine.conclude()

    def configure(self) -> None:
        if self._tls and self._contexts_like is not self._server.tls:  # A node always needs a certificate.
            self._contexts = Contexts(self._server.settings | {"tls-auth-clients": "yes"})
            self._contexts_like = self._server.tls
        self.bus.buffer_limit = self._server.settings.number("cluster-link-sendbuf-limit")
        self.bus.longest_publication = wire.LONGEST_MESSAGE + self._server.engine.max_string_bytes
        if self._timer is None:
            self.machine.configure(options_in(self._server.settings))
        else:
            with self.changing() as machine:
                machine.configure(options_in(self._server.settings))
                self._advance()  # The timeout may have changed.
            self._take_role()  # tls-replication chooses the master's port.

    def reset_statistics(self) -> None:
        self.machine.sent.clear()
        self.machine.received.clear()
        self.bus.overflows = 0

    def check_data(self) -> None:
        """Squares the loaded keys with the slots, and stores nodes.conf."""
        first, *others = self._server.engine.databases
        if stray := next((db for db in others if len(db.keys)), None):
            raise Refused(
                f"the data has keys in database {stray.number}, and a cluster has only database 0",
                hint="Start without cluster-enabled, and move or delete those keys.",
            )
        if self.machine.myself.is_master:
            held = [slot for slot in range(SLOTS) if first.by_slot().count_in(slot)]
            ownership.adopt_slots_with_keys(self.machine, held)
        self._file.save(self.machine)

    async def start(self) -> None:
        log.info(
            "This is the cluster node %s, with its bus on port %d.", self.machine.myself.id, self._bus_port
        )
        self.machine.now = self._now()
        if self.machine.restarted_at:  # Loading the data does not count as time to catch up in.
            self.machine.restarted_at = self.machine.now
        self._tick()
        await self.bus.listen(self._sockets)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self.bus.close()
        self._held.close()

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self.machine.options.tick_ms / 1000, self._tick)
        with self._between_commands() as machine:
            machine.tick()

    def show_life(self) -> None:
        """A long script calls this. It reads nothing, but any message keeps us from counting as down."""
        machine = self.machine
        if self._now() - machine.now > machine.options.node_timeout // 4:
            self._advance()
            announce(machine, machine.peers)
            self._act()

    def secured(self, channel: asyncio.Protocol) -> asyncio.Protocol:
        if self._contexts is None:
            return channel
        return Secured(channel, self._contexts.server_context, self._handshakes)

    def accept(self, peer_ip: str, own_ip: str) -> Link | None:
        """The bus has no password, so protected mode guards it as it does the data."""
        if self._server.is_protected and not self._tls and not ipaddress.ip_address(peer_ip).is_loopback:
            return None
        if len(self.bus.channels) > 2 * len(self.machine.nodes) + _MOST_STRANGERS:
            return None
        return self.machine.accept(peer_ip, own_ip)

    def receive(self, link: Link, message: Message) -> None:
        with self._between_commands() as machine:
            machine.receive(link, message)

    def lose(self, link: Link) -> None:
        self.machine.hang_up(link)

    def publish(self, channel: bytes, payload: bytes, *, is_sharded: bool) -> None:
        self.machine.publish(channel, payload, is_sharded=is_sharded)
        self._act()

    @contextmanager
    def changing(self) -> Iterator[Machine]:
        """Gives the machine for a client's command to change."""
        self._advance()
        yield self.machine
        self.machine.conclude()
        self._carry_out()

    @contextmanager
    def _between_commands(self) -> Iterator[Machine]:
        self._advance()
        yield self.machine
        if not self._server.is_stopping:
            self._carry_out()
            self._server.settle()

    def _carry_out(self) -> None:
        machine = self.machine
        has_changed = machine.is_unsaved or machine.is_ok != self._was_ok
        if machine.is_unsaved:
            self._save()
        if has_changed:
            self._was_ok = machine.is_ok
            stable = machine.myself.slots & ~sum(1 << slot for slot in machine.migrating)
            self.served_slots[:] = (stable * machine.is_ok).to_bytes(SLOTS // 8, "little")
            self._send_clients_on()
            self._take_role()
            self._shard_id = machine.myself.shard_id
        if machine.paused_until != self._paused_until:
            until = self._paused_until = machine.paused_until
            self._server.pause_for_failover(until and (until - self._epoch_ms) / 1000)
        self._act()

    def _save(self) -> None:
        """While that fails, the node is silent and serves no keys, so the others replace it."""
        try:
            self._file.save(self.machine)
            self.save_problem = ""
        except FAILURES as error:
            if not self.save_problem:
                log.warning("This node is down until it can store %s: %s", self._file.path, error)
            self.save_problem, self.machine.is_ok = str(error), False
        self.machine.can_save = not self.save_problem

    def _act(self) -> None:
        actions, self.machine.actions = self.machine.actions, []
        for action in actions:
            match action:
                case Send(links, message) if not self.machine.is_unsaved:
                    self.bus.send(links, message)
                case Dial(link, address):
                    self.bus.dial(link, address, self._contexts.client_context if self._contexts else None)
                case HangUp(link):
                    self.bus.hang_up(link)
                case DropKeys(slots):
                    self._drop_keys(slots)
                case Deliver(message):
                    kind = b"s" if message.kind is Kind.PUBLISHSHARD else b""
                    self._server.pubsub.publish(kind, message.channel, message.payload)

    def _drop_keys(self, slots: int) -> None:
        engine, dropped = self._server.engine, 0
        db, engine.shared.now_ms = engine.databases[0], time.time_ns() // 1_000_000
        for slot in chain(*ranges_in(slots)):
            for key in db.by_slot().keys_in(slot):
                db.evict(key, _MOVED_AWAY)
                engine.commit()
                dropped += 1
        if dropped:
            engine.shared.changes += dropped
            log.warning("Deleted the keys of slots that another node has taken over: %d in all.", dropped)
            self._server.durability.schedule_commit()

    def _master_place(self) -> tuple[str, int] | None:
        me = self.machine.myself
        if me.is_master:
            return None
        if me.master is None or not me.master.has_address:
            return NOWHERE
        return me.master.address.ip, me.master.address.port(tls=self._server.settings.flag("tls-replication"))

    def _take_role(self) -> None:
        server, place, master = self._server, self._master_place(), self.machine.myself.master
        master_id = master.id if master else None
        if (place, master_id) == (server.replication.primary, server.replication.primary_id):
            return
        if place is None:
            try:
                server.persistence.aof.complete()
            except FAILURES as error:
                log.warning("The AOF lacks the old master's data, and cannot be rewritten: %s", error)
        elif server.replication.upstream is None:
            server.blocked.release_all(became_replica())
        age_ms = self.machine.data.age_ms if self._shard_id == self.machine.myself.shard_id else None
        server.replication.primary_id = master_id
        server.replication.follow(place)
        if (upstream := server.replication.upstream) and age_ms is not None:  # We can still take over.
            upstream.has_been_up, upstream.down_since = True, time.monotonic() - age_ms / 1000

    def _send_clients_on(self) -> None:
        """Releases those that wait for a key, or listen to a shard channel, in a slot that has left."""
        server = self._server
        for client in list(server.clients.values()) if len(server.blocked) else ():
            block = server.blocked.block_of(client)
            if block and block.keys and (reply := self.router.objection_to_waiting(client, block.keys[0])):
                server.blocked.release(client, reply)
        before, self._shard_slots = self._shard_slots, self.machine.myself.leader.slots
        if gone := before & ~self._shard_slots:
            for channel, listeners in list(server.pubsub.listeners[b"s"].items()):
                for client in list(listeners) if gone >> slot_of(channel) & 1 else ():
                    server.pubsub.unsubscribe(client, b"s", channel)
                    client.connection.send(Push([b"sunsubscribe", channel, len(client.subscriptions[b"s"])]))
                    client.refresh()
