"""Decides which nodes are down, and whether the cluster can serve.

A silent node is suspected (PFAIL). It has failed (FAIL) once a majority of the masters suspect it.
"""

from server.cluster.messages import FAILED, SUSPECTED, Kind
from server.cluster.nodes import Node
from server.cluster.sending import announce, broadcast
from server.cluster.slots import EVERY_SLOT
from server.cluster.state import State
from server.process import log

_RESTART_DELAY_MS = 2000
_REJOIN_DELAYS_MS = 500, 5000


def suspect_if_silent(s: State, node: Node) -> None:
    """Any message shows that it lives, since a pong can be stuck behind publications."""
    silence = s.now - max(node.ping_sent, node.heard_at)
    if node.ping_sent and silence > s.options.node_timeout and not node.seems_down:
        node.flags |= SUSPECTED
        _fail_if_agreed(s, node)
        if s.myself.slots and not node.has_failed:  # The next pings could be half a timeout away.
            announce(s, (other for other in s.peers if other.slots or other.master is node))


def note_opinion(s: State, node: Node, reporter: Node, *, is_down: bool) -> None:
    if is_down and reporter.slots:
        node.reports[reporter.id] = s.now
        _fail_if_agreed(s, node)
    else:
        node.reports.pop(reporter.id, None)


def count_reports(s: State, node: Node) -> int:
    oldest = s.now - 2 * s.options.node_timeout
    node.reports = {id: at for id, at in node.reports.items() if at >= oldest and s.nodes[id].slots}
    return len(node.reports)


def _fail_if_agreed(s: State, node: Node) -> None:
    if node.flags & SUSPECTED and count_reports(s, node) + bool(s.myself.slots) >= s.majority:
        mark_failed(s, node)
        broadcast(s, Kind.FAIL, subject=node.id)


def mark_failed(s: State, node: Node) -> None:
    if not (node.has_failed or node is s.myself):
        log.info("The node %s has failed.", node.id)
        node.flags, node.failed_at, s.is_unsaved = node.flags & ~SUSPECTED | FAILED, s.now, True


def note_pong(s: State, node: Node) -> None:
    """A master with slots stays failed for a while, so that an election that has begun can end."""
    node.ping_sent, node.pong_received, node.flags = 0, s.now, node.flags & ~SUSPECTED
    if node.has_failed and (not node.slots or s.now - node.failed_at > 2 * s.options.node_timeout):
        log.info("The node %s is back.", node.id)
        node.flags, s.is_unsaved = node.flags & ~FAILED, True


def note_standstill(s: State, milliseconds: int) -> None:
    """A master whose process stood still may have been replaced, just like one that was cut off."""
    if milliseconds > s.options.node_timeout and s.myself.slots and s.replicas_of(s.myself):
        log.warning("This node stood still for %d ms, so it waits to hear if it is replaced.", milliseconds)
        s.is_ok, s.in_minority_at = False, s.now


def judge_cluster(s: State) -> None:
    """A master that was away waits before it serves, so that it hears first if it has been replaced."""
    voters, me = s.voters, s.myself
    reachable = [node for node in voters if not node.seems_down]
    is_ok = len(reachable) >= s.majority
    if voters and not is_ok:
        s.in_minority_at = s.now
    if s.restarted_at and s.now - s.restarted_at >= _RESTART_DELAY_MS:
        has_heard = sum(node is me or bool(node.pong_received) for node in voters) >= s.majority
        s.restarted_at = 0 if has_heard or not voters else s.restarted_at
    if s.options.requires_full_coverage:
        is_ok &= sum(node.slots for node in voters if not node.has_failed) == EVERY_SLOT
    if me.is_master and not s.is_ok:
        least, most = _REJOIN_DELAYS_MS
        is_ok &= not s.restarted_at and s.now - s.in_minority_at >= min(
            max(s.options.node_timeout, least), most
        )
    if (is_ok := is_ok and s.can_save) != s.is_ok:
        log.warning("Cluster state changed: %s", "ok" if is_ok else "fail")
        s.is_ok = is_ok
