import pytest

from server.core.algorithms.geohash import Point
from tests.server.families.geo import geo
from tests.server.families.sorted_sets import sorted_sets
from tests.server.families.strings import strings
from tests.support.core import Core
from tests.support.differential import check_family

PALERMO = (13.361389, 38.115556, "Palermo")


@pytest.mark.parametrize("protocol", [2, 3])
def test_same_as_redis(protocol):
    check_family(geo, geo, geo, geo, sorted_sets, strings, protocol=protocol)


def test_adding_is_logged_as_zadd_if_it_changes_anything():
    core = Core()
    core("GEOADD", "g", "ch", *PALERMO)
    core("GEOADD", "g", *PALERMO)
    core("GEOADD", "g", 0, 0, "valid", 0, 90, "invalid")
    assert core.log == [(0, b"ZADD g ch 3479099956230698 Palermo".split())]


@pytest.mark.parametrize(
    "sent", [b"GEORADIUS g 13 38 99 km STORE to", b"GEOSEARCHSTORE to g FROMLONLAT 13 38 BYBOX 99 99 km"]
)
def test_storing_is_logged_as_sent(sent):
    core = Core()
    assert core(*sent.split()) == 0
    core("GEOADD", "g", *PALERMO)
    assert core(*sent.split()) == 1
    assert core.log[1:] == [(0, sent.split())]


def test_search_looks_only_nearby(monkeypatch):
    core, decoded, decode = Core(), [], Point.from_score
    for longitude in range(-50, 50):
        core(
            "GEOADD",
            "g",
            *(word for north in range(50) for word in (longitude, north, f"{longitude},{north}")),
        )
    monkeypatch.setattr(Point, "from_score", lambda score: decoded.append(score) or decode(score))
    assert core("GEOSEARCH", "g", "FROMLONLAT", 7, 7, "BYRADIUS", 50, "km") == [b"7,7"]
    assert len(decoded) < 30
