"""Keeps the copy of an archive. Files go first, then the index that lists them, and deletions come last.

The copy has its own index, since it can hold history that the archive has never had: that of a lost host.
"""

import threading
import time
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import lz4.frame

from aoftool.follow.archive_files import ArchiveFiles, is_draft, require_empty, require_same_secrecy
from aoftool.follow.maintenance import Schedule
from rdbkit.aof.archive.index import Index, Segment, read_index
from rdbkit.aof.archive.layout import Chunk, Extent
from rdbkit.aof.locate import INDEX_NAME
from rdbkit.damage.parity.coding import has_library, parity_of
from rdbkit.damage.parity.layout import ENDING as PARITY_ENDING
from rdbkit.errors import Denied, Refused, Unreachable
from rdbkit.io.durable import sync_file
from rdbkit.io.stores import Store
from rdbtool.common.notices import notify
from rdbtool.common.units import HOUR, moment_text, now_ms

_LONGEST_GRACE_MS = HOUR
_INDEX_SECONDS = 3  # While the copy catches up, its index follows this often.
_ANOTHER_ARCHIVE = "the copy goes on from another archive, or its follower was away for too long"


class Abandoned(Exception):
    """The lock on the copy is about to be given up."""


class LacksBase(Unreachable):
    """The copy has another history, which only a new base can follow."""


class Copy:
    """The caller holds the copy's lock. One thread calls `catch_up`, and another may call `do_chores`."""

    def __init__(self, archive: ArchiveFiles, store: Store, schedule: Schedule) -> None:
        self._archive, self._store, self._schedule = archive, store, schedule
        self._layout = replace(archive.layout, store=store, is_copy=True)
        self.is_abandoned = threading.Event()
        self._index = index = self._opened()
        self._segments, self._retired = [*index.segments], dict(index.retired)
        self._sent_bases: dict[int, Segment] = {}  # The chores fill these two. The key is `first_ms`.
        self._deleted = set[str]()
        self._lost_bases = set[int]()
        self._may_delete, self._has_sent, self._indexed_at = True, False, time.monotonic()
        self._tail: Extent | None = None  # The last segment's chunks reach this far.
        if self._segments and self._segments[-1].last_ms is None:
            self._tail = max((each.extent for each in self._layout.chunks(self._segments[-1])), default=None)
        self.reached_ms = self._last_ms()

    def catch_up(self) -> bool:
        """Returns whether the copy now has all that the archive had, or has yet to be given a base."""
        if self._store.size(INDEX_NAME) is None:
            raise Unreachable("the copy has disappeared", path=self._store.locate())
        own, is_whole = self._archive.segments, True
        for source, segment in self._lacking(own) if own else ():
            if not (is_whole := self._send(source, segment)):
                break
            if time.monotonic() - self._indexed_at > _INDEX_SECONDS:
                self._publish()
        self._take_results()
        self._prune(own)
        self._publish()
        return is_whole

    def do_chores(self) -> None:
        """These can take long, and the newest commands need not wait for them."""
        index, own = self._index, self._archive.segments
        for source in own:
            if (
                source.base is None
                or source.first_ms in self._sent_bases
                or source.number in self._lost_bases
            ):
                continue
            at = _place_of(source, index.segments)
            if at is None or index.segments[at].base:
                continue
            if self._send_base(source, index.segments[at]):
                self._sent_bases[source.first_ms] = source
            elif self._is_lost(source):  # If the copy listed it, no replay would start from the earlier base.
                self._lost_bases.add(source.number)
        for name, due_ms in index.retired.items():
            if due_ms <= now_ms() and name not in self._deleted:
                self._delete(name)
                self._deleted.add(name)

    def _opened(self) -> Index:
        store, recipients = self._store, [*self._archive.packing.recipients]
        if store.size(INDEX_NAME) is None:
            require_empty(store)
            with store.publish(INDEX_NAME) as file:
                file.write(Index([], recipients, is_copy=True).as_json())
        if not (index := read_index(store)).is_copy:
            raise Refused("this is an archive, and not a copy", path=store.locate(), hint="Name a new place.")
        require_same_secrecy(store, bool(index.recipients), bool(recipients))
        if store.is_local:
            store.delete(*filter(is_draft, store.list()))
        store.drop_uploads("0")
        return index

    def _last_ms(self) -> int | None:
        if not self._segments:
            return None
        return (last := self._segments[-1]).last_ms or (self._tail.last_ms if self._tail else last.first_ms)

    def _lacking(self, own: Sequence[Segment]) -> list[tuple[Segment, Segment]]:
        """Pairs the archive's segments with what they are to be in the copy, from the copy's last one on."""
        if (last_ms := self._last_ms()) is None:
            return [(each, each) for each in own]
        last, at = self._segments[-1], _place_of(self._segments[-1], own)
        if at is not None and (own[at].last_ms or last_ms) >= last_ms:
            return _renumbered(own[at:], last.number)
        dated = (at for at, each in enumerate(own) if each.base and (each.starts_anew or not each.is_late))
        later = (at for at in dated if own[at].first_ms > last_ms)
        if (at := next(later, None)) is None:
            cause = f"the copy reaches {moment_text(last_ms)}, and the archive has no later base yet"
            raise (LacksBase if now_ms() > last_ms else Unreachable)(cause, path=self._store.locate())
        notify(
            f"The copy in {self._store.locate()} has history up to {moment_text(last_ms)} that this archive "
            "lacks. It goes on after a gap, and any pruning will cover that history too."
        )
        if last.last_ms is None:
            size, _, writes, _, lag_ms = self._tail or Extent(0, 0, 0, 0, 0)
            self._segments[-1] = replace(last, last_ms=last_ms, size=size, writes=writes, lag_ms=lag_ms)
        (source, first), *rest = _renumbered(own[at:], last.number + 1)
        assert first.base is not None
        base = replace(first.base, source=first.base.source or "an archive", cause=_ANOTHER_ARCHIVE)
        return [(source, replace(first, base=base)), *rest]

    def _send(self, source: Segment, segment: Segment) -> bool:
        """Returns False if the segment has been closed or pruned since its description was read."""
        known = self._segments[-1] if self._segments and self._segments[-1].number == segment.number else None
        if known is not None:
            segment = replace(segment, base=known.base)
        elif segment.starts_anew or not self._segments:
            if not (self._send_base(source, segment) or self._is_lost(source)):
                return False
        else:
            segment = replace(segment, base=None)
        if segment.last_ms is None:
            if (tail := self._send_chunk(source, segment, self._tail if known else None)) is None:
                return False
            self._tail = tail
        elif known is None or (known.last_ms, known.size) != (segment.last_ms, segment.size):
            if not self._send_closed(source, segment):
                return False
            if known is not None or not self._has_sent:  # A crash can have left a chunk that no index lists.
                self._retired[self._layout.tail(segment)] = 0
        self._segments[len(self._segments) - (known is not None) :] = [segment]
        self._has_sent |= known is None
        return True

    def _send_base(self, source: Segment, segment: Segment) -> bool:
        name = self._layout.base(segment)
        with (
            suppress(FileNotFoundError),
            self._archive.store.access(self._archive.layout.base(source)) as file,
        ):
            self._upload(name, file.whole())
            if has_library():
                self._upload(name + PARITY_ENDING, parity_of(file))
            return True
        return False

    def _send_closed(self, source: Segment, segment: Segment) -> bool:
        own, layout = self._archive.layout, self._layout
        for name, new_name in (
            (own.closed, layout.closed),
            (own.growing, layout.growing),
            (own.closed, layout.closed),
        ):
            with suppress(FileNotFoundError), own.store.access(name(source)) as file:
                if name(source) == source.name:  # It has yet to be compressed.
                    self._upload(
                        layout.closed(segment), map(_compressed, file.whole() if file.size else [b""])
                    )
                else:
                    self._upload(new_name(segment), file.whole())
                return True
        return self._is_lost(source)

    def _is_lost(self, source: Segment) -> bool:
        """A file that is lost for good must not keep all later ones out of the copy."""
        if is_lost := source.number >= self._archive.segments[0].number:
            notify(
                f"A file of {self._archive.store.locate(source.name)} is missing, so the copy lacks it too."
            )
            self._archive.needs_new_base = True
        return is_lost

    def _send_chunk(self, source: Segment, segment: Segment, sent: Extent | None) -> Extent | None:
        empty = Extent(0, 0, 0, segment.first_ms, 0)
        number, extent = self._archive.written or (0, empty)
        if number > source.number:
            return None
        if (extent := extent if number == source.number else empty) == sent:
            return sent
        start = sent or empty
        try:
            with self._archive.store.read(self._archive.layout.growing(source)) as file:
                sync_file(
                    file.fileno()
                )  # Even after a power cut, the archive must have all that its copy has.
                file.seek(start.stored)
                data = file.read(extent.stored - start.stored)
        except FileNotFoundError:
            return None
        name = f"{self._layout.tail(segment)}/{Chunk(start.size, extent).name}"
        self._upload(name, [data if self._layout.is_encrypted else _compressed(data)])
        return extent

    def _upload(self, name: str, chunks: Iterable[bytes]) -> None:
        try:
            with self._store.publish(name, replace=True) as file:
                for chunk in chunks:
                    self._check()
                    file.write(chunk)
        except FileNotFoundError as error:  # It must not pass for a file that the archive lacks.
            raise Unreachable("the copy has disappeared", path=error.filename) from None
        except Denied:  # Some stores take overwriting for deleting. An earlier attempt sent the same content.
            if self._store.size(name) is None:
                raise

    def _take_results(self) -> None:
        for source in [*self._sent_bases.values()]:
            if (at := _place_of(source, self._segments)) is not None and self._segments[at].base is None:
                self._segments[at] = replace(self._segments[at], base=source.base)
            elif at is None or _place_of(source, self._index.segments) is not None:
                del self._sent_bases[source.first_ms]
        self._retired = {name: due for name, due in self._retired.items() if name not in self._deleted}
        self._deleted.intersection_update(self._index.retired)

    def _prune(self, own: Sequence[Segment]) -> None:
        """The copy drops nothing that the archive still has, since the archive checks the base that stays."""
        reach = bisect_left(self._segments, own[0].first_ms + 1, key=_first_ms) if own else 0
        if (first := self._schedule.first_needed(self._segments[:reach], now_ms())) is None:
            return
        layout, count = self._layout, first.number - self._segments[0].number
        due_ms = now_ms() + min(self._schedule.retain_ms or 0, _LONGEST_GRACE_MS)
        for each in self._segments[:count]:
            names = [layout.closed(each), layout.tail(each), *([layout.growing(each)] * layout.is_encrypted)]
            names += [layout.base(each), layout.base(each) + PARITY_ENDING] if each.base else []
            self._retired |= dict.fromkeys(names, due_ms)
        del self._segments[:count]

    def _publish(self) -> None:
        old, recipients = self._index, [*self._archive.packing.recipients]
        if self._segments != old.segments or self._retired.keys() - old.retired.keys():
            self._retired |= {old.name: 0} if old.generation else {}
            new = Index([*self._segments], recipients, True, dict(self._retired), old.generation + 1)
            with self._store.publish(new.name) as file:
                file.write(new.as_json())
            self._index = new
        self.reached_ms, self._indexed_at = self._last_ms(), time.monotonic()

    def _delete(self, name: str) -> None:
        self._check()
        try:
            self._store.delete(*[name] * self._may_delete)
        except Denied:
            self._may_delete = False
            notify(f"The login cannot delete, so {self._store.locate()} keeps what it no longer needs.")

    def _check(self) -> None:
        if self.is_abandoned.is_set():
            raise Abandoned


def _compressed(data: bytes) -> bytes:
    """Frames that are joined are one LZ4 file."""
    return bytes(lz4.frame.compress(data, content_checksum=True))


def _first_ms(segment: Segment) -> int:
    return segment.first_ms


def _place_of(wanted: Segment, segments: Sequence[Segment]) -> int | None:
    """Finds the same segment among others, whatever its number is there."""
    for at in range(bisect_left(segments, wanted.first_ms, key=_first_ms), len(segments)):
        if (each := segments[at]).first_ms != wanted.first_ms:
            break
        if (each.replication_id, each.offset, each.is_late) == (
            wanted.replication_id,
            wanted.offset,
            wanted.is_late,
        ):
            return at
    return None


def _renumbered(segments: Sequence[Segment], first: int) -> list[tuple[Segment, Segment]]:
    return [(each, replace(each, number=number)) for number, each in enumerate(segments, first)]
