"""Encodes places on the Earth as sorted-set scores, and finds the areas that a search covers.

An AOF can hold searches that store their results, so every formula here must round as Redis's does. The order
of the operations therefore matters.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple, Self

MAX_LONGITUDE = 180.0
MAX_LATITUDE = 85.05112878  # The Mercator map ends here.

_FINEST = 26  # Each coordinate has this many bits.
_EARTH_RADIUS = 6372797.560856
_HALF_EQUATOR = 20037726.37
_DEGREE = math.pi / 180
_BASE_32 = b"0123456789bcdefghjkmnpqrstuvwxyz"
# These (east, north) steps are in the order in which unsorted results are returned.
_NEIGHBOURHOOD = ((0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1))


def _spread(number: int) -> int:
    """Inserts a 0 before each bit of the number."""
    return int(f"{number:b}", 4)


def _slot(degrees: float, limit: float, level: int) -> int:
    return int((degrees + limit) / (2 * limit) * (1 << level))


def _edge(slot: int, limit: float, level: int) -> float:
    return -limit + slot / (1 << level) * (2 * limit)


def _middle(slot: int, limit: float) -> float:
    middle = (_edge(slot, limit, _FINEST) + _edge((slot + 1) & 0xFFFFFFFF, limit, _FINEST)) / 2
    return max(-limit, min(middle, limit))


class Point(NamedTuple):
    longitude: float
    latitude: float

    @classmethod
    def from_score(cls, score: float) -> Self:
        """Accepts any score. A score that does not fit in 64 bits is converted as x86-64 would."""
        number = 0 if score >= 2**64 else int(max(score, -(2**63))) % 2**64
        bits = f"{number:064b}"
        return cls(_middle(int(bits[::2], 2), MAX_LONGITUDE), _middle(int(bits[1::2], 2), MAX_LATITUDE))

    def score(self) -> int:
        return _Cell.around(self, _FINEST).number()

    def text(self) -> bytes:
        """Returns the standard geohash, whose latitudes reach the poles.

        The 11th letter is always 0, since it is beyond our precision.
        """
        number = _Cell.around(self, _FINEST, max_latitude=90.0).number()
        return bytes(_BASE_32[number >> shift & 31] for shift in range(2 * _FINEST - 5, 0, -5)) + b"0"

    def metres_to(self, other: "Point") -> float:
        across = math.sin((other.longitude * _DEGREE - self.longitude * _DEGREE) / 2)
        start, end = self.latitude * _DEGREE, other.latitude * _DEGREE
        if across == 0:
            return _EARTH_RADIUS * abs(end - start)
        up = math.sin((end - start) / 2)
        haversine = up * up + math.cos(start) * math.cos(end) * across * across
        return 2 * _EARTH_RADIUS * math.asin(min(math.sqrt(haversine), 1.0))


class _Cell(NamedTuple):
    """A cell belongs to a grid with 2**level columns and rows."""

    column: int
    row: int
    level: int

    @classmethod
    def around(cls, point: Point, level: int, max_latitude: float = MAX_LATITUDE) -> Self:
        return cls(
            _slot(point.longitude, MAX_LONGITUDE, level), _slot(point.latitude, max_latitude, level), level
        )

    def number(self) -> int:
        return _spread(self.column) << 1 | _spread(self.row)

    def moved(self, east: int, north: int) -> "_Cell":
        """A point on the map's edge is in a cell outside the grid. Only a move wraps that cell around."""
        size = 1 << self.level
        column = (self.column + east) % size if east else self.column
        return _Cell(column, (self.row + north) % size if north else self.row, self.level)

    def corner(self, east: int, north: int) -> Point:
        """Returns the south-western corner for (0, 0), and the north-eastern corner for (1, 1)."""
        return Point(
            _edge(self.column + east, MAX_LONGITUDE, self.level),
            _edge(self.row + north, MAX_LATITUDE, self.level),
        )

    def scores(self) -> tuple[float, float]:
        shift = 2 * (_FINEST - self.level)
        return float(self.number() << shift), float((self.number() + 1) << shift)


class Shape(ABC):
    """A shape is an area to search. Distances from its centre are reported in units of `unit` metres."""

    __slots__ = ()

    unit: float

    @abstractmethod
    def distance_within(self, centre: Point, point: Point) -> float | None:
        """Returns the distance in metres, or None if the point is outside the shape."""

    @abstractmethod
    def _reach(self, centre: Point) -> float:
        """Returns the distance to the furthest corner, in metres."""

    @abstractmethod
    def _bounds(self, centre: Point) -> tuple[Point, Point]:
        """Returns the south-western and the north-eastern corner."""

    def score_ranges(self, centre: Point) -> Iterator[tuple[float, float]]:
        """Yields the half-open score range of each cell that must be searched."""
        previous = None
        for cell in self._cells(centre):
            if cell != previous:  # On the coarsest grid, opposite neighbours are the same cell.
                yield cell.scores()
            previous = cell

    def _cells(self, centre: Point) -> list[_Cell]:
        if abs(centre.latitude) > MAX_LATITUDE:  # Valkey finds nothing in a polygon near a pole.
            return []
        home = _Cell.around(centre, self._level(centre))
        if home.level > 1:
            low, high = self._bounds(centre)
            reach_low, reach_high = home.moved(-1, -1).corner(0, 0), home.moved(1, 1).corner(1, 1)
            if any(reach_low[axis] > low[axis] or reach_high[axis] < high[axis] for axis in (0, 1)):
                home = _Cell.around(centre, home.level - 1)
        if home.level == 1:
            return [home.moved(*move) for move in _NEIGHBOURHOOD]
        needless = [
            {-1: home.corner(0, 0)[axis] < low[axis], 0: False, 1: home.corner(1, 1)[axis] > high[axis]}
            for axis in (0, 1)
        ]
        return [home.moved(x, y) for x, y in _NEIGHBOURHOOD if not (needless[0][x] or needless[1][y])]

    def _level(self, centre: Point) -> int:
        reach, latitude = self._reach(centre), centre.latitude
        if reach == 0:
            return _FINEST
        # Cells get narrower towards the poles.
        level = -3 if abs(latitude) > 80 else -2 if abs(latitude) > 66 else -1
        while reach < _HALF_EQUATOR:
            reach, level = reach * 2, level + 1
        return max(1, min(level, _FINEST))


@dataclass(slots=True, frozen=True)
class BoxOrCircle(Shape):
    """For a circle, `half_width` and `half_height` are both the radius. They are measured in `unit`."""

    half_width: float
    half_height: float
    unit: float
    is_box: bool

    def distance_within(self, centre: Point, point: Point) -> float | None:
        if not self.is_box:
            metres = centre.metres_to(point)
            return metres if metres <= self.half_width * self.unit else None
        abreast = Point(centre.longitude, point.latitude)
        if abreast.metres_to(centre) > self.half_height * self.unit:
            return None
        return None if point.metres_to(abreast) > self.half_width * self.unit else centre.metres_to(point)

    def _reach(self, centre: Point) -> float:
        width, height = self.half_width, self.half_height
        return (math.sqrt(width * width + height * height) if self.is_box else width) * self.unit

    def _bounds(self, centre: Point) -> tuple[Point, Point]:
        up = self.unit * self.half_height / _EARTH_RADIUS / _DEGREE
        poleward = centre.latitude - up if centre.latitude < 0 else centre.latitude + up
        across = self.unit * self.half_width / _EARTH_RADIUS / math.cos(poleward * _DEGREE) / _DEGREE
        return (
            Point(centre.longitude - across, centre.latitude - up),
            Point(centre.longitude + across, centre.latitude + up),
        )


@dataclass(slots=True, frozen=True)
class Polygon(Shape):
    """The edges are straight on a flat map of longitude and latitude."""

    vertices: Sequence[Point]
    unit: float = 1.0

    def centre(self) -> Point:
        """Returns the direction of the sum of the vertices, taken as vectors from the Earth's centre."""
        x = y = z = 0.0
        for vertex in self.vertices:  # sum() would round more carefully than Valkey does.
            longitude, latitude = vertex.longitude * _DEGREE, vertex.latitude * _DEGREE
            x += math.cos(latitude) * math.cos(longitude)
            y += math.cos(latitude) * math.sin(longitude)
            z += math.sin(latitude)
        return Point(math.atan2(y, x) / _DEGREE, math.atan2(z, math.sqrt(x * x + y * y)) / _DEGREE)

    def distance_within(self, centre: Point, point: Point) -> float | None:
        """A point is inside if an odd number of edges cross its parallel to the east of it."""
        x, y = point
        crossings = sum(
            (y1 > y) != (y0 > y) and x < (x0 - x1) * (y - y1) / (y0 - y1) + x1
            for (x0, y0), (x1, y1) in pairwise([self.vertices[-1], *self.vertices])
        )
        return centre.metres_to(point) if crossings % 2 else None

    def _reach(self, centre: Point) -> float:
        longitudes, latitudes = zip(*self._bounds(centre), strict=True)
        return max(centre.metres_to(Point(*corner)) for corner in product(longitudes, latitudes))

    def _bounds(self, centre: Point) -> tuple[Point, Point]:
        longitudes, latitudes = zip(*self.vertices, strict=True)
        return Point(min(longitudes), min(latitudes)), Point(max(longitudes), max(latitudes))
