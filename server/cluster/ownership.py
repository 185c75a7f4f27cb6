"""Learns who has which slots and who replicates whom. Of two claims to a slot, the higher epoch wins."""

from server.cluster.messages import Kind, Message
from server.cluster.nodes import Link, Node
from server.cluster.sending import announce, send
from server.cluster.slots import EVERY_SLOT
from server.cluster.state import DropKeys, State
from server.process import log

_ORPHANED_MS = 5000  # After a failover, the other replicas get this long to find their new master.


def follow(s: State, master: Node) -> None:
    log.info("This node is now a replica of %s.", master.id)
    s.make_replica(s.myself, master)
    s.migrating, s.importing = {}, {}
    s.end_failover()
    announce(s, s.peers)


def raise_epoch(s: State, node: Node, epoch: int) -> None:
    if epoch > node.config_epoch:
        node.config_epoch, s.current_epoch, s.is_unsaved = epoch, max(epoch, s.current_epoch), True


def take_highest_epoch(s: State) -> bool:
    """Does so without a vote. Returns False if we had it already."""
    if s.myself.config_epoch == s.current_epoch != 0:
        return False
    s.myself.config_epoch = s.next_epoch()
    return True


def learn_from_heartbeat(s: State, link: Link, sender: Node, message: Message) -> None:
    me = s.myself
    if message.master is None:
        s.make_master(sender)
        _weigh_claim(s, sender, message.config_epoch, message.slots)
        if me.is_master and message.config_epoch == me.config_epoch and me.id < sender.id:
            me.config_epoch = s.next_epoch()  # Of two masters with one epoch, the lower ID moves on.
    else:
        _learn_of_replica(s, sender, message)
    if me.master is not None and (above := me.master.master) is not None and above.is_master:
        follow(s, above)
    if (owner := newer_owner(s, message)) is not None and owner is not sender:
        slots = owner.slots & ~s.disowned
        send(s, [link], Kind.UPDATE, subject=owner.id, subject_epoch=owner.config_epoch, subject_slots=slots)


def newer_owner(s: State, message: Message) -> Node | None:
    """Returns a node that has one of the slots that the message claims, with a higher epoch."""
    claimed = message.slots & ~s.disowned
    newer = (node for node in s.voters if node.config_epoch > message.config_epoch)
    return next((node for node in newer if node.slots & claimed), None)


def learn_of_master(s: State, node: Node, epoch: int, slots: int) -> None:
    """Takes another node's word for it."""
    if node is not s.myself and epoch > node.config_epoch:
        s.make_master(node)
        raise_epoch(s, node, epoch)
        _weigh_claim(s, node, epoch, slots)


def _learn_of_replica(s: State, sender: Node, message: Message) -> None:
    master = s.nodes.get(message.master or "")
    if master is sender or (master is not None and master.is_in_handshake):
        return
    if sender.slots and master is not None and master.shard_id == sender.shard_id:
        if message.config_epoch < sender.config_epoch:
            return  # It was sent before the sender's promotion, and the other link was faster.
        if message.config_epoch > sender.config_epoch:  # The loser of a failover spoke before the winner.
            learn_of_master(s, master, message.config_epoch, message.slots)
    s.make_replica(sender, master)


def _weigh_claim(s: State, claimant: Node, epoch: int, slots: int) -> None:
    if epoch >= claimant.config_epoch:
        s.disowned = s.disowned & ~claimant.slots | claimant.slots & ~slots
    if not (wanted := slots & ~claimant.slots):
        return
    defended = sum(node.slots for node in s.voters if node.config_epoch >= epoch) & ~s.disowned
    # Only the operator ends an import.
    won = wanted & (EVERY_SLOT ^ defended) & ~sum(1 << slot for slot in s.importing)
    leader = s.myself.leader
    lost = leader.slots & won
    s.assign(won, claimant)
    if lost and not leader.slots and (s.options.migrates_replicas or lost == slots):
        follow(s, claimant)
    elif lost and leader is s.myself:
        s.actions.append(DropKeys(lost))


def adopt_slots_with_keys(s: State, slots: list[int]) -> None:
    """At start-up, a master takes each free slot for which it has keys, and marks the others as imports."""
    s.assign(sum(1 << slot for slot in slots if s.owners[slot] is None), s.myself)
    for slot in slots:
        if (owner := s.owners[slot]) is not None and owner is not s.myself and slot not in s.importing:
            log.warning(
                "This node has keys in slot %d of %s, so it counts as being imported.", slot, owner.id
            )
            s.importing[slot], s.is_unsaved = owner, True


def move_to_an_orphan(s: State) -> None:
    """Of the masters with most replicas, the replica with the lowest ID goes to a master that has none."""
    working: dict[Node, list[Node]] = {master: [] for master in s.voters}
    for node in s.nodes.values():
        if node.master in working and not node.seems_down:
            working[node.master].append(node)
    for master, replicas in working.items():
        is_orphan = master.wants_replica and not (replicas or master.has_failed)
        master.orphaned_at = (master.orphaned_at or s.now) if is_orphan else 0
    most = max(map(len, working.values()), default=0)
    if not (s.is_ok and s.options.migrates_replicas and most > max(s.options.migration_barrier, 1)):
        return
    if s.myself.id == min(
        node.id for replicas in working.values() if len(replicas) == most for node in replicas
    ):
        orphans = (master for master in working if 0 < master.orphaned_at < s.now - _ORPHANED_MS)
        if (orphan := next(orphans, None)) is not None:
            follow(s, orphan)
