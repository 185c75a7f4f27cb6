"""Checks the keys that are declared for the commands of modules."""

import pytest

from rdbkit.protocol.reach import written_and_read
from rdbkit.protocol.signatures import SIGNATURES, find_signature
from tests.support.modules import EVERY_MODULE, RECORDED, real_modules, transcript
from tests.support.programs import aoftool
from tests.support.servers import REDIS_8_8, running


@pytest.mark.parametrize("log", sorted(RECORDED.glob("*-aof")), ids=lambda path: path.name)
def test_every_logged_command_is_known(log):
    assert aoftool("verify", log, "--json").json["unknown_commands"] == []


@pytest.mark.parametrize(
    ("log", "key", "names"),
    [
        ("redisjson", "j:m2", ["JSON.MSET"]),
        ("redisbloom", "cms:b", ["CMS.INITBYDIM", "CMS.INCRBY", "CMS.MERGE"]),
        ("timeseries", "ts:by:max", ["TS.CREATE", "TS.CREATERULE"]),
        ("search", "idx", []),
    ],
)
def test_dump_finds_a_key_wherever_it_is_named(log, key, names):
    lines = aoftool("dump", RECORDED / f"{log}-aof", "--key", key, "--format", "jsonl").lines
    assert [line["argv"][0] for line in lines if "." in line["argv"][0]] == names


@pytest.mark.parametrize(
    ("command", "written", "read"),
    [
        ("TS.MADD a 1 2 b 3 4", "a b", ""),
        ("TDIGEST.MERGE to 2 a b COMPRESSION 10", "to", "a b"),
        ("CMS.MERGE to 1 a WEIGHTS 2", "to", "a"),
        ("TS.DELETERULE a b", "a b", ""),
    ],
)
def test_what_is_written_and_what_is_read(command, written, read):
    argv = command.encode().split()
    expected = tuple([(0, key) for key in keys.encode().split()] for keys in (written, read))
    assert written_and_read(find_signature(argv), argv, 0) == expected


def test_real_modules_have_no_other_write_and_name_no_other_key():
    with running(REDIS_8_8, modules=real_modules(*EVERY_MODULE)) as server:
        writes = {row[0].decode().lower() for row in server("COMMAND") if {b"write", b"module"} <= {*row[2]}}
        assert writes - SIGNATURES.keys() == {"topk.count"}  # It is flagged as a write, but only reads.
        for name in ("redisjson", "redisbloom", "timeseries", "vectorset"):
            for argv in transcript(name)[0]:
                ours = {argv[at] for at in find_signature(argv).key_positions(argv)}
                assert ours >= {*server("COMMAND", "GETKEYS", *argv)}
