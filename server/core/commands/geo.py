"""Adds places to a sorted set, and reads them back."""

from server.core.algorithms.geohash import MAX_LATITUDE, MAX_LONGITUDE, Point
from server.core.arguments import real
from server.core.commands.sorted_sets import leading_flags, zadd, zmscore
from server.core.registry import command
from server.core.replies import NULL_ARRAY, DoubleText, Reply, ReplyError, syntax_error
from server.core.session import Session

_ADD_FLAGS = frozenset({b"nx", b"xx", b"ch"})
_METRES = {b"m": 1.0, b"km": 1000.0, b"ft": 0.3048, b"mi": 1609.34}


def parse_point(longitude: bytes, latitude: bytes) -> Point:
    point = Point(real(longitude), real(latitude))
    if abs(point.longitude) > MAX_LONGITUDE or abs(point.latitude) > MAX_LATITUDE:
        raise ReplyError(f"invalid longitude,latitude pair {point.longitude:f},{point.latitude:f}")
    return point


def parse_unit(name: bytes) -> float:
    if (metres := _METRES.get(name.lower())) is None:
        raise ReplyError("unsupported unit provided. please use M, KM, FT, MI")
    return metres


def distance_reply(distance: float) -> Reply:
    """Scales before rounding, as Redis does. `%.4f` would sometimes give another last digit."""
    return b"%d.%04d" % divmod(round(distance * 10000), 10000)


def point_reply(point: Point) -> Reply:
    return [DoubleText((b"%.17f" % degrees).rstrip(b"0").rstrip(b".")) for degrees in point]


def _points(c: Session, key: bytes, *members: bytes) -> list[Point | None]:
    return [None if score is None else Point.from_score(score) for score in zmscore(c, key, *members)]


@command("geoadd")
def geoadd(c: Session, key: bytes, *arguments: bytes) -> Reply:
    flags, places = leading_flags(arguments, _ADD_FLAGS)
    if len(places) % 3 or flags >= {b"nx", b"xx"}:
        raise syntax_error()
    words = list(arguments[: len(arguments) - len(places)])
    for at in range(0, len(places), 3):
        words += b"%d" % parse_point(places[at], places[at + 1]).score(), places[at + 2]
    changes = c.shared.changes
    reply = zadd(c, key, *words)
    if c.shared.changes != changes:
        c.log_as(b"ZADD", key, *words)
    return reply


@command("geopos")
def geopos(c: Session, key: bytes, *members: bytes) -> Reply:
    return [NULL_ARRAY if point is None else point_reply(point) for point in _points(c, key, *members)]


@command("geohash")
def geohash(c: Session, key: bytes, *members: bytes) -> Reply:
    return [None if point is None else point.text() for point in _points(c, key, *members)]


@command("geodist")
def geodist(c: Session, key: bytes, first: bytes, second: bytes, unit: bytes = b"m", *excess: bytes) -> Reply:
    if excess:
        raise syntax_error()
    metres = parse_unit(unit)
    start, end = _points(c, key, first, second)
    return None if start is None or end is None else distance_reply(start.metres_to(end) / metres)
