"""Divides the base and the commands of an AOF into shares, and presents each share as an AOF of its own."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO

from rdbkit.aof._scan import LAST_LABEL, Scanner
from rdbkit.aof.log import Log
from rdbkit.io.inputs import Chunks
from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb.dialects import REDIS, Dialect
from rdbkit.rdb.grammar._cursor import Cursor
from rdbkit.rdb.losses import Ledger
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.read.facts import Facts
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import LOSSLESS, Target
from rdbkit.rdb.write.linked_keys import keys_named_in
from rdbkit.rdb.write.writer import extra_record
from rdbtool.common.disk_space import require_space
from rdbtool.logs.replay._base_keys import Extractor, Touched
from rdbtool.logs.replay._names import Groups
from rdbtool.logs.replay._router import Router
from rdbtool.logs.replay.budget import Budget
from rdbtool.logs.replay.routes import Routes
from rdbtool.logs.replay.settings import Settings
from rdbtool.logs.replay.spill import Spill, reader_of
from rdbtool.logs.stretch import Stretch
from rdbtool.scratch.config import has_compaction_policy

_LEAST_SET_BYTES = 1 << 20
_BYTES_A_NAME = 16  # The commands have at most one name in this many bytes, and a set gives a name two.
_WINDOW_BYTES = 64 << 10
_STARTS_A_SERVER_IS_WORTH = 8  # A real server takes long to start, so its shares are larger by this factor.


class Shares:
    """Only the parts from the last base on are taken, unless the replay `has_history`.

    With `touches_all`, every key of the base goes to a share. With `is_whole`, there is only one share.
    """

    def __init__(
        self,
        stretch: Stretch,
        settings: Settings,
        budget: Budget,
        file: IO[bytes],
        *,
        has_history: bool,
        touches_all: bool,
        is_rough: bool,
    ) -> None:
        self.stretch, self.log, self.budget = stretch, stretch.log, budget
        self.parts = range(0 if has_history else stretch.parts.start, stretch.parts.stop)
        self.routes = routes = Routes(stretch, self.parts, settings.selection)
        self._bases = [index for index in self.parts if self.log.parts[index].has_preamble]
        self.base = self._bases[-1] if self._bases else None  # The untouched keys are in this part.
        self._watched = settings.watched
        has_server = settings.server is not None or is_rough  # A rough replay stands in for one.
        # Nothing says which keys a script or an unknown command reaches.
        is_unknown = has_server and any(verb.signature is None for verb in routes.foreign_verbs)
        # Under a compaction policy, a new series brings others with it that no command has created.
        has_policy = has_server and routes.may_meet_rules and has_compaction_policy(settings.config)
        self.is_whole = routes.has_scripts or is_unknown or (has_policy and bool(routes.foreign_verbs))
        self.touches_all = (
            touches_all
            or self.is_whole
            or any(not self.log.parts[each].replaces_all for each in self._bases[1:])
        )

        self._command_bytes = sum(len(span) for index in self.parts for span in stretch.ranges_in(index))
        self._base_bytes = sum(self.log.parts[index].survey.start for index in self._bases)
        own = 1 if self.is_whole else budget.share_count(self._command_bytes + self._base_bytes)
        foreign = 0
        if has_server and (routes.foreign_verbs or routes.may_meet_rules):
            own, foreign = (0, 1) if self.is_whole else (own, 1 + own // _STARTS_A_SERVER_IS_WORTH)
        self.foreign = range(own, own + foreign)
        self.spill = Spill(file, own + foreign, budget.tables)
        set_bytes = min(
            2 * self._command_bytes // _BYTES_A_NAME + _LEAST_SET_BYTES, max(budget.tables, _LEAST_SET_BYTES)
        )
        self.router = Router(
            Groups(routes.patterns()),
            routes.route_of,
            routes.refuse,
            self.spill.sinks,
            foreign,
            set_bytes,
            settings.selection,
            crosses_databases=routes.crosses_databases,
            touches_all=self.touches_all or not self._bases,
            is_whole=self.is_whole,
        )
        self.time_ms: int | None = None  # The last command ran then, or the base was made then.
        self.time_is_exact = False
        self.extractors: dict[int, Extractor] = {}
        self.base_facts: Facts | None = None
        self.ledger = Ledger()
        self.dialects: dict[int, Dialect] = {}
        self.producers: dict[int, Target | None] = {}

    def check_space(self, directory: Path | None) -> None:
        """The commands are copied once, and so are the keys of the base, to a share or to the result."""
        is_flushed = "flushall" in self.routes.names
        copies = 2 if self.touches_all else 0 if is_flushed else 1
        needed = self._command_bytes + copies * self._base_bytes
        require_space(directory or Path(tempfile.gettempdir()), needed, "the replay")

    def fill(self) -> None:
        self._link()
        for key in self._watched:
            self.router.watch(key)
        for index in self.parts:
            self._send_commands(index)
        for index in self._bases:
            self._extract(index)
        self.spill.finish()
        self.producers = {index: self.log.producer_of(index) for index in self.parts}

    def _scanners(self, index: int) -> Iterator[Scanner]:
        """Yields the part's scanner once for each run of chosen commands."""
        self.routes.part, scanner = index, self.log.commands(index)
        for span in self.stretch.ranges_in(index):
            scanner.end = span.start
            scanner.skip_all()
            scanner.end = span.stop
            yield scanner

    def _link(self) -> None:
        if self.is_whole:
            return
        for index in self._bases if self.routes.may_meet_rules else ():
            facts = self.log.parts[index].checked_facts()
            if facts is not None and "TSDB-TYPE" in facts.modules:
                for record in chain.from_iterable(
                    self.log.parts[index].preamble().batches(KeyFilter(types=["module"]))
                ):
                    if isinstance(record, Record) and (others := keys_named_in(record._packed)):
                        self.router.tie(record.db, [record.key, *others])
                        self.routes.note_rules(record.db, record.key, others)
        for index in self.parts if self.routes.has_links or self.foreign else ():
            for scanner in self._scanners(index):
                self.router.link_all(scanner)
        self.router.finish_links()

    def _send_commands(self, index: int) -> None:
        part, router, before = self.log.parts[index], self.router, self.router.number
        if part.has_preamble:
            self.time_ms = part.created_at_ms
            self.time_is_exact = bool(self.time_ms and self.time_ms % 1000)
        self.spill.begin(2 * index + 1)
        router.begin_part()
        for scanner in self._scanners(index):
            router.send_all(scanner)
        if router.number > before:
            self.time_ms = None if router.time_ms < 0 else max(router.time_ms, self.time_ms or 0)
            self.time_is_exact = router.time_is_exact

    def _extract(self, index: int) -> None:
        self.spill.begin(2 * index)
        self.extractors[index] = extractor = Extractor(self.router)
        self.base_facts = self.log.parts[index].preamble().visit(extractor, Touched(self.router))
        self.ledger.add(self.base_facts.uncarried.losses)
        for record in extractor.extras:
            self.spill.sinks[self.router.common_share].write(extra_record(record))
        # The walk may have rewritten values into encodings that the file's own dialect lacks.
        encodings = dict.fromkeys(extractor.encodings, 1)
        self.dialects[index] = replace(REDIS, encodings=encodings, opcodes_since={})

    def log_of(self, share: int) -> Log:
        return _Share(self, self.spill.sections(share))


class _Share(Log):
    """Has the files and positions of the whole AOF, but only one share's keys and commands."""

    def __init__(self, shares: Shares, sections: dict[int, list[range]]) -> None:
        whole = shares.log
        super().__init__(whole.parts, whole.name, whole.manifest, whole.manifest_path)
        self.is_loadable, self.assumed_opening_ms = whole.is_loadable, whole.assumed_opening_ms
        self._shares, self._sections = shares, sections

    def producer_of(self, index: int) -> Target | None:
        return self._shares.producers.get(index)

    def snapshot(self, index: int) -> Reader | None:
        if 2 * index not in self._sections:
            return None
        records = self._shares.spill.read(self._sections[2 * index])
        reader = reader_of(records, REDIS.header(LOSSLESS.version), self.parts[index].name)
        reader.facts.dialect = self._shares.dialects[index]
        return reader

    def commands(self, index: int) -> Scanner:
        part, commands = self.parts[index], self._shares.spill.read(self._sections.get(2 * index + 1, []))
        cursor = Cursor.over_stream(Chunks(chain(commands, [LAST_LABEL])), window_bytes=_WINDOW_BYTES)
        return Scanner(cursor, part.survey.end, part.vocabulary, is_labelled=True)
