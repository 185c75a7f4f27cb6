"""Tests the moments of a cluster's archive with batches whose times are chosen by hand."""

import lz4.frame
import pytest

from rdbkit.aof.archive.batches import sealed_batch
from rdbkit.aof.archive.claims import Claim, claim_lines
from rdbkit.aof.archive.clusters import Roster, write_roster
from rdbkit.aof.archive.index import Base, Index, Segment
from rdbkit.client.connection import packed_command
from rdbkit.io.stores import LocalStore
from rdbkit.kernels.crc64 import crc64
from tests.support.handmade import rdb, text_key
from tests.support.logs import values_in
from tests.support.programs import rdbtool

START = 1_700_000_000_000
SLOT = 3300  # The key b is in this slot.
LEAVING, ARRIVING = f"0-8000 [{SLOT}->-two]", f"8001-16383 [{SLOT}-<-one]"


def restore(value):
    body = b"\x00%c%b\x09\x00" % (len(value), value)
    return "RESTORE-ASKING", "b", 0, body + crc64(body, 0).to_bytes(8, "little")


def shard(root, number, keys, claims, batches):
    """A claim has a time, whether it is abrupt, an epoch and slots. A batch has two times and a command."""
    (folder := root / f"shard-00{number}").mkdir()
    write_roster(LocalStore(root), Roster())
    node, base = {1: "one", 2: "two"}[number], rdb(*keys)
    lines = b"".join(
        claim_lines(Claim(START + ms, START + ms - 20, it, node, *rest), START) for ms, it, *rest in claims
    )
    data = sealed_batch(lines, 0, START, START)
    for after, time, *words in (*batches, (5000, 5000)):
        data += sealed_batch(
            packed_command(tuple(words)) if words else b"", len(data), START + after, START + time
        )
    (folder / "0000000001.base.rdb.lz4").write_bytes(lz4.frame.compress(base))
    (folder / "0000000001.aof").write_bytes(data)
    described = Base(len(base), len(keys), "a server", None)
    segment = Segment(1, START, "0" * 40, 0, 0, False, described, START + 5000, len(data), len(batches), 0)
    (folder / "archive.json").write_bytes(Index([segment]).as_json())


@pytest.mark.parametrize(
    ("departure", "arrival"),
    [((990, 1000), (980, 1040)), ((990, 1040), (980, 1000))],
    ids=["neither", "both"],
)
def test_a_key_whose_move_the_two_shards_date_differently_is_there_once(tmp_path, departure, arrival):
    shard(tmp_path, 1, [text_key(b"b", b"old")], [(0, False, 1, LEAVING)], [(*departure, "DEL", "b")])
    shard(
        tmp_path,
        2,
        [],
        [(0, False, 2, ARRIVING)],
        [(*arrival, *restore(b"old")), (1100, 1110, "SET", "b", "new")],
    )
    for moment, value in ((970, "old"), (1000, "old"), (1020, "old"), (1040, "old"), (1110, "new")):
        lines = rdbtool("dump", tmp_path, "--as-of", START + moment).lines
        assert [(each["key"], each["value"]) for each in lines] == [("b", value)]


def test_a_key_that_a_client_deleted_stays_deleted(tmp_path):
    shard(tmp_path, 1, [text_key(b"b", b"old")], [(0, False, 1, LEAVING)], [(990, 1000, "DEL", "b")])
    shard(tmp_path, 2, [], [(0, False, 2, ARRIVING)], [(1010, 1040, *restore(b"new"))])
    assert values_in(tmp_path, "--as-of", START + 1005) == {}


def test_whole_slots_count_only_for_their_owner_and_not_while_they_change_hands(tmp_path):
    one = [(0, False, 1, "0-8000"), (2000, True, 1, "0-100")]
    two = [(0, False, 2, "8001-16383"), (1000, True, 3, "101-16383")]
    shard(tmp_path, 1, [text_key(b"b", b"old"), text_key(b"{b}gone", b"1")], one, [])
    shard(tmp_path, 2, [text_key(b"b", b"half")], two, [(1190, 1200, "SET", "b", "new")])
    assert values_in(tmp_path, "--as-of", START + 500) == {"b": "old", "{b}gone": "1"}
    assert "changing hands" in rdbtool("dump", tmp_path, "--as-of", START + 990, expect=2).stderr
    assert values_in(tmp_path, "--as-of", START + 1500) == {"b": "new"}


def test_slots_too_many_for_one_annotation(tmp_path):
    for number in (1, 2):
        slots = " ".join(map(str, range(number - 1, 16384, 2)))
        shard(tmp_path, number, [text_key(b"b", b"%d" % number)], [(0, False, number, slots)], [])
    assert values_in(tmp_path) == {"b": "1"}
