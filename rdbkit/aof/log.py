"""A whole log: its files, held open together so that a rewrite meanwhile changes nothing."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from rdbkit.aof._scan import Scanner, Verb
from rdbkit.aof.flaws import Flaw, LogDamage
from rdbkit.aof.locate import (
    PART_NAME,
    archive_at,
    has_preamble,
    is_manifest,
    manifest_naming,
    refuse_other_files,
)
from rdbkit.aof.manifest import Manifest, read_manifest
from rdbkit.aof.reader import Survey, sound_commands, survey
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.errors import BadArgument, Damaged, Refused
from rdbkit.io.inputs import Input, OnProgress, copied, open_input
from rdbkit.rdb.dialects import TooNew
from rdbkit.rdb.grammar._visitor import Visitor
from rdbkit.rdb.read.facts import Facts
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import TARGETS, Target
from rdbkit.text import printable

_ATTEMPTS = 1000
_NEXT_SECOND_MS = 2000
_FEW_COMMANDS = 1000


class Place(NamedTuple):
    part: int
    offset: int


class LogFile:
    """It is as long as it was when it was opened."""

    replaces_all = False  # whether its snapshot takes the place of all that came before

    def __init__(self, source: Input, name: str, vocabulary: Vocabulary) -> None:
        self._source, self.name, self.vocabulary = source, name, vocabulary
        self.size = source.size or 0
        self.has_preamble = has_preamble(source.head)
        self._facts: Facts | None = None

    @property
    def source(self) -> Input:
        return self._source

    @property
    def created_at_ms(self) -> int | None:
        return self.facts.created_at_ms if self.facts else None

    @property
    def is_snapshot(self) -> bool:
        """Whether its commands are a rewrite's, and not what clients sent."""
        return self.name.endswith(".base.aof")

    def preamble(self) -> Reader:
        """What a whole pass of it learns is not read again."""
        reader = Reader(self.source.reopened(), is_preamble=True)
        if self._facts is None or not self._facts.size:
            self._facts = reader.facts
        return reader

    @property
    def facts(self) -> Facts | None:
        if self.has_preamble and (self._facts is None or not self._facts.size):
            reader = self.preamble()
            try:
                reader.visit(Visitor())
            except TooNew:  # the commands can still be read, if this file ends where its snapshot does
                if not reader.rest_has_right_checksum():
                    raise
        return self._facts

    @cached_property
    def survey(self) -> Survey:
        return survey(self.source, self.facts.size if self.facts else 0, self.vocabulary)


class Log:
    """`manifest_path` is None for a single file."""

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
        """Past every command, and past any damage."""
        return Place(len(self.parts), 0)

    @property
    def goes_on(self) -> bool:
        """Whether it is a window that ends before the whole does."""
        return False

    def window(self, first: int, last: int) -> "Log":
        """A log with those two parts and all between, and with no more before them than a replay needs."""
        return self

    def position(self, place: Place) -> str:
        return f"{printable(self.parts[place.part].name)}:{place.offset}"

    def producer_of(self, index: int) -> Target | None:
        """The real server that wrote that part's commands, as far as the log shows."""
        part, facts = self.parts[index], self.base_facts
        named = facts.own_target if facts and b"rdbkit-ver" not in facts.aux else None
        if part.survey.totals.seals:
            return None
        if not (PART_NAME.fullmatch(part.name) or part.survey.totals.stamps):  # a single file
            return named or TARGETS["redis-6.2"]
        if self.manifest and self.manifest.has_offsets:
            return TARGETS["redis-8.6"]
        return named if named and named.has_functions else None

    def stray_in(self, index: int) -> tuple[int, Verb] | None:
        """The first MULTI or EXEC out of turn. Redis 6.2 logs an EXEC alone for some empty transactions."""
        totals, is_old = self.parts[index].survey.totals, self.producer_of(index) is TARGETS["redis-6.2"]
        found = (totals.nested_multi, None if is_old else totals.lone_exec)
        return min(filter(None, found), default=None)

    def damage_in(self, index: int) -> LogDamage | None:
        part = self.parts[index]
        damage = part.survey.damage
        if damage is None or not damage.flaw.is_left_by_a_crash:
            return damage
        if later := next((each for each in self.parts[index + 1 :] if each.size), None):
            cause = f"it ends in {damage.flaw.words}, yet the log goes on in {later.name}"
            return LogDamage(Flaw.EARLY_TAIL, cause, path=part.source.name, offset=part.survey.end)
        # A server that is in the middle of a write has not torn anything.
        return None if damage.kind == "torn_tail" and part.source.size_now() > part.size else damage

    def first_damage(self) -> tuple[Place, LogDamage] | None:
        """With the place up to which the log is sound."""
        for index, part in enumerate(self.parts):
            if damage := self.damage_in(index):
                return Place(index, part.survey.end), damage
        return None

    def commands(self, index: int) -> Scanner:
        """The sound ones of that part, with their times."""
        part = self.parts[index]
        return sound_commands(
            part.source, part.survey, part.vocabulary, stamp_ms=self._opening_stamp_ms(index)
        )

    def _opening_stamp_ms(self, index: int) -> int:
        """A server stamps only a change of second, so a file can begin in the one that the last ended in."""
        for part in reversed(self.parts[:index]):
            if part.survey.totals.stamps or part.survey.totals.seals:
                return part.survey.totals.stamp_ms
        return self.assumed_opening_ms

    @cached_property
    def assumed_opening_ms(self) -> int:
        """The time of the commands between a rewrite and the first timestamp, or -1.

        They are from the rewrite's own second, unless timestamps were turned on later. That is ruled out if
        the next second is stamped, and unlikely if they are few.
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
def open_log(
    path: Path, vocabulary: Vocabulary | None = None, on_progress: OnProgress | None = None
) -> Iterator[Log]:
    vocabulary = vocabulary or Vocabulary()
    if directory := archive_at(path):
        from rdbkit.aof.archive.reading import open_archive

        with open_archive(directory, vocabulary, on_progress) as archive:
            yield archive
        return
    if is_manifest(path):
        with _parts_named_by(path, vocabulary, on_progress) as log:
            yield log
        return
    if (manifest := manifest_naming(path)) is not None:
        raise one_part_only(path, manifest)
    with open_input(path, on_progress=on_progress) as source, single_file(source, vocabulary) as log:
        yield log


def one_part_only(path: Path, manifest: Path) -> BadArgument:
    hint = f"Name its manifest, {manifest}. To read this part alone, pipe it in."
    return BadArgument("this is one part of a multi-part log", path=str(path), hint=hint)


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
            parts.append(LogFile(Input(file, str(path), progress_of(index)), path.name, vocabulary))
        yield parts


@contextmanager
def _parts_named_by(path: Path, vocabulary: Vocabulary, on_progress: OnProgress | None) -> Iterator[Log]:
    """A server names a new part only once the last is complete, and deletes only what it has unnamed."""
    for _ in range(_ATTEMPTS):
        manifest = read_manifest(path)
        with ExitStack() as stack:
            try:
                paths = [part_path(path, part.name, manifest) for part in manifest.parts]
                parts = stack.enter_context(open_parts(paths, vocabulary, on_progress))
            except FileNotFoundError as error:
                if read_manifest(path).parts != manifest.parts:
                    continue
                hint = "Redis refuses to start. Put the file back, or look for a copy of it."
                cause = f"it names {Path(error.filename).name}, which is missing"
                raise Damaged(cause, path=str(path), hint=hint) from None
            yield Log(parts, str(path), manifest, path)
            return
    raise Refused("the log is being rewritten faster than its files can be opened", path=str(path))


def part_path(manifest_path: Path, name: str, manifest: Manifest) -> Path:
    """An upgrade from a single file that was interrupted has not moved it into the directory yet."""
    path, unmoved = manifest_path.with_name(name), manifest_path.absolute().parent.with_name(name)
    is_upgrade = not manifest.incrementals and manifest_path.name == f"{name}.manifest"
    return unmoved if is_upgrade and not path.exists() and unmoved.is_file() else path
