"""Makes the changes that an operator asks for. Tools look for Redis's words in the refusals."""

from collections.abc import Iterable

from server.cluster import elections, gossip, ownership
from server.cluster.messages import Address
from server.cluster.nodes import Node
from server.cluster.sending import announce
from server.cluster.state import State
from server.core.replies import ReplyError


def known(s: State, node_id: str, complaint: str = "Unknown node") -> Node:
    if (node := s.nodes.get(node_id)) is None or node.is_in_handshake:
        raise ReplyError(f"{complaint} {node_id}")
    return node


def meet(s: State, address: Address) -> None:
    if (node := gossip.start_handshake(s, address)) is not None:
        node.must_be_met = True
        gossip.keep_in_touch(s, node)


def forget(s: State, node_id: str) -> None:
    if node_id in s.banned_until and node_id not in s.nodes:
        return
    if (node := s.nodes.get(node_id)) is None:
        raise ReplyError(f"Unknown node {node_id}")
    if node is s.myself:
        raise ReplyError("I tried hard but I can't forget myself...")
    if node is s.myself.master:
        raise ReplyError("Can't forget my master!")
    gossip.forget(s, node_id)


def _checked(s: State, slots: Iterable[int], *, are_free: bool) -> set[int]:
    chosen: set[int] = set()
    for slot in slots:
        if (s.owners[slot] is None) != are_free:
            raise ReplyError(f"Slot {slot} is already {'busy' if are_free else 'unassigned'}")
        if slot in chosen:
            raise ReplyError(f"Slot {slot} specified multiple times")
        chosen.add(slot)
    return chosen


def add_slots(s: State, slots: Iterable[int]) -> None:
    chosen = _checked(s, slots, are_free=True)
    if s.myself.is_replica:
        raise ReplyError("A replica cannot have slots.")
    s.importing = {slot: source for slot, source in s.importing.items() if slot not in chosen}
    s.assign(sum(1 << slot for slot in chosen), s.myself)


def delete_slots(s: State, slots: Iterable[int]) -> None:
    s.assign(sum(1 << slot for slot in _checked(s, slots, are_free=False)), None)


def _master(s: State, node_id: str, complaint: str = "I don't know about node") -> Node:
    if not (node := known(s, node_id, complaint)).is_master:
        raise ReplyError("Target node is not a master")
    return node


def migrate_slot(s: State, slot: int, target_id: str) -> None:
    if s.owners[slot] is not s.myself:
        raise ReplyError(f"I'm not the owner of hash slot {slot}")
    s.migrating[slot], s.is_unsaved = _master(s, target_id), True


def import_slot(s: State, slot: int, source_id: str) -> None:
    if s.owners[slot] is s.myself:
        raise ReplyError(f"I'm already the owner of hash slot {slot}")
    s.importing[slot], s.is_unsaved = _master(s, source_id), True


def stabilise_slot(s: State, slot: int) -> None:
    s.migrating.pop(slot, None)
    s.importing.pop(slot, None)
    s.is_unsaved = True


def give_slot(s: State, slot: int, owner_id: str) -> None:
    owner, me = _master(s, owner_id, "Unknown node"), s.myself
    is_leaving = s.owners[slot] is me and owner is not me
    if not s.data.count_keys(slot):
        s.migrating.pop(slot, None)
    elif is_leaving:
        raise ReplyError(
            f"Can't assign hashslot {slot} to a different node while I still hold keys for this hash slot."
        )
    s.assign(1 << slot, owner)
    if is_leaving and not me.slots and s.options.migrates_replicas:
        ownership.follow(s, owner)
    elif owner is me and s.importing.pop(slot, None) is not None:
        ownership.take_highest_epoch(s)
        announce(s, s.peers)


def set_epoch(s: State, epoch: int) -> None:
    if not 0 <= epoch < 1 << 61:
        raise ReplyError(f"Invalid config epoch specified: {epoch}")
    if len(s.nodes) > 1:
        raise ReplyError(
            "The user can assign a config epoch only when the node does not know any other node."
        )
    if s.myself.config_epoch:
        raise ReplyError("Node config epoch is already non-zero")
    ownership.raise_epoch(s, s.myself, epoch)


def replicate(s: State, master_id: str, *, has_keys: bool) -> None:
    if (master := known(s, master_id)) is s.myself:
        raise ReplyError("Can't replicate myself")
    if master.is_replica:
        raise ReplyError("I can only replicate a master, not a replica.")
    if s.myself.is_master and (s.myself.slots or has_keys):
        raise ReplyError("To set a master the node must be empty and without assigned slots.")
    ownership.follow(s, master)


def fail_over(s: State, *, is_forced: bool = False, skips_vote: bool = False) -> None:
    if s.myself.is_master:
        raise ReplyError("You should send CLUSTER FAILOVER to a replica")
    if (master := s.myself.master) is None:
        raise ReplyError("I'm a replica but my master is unknown to me")
    if skips_vote:
        s.myself.config_epoch = s.next_epoch()
        elections.replace_master(s, master)
    elif not is_forced and (master.has_failed or master.link is None or not master.link.heard_at):
        raise ReplyError("Master is down or failed, please use CLUSTER FAILOVER FORCE")
    else:
        elections.ask_for_handover(s, master, is_forced=is_forced)


def reset(s: State, *, is_hard: bool) -> None:
    """The caller deletes a replica's keys."""
    me = s.myself
    if me.is_replica or is_hard:
        me.shard_id = s.new_id()
    s.make_master(me)
    s.assign(me.slots, None)
    for node in list(s.nodes.values()):
        if node is not me:
            s.remove(node)
    s.migrating, s.importing, s.banned_until = {}, {}, {}
    s.end_failover()
    s.restarted_at, s.in_minority_at, s.is_unsaved = 0, 0, True
    if is_hard:
        me.id, me.config_epoch, s.current_epoch, s.last_vote_epoch = s.new_id(), 0, 0, 0
        s.nodes = {me.id: me}
