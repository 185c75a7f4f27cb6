import pytest

from tests.server.families.strings import strings
from tests.support.differential import check_family


@pytest.mark.parametrize("protocol", [2, 3])
def test_same_as_redis(protocol):
    check_family(strings, protocol=protocol)
