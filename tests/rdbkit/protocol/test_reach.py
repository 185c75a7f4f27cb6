"""Holds the table of what commands change against what real servers do."""

import pytest

from rdbkit.protocol import reach
from rdbkit.protocol._slots import slot_of
from rdbkit.protocol.signatures import SIGNATURES, find_signature
from tests.support.servers import REDIS_8_8, running

SELECTED = 1
DATABASES = range(4)
FILLING = ["SET string 1", "SADD set 1 2", "ZADD zset 1 a", "PFADD sketch a", "GEOADD places 0 0 here"]
EXAMPLES = [
    *("DEL string set", "UNLINK string", "RENAME string new", "SMOVE set new 1"),
    *("MOVE own 2", "COPY string new", "COPY string 3", "COPY string new DB 2 REPLACE", "COPY own own DB 0"),
    *("FLUSHDB", "FLUSHALL ASYNC", "SWAPDB 0 3", "SWAPDB 1 2"),
    *("BITOP OR new string", "PFMERGE new sketch", "SORT set STORE new", "SORT set"),
    *("SINTERSTORE new set", "SUNIONSTORE new set", "SDIFFSTORE new set", "ZRANGESTORE new zset 0 -1"),
    *("ZINTERSTORE new 1 zset", "ZUNIONSTORE new 2 zset set", "ZDIFFSTORE new 1 zset"),
    *("GEORADIUS places 0 0 1 km STORE new", "GEORADIUSBYMEMBER places here 1 km STOREDIST new"),
    "GEOSEARCHSTORE new places FROMMEMBER here BYRADIUS 1 km",
]


def contents(server):
    found = {}
    for db in DATABASES:
        server("SELECT", db)
        found |= {(db, key): server("DUMP", key) for key in server("KEYS", "*")}
    return found


def changed_by(server, argv):
    """Return the keys that differ afterwards, and all keys. No two databases have an equal key."""
    server("FLUSHALL")
    for db in DATABASES:
        server("SELECT", db)
        for line in FILLING:
            name, key, *rest = line.split()
            server(name, key, *rest[:-1], f"{rest[-1]}{db}" if db != SELECTED else rest[-1])
    server("SELECT", SELECTED)
    server("SET", "own", 1)
    before = contents(server)
    server("SELECT", SELECTED)
    server(*argv)
    after = contents(server)
    everything = before.keys() | after.keys()
    return {name for name in everything if before.get(name) != after.get(name)}, everything


def test_a_real_server_changes_exactly_the_declared_keys():
    with running(REDIS_8_8) as server:
        for example in EXAMPLES:
            argv = example.encode().split()
            changed, everything = changed_by(server, argv)
            signature = find_signature(argv)
            if signature.name in reach.SWEEPS:
                sweep = reach.sweep_of(signature.name, argv, SELECTED)
                assert {name for name in everything if sweep.covers(name[0])} == changed, example
            else:
                assert set(reach.written_and_read(signature, argv, SELECTED)[0]) == changed, example


def test_every_command_that_only_reads_some_keys_has_an_example():
    shown = {example.split()[0].lower() for example in EXAMPLES}
    shown.add("bitroarop")  # No server here has it. It is BITOP with another type of result.
    shown |= {"cms.merge", "tdigest.merge"}  # test_module_commands.py has these.
    assert shown >= reach.READS_SOME_KEYS | reach.TRANSFERS | reach.DELETIONS | reach.FLUSHES


def test_every_write_without_keys_is_declared():
    keyless = {
        name
        for name, each in SIGNATURES.items()
        if "write" in each.flags and not (each.key_range[0] or each.key_rule or name.startswith("function|"))
    }
    assert keyless == reach.SWEEPS | reach.DEFINITIONS
    assert reach.REACHES.keys() <= SIGNATURES.keys()


@pytest.mark.parametrize("command", ["TRIMSLOTS RANGES 2 0 0 {0} {0}", "CLUSTER FLUSHSLOT {0} SYNC"])
def test_dropping_a_slot_reaches_its_keys_in_every_database(command):
    argv = command.format(slot_of(b"a")).encode().split()
    sweep = reach.sweep_of(find_signature(argv).name, argv, SELECTED)
    assert (sweep.covers(7), sweep.chosen_from([b"a", b"b", b"{a}c"])) == (True, [b"a", b"{a}c"])
