"""Represents a whole AOF. Its files are held open together, so a concurrent rewrite changes nothing."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from rdbkit.aof._scan import Scanner, Verb
from rdbkit.aof._seek import seek_offset
from rdbkit.aof.flaws import Flaw, LogDamage
from rdbkit.aof.locate import PART_NAME, has_preamble, refuse_other_files
from rdbkit.aof.manifest import Manifest
from rdbkit.aof.reader import Survey, cursor_at, end_by_checksum, survey, valid_commands
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.io.inputs import Input, OnProgress, copied, unwrapped
from rdbkit.rdb.dialects import TooNew
from rdbkit.rdb.grammar._visitor import Visitor
from rdbkit.rdb.read.facts import Facts
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import TARGETS, Target
from rdbkit.text import printable

_NEXT_SECOND_MS = 2000
_FEW_COMMANDS = 1000


class Place(NamedTuple):
    part: int
    offset: int


class Gap(NamedTuple):
    """No time inside a gap can be recovered. Its commands are either `lost`, or present but `untimed`."""

    first_ms: int
    last_ms: int
    kind: Literal["untimed", "lost"]
    cause: str


class Lag(NamedTuple):
    """The commands from `place` on ran by `time_ms`, and after `after_ms` if that is recorded."""

    place: Place
    after_ms: int | None
    time_ms: int


class LogFile:
    """Holds one file of an AOF. Bytes that a server appends after the file was opened are not read."""

    replaces_all = False  # If True, the file's snapshot replaces all earlier data.
    gap_cause: str | None = None  # This says why commands may be missing just before the file.
    is_snapshot_unread = False  # If True, the snapshot is too new, and only its checksum was checked.
    is_snapshot_verified = False  # If True, even the keys and values of the snapshot have been checked.

    def __init__(self, source: Input, name: str, vocabulary: Vocabulary) -> None:
        self._source, self.name, self.vocabulary = source, name, vocabulary
        self.size = source.size or 0
        self.has_preamble = has_preamble(source.head)
        self._facts: Facts | None = None

    @property
    def source(self) -> Input:
        return self._source

    @property
    def shown_name(self) -> str:
        return self.source.name

    @property
    def created_at_ms(self) -> int | None:
        return self.facts.created_at_ms if self.facts else None

    @property
    def is_snapshot(self) -> bool:
        """This is True if a rewrite produced the file's commands, and False if clients sent them."""
        return self.name.endswith(".base.aof")

    def preamble(self) -> Reader:
        """Returns a reader of the RDB preamble. Its facts are kept, which saves a second pass."""
        reader = Reader(self.source.reopened(), is_preamble=True)
        if self._facts is None or not self._facts.size:
            self._facts = reader.facts
        return reader

    @property
    def facts(self) -> Facts | None:
        if self.has_preamble and (self._facts is None or not self._facts.size):
            self._read_snapshot()
        return self._facts

    def adopt(self, facts: Facts | None, surveyed: Survey) -> None:
        """Takes the results of a pass that has been made already. A snapshot must have passed every check."""
        self._facts, self.survey, self.is_snapshot_verified = facts, surveyed, facts is not None

    def checked_facts(self) -> Facts | None:
        """Returns the facts once the snapshot's framing and checksum are known to be right."""
        return self.facts

    def _read_snapshot(self) -> Facts:
        """A snapshot that is too new to be read is accepted if a right checksum shows where it ends."""
        reader = self.preamble()
        try:
            reader.visit(Visitor())
        except TooNew:
            if not reader.rest_has_right_checksum():
                if (end := end_by_checksum(self.preamble().source)) is None:
                    raise
                reader.facts.size = end
            self._facts, self.is_snapshot_unread = reader.facts, True
        return reader.facts

    def scanner(self, span: range) -> Scanner:
        """Returns a scanner for these records. It knows neither their times nor the database before them."""
        return Scanner(cursor_at(self.source, span.start), span.stop, self.vocabulary)

    @cached_property
    def survey(self) -> Survey:
        return survey(self.source, self.facts.size if self.facts else 0, self.vocabulary)


class Log:
    """Represents a server's own AOF. `manifest_path` is None for a single file.

    The subclass `Archive` overrides the members that are about gaps, lag and windows.
    """

    is_loadable = True  # A server can start from these files as they are.
    on_progress: OnProgress | None = None  # This is for work on the AOF other than reading it.

    def __init__(
        self,
        parts: Sequence[LogFile],
        name: str,
        manifest: Manifest | None = None,
        manifest_path: Path | None = None,
    ) -> None:
        self.parts, self.name, self.manifest, self.manifest_path = parts, name, manifest, manifest_path

    @property
    def base_facts(self) -> Facts | None:
        return self.parts[0].facts if self.parts else None

    @property
    def end(self) -> Place:
        """This place is after every command, and after any damage."""
        return Place(len(self.parts), 0)

    @property
    def goes_on(self) -> bool:
        """This is True for a window that ends before the whole archive does."""
        return False

    @property
    def spans(self) -> list[tuple[int, int]]:
        """Lists the first and last time of each span that can be recovered."""
        created_ms = self.base_facts.created_at_ms if self.base_facts else None
        timed = [part.survey.totals for part in self.parts if part.survey.totals.first_ms >= 0]
        scanners = map(self.commands, range(len(self.parts)))
        first = next((each for each in scanners if seek_offset(each, 0) is not None), None)
        if not timed:
            return [(created_ms, created_ms)] if created_ms and first is None else []
        first_ms = created_ms if created_ms and (first is None or first.time_ms >= 0) else timed[0].first_ms
        return [(first_ms, max(first_ms, *(totals.last_ms for totals in timed)))]

    @property
    def gaps(self) -> list[Gap]:
        return []

    @property
    def lag_ms(self) -> int | None:
        """A recorded time is late by at most this much. It is None if the AOF does not say."""
        return None

    @property
    def is_followed(self) -> bool | None:
        """Says whether `aoftool follow` is writing to these files. It is None for a server's own AOF."""
        return None

    def may_lack_writes_by(self, moment_ms: int) -> bool:
        """Returns whether the time is past the end. A server's own AOF has every write up to now."""
        return False

    def lag_at(self, place: Place, moment_ms: int) -> Lag | None:
        """Returns how precisely it is known that the commands from `place` on ran after the given time.

        The result is None if there is no doubt, as when the server itself has dated the commands.
        """
        return None

    def part_at(self, moment_ms: int | None) -> int:
        """Returns the last part that a replay to that time can need. None means the end of the AOF."""
        return len(self.parts) - 1

    def parts_between(self, since_ms: int | None, until_ms: int | None) -> range:
        """Returns the parts that can hold commands from that period."""
        return range(len(self.parts))

    def window(self, first: int, last: int) -> "Log":
        """Returns an AOF with the parts from `first` to `last`, and earlier parts that a replay needs."""
        return self

    def position(self, place: Place) -> str:
        return f"{printable(self.parts[place.part].name)}:{place.offset}"

    def verbs_before(self, stop: Place, parts: range) -> Iterator[Verb]:
        """Yields each verb that those parts use before that place, once for each part."""
        for index in parts:
            verbs = self.parts[index].survey.totals.verbs.values()
            yield from (verb for verb in verbs if verb.count and Place(index, verb.first_at) < stop)

    def producer_of(self, index: int) -> Target | None:
        """Returns the real server that wrote that part's commands, as far as the AOF shows."""
        part, facts = self.parts[index], self.base_facts
        named = facts.own_target if facts and b"rdbkit-ver" not in facts.aux else None
        if part.survey.totals.seals:
            return None
        if not (PART_NAME.fullmatch(part.name) or part.survey.totals.stamps):  # This is a single file.
            # Earlier releases are replayed as 6.2 is, whose AOF is a superset of theirs.
            return named if named and named.has_multi_part_aof else TARGETS["redis-6.2"]
        if self.manifest and self.manifest.has_offsets:
            return TARGETS["redis-8.6"]
        return named if named and named.has_multi_part_aof else None

    def misplaced_multi_or_exec(self, index: int, totals: Scanner | None = None) -> tuple[int, Verb] | None:
        """Returns the first misplaced MULTI or EXEC of the part, or of what `totals` has read of it.

        A lone EXEC from Redis 6.2 is allowed, since that release writes one for some empty transactions.
        """
        totals = self.parts[index].survey.totals if totals is None else totals
        is_old = totals.lone_exec is not None and self.producer_of(index) is TARGETS["redis-6.2"]
        found = (totals.nested_multi, None if is_old else totals.lone_exec)
        return min(filter(None, found), default=None)

    def damage_in(self, index: int) -> LogDamage | None:
        part = self.parts[index]
        damage = part.survey.damage
        if damage is None or not damage.flaw.is_left_by_a_crash:
            return damage
        if later := next((each for each in self.parts[index + 1 :] if each.size), None):
            cause = f"the file ends in {damage.flaw.words}, yet the AOF goes on in {later.name}"
            return LogDamage(Flaw.EARLY_TAIL, cause, path=part.source.name, offset=part.survey.end)
        # A server that is in the middle of a write has not torn anything.
        return None if damage.kind == "torn_tail" and part.source.size_now() > part.size else damage

    def first_damage(self) -> tuple[Place, LogDamage] | None:
        """Returns the place up to which the AOF is valid, and the damage that begins there."""
        for index, part in enumerate(self.parts):
            if damage := self.damage_in(index):
                return Place(index, part.survey.end), damage
        return None

    def snapshot(self, index: int) -> Reader | None:
        """Returns a reader of the RDB that the part begins with, if it has one."""
        return self.parts[index].preamble() if self.parts[index].has_preamble else None

    def commands(self, index: int) -> Scanner:
        """Returns a scanner for the valid commands of that part, with their times."""
        part = self.parts[index]
        return valid_commands(
            part.source, part.survey, part.vocabulary, stamp_ms=self._opening_stamp_ms(index)
        )

    def _opening_stamp_ms(self, index: int) -> int:
        """A server writes a timestamp only when the second changes, so a file inherits the last one."""
        for part in reversed(self.parts[:index]):
            if part.survey.totals.stamps or part.survey.totals.seals:
                return part.survey.totals.stamp_ms
        return self.assumed_opening_ms

    @cached_property
    def assumed_opening_ms(self) -> int:
        """This is the time of the commands between a rewrite and the first timestamp, or -1.

        They ran in the rewrite's own second, unless timestamps were turned on later. That is ruled out if the
        next second has a timestamp, and is unlikely if there are few such commands.
        """
        base = self.manifest.base if self.manifest else None
        created_ms = self.base_facts.created_at_ms if self.base_facts else None
        unstamped = 0
        for totals in (part.survey.totals for part in self.parts) if created_ms else ():
            unstamped += totals.unstamped
            if totals.seals:
                break
            if totals.stamps and created_ms:
                follows_rewrite = base is not None and base.sequence > 1 and unstamped <= _FEW_COMMANDS
                if follows_rewrite or totals.first_ms - created_ms < _NEXT_SECOND_MS:
                    return min(created_ms // 1000 * 1000, totals.first_ms)
                break
        return -1


@contextmanager
def single_file(source: Input, vocabulary: Vocabulary) -> Iterator[Log]:
    """A pipe or a compressed file is first copied to a temporary file."""
    refuse_other_files(source.head, source.name, source.tail())
    with ExitStack() as stack:
        plain = source if source.size is not None else stack.enter_context(copied(source))
        name = "-" if source.name == "standard input" else Path(source.name).name
        yield Log([LogFile(plain, name, vocabulary)], source.name)


@contextmanager
def open_parts(
    paths: Sequence[Path], vocabulary: Vocabulary, on_progress: OnProgress | None = None
) -> Iterator[list[LogFile]]:
    parts: list[LogFile] = []

    def progress_of(index: int) -> OnProgress | None:
        if on_progress is None:
            return None
        before = sum(part.size for part in parts[:index])
        return lambda done, _: on_progress(before + done, sum(part.size for part in parts) or None)

    with ExitStack() as stack:
        files = [stack.enter_context(path.open("rb")) for path in paths]
        for index, (path, file) in enumerate(zip(paths, files, strict=True)):
            source = stack.enter_context(unwrapped(Input(file, str(path), progress_of(index))))
            if source.compression:  # Valkey compresses a base as it does a dump.
                source = stack.enter_context(copied(source))
            parts.append(LogFile(source, path.name, vocabulary))
        yield parts
