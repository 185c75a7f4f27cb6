import socket
import struct
from contextlib import suppress
from dataclasses import replace
from random import Random

import pytest

from server.cluster import wire
from server.cluster.machine import Machine
from server.cluster.messages import Address, Kind, Message, Rumour
from server.cluster.node_lines import restore, stored_text
from tests.server.cluster.simulation import World
from tests.support.clusters import OURS, cluster_node

HEADER_BYTES = 2256


def samples(sender="a" * 40, other="b" * 40):
    plain = Message(
        Kind.AUTH_ACK, sender, Address("", 7000, 7001, 17000), current_epoch=9, slots=0b1101, offset=5
    )
    names = {"hostname": "one.example", "human_name": "one", "shard_id": "c" * 40, "knows_extensions": True}
    gossip = [Rumour(other, Address("10.0.0.3", 1, 2, 3), 5, 6, 7)]
    return [
        *(replace(plain, kind=kind, gossip=gossip, **names) for kind in (Kind.PING, Kind.PONG, Kind.MEET)),
        replace(
            plain, kind=Kind.PING, gossip=[], forgotten={other: 60}, knows_extensions=True, is_paused=True
        ),
        replace(plain, kind=Kind.FAIL, subject=other),
        replace(plain, kind=Kind.UPDATE, subject=other, subject_epoch=8, subject_slots=1 << 16383),
        replace(plain, kind=Kind.PUBLISH, channel=b"news", payload=b"\0\xff"),
        replace(plain, kind=Kind.PUBLISHSHARD),
        replace(plain, kind=Kind.AUTH_REQ, master=other, is_manual=True),
        replace(plain, kind=Kind.MFSTART, master=other),
        plain,
    ]


def parsed(*pieces, tls=False):
    parser, messages = wire.Parser(tls=tls), []
    for piece in pieces:
        parser.feed(piece)
        messages += iter(parser.next, None)
    return messages


def patched(data, at, form, *values):
    struct.pack_into(form, data := bytearray(data), at, *values)
    return bytes(data)


def resized(data):
    return patched(data, 4, ">I", len(data))


PING, FAIL, PUBLISH = (wire.encode(samples()[number]) for number in (0, 4, 6))


@pytest.mark.parametrize("tls", [False, True])
def test_messages_survive_the_wire_in_any_pieces(tls):
    data = b"".join(wire.encode(each, tls=tls) for each in samples())
    assert parsed(*(data[at : at + 7] for at in range(0, len(data), 7)), tls=tls) == samples()


def test_what_newer_servers_add_is_skipped():
    extended = resized(patched(PING, 2214, ">H", 4) + struct.pack(">IHH8x", 16, 99, 0))
    short = resized(patched(PING[:24], 12, ">H", 0x8004))
    later = [patched(PING, 12, ">H", 9), patched(PING, 8, ">H", 2), short]
    assert parsed(*later, extended) == samples()[:1]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "does not speak"),
        (patched(PING, 4, ">I", 2**32 - 1)[:16], "claims to have 4294967295"),
        (patched(PUBLISH, 4, ">I", wire.LONGEST_MESSAGE + 1)[:16], "claims to have"),
        (patched(PING, 4, ">I", 0), "claims to have 0"),
        (resized(PING[:100]), "shorter"),
        (resized(PING + bytes(8)), "its content has"),
        (patched(PING, 14, ">H", 65535), "shorter"),
        (patched(PING, HEADER_BYTES + 104, ">I", 0), "extension claims"),
        (patched(PING, HEADER_BYTES + 104, ">I", 1 << 20), "extension claims"),
        (patched(PING, 16, ">Q", 2**64 - 1), "impossible epoch"),
        (patched(PING, 40, "2s", b"\n "), "invalid ID"),
        (patched(PING, 2168, "3s", b"a b"), "invalid address"),
        (patched(PUBLISH, HEADER_BYTES, ">II", 2**32 - 1, 7), "its content has"),
        (resized(FAIL[:-1]), "invalid ID"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_malformed_message_is_refused(data, cause):
    with pytest.raises(wire.Malformed, match=cause):
        parsed(data)


@pytest.mark.parametrize("seed", range(2))
def test_a_mangled_message_is_refused_or_leaves_a_state_that_loads(seed):
    world, chance, outcomes = World(seed), Random(seed), set()
    machine, ids = world.hosts[seed].machine, [host.id for host in world.hosts]
    for step in range(1500):
        data = bytearray(wire.encode(chance.choice(samples(*chance.choices(ids, k=2)))))
        for _ in range(chance.randrange(4)):  # Most of a message is its slots, where any bit is valid.
            at = chance.choice([chance.randrange(90), chance.randrange(2120, len(data))])
            data[at] = chance.choice([0, 1, 255, chance.randrange(256)])
        if chance.random() < 0.1:
            data = resized(data[: chance.randrange(16, len(data))])
        try:
            for message in parsed(bytes(data)):
                machine.receive(machine.accept("10.0.0.9", "10.0.0.1"), message)
                outcomes.add(message.kind)
        except wire.Malformed:
            outcomes.add(None)
        if step % 20 == 0:
            machine.now += 100
            machine.tick()
            restore(copy := Machine(machine.options, machine.data, chance, 1), stored_text(machine))
            assert [node and node.id for node in copy.owners[:9]] == [
                node and node.id for node in machine.owners[:9]
            ]
            assert all(wire.encode(each.message) for each in machine.actions if hasattr(each, "message"))
            machine.actions.clear()
    assert outcomes == {None, *Kind}


def test_a_node_hangs_up_on_bad_input_and_obeys_no_stranger():
    with cluster_node(OURS) as node:
        before = node("CLUSTER", "NODES").split()[2:]
        for data in (b"PING\r\n" * 10, patched(PUBLISH, 4, ">I", 100 << 20), resized(PING[:100])):
            with socket.create_connection(("127.0.0.1", node.port + 10000), 30) as link:
                link.sendall(data)
                with suppress(ConnectionResetError):
                    assert link.recv(1) == b""
        with (
            socket.create_connection(("127.0.0.1", node.port + 10000), 30) as link,
            link.makefile("rb") as file,
        ):
            link.sendall(b"".join(wire.encode(each) for each in samples()[4:]) + PING)
            assert [(each.kind, each.current_epoch) for each in parsed(file.read(HEADER_BYTES))] == [
                (Kind.PONG, 0)
            ]
        assert node("CLUSTER", "NODES").split()[2:] == before
