"""Runs the state machines of a whole cluster in virtual time, over a network that is as bad as a test likes.

Messages cross it in their wire form. A node keeps only its nodes.conf and its data over a restart.
After each step, the simulation checks what must never happen.
"""

import heapq
from collections import defaultdict
from itertools import count, pairwise
from random import Random

from rdbkit.protocol._slots import SLOTS
from server.cluster import operations, wire
from server.cluster.machine import Machine
from server.cluster.messages import Address, Kind
from server.cluster.node_lines import restore, stored_text
from server.cluster.options import Options
from server.cluster.state import Deliver, Dial, DropKeys, HangUp, Send

START = 1_800_000_000_000


class Host:
    """This is one server. Its data is the list of the writes that it has."""

    def __init__(self, world, ip, options):
        self.world, self.ip = world, ip
        self.options = Options(Address("", 7000, 0, 17000), world.timeout, **options)
        self.machine, self.disk, self.ends = None, "", {}
        self.writes, self.synced_at, self.lag = [], None, 0
        self.dropped, self.delivered = 0, []

    offset = property(lambda self: len(self.writes))
    age_ms = property(lambda self: self.synced_at and self.world.now - self.synced_at)
    is_in_sync = property(lambda self: self.age_ms is not None and self.age_ms < 200)
    me = property(lambda self: self.machine.myself)

    def count_keys(self, slot):
        return 0

    def view_of(self, other):
        return self.machine.nodes.get(other.id)

    def start(self):
        self.machine = Machine(self.options, self, Random(self.world.chance.random()), self.world.now)
        restore(self.machine, self.disk)
        self.do(lambda machine: machine.configure(self.options))
        self.world.later(self.world.chance.randrange(self.options.tick_ms), self._tick, self.machine)

    def stop(self, *, silently=False):
        """A killed process closes its connections. A machine that loses power does not."""
        for link in [] if silently else list(self.ends):
            self._close(link)
        self.machine, self.ends, self.synced_at, self.is_silent = None, {}, None, silently

    def _tick(self, machine):
        if machine is self.machine:
            self._replicate()
            self.do(Machine.tick)
            self.world.later(self.options.tick_ms, self._tick, machine)

    def _replicate(self):
        master = self.me.master and self.world.by_ip.get(self.me.master.address.ip)
        if master and master.machine and self.world.reaches(master, self):
            self.writes = [write for write in master.writes if write[0] <= self.world.now - self.lag]
            self.synced_at = self.world.now

    def takes_writes(self, slot):
        machine = self.machine
        return (
            bool(machine) and machine.is_ok and machine.owners[slot] is self.me and not machine.paused_until
        )

    def do(self, step, *arguments, **named):
        machine = self.machine
        machine.now = self.world.now
        step(machine, *arguments, **named)
        if step not in (Machine.tick, Machine.receive):
            machine.conclude()
        if machine.is_unsaved:
            self.disk, self.id, machine.is_unsaved = stored_text(machine), self.me.id, False
            self.world.check_claims(self)
        actions, machine.actions = machine.actions, []
        for action in actions:
            self._take(action)

    def _take(self, action):
        world = self.world
        match action:
            case Dial(link, address):
                self.ends[link] = end = End(self, link)
                world.carry(end, world.by_ip[address.ip], world.by_ip[address.ip]._accept, end)
            case Send(links, message):
                world.check_promise(self, message)
                for end in filter(None, map(self.ends.get, links)):
                    if world.chance.random() >= world.loss:
                        world.carry(end, end.peer_host, end.peer_host._receive, end, wire.encode(message))
            case HangUp(link):
                self._close(link)
            case DropKeys(slots):
                self.dropped |= slots
            case Deliver(message):
                self.delivered.append((message.channel, message.payload))

    def _close(self, link):
        if (end := self.ends.pop(link, None)) is not None:
            self.world.carry(end, end.peer_host, lambda: end.peer and end.peer.lose())

    def _accept(self, caller):
        if self.machine:
            self.machine.now = self.world.now
            link = self.machine.accept(caller.host.ip, self.ip)
            caller.peer = self.ends[link] = End(self, link, caller)
        elif not self.is_silent:
            caller.lose()

    def _receive(self, sender, data):
        if sender.peer and sender.peer.link in self.ends:
            (parser := wire.Parser()).feed(data)
            self.do(Machine.receive, sender.peer.link, parser.next())
        elif self.machine:  # The connection is unknown here, so it is reset.
            sender.lose()


class End:
    def __init__(self, host, link, peer=None):
        self.host, self.link, self.peer, self.busy_until = host, link, peer, 0
        self.peer_host = host.world.by_ip[link.peer_ip]

    def lose(self):
        if self.host.ends.pop(self.link, None):
            self.host.machine.hang_up(self.link)


class World:
    def __init__(self, seed, masters=3, replicas=1, *, timeout=2000, **options):
        """Each master gets that many replicas. The cluster is whole when this returns."""
        self.chance, self.now, self.timeout = Random(seed), START, timeout
        self.loss, self.longest_delay, self.cut = 0, 5, set()
        self._events, self._order = [], count()
        self._claims, self._votes = defaultdict(dict), set()
        self.by_ip, self.hosts, self._options = {}, [], options
        for _ in range(masters * (1 + replicas)):
            self.add_host()
        self.masters, self.replicas = self.hosts[:masters], self.hosts[masters:]
        for host, ends in zip(
            self.masters, pairwise(SLOTS * n // masters for n in range(masters + 1)), strict=True
        ):
            host.do(operations.add_slots, range(*ends))
        for host in self.hosts[1:]:
            self.meet(host, self.hosts[0])
        self.run_until(self.agrees)
        for number, host in enumerate(self.replicas):
            host.do(operations.replicate, self.masters[number % masters].id, has_keys=False)
        self.run_until(self.agrees)
        self.run(200)

    def add_host(self):
        host = Host(self, f"10.0.0.{len(self.hosts) + 1}", self._options)
        self.hosts.append(self.by_ip.setdefault(host.ip, host))
        host.start()
        return host

    def meet(self, host, other):
        host.do(operations.meet, other.options.address._replace(ip=other.ip))

    @property
    def running(self):
        return [host for host in self.hosts if host.machine]

    def later(self, delay, action, *arguments):
        heapq.heappush(self._events, (self.now + delay, next(self._order), action, arguments))

    def reaches(self, sender, receiver):
        return (sender, receiver) not in self.cut

    def isolate(self, *hosts):
        others = [host for host in self.hosts if host not in hosts]
        self.cut |= {pair for host in hosts for other in others for pair in ((host, other), (other, host))}

    def carry(self, end, receiver, action, *arguments):
        """One connection keeps its order, and two do not."""
        if self.reaches(end.host, receiver):
            end.busy_until = max(end.busy_until, self.now + self.chance.randint(1, self.longest_delay))
            self.later(end.busy_until - self.now, action, *arguments)

    def run(self, duration):
        end = self.now + duration
        while self._events and self._events[0][0] <= end:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        self.now = end

    def run_until(self, condition, step=50):
        """Returns how long that took."""
        start = self.now
        while not condition():
            assert self.now - start < 30 * self.timeout, "\n".join(host.disk for host in self.running)
            self.run(step)
        return self.now - start

    def agrees(self):
        """All serve, know each other as they are, and have distinct epochs."""

        def facts(node):
            return node and (
                node.slots,
                node.master and node.master.id,
                node.leader.config_epoch,
                node.seems_down,
            )

        hosts = self.running
        epochs = [host.me.config_epoch for host in hosts if host.me.is_master]
        return len(set(epochs)) == len(epochs) and all(
            host.machine.is_ok and all(facts(host.view_of(other)) == facts(other.me) for other in hosts)
            for host in hosts
        )

    def writer(self, slot):
        return next((host for host in self.hosts if host.takes_writes(slot)), None)

    def check_claims(self, host):
        """No slot has two owners in one epoch."""
        claims = self._claims[host.me.config_epoch]
        claims[host.id] = claims.get(host.id, 0) | host.me.slots
        assert not any(slots & claims[host.id] for other, slots in claims.items() if other != host.id)

    def check_promise(self, host, message):
        """An epoch or a vote is on the disk before anybody hears of it, and nobody votes twice."""
        *_, current, _, last_vote = host.disk[-60:].split()
        assert int(current) >= message.current_epoch
        if message.kind is Kind.AUTH_ACK:
            assert int(last_vote) == message.current_epoch
            assert (host.id, last_vote) not in self._votes
            self._votes.add((host.id, last_vote))
