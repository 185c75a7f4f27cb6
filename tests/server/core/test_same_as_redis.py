import pytest

from tests.server.families.functions import functions
from tests.server.families.hashes import hashes
from tests.server.families.keys import keys
from tests.server.families.lists import lists
from tests.server.families.sets import sets
from tests.server.families.strings import strings
from tests.support.differential import check_family

MIXES = {
    "strings": [strings],
    "lists": [lists, lists, lists, strings],
    "sets": [sets, sets, sets, strings],
    "hashes": [hashes, hashes, hashes, strings],
    "keys": [keys, keys, keys, strings, lists, sets, hashes],
    "functions": [functions],
}


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("families", MIXES.values(), ids=MIXES)
def test_family(families, protocol):
    check_family(*families, protocol=protocol)
