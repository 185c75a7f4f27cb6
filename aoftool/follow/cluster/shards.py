"""Decides from a cluster's gossip which master each shard's follower belongs to.

Gossip can be old. That can cost a gap, but no wrong data, since each master is asked for its own slots.
"""

from collections.abc import Sequence
from dataclasses import replace

from rdbkit.aof.archive.clusters import FollowedShard, Roster
from rdbkit.protocol._slots import SLOTS
from rdbtool.cluster.topology import Node, slots_in, slots_text

_UNFIT = {"fail", "fail?", "handshake", "noaddr"}
_PATIENCE_SECONDS = 3  # A shard without a master ends after this long.


class Shards:
    def __init__(self, roster: Roster) -> None:
        self.roster = roster
        self._deposed = set[str]()  # These masters were replaced, and are about to become replicas.
        self._missed_at: dict[str, float] = {}

    def update(self, nodes: Sequence[Node], now: float) -> None:
        masters = {
            each.id: each for each in nodes if "master" in each.flags and "handshake" not in each.flags
        }
        self._deposed &= {each.id for each in masters.values() if not each.slots}
        followed = {each.node for each in self.roster.shards.values()}
        free = [each for each in masters.values() if each.id not in followed and not each.flags & _UNFIT]
        shards, number = {}, self.roster.last_number
        placed = frozenset[int]().union(*(masters[each].slots for each in followed & masters.keys()))
        for folder, shard in self.roster.shards.items():
            master = masters.get(shard.node)
            if not (master and master.slots) and (successor := _successor(shard, free)):
                self._deposed.add(shard.node)
                free.remove(master := successor)
            if master is not None:
                self._missed_at.pop(folder, None)
                shards[folder] = _described(master, shard, placed)
            elif now - self._missed_at.setdefault(folder, now) < _PATIENCE_SECONDS:
                shards[folder] = shard
        for node in sorted(free, key=lambda each: min(each.slots, default=SLOTS)):
            if node.id not in self._deposed:
                shards[f"shard-{(number := number + 1):03}"] = _described(node, None, placed)
        self.roster = replace(self.roster, shards=shards, last_number=number)


def _successor(shard: FollowedShard, free: Sequence[Node]) -> Node | None:
    slots = slots_in(shard.slots.split(",")) if free else frozenset()
    heirs = (each for each in free if each.epoch > shard.epoch and each.slots & slots)
    return max(heirs, key=lambda each: len(each.slots & slots), default=None)


def _described(node: Node, earlier: FollowedShard | None, placed: frozenset[int]) -> FollowedShard:
    """A master that has lost its slots is still known by those that no followed master has got."""
    place = node.server.node
    assert isinstance(place, tuple)
    if earlier is not None and node.flags & {"noaddr"}:
        place = earlier.host, earlier.port
    slots = node.slots or slots_in(earlier.slots.split(",") if earlier else ()) - placed
    return FollowedShard(node.id, node.epoch, *place, slots_text(slots, SLOTS))
