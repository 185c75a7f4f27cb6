"""Values that are too large to hold are copied, or compressed, in pieces."""

import random
import tracemalloc

import pytest

from rdbkit import open_rdb, write_rdb
from tests.support.programs import rdbtool
from tests.support.servers import REDIS_7_4, running

MIB = 1 << 20
NOISE = random.Random(1).randbytes(24 * MIB)
# Each string has the most that its converted file may take. The last piece of one reads as an integer.
STRINGS = {
    "noise": (NOISE, len(NOISE) + 200),
    "text": (b"some text, " * (2 * MIB), MIB),
    "both": (NOISE[: 3 * MIB] + bytes(21 * MIB) + b"12", 4 * MIB),
    "misleading samples": (
        b"".join(bytes(8192) + NOISE[at + 8192 : at + MIB] for at in range(0, 24 * MIB, MIB)),
        24 * MIB + 200,
    ),
}


def saved_without_compression(path, *commands):
    with running(REDIS_7_4, rdbcompression="no") as server:
        for command in commands:
            server(*command)
        path.write_bytes(server.save())
    return path


@pytest.mark.parametrize("name", STRINGS)
def test_a_huge_string_is_never_held_whole(name, tmp_path):
    (string, most), output = STRINGS[name], tmp_path / "out.rdb"
    source = saved_without_compression(tmp_path / "in.rdb", ("SET", "k", string))
    tracemalloc.start()
    try:
        with open_rdb(source) as dump:
            write_rdb(output, dump, target="redis-7.4")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < (8 if name == "noise" else 20) * MIB
    assert output.stat().st_size < most
    with running(REDIS_7_4, output) as server:
        assert server("GET", "k") == string


def test_get_and_resp_give_all_pieces(tmp_path):
    string = NOISE[: 5 * MIB + 1]
    source = saved_without_compression(tmp_path / "in.rdb", ("SET", "k", string))
    assert rdbtool("get", source, "k", "--raw").stdout == string
    commands = rdbtool("dump", source, "--format", "resp").stdout
    assert commands.count(b"\r\nAPPEND\r\n") == 5
    assert all(string[at : at + MIB] in commands for at in range(0, len(string), MIB))


@pytest.mark.parametrize(
    "words", [("RPUSH", "k"), ("HSET", "k", None), ("XADD", "k", "*", "f")], ids=lambda words: words[0]
)
def test_a_huge_collection_is_encoded_again_only_if_it_shrinks(words, tmp_path):
    for name, is_copied in (("noise", True), ("text", False)):
        items = [STRINGS[name][0][at : at + 50_000] for at in range(0, 5 * MIB, 50_000)]
        commands = [(*(word or number for word in words), item) for number, item in enumerate(items)]
        source, output = (
            saved_without_compression(tmp_path / f"{name}.rdb", *commands),
            tmp_path / f"{name}-out.rdb",
        )
        rdbtool("convert", source, "-o", output)
        rdbtool("diff", source, output)
        assert (source.read_bytes()[-4 * MIB : -9] in output.read_bytes()) == is_copied
        assert (output.stat().st_size < MIB) != is_copied
