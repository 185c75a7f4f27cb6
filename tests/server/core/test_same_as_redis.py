import pytest

from rdbkit.protocol.signatures import SIGNATURES
from server.core.registry import COMMANDS
from tests.server.families import EVERY_FAMILY, REDIS_8_FAMILIES, VALKEY_9_FAMILIES
from tests.server.families.functions import functions
from tests.server.families.hashes import hashes
from tests.server.families.keys import keys
from tests.server.families.lists import lists
from tests.server.families.sets import sets
from tests.server.families.streams import streams, trimmed_streams
from tests.server.families.strings import strings
from tests.support.differential import STEPS, Chance, check_family
from tests.support.servers import REDIS_8_8, VALKEY_9_1
from tests.support.wire import as_bytes

MIXES = {
    "strings": [strings],
    "lists": [lists, lists, lists, strings],
    "sets": [sets, sets, sets, strings],
    "hashes": [hashes, hashes, hashes, strings],
    "keys": [keys, keys, keys, strings, lists, sets, hashes],
    "functions": [functions],
}
# These belong to releases that the tests cannot install. The first kind has no handler.
ONLY_DECLARED = {
    *("saddex", "sexpire", "sexpireat", "spexpire", "spexpireat", "spersist", "bitconvert", "bitroarop"),
    *("zmove", "bzmove", "zmovemember", "himport", "himport|set"),
    *("bless", "bless|set", "bless|clear", "gcrasetvalue"),
}
WITHOUT_A_REAL_SERVER = {"lmovem", "blmovem"}


@pytest.mark.parametrize("protocol", [2, 3])
def test_every_family_together(protocol):
    check_family(*EVERY_FAMILY, protocol=protocol, steps=3 * STEPS)


def test_the_families_send_every_command_on_data():
    chance = Chance(0)
    families = [*EVERY_FAMILY, *REDIS_8_FAMILIES, *VALKEY_9_FAMILIES]
    groups = {
        "string",
        "bitmap",
        "hash",
        "list",
        "set",
        "sorted-set",
        "stream",
        "array",
        "hyperloglog",
        "geo",
        "generic",
    }
    declared = {name for name, each in SIGNATURES.items() if each.group in groups}
    assert declared - COMMANDS.keys() == ONLY_DECLARED
    unsent = {name.partition("|")[0] for name in declared - ONLY_DECLARED}
    exempt = {"migrate", "wait", "waitaof", *WITHOUT_A_REAL_SERVER}
    for _ in range(8000):
        unsent -= {as_bytes(family(chance).argv[0]).decode().lower() for family in families}
        if unsent <= exempt:
            break
    assert unsent == exempt


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("families", MIXES.values(), ids=MIXES)
def test_family(families, protocol):
    check_family(*families, protocol=protocol)


@pytest.mark.parametrize(("entries", "size"), [(1, 4096), (7, 0), (0, 700), (200, 40_000), (0, 0)])
def test_streams_with_other_limits_on_their_nodes(entries, size):
    limits = {"stream_node_max_entries": entries, "stream_node_max_bytes": size}
    check_family(streams, trimmed_streams, steps=STEPS // 3, **limits)


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("family", REDIS_8_FAMILIES)
def test_what_redis_8_adds(family, protocol):
    check_family(family, release=REDIS_8_8, protocol=protocol)


def test_what_redis_8_adds_on_keys_of_other_types():
    check_family(*REDIS_8_FAMILIES, release=REDIS_8_8)


@pytest.mark.parametrize("family", VALKEY_9_FAMILIES)
def test_what_valkey_9_adds(family):
    check_family(family, release=VALKEY_9_1, steps=STEPS // 3)
