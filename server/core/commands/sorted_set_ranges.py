"""Reads, counts, stores and removes a range of a sorted set."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from server.core.arguments import Options, integer
from server.core.commands.sorted_set_bounds import Bounds, ByName, ByRank, ByScore
from server.core.commands.sorted_sets import listing, store
from server.core.registry import command
from server.core.replies import Reply, ReplyError, syntax_error
from server.core.session import Session
from server.core.types.sorted_set import Entry, SortedSet

_KINDS: dict[bytes, type[Bounds]] = {b"byscore": ByScore, b"bylex": ByName}
_UNLIMITED = -1


@dataclass(slots=True)
class _Query:
    """A field is None if the command's name does not decide it. An option may then set it."""

    kind: type[Bounds] | None = None
    reverse: bool | None = None
    with_scores: bool = False
    skip: int = 0
    limit: int = _UNLIMITED

    def take_options(self, arguments: Sequence[bytes], stores: bool = False) -> None:
        options = Options(arguments)
        for word in options:
            if word == b"withscores" and not stores:
                self.with_scores = True
            elif word == b"limit":
                self.skip, self.limit = map(integer, options.operands(2))
            elif word == b"rev" and self.reverse is None:
                self.reverse = True
            elif word in _KINDS and self.kind is None:
                self.kind = _KINDS[word]
            else:
                raise syntax_error()
        if self.limit != _UNLIMITED and self.is_by_rank:
            raise ReplyError(
                "syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX"
            )
        if self.with_scores and self.kind is ByName:
            raise ReplyError("syntax error, WITHSCORES not supported in combination with BYLEX")

    @property
    def is_by_rank(self) -> bool:
        return self.kind in (None, ByRank)

    def run(self, c: Session, key: bytes, start: bytes, stop: bytes) -> list[Entry]:
        ends = (stop, start) if self.reverse and not self.is_by_rank else (start, stop)
        bounds = (self.kind or ByRank)(*ends)
        if (zset := c.db.read(key, SortedSet)) is None or (self.skip < 0 and not self.is_by_rank):
            return []
        ranks = bounds.ranks(zset, bool(self.reverse), self.skip)
        return zset.entries(ranks if self.limit < 0 else ranks[: self.limit])


def _read(
    kind: type[Bounds] | None,
    reverse: bool | None,
    c: Session,
    key: bytes,
    start: bytes,
    stop: bytes,
    *arguments: bytes,
) -> Reply:
    query = _Query(kind, reverse)
    query.take_options(arguments)
    return listing(query.run(c, key, start, stop), query.with_scores)


@command("zrangestore")
def zrangestore(c: Session, target: bytes, key: bytes, start: bytes, stop: bytes, *arguments: bytes) -> Reply:
    query = _Query()
    query.take_options(arguments, stores=True)
    entries, result = query.run(c, key, start, stop), SortedSet()
    # The members are added one by one, as in Redis, because that decides which scores of -0 keep their sign.
    result.expect(len(entries) if query.is_by_rank else 0)
    for score, member in entries:
        result.set(member, score)
    return store(c, target, result)


def _count(kind: type[Bounds], c: Session, key: bytes, low: bytes, high: bytes) -> Reply:
    bounds = kind(low, high)
    zset = c.db.read(key, SortedSet)
    return 0 if zset is None else len(bounds.ranks(zset))


def _remove(kind: type[Bounds], c: Session, key: bytes, low: bytes, high: bytes) -> Reply:
    bounds = kind(low, high)
    if (zset := c.db.fetch(key, SortedSet)) is None:
        return 0
    if removed := zset.remove_ranks(bounds.ranks(zset)):
        c.db.changed(key, zset, len(removed))
    return len(removed)


command("zrange")(partial(_read, None, None))
command("zrevrange")(partial(_read, ByRank, True))
command("zrangebyscore")(partial(_read, ByScore, False))
command("zrevrangebyscore")(partial(_read, ByScore, True))
command("zrangebylex")(partial(_read, ByName, False))
command("zrevrangebylex")(partial(_read, ByName, True))
command("zcount")(partial(_count, ByScore))
command("zlexcount")(partial(_count, ByName))
command("zremrangebyrank")(partial(_remove, ByRank))
command("zremrangebyscore")(partial(_remove, ByScore))
command("zremrangebylex")(partial(_remove, ByName))
