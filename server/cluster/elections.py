"""Replaces a master by a replica, after a failure or on request. Each master has one vote in an epoch."""

from server.cluster.messages import NO_FAILOVER, Kind, Message
from server.cluster.nodes import Link, Node
from server.cluster.ownership import newer_owner
from server.cluster.sending import announce, broadcast, heartbeat, ping, send
from server.cluster.state import Election, ManualFailover, State
from server.process import log

MANUAL_FAILOVER_MS = 5000
_SHORTEST_ELECTION_MS = 2000
_RANK_MS = 1000
_LONGEST_PAUSE_MS = 500


def campaign(s: State) -> None:
    """Takes the next step toward our promotion, if one is due."""
    master, manual = s.myself.master, s.manual
    if master is None or not master.slots:
        return
    if manual is not None and manual.master_offset is not None and not manual.can_start:
        manual.can_start = s.data.is_in_sync and s.data.offset >= manual.master_offset
    is_manual = manual is not None and manual.can_start
    if not (is_manual or (master.has_failed and not s.options.never_fails_over and _is_fresh(s))):
        return
    lasts = max(2 * s.options.node_timeout, _SHORTEST_ELECTION_MS)
    if (election := s.election) is None or 0 < election.started_at < s.now - 2 * lasts:
        election = s.election = Election(s.now, _pause(s) + s.chance.randrange(_pause(s)))
        announce(s, (node for node in s.peers if node.master is master))  # They need our offset.
    if not election.started_at:
        if is_manual or s.now >= election.planned_at + election.delay + _deference(s, master):
            election.started_at, election.epoch = s.now, s.next_epoch()
            log.info("Asking for votes in epoch %d.", election.epoch)
            broadcast(s, Kind.AUTH_REQ, is_manual=is_manual)
    elif len(election.voters) >= s.majority and s.now - election.started_at <= lasts:
        s.myself.config_epoch = election.epoch
        replace_master(s, master)


def _is_fresh(s: State) -> bool:
    """The timeout is added since it always passes before a master counts as failed."""
    options, age = s.options, s.data.age_ms
    oldest = options.replication_ping_ms + options.node_timeout * (options.validity_factor + 1)
    return not options.validity_factor or (age is not None and age <= oldest)


def _pause(s: State) -> int:
    """This is long enough for the FAIL message to reach the voters, and for offsets to reach the replicas."""
    return min(max(s.options.node_timeout // 20, 1), _LONGEST_PAUSE_MS)


def _deference(s: State, master: Node) -> int:
    """Lets those go first that have more data, and breaks ties by ID, since a split vote costs four timeouts.

    A replica of Redis waits up to a second even with the best rank, so that is added to any other rank.
    """
    ours = -s.data.offset, s.myself.id
    rivals = (node for node in s.peers if node.master is master and not node.flags & NO_FAILOVER)
    rank = sum((-node.offset, node.id) < ours for node in rivals if not node.seems_down)
    other_failures = sum(node.has_failed and node.id < master.id for node in s.voters)
    return (rank + bool(rank)) * _RANK_MS + other_failures * 3 * _pause(s)


def replace_master(s: State, master: Node) -> None:
    log.warning("This node takes over from %s, in epoch %d.", master.id, s.myself.config_epoch)
    s.make_master(s.myself)
    s.assign(master.slots, s.myself)
    s.end_failover()
    announce(s, s.peers)


def vote(s: State, link: Link, candidate: Node, request: Message) -> None:
    master = candidate.master
    if not s.myself.slots:
        return
    if request.current_epoch < s.current_epoch or s.last_vote_epoch == s.current_epoch:
        objection = "its epoch is old, or has had our vote"
    elif master is None or not (master.has_failed or request.is_manual):
        objection = "it is not the replica of a failed master"
    elif master.voted_at and s.now - master.voted_at < 2 * s.options.node_timeout:
        objection = "we have just voted for a replica of its master"
    elif newer_owner(s, request) is not None:
        objection = "one of its slots has a newer owner"
    else:
        log.info("Voting for %s in epoch %d.", candidate.id, s.current_epoch)
        s.last_vote_epoch, master.voted_at, s.is_unsaved = s.current_epoch, s.now, True
        send(s, [link], Kind.AUTH_ACK)
        return
    log.warning("Not voting for %s, since %s.", candidate.id, objection)


def count_vote(s: State, voter: Node, message: Message) -> None:
    if s.election is not None and voter.slots and message.current_epoch == s.election.epoch:
        s.election.voters.add(voter.id)


def ask_for_handover(s: State, master: Node, *, is_forced: bool) -> None:
    """Unless it is forced, the election waits until we have all that the paused master has written."""
    s.election, s.manual = None, ManualFailover(s.now + MANUAL_FAILOVER_MS, can_start=is_forced)
    if not is_forced:
        send(s, [master.link], Kind.MFSTART)


def hand_over(s: State, link: Link, replica: Node) -> None:
    """The pause outlasts the attempt, so that we hear of a win in its last moment before we write again."""
    if replica.master is s.myself:
        log.info("Holding writes back for a manual failover to %s.", replica.id)
        s.manual = ManualFailover(s.now + MANUAL_FAILOVER_MS, replica)
        s.paused_until = s.now + 2 * MANUAL_FAILOVER_MS
        heartbeat(s, link, Kind.PING)


def note_paused_master(s: State, link: Link, message: Message) -> None:
    """Only the link that carried our request keeps the answer in order with it."""
    if s.manual is not None and s.myself.master is not None and link is s.myself.master.link:
        s.manual.master_offset = max(message.offset, s.manual.master_offset or 0)


def watch_handover(s: State) -> None:
    if s.paused_until <= s.now:
        s.paused_until = 0
    if s.manual is not None and s.manual.ends_at < s.now:
        log.warning("The manual failover timed out.")
        s.manual = s.election = None
    elif s.manual is not None and s.manual.replica is not None:
        ping(s, s.manual.replica)
