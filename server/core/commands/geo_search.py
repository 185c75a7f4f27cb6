"""Implements GEOSEARCH and the older GEORADIUS commands."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import NamedTuple

from server.core.algorithms.geohash import BoxOrCircle, Point, Polygon, Shape
from server.core.algorithms.partial_sort import sort_part
from server.core.arguments import INT32_MAX, Options, bounded, integer, pairs, real
from server.core.commands.geo import distance_reply, parse_point, parse_unit, point_reply
from server.core.commands.sorted_sets import store
from server.core.registry import command
from server.core.replies import Reply, ReplyError, syntax_error
from server.core.session import Session
from server.core.types.sorted_set import SortedSet

_DETAILS = (b"withdist", b"withhash", b"withcoord")
_DIRECTIONS = {b"asc": 1, b"desc": -1}
_CENTRES, _SHAPES = {b"frommember", b"fromlonlat"}, {b"byradius", b"bybox"}
_POLYGON = b"bypolygon"  # A polygon gives both the shape and the centre.
_INCOMPATIBLE = [_CENTRES, _SHAPES, *({_POLYGON, word} for word in _CENTRES | _SHAPES)]
_MEMBERS_PER_LOGGED_ADD = 500


class _Match(NamedTuple):
    member: bytes
    score: float
    point: Point
    metres: float


def _circle(size: bytes, unit: bytes) -> Shape:
    if (radius := real(size, "need numeric radius")) < 0:
        raise ReplyError("radius cannot be negative")
    return BoxOrCircle(radius, radius, parse_unit(unit), is_box=False)


def _box(across: bytes, up: bytes, unit: bytes) -> Shape:
    width, height = real(across, "need numeric width"), real(up, "need numeric height")
    if width < 0 or height < 0:
        raise ReplyError("height or width cannot be negative")
    return BoxOrCircle(width / 2, height / 2, parse_unit(unit), is_box=True)


def _polygon(options: Options) -> Polygon:
    if options.left < 2:
        raise syntax_error()
    count = bounded(options.operand(), -INT32_MAX - 1, INT32_MAX, "invalid number of vertices")
    if not 3 <= count <= options.left // 2:
        raise ReplyError("GEOSEARCH BYPOLYGON must have at least 3 vertices")
    return Polygon([parse_point(*vertex) for vertex in pairs(options.operands(2 * count))])


def _first_few(matches: list[_Match], direction: int, count: int) -> list[_Match]:
    """Among places that are equally far away, chooses the same as Redis. A stable sort would not."""
    rank_of = {metres: rank for rank, metres in enumerate(sorted({match.metres for match in matches}))}
    ranked = [(direction * rank_of[match.metres], match.member) for match in matches]
    sort_part(ranked, range(count))
    by_member = {match.member: match for match in matches}
    return [by_member[member] for _, member in ranked[:count]]


def _log_result(c: Session, key: bytes, scores: dict[bytes, float]) -> None:
    c.log_as(b"DEL", key)
    words = [word for member, score in scores.items() for word in (b"%r" % score, member)]
    for at in range(0, len(words), 2 * _MEMBERS_PER_LOGGED_ADD):
        c.log_as(b"ZADD", key, *words[at : at + 2 * _MEMBERS_PER_LOGGED_ADD])


@dataclass(slots=True)
class _Search:
    """Without a `zset` the options are still checked, but there may be no centre and no shape."""

    zset: SortedSet | None
    centre: Point | None = None
    shape: Shape | None = None
    target: bytes | None = None
    stores_distances: bool = False
    direction: int = 0
    count: int = 0
    words: set[bytes] = field(default_factory=set)  # These options were given.

    def centre_on(self, member: bytes) -> None:
        if self.zset is not None:
            if (score := self.zset.get(member)) is None:
                raise ReplyError("could not decode requested zset member")
            self.centre = Point.from_score(score)

    def take_options(self, arguments: Sequence[bytes], extra: set[bytes]) -> None:
        """`extra` has the options that only some of the commands accept."""
        options = Options(arguments)
        for word in options:
            self.words.add(word)
            if word in _DIRECTIONS:
                self.direction = _DIRECTIONS[word]
            elif word == b"count":
                self.count = integer(options.operand())
                if self.count <= 0:
                    raise ReplyError("COUNT must be > 0")
            elif word in extra and not any(self.words >= each for each in _INCOMPATIBLE):
                self._take_extra(word, options, names_target=b"store" in extra)
            elif word != b"any" and word not in _DETAILS:
                raise syntax_error()

    def _take_extra(self, word: bytes, options: Options, names_target: bool) -> None:
        if word == b"frommember":
            self.centre_on(options.operand())
        elif word == b"fromlonlat":
            self.centre = parse_point(*options.operands(2))
        elif word == b"byradius":
            self.shape = _circle(*options.operands(2))
        elif word == b"bybox":
            self.shape = _box(*options.operands(3))
        elif word == _POLYGON:
            self.shape = polygon = _polygon(options)
            self.centre = polygon.centre()
        else:
            self.stores_distances = word == b"storedist"
            self.target = options.operand() if names_target else self.target

    def refuse_details_if_storing(self, culprit: str) -> None:
        if self.target is not None and not self.words.isdisjoint(_DETAILS):
            raise ReplyError(f"{culprit} is not compatible with WITHDIST, WITHHASH and WITHCOORD options")

    def answer(self, c: Session) -> Reply:
        if b"any" in self.words and not self.count:
            raise ReplyError("the ANY argument requires COUNT argument")
        matches = self._chosen()
        if self.target is None:
            return [self._described(match) for match in matches]
        scores = {
            match.member: self._distance(match) if self.stores_distances else match.score for match in matches
        }
        if _POLYGON in self.words and (self.target in c.db.keys or scores):
            # Redis lacks BYPOLYGON, and would ignore the command in an AOF.
            _log_result(c, self.target, scores)
        c.shared.changes += max(len(scores) - 1, 0)
        return store(c, self.target, SortedSet.of(scores))

    def _matches(self) -> Iterator[_Match]:
        zset, centre, shape = self.zset, self.centre, self.shape
        if zset is None or centre is None or shape is None:
            return
        for low, high in shape.score_ranges(centre):
            for score, member in zset.walk(range(zset.count_below(low), zset.count_below(high))):
                point = Point.from_score(score)
                if (metres := shape.distance_within(centre, point)) is not None:
                    yield _Match(member, score, point, metres)

    def _chosen(self) -> list[_Match]:
        takes_any = b"any" in self.words
        matches = list(islice(self._matches(), self.count if takes_any else None))
        if not (direction := self.direction or int(self.count > 0 and not takes_any)):
            return matches
        if 0 < self.count < len(matches):
            return _first_few(matches, direction, self.count)
        return sorted(matches, key=lambda match: direction * match.metres)

    def _distance(self, match: _Match) -> float:
        assert self.shape is not None
        return match.metres / self.shape.unit

    def _described(self, match: _Match) -> Reply:
        details = []
        if b"withdist" in self.words:
            details.append(distance_reply(self._distance(match)))
        if b"withhash" in self.words:
            details.append(int(match.score))
        if b"withcoord" in self.words:
            details.append(point_reply(match.point))
        return [match.member, *details] if details else match.member


def _by_radius(c: Session, search: _Search, arguments: Sequence[bytes], may_store: bool) -> Reply:
    if search.centre is not None:
        search.shape = _circle(*arguments[:2])
    search.take_options(arguments[2:], {b"store", b"storedist"} if may_store else set())
    search.refuse_details_if_storing("STORE option in GEORADIUS")
    return search.answer(c)


def _around_point(c: Session, key: bytes, *arguments: bytes, may_store: bool) -> Reply:
    search = _Search(c.db.read(key, SortedSet), parse_point(*arguments[:2]))
    return _by_radius(c, search, arguments[2:], may_store)


def _around_member(c: Session, key: bytes, member: bytes, *arguments: bytes, may_store: bool) -> Reply:
    search = _Search(c.db.read(key, SortedSet))
    search.centre_on(member)
    return _by_radius(c, search, arguments, may_store)


command("georadius")(partial(_around_point, may_store=True))
command("georadius_ro")(partial(_around_point, may_store=False))
command("georadiusbymember")(partial(_around_member, may_store=True))
command("georadiusbymember_ro")(partial(_around_member, may_store=False))


@command("geosearch")
def geosearch(c: Session, key: bytes, *arguments: bytes, target: bytes | None = None) -> Reply:
    name, storing = ("GEOSEARCH", set()) if target is None else ("GEOSEARCHSTORE", {b"storedist"})
    search = _Search(c.db.read(key, SortedSet), target=target)
    search.take_options(arguments, {*_CENTRES, *_SHAPES, _POLYGON, *storing})
    search.refuse_details_if_storing(name)
    if not search.words & {*_CENTRES, _POLYGON}:
        raise ReplyError(f"exactly one of FROMMEMBER or FROMLONLAT can be specified for {name}")
    if not search.words & {*_SHAPES, _POLYGON}:
        raise ReplyError(f"exactly one of BYRADIUS and BYBOX can be specified for {name}")
    return search.answer(c)


@command("geosearchstore")
def geosearchstore(c: Session, target: bytes, key: bytes, *arguments: bytes) -> Reply:
    return geosearch(c, key, *arguments, target=target)
