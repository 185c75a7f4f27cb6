"""Writes and reads the lines of CLUSTER NODES and of nodes.conf, as Redis does."""

import re

from rdbkit.errors import Damaged
from rdbkit.protocol._slots import SLOTS
from server.cluster import messages
from server.cluster.messages import FAILED, MASTER, MYSELF, REPLICA, SUSPECTED, Address
from server.cluster.nodes import Node
from server.cluster.options import BUS_PORT_OFFSET
from server.cluster.slots import bits_of, ranges_in
from server.cluster.state import State
from server.cluster.wire import HOSTNAME, HUMAN_NAME, IP, NODE_ID

_FLAGS = {
    "myself": MYSELF,
    "master": MASTER,
    "slave": REPLICA,
    "fail?": SUSPECTED,
    "fail": FAILED,
    "handshake": messages.HANDSHAKE,
    "noaddr": messages.NO_ADDRESS,
    "nofailover": messages.NO_FAILOVER,
}
_PLACE = re.compile(r"(.*):([0-9]+)(?:@([0-9]+))?")
_OPEN_SLOT = re.compile(r"\[([0-9]+)-([<>])-(\w+)\]")


def line_of(s: State, node: Node, *, tls: bool = False, is_stored: bool = False) -> str:
    place = f"{node.address.ip}:{node.address.port(tls=tls)}@{node.address.bus_port}"
    if node.hostname or is_stored:
        place += f",{node.hostname}"
    if is_stored:
        name = f",nodename={node.human_name}" if node.human_name else ""
        place += f",tls-port={node.address.tls_port}{name},shard-id={node.shard_id}"
    is_connected = node is s.myself or (node.link is not None and node.link.heard_at)
    words = [
        *(node.id, place, ",".join(name for name, flag in _FLAGS.items() if node.flags & flag) or "noflags"),
        *(node.master.id if node.master else "-", node.ping_sent, node.pong_received),
        *(node.leader.config_epoch, "connected" if is_connected else "disconnected"),
        *(f"{run[0]}-{run[-1]}" if len(run) > 1 else run[0] for run in ranges_in(node.slots)),
    ]
    if node is s.myself:
        arrows = {slot: f"<-{source.id}" for slot, source in s.importing.items()}
        arrows |= {slot: f">-{target.id}" for slot, target in s.migrating.items()}
        words += (f"[{slot}-{arrows[slot]}]" for slot in sorted(arrows))
    return " ".join(map(str, words))


def stored_text(s: State) -> str:
    lines = [line_of(s, node, is_stored=True) for node in s.nodes.values() if not node.is_in_handshake]
    return "\n".join([*lines, f"vars currentEpoch {s.current_epoch} lastVoteEpoch {s.last_vote_epoch}\n"])


def restore(s: State, text: str, *, tls: bool = False) -> None:
    """Fills a new state from nodes.conf. It ignores the fields and variables of newer servers."""
    lines = [(number, words) for number, line in enumerate(text.splitlines(), 1) if (words := line.split())]
    if not lines:
        return
    s.nodes = {}
    # A line can name a node whose own line comes later.
    for read in (_read_node, _read_relations):
        for number, words in lines:
            try:
                if words[0] == "vars":
                    variables = dict(zip(words[1::2], words[2::2], strict=True))
                    s.current_epoch = _number(variables.get("currentEpoch", "0"))
                    s.last_vote_epoch = _number(variables.get("lastVoteEpoch", "0"))
                else:
                    read(s, words, tls)
            except ValueError as error:
                raise Damaged(f"line {number} does not describe a cluster node: {error}") from None
    if len(selves := [node for node in s.nodes.values() if node.flags & MYSELF]) != 1:
        raise Damaged("exactly one line must have the flag `myself`")
    s.myself = selves[0]
    s.current_epoch = max(s.current_epoch, *(node.config_epoch for node in s.nodes.values()))
    s.restarted_at = s.now if len(s.nodes) > 1 else 0


def _number(text: str, limit: int = 1 << 62) -> int:
    if not (text.isascii() and text.isdigit() and int(text) < limit):
        raise ValueError(f"{text[:50]!r} is not a number below {limit}")
    return int(text)


def _matched(pattern: re.Pattern[str], text: str) -> re.Match[str]:
    if (found := pattern.fullmatch(text)) is None:
        raise ValueError(f"{text[:50]!r} is malformed")
    return found


def _read_node(s: State, words: list[str], tls: bool) -> None:
    if len(words) < 8:
        raise ValueError("it has too few fields")
    if (id := _matched(NODE_ID, words[0])[0]) in s.nodes:
        raise ValueError("its ID is there twice")
    place, hostname, *pairs = (words[1] + ",").split(",")
    extras = dict(pair.partition("=")[::2] for pair in pairs)
    ip, port, bus_port = _matched(_PLACE, place).groups()
    is_tls_port = "tls-port" not in extras and (tls or "tcp-port" in extras)
    ports = (extras.get("tcp-port", "0"), port) if is_tls_port else (port, extras.get("tls-port", "0"))
    ports_and_bus = (*ports, bus_port or str(_number(port) + BUS_PORT_OFFSET))
    address = Address(_matched(IP, ip)[0], *(_number(each, 1 << 16) for each in ports_and_bus))
    names = set(words[2].split(",")) - {"noflags", "fail?", "handshake"}
    if not names <= _FLAGS.keys() or {"master", "slave"} <= names:
        raise ValueError("its flags are wrong")
    node = s.add(id, address, sum(_FLAGS[name] for name in names) | (0 if "slave" in names else MASTER))
    node.hostname = _matched(HOSTNAME, hostname)[0]
    node.human_name = _matched(HUMAN_NAME, extras.get("nodename", ""))[0]
    node.shard_id = _matched(NODE_ID, extras.get("shard-id", node.shard_id))[0]
    node.config_epoch, node.failed_at = _number(words[6]) * node.is_master, s.now


def _read_relations(s: State, words: list[str], _: bool) -> None:
    node = s.nodes[words[0]]
    if node.is_replica and words[3] != "-":
        if (master := s.nodes.get(words[3])) is None or master is node:
            raise ValueError("its master has no line")
        node.master, master.wants_replica = master, True
        s.set_shard(node, master.shard_id)
    slots = 0
    for word in words[8:] if node.is_master else ():
        if word.startswith("["):
            slot, arrow, other = _matched(_OPEN_SLOT, word).groups()
            if other not in s.nodes:
                raise ValueError(f"the other node of slot {slot[:50]} has no line")
            (s.migrating if arrow == ">" else s.importing)[_number(slot, SLOTS)] = s.nodes[other]
        else:
            first, _dash, last = word.partition("-")
            if not (run := range(_number(first, SLOTS), _number(last or first, SLOTS) + 1)):
                raise ValueError(f"the slots {word[:50]} are in the wrong order")
            slots |= bits_of(run)
    if any(other.slots & slots for other in s.voters):
        raise ValueError("another line has one of its slots")
    s.assign(slots, node)
