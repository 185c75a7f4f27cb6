"""Chooses where to stop each shard's archive, so that together they give the cluster as it was at a moment.

Each archive alone gives its shard at that moment or a little earlier. A key that was migrating then could
have left one shard and not yet have reached the other. So its old shard stops before the key's deletion.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from rdbkit.aof.archive.batches import Batch, batches_before
from rdbkit.aof.archive.claims import Claim, claims_in
from rdbkit.aof.archive.reading import Archive
from rdbkit.aof.log import Place
from rdbkit.errors import OutOfRange
from rdbkit.protocol._slots import SLOTS
from rdbtool.cluster.topology import marks_in, slots_in, slots_text
from rdbtool.common.units import SECOND, iso_text, moment_text
from rdbtool.logs.stretch import Stretch
from rdbtool.logs.times import LONGEST_LAG_MS, place_after

_ARRIVALS, _DEPARTURES = (b"RESTORE-ASKING", b"RESTORE"), (b"DEL", b"UNLINK")
_LATER_PARTS = 8  # The server's next confirmation is looked for in this many files.
_STEPS_MS = (1, 30, 150, 500, 1100, 3000)
_MOST_ENDS = 200
_NEAREST_EDGES = 20


class _Move(NamedTuple):
    """A key arrived or left at `place`, after `after_ms` and by `time_ms`. A new base has no key."""

    place: Place
    key: bytes | None
    after_ms: int
    time_ms: int


@dataclass
class ShardAt:
    """`slots` are those whose keys in this shard count. In `importing`, another shard's keys come first."""

    archive: Archive
    stop: Place
    claims: list[Claim]  # These are all that can have been true around the moment.
    arrivals: list[_Move]
    departures: list[_Move]
    slots: frozenset[int] = field(default_factory=frozenset)
    importing: frozenset[int] = field(default_factory=frozenset)

    @property
    def stretch(self) -> Stretch:
        window = self.archive.window(self.stop.part, self.stop.part)
        return Stretch(window, Place(len(window.parts) - 1, self.stop.offset))


def shards_at(archives: Mapping[str, Archive], moment_ms: int, name: str) -> list[ShardAt]:
    """A shard's archive need not reach the moment, if the other shards had all slots then."""
    shards, reasons = [], []
    for folder, archive in archives.items():
        try:
            shards.append(_shard_at(archive, moment_ms))
        except OutOfRange as error:
            distance = min((abs(moment_ms - edge) for span in archive.spans for edge in span), default=0)
            reasons.append((distance, f"In {folder}, {error.cause}."))
    moment = moment_text(moment_ms)
    if lacking := _unaccounted(shards):
        hint = " ".join(text for _, text in sorted(reasons)[:3]) or "A shard's folder may be missing."
        raise OutOfRange(
            f"no shard's archive has slots {slots_text(lacking)} at {moment}", path=name, hint=hint
        )
    for old, new in (pair for each in shards for pair in pairwise(each.claims)):
        if new.is_abrupt and _owned(old) != _owned(new):
            hint = f"They had moved by {iso_text(new.time_ms)}. Choose a moment a little earlier or later."
            raise OutOfRange(f"whole slots were changing hands at {moment}", path=name, hint=hint)
    if not _step_back(shards, moment_ms):
        hint = "Choose a moment a little earlier or later."
        raise OutOfRange(
            f"it is not known where the keys were that migrated at {moment}", path=name, hint=hint
        )
    _share_out(shards)
    return [each for each in shards if each.slots or each.importing]


def shards_as_of(archives: Mapping[str, Archive], moment_ms: int, name: str) -> list[ShardAt]:
    """Works like `shards_at`, but a refusal names moments that suit every shard, and not only one."""
    try:
        return shards_at(archives, moment_ms, name)
    except OutOfRange as error:
        spans = [span for each in archives.values() for span in each.spans]
        ends = sorted({last for _, last in spans if last <= moment_ms}, reverse=True)[:_NEAREST_EDGES]
        starts = sorted({first for first, _ in spans if first > moment_ms})[:_NEAREST_EDGES]
        nearest = filter(
            None, (_first_near(ends, -1, archives, name), _first_near(starts, 1, archives, name))
        )
        if moments := " and ".join(iso_text(each) for each, _ in nearest):
            error.hint = f"{error.hint} All shards together reach {moments}."
        raise


def _first_near(
    edges: Sequence[int], direction: int, archives: Mapping[str, Archive], name: str
) -> tuple[int, list[ShardAt]] | None:
    """Tries moments a little after each edge of a span, or a little before if `direction` is -1."""
    moments = {edge + direction * step for edge in edges for step in _STEPS_MS}
    for moment_ms in sorted(moments, reverse=direction < 0):
        with suppress(OutOfRange):
            return moment_ms, shards_at(archives, moment_ms, name)
    return None


def latest_shards(archives: Mapping[str, Archive], name: str) -> tuple[int, list[ShardAt]]:
    """Finds the last moment that all shards reach, or one shortly before it."""
    ends = sorted({last for each in archives.values() for _, last in each.spans}, reverse=True)[:_MOST_ENDS]
    if found := _first_near(ends, -1, archives, name):
        return found
    moment_ms = min((each.spans[-1][1] for each in archives.values() if each.spans), default=1) - 1
    return moment_ms, shards_at(archives, moment_ms, name)


def _shard_at(archive: Archive, moment_ms: int) -> ShardAt:
    at, earliest_ms = archive.part_at(moment_ms), moment_ms - LONGEST_LAG_MS
    first = archive.part_at(earliest_ms - 1)
    place_after(archive.excerpt(first, at), moment_ms)  # This refuses gaps, and a lag that is too long.
    later = [*_batches_until_confirmed(archive, first, at, moment_ms)]
    stop = next(Place(index, batch.start) for index, batch in later if batch.time_ms > moment_ms)
    arrivals, departures = list[_Move](), list[_Move]()
    for index, batch in later:
        scanner = archive.parts[index].scanner(range(batch.start, batch.commands_end))
        for name, *words in scanner:
            if name.upper() in (*_ARRIVALS, *_DEPARTURES):
                moves, keys = (arrivals, words[:1]) if name.upper() in _ARRIVALS else (departures, words)
                place, after_ms = Place(index, scanner.unit), batch.after_ms or 0
                moves += (_Move(place, key, after_ms, batch.time_ms) for key in keys)
    for index in range(first - 1, at):
        if (part := archive.parts[index]).replaces_all and part.segment.starts_anew:
            departures.append(_Move(Place(index, 0), None, 0, part.segment.first_ms))
    arrivals = [each for each in arrivals if each.after_ms <= moment_ms]
    return ShardAt(archive, stop, _claims_around(archive, first, later[-1], moment_ms), arrivals, departures)


def _batches_until_confirmed(
    archive: Archive, first: int, at: int, moment_ms: int
) -> Iterator[tuple[int, Batch]]:
    """Begins shortly before the moment, and ends with the first batch that surely ran after it."""
    for index in range(first, min(at + _LATER_PARTS, len(archive.parts))):
        if (part := archive.parts[index]).replaces_all:
            if index > at and part.segment.starts_anew:
                break
            continue
        batches = []
        for batch in batches_before(part.source, part.survey.end):
            if batch.time_ms < moment_ms - LONGEST_LAG_MS:
                break
            batches.append(batch)
        for batch in reversed(batches):
            yield index, batch
            if (batch.after_ms or 0) > moment_ms:
                return
        if part.survey.damage:
            raise part.survey.damage
    raise OutOfRange(f"the server did not confirm its writes up to {moment_text(moment_ms)}")


def _claims_around(archive: Archive, first: int, last: tuple[int, Batch], moment_ms: int) -> list[Claim]:
    found = set[Claim]()
    for index in range(last[0], -1, -1):
        if not (part := archive.parts[index]).replaces_all:
            end = last[1].end if index == last[0] else part.survey.end
            found.update(claims_in(part.source, part.segment.first_ms, end))
        if index <= first and (
            any(each.time_ms <= moment_ms for each in found) or index < first - _LATER_PARTS
        ):
            break
    claims = sorted(each for each in found if each.since_ms <= moment_ms)
    if not claims or claims[0].time_ms > moment_ms:
        raise OutOfRange(f"it is not known which slots the shard had at {moment_text(moment_ms)}")
    settled = sum(each.time_ms <= moment_ms - LONGEST_LAG_MS for each in claims)
    return claims[max(settled - 1, 0) :]


def _owned(claim: Claim) -> frozenset[int]:
    return slots_in(claim.slots.split())


def _marks(shard: ShardAt, way: str) -> set[tuple[int, str]]:
    return {(slot, node) for each in shard.claims for slot, mark, node in marks_in(each.slots) if mark == way}


def _touched(shard: ShardAt) -> frozenset[int]:
    return frozenset(slot for slot, _ in _marks(shard, "<")).union(*map(_owned, shard.claims))


def _unaccounted(shards: Sequence[ShardAt]) -> set[int]:
    """A slot needs its owner before and after the moment, and the shard to which it was migrating."""
    lacking = set(range(SLOTS)).difference(*(_owned(each.claims[0]) for each in shards))
    # The old owner can be seen to give a slot up just before the new one is seen to have it.
    later = (_owned(each.claims[-1]).union(slot for slot, _ in _marks(each, "<")) for each in shards)
    lacking |= set(range(SLOTS)).difference(*later)
    nodes = {claim.node for each in shards for claim in each.claims}
    for shard in shards:
        if unseen := {slot for slot, target in _marks(shard, ">") if target not in nodes}:
            lacking |= unseen.difference(*(_touched(each) for each in shards if each is not shard))
    return lacking


def _step_back(shards: Sequence[ShardAt], moment_ms: int) -> bool:
    """Leaves out each deletion whose key arrives in another shard only later. False means that it cannot."""
    has_changed = True
    while has_changed:
        has_changed = False
        for shard in shards:
            others = (each for each in shards if each is not shard)
            awaited = sorted(
                (move for each in others for move in each.arrivals if move.place >= each.stop),
                key=lambda move: -move.after_ms,
            )
            after = {move.key: move.after_ms for move in awaited}
            after[None] = min(after.values(), default=moment_ms + SECOND)
            for place, key, _, time_ms in shard.departures:
                if place < shard.stop and after.get(key, time_ms + 1) <= time_ms:
                    if key is None or after[key] < moment_ms - LONGEST_LAG_MS:
                        return False
                    shard.stop, has_changed = place, True
    return True


def _share_out(shards: Sequence[ShardAt]) -> None:
    """Of two masters that claim a slot, the one with the higher epoch has it, as in the cluster itself."""
    taken, departing = set[int](), {mark for each in shards for mark in _marks(each, ">")}
    for shard in sorted(shards, key=lambda each: -each.claims[0].epoch):
        owned, nodes = _owned(shard.claims[0]), {each.node for each in shard.claims}
        moving = {slot for slot, _ in _marks(shard, ">")} | {
            slot for slot, node in departing if node in nodes
        }
        shard.slots = owned - taken
        shard.importing = ((_touched(shard) - owned) | moving) - shard.slots
        taken |= owned
