import pytest

from rdbkit.protocol.signatures import SIGNATURES
from server.core.registry import COMMANDS
from tests.server.families import EVERY_FAMILY
from tests.server.families.functions import functions
from tests.server.families.hashes import hashes
from tests.server.families.keys import keys
from tests.server.families.lists import lists
from tests.server.families.sets import sets
from tests.server.families.strings import strings
from tests.support.differential import STEPS, Chance, check_family
from tests.support.wire import as_bytes

MIXES = {
    "strings": [strings],
    "lists": [lists, lists, lists, strings],
    "sets": [sets, sets, sets, strings],
    "hashes": [hashes, hashes, hashes, strings],
    "keys": [keys, keys, keys, strings, lists, sets, hashes],
    "functions": [functions],
}


@pytest.mark.parametrize("protocol", [2, 3])
def test_every_family_together(protocol):
    check_family(*EVERY_FAMILY, protocol=protocol, steps=3 * STEPS)


def test_the_families_send_every_command_on_data():
    chance = Chance(0)
    sent = {as_bytes(family(chance).argv[0]).decode().lower() for family in EVERY_FAMILY for _ in range(8000)}
    groups = {
        "string",
        "bitmap",
        "hash",
        "list",
        "set",
        "sorted-set",
        "stream",
        "hyperloglog",
        "geo",
        "generic",
    }
    declared = {name for name, each in SIGNATURES.items() if each.group in groups}
    assert declared <= COMMANDS.keys()
    assert {name.partition("|")[0] for name in declared} - sent == {"hsetex", "migrate", "wait", "waitaof"}


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("families", MIXES.values(), ids=MIXES)
def test_family(families, protocol):
    check_family(*families, protocol=protocol)
