"""Holds what a replay found, and joins the shares' keys with the untouched keys of the base into one RDB."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import IO, Generic, NamedTuple

from rdbkit.aof.log import Place
from rdbkit.errors import Damaged
from rdbkit.protocol.reach import KeyName
from rdbkit.rdb.grammar._visitor import Trait
from rdbkit.rdb.losses import Ledger, WouldLose
from rdbkit.rdb.modules.definitions import holds_definitions
from rdbkit.rdb.read.reader import Batch
from rdbkit.rdb.targets import Target
from rdbkit.rdb.write.adapt import Adapter
from rdbkit.rdb.write.writer import Writer, unfit_traits
from rdbkit.scratch import scratch_file
from rdbkit.text import counted, quoted
from rdbkit.values import Extra, ModuleAux
from rdbtool.common.units import now_ms
from rdbtool.logs.replay._base_keys import Copier, Untouched, first_repeat
from rdbtool.logs.replay.settings import Settings
from rdbtool.logs.replay.shares import Shares
from rdbtool.logs.replay.spill import Spill, chunks_in, reader_of
from rdbtool.logs.replay.workers import Outcome, Piece, Value

# The keys of a larger base are checked for repeats on the disk, this much of the base at a time.
_CHECKED_AT_ONCE_BYTES = 8 << 20
_MOST_RUNS_OF_MARKS = 4096


class Written(NamedTuple):
    target: Target
    keys: int
    bytes: int
    highest_db: int
    modules: set[str]  # A server needs these, beyond those that are built in.


class Replayed(Generic[Value]):
    """`values` has what the task returned for each share."""

    def __init__(
        self,
        shares: Shares,
        outcomes: Sequence[Outcome[Value]],
        files: Sequence[IO[bytes]],
        targets: Sequence[tuple[Target, list[str]]],
        settings: Settings,
    ) -> None:
        self._shares, self._outcomes, self._files, self._targets = shares, outcomes, files, targets
        self._pieces = [each.piece for each in outcomes if each.piece]
        self.settings, self.stretch, self.log = settings, shares.stretch, shares.log
        self.values = [each.value for each in outcomes]
        self.commands, self.commands_run = shares.router.number, shares.router.routed
        self.time_ms, self.time_is_exact = shares.time_ms, shares.time_is_exact
        self.last_flush, self.skipped = shares.routes.last_flush, shares.routes.skipped
        self.uncertain: dict[KeyName, str] = shares.routes.uncertain
        self.skipped_keys = sorted(chain.from_iterable(each.skipped_keys for each in outcomes))
        self.failure_count = sum(each.failure_count for each in outcomes)
        self.expired = sum(each.expired for each in outcomes)  # Writing adds the untouched keys to this.
        self.ledger = shares.ledger  # It lists what the files held that the result cannot.
        for each in outcomes:
            self.ledger.add(each.losses)
        if shares.routes.lacks_definitions and not settings.selection.narrows:
            self.ledger.lose("module_aux", None, "ft_index0")

    def warnings(self) -> Iterator[str]:
        log = self.log
        for place, _, _, message in sorted(each.failure for each in self._outcomes if each.failure)[:1]:
            failed, position = counted(self.failure_count, "command"), log.position(place)
            yield f"{failed} failed and changed nothing, as in a server; the first, at {position}: {message}"
        for index in range(len(log.parts)):
            if stray := log.misplaced_multi_or_exec(index):
                position = log.position(Place(index, stray[0]))
                name = stray[1].name.decode()
                yield f"The {name} at {position} is out of turn: a transaction is not whole."
        if self._shares.routes.lacks_definitions and self.settings.selection.narrows:
            yield "Search's index definitions are left out, since only a real server can run their commands."
        for reason, count in Counter(self.uncertain.values()).items():
            example = next(key for (_, key), each in self.uncertain.items() if each == reason)
            yield f"{counted(count, 'key is', 'keys are')} uncertain, such as {quoted(example)}: {reason}."

    @cached_property
    def _extras(self) -> list[Extra]:
        extras = chain.from_iterable(each.extras for each in self._outcomes)
        is_partial = self._shares.routes.lacks_definitions
        return [
            each
            for each in extras
            if not (is_partial and isinstance(each, ModuleAux) and holds_definitions(each))
        ]

    @cached_property
    def _chosen(self) -> int:
        """This is the number of the first target that holds all of the data."""
        for number in range(max((piece.target for piece in self._pieces), default=0), len(self._targets) - 1):
            adapter = self._adapter(number)
            trial = Writer(lambda _: None, adapter, created_at_ms=None)
            trial.add_all(self._extras)
            for piece in self._pieces:
                for batch in self._records_of(piece) if piece.target != number else ():
                    trial.add_all(batch)
            if not adapter.ledger.losses:
                return number
        return len(self._targets) - 1

    def refuse_losses(self, *, allows_loss: bool) -> None:
        if self.ledger.losses and not allows_loss:
            raise WouldLose("A replay", self.ledger.losses)

    def write_rdb(
        self, write: Callable[[memoryview], object], created_at_ms: int | None, *, allows_loss: bool = False
    ) -> Written:
        """Writes the chosen keys, once. A loss goes to the ledger, and raises WouldLose before the end."""
        self.refuse_losses(allows_loss=allows_loss)
        adapter, selection = self._adapter(self._chosen), self.settings.selection
        databases, dropped_slots = self._fate_of_base()
        hints = {} if selection else self._size_hints(databases)
        writer = Writer(write, adapter, created_at_ms=created_at_ms, size_hints=hints)
        writer.add_all(self._extras)
        modules = self._copy_untouched(writer, adapter.target, databases, dropped_slots)
        for piece in self._pieces:
            if piece.target == self._chosen and not selection:
                self._copy_piece(piece, writer)
            else:
                for batch in self._records_of(piece):
                    writer.add_all(batch)
        self.ledger.add(adapter.ledger.losses)
        if adapter.ledger.losses and not allows_loss:
            raise WouldLose(adapter.target.name, adapter.ledger.losses)
        writer.finish()
        modules = modules.union(adapter.modules_kept, *(each.modules for each in self._outcomes))
        return Written(
            adapter.target, writer.keys, writer.size, writer.highest_db, modules - adapter.target.modules
        )

    def _adapter(self, number: int) -> Adapter:
        target, modules = self._targets[number]
        return Adapter(target, Ledger(), modules)

    def _copy_piece(self, piece: Piece, writer: Writer) -> None:
        start = piece.start
        for run in piece.runs:
            out = writer.sink_for(run.db)
            for chunk in chunks_in(self._files[piece.file], range(start, piece.start + run.end)):
                out.write(chunk)
            writer.count(run.keys)
            start = piece.start + run.end

    def _records_of(self, piece: Piece) -> Iterator[Batch]:
        if piece.runs:
            target, span = (
                self._targets[piece.target][0],
                range(piece.start, piece.start + piece.runs[-1].end),
            )
            records = chunks_in(self._files[piece.file], span)
            reader = reader_of(records, target.dialect.header(target.version), self.log.name)
            yield from reader.batches(self.settings.selection, checked=True)

    def _fate_of_base(self) -> tuple[dict[int, int], set[int]]:
        """Returns the final number of each database that no flush emptied, and the dropped slots."""
        shares = self._shares
        if shares.base is None or shares.base_facts is None or shares.touches_all:
            return {}, set()
        origins, dropped_slots = {db: db for db in shares.base_facts.databases}, set[int]()
        for part, name, sweep in shares.routes.sweeps:
            if part < shares.base:
                continue
            if sweep.slots is not None:
                dropped_slots |= sweep.slots
            elif name != "swapdb":
                origins = {db: origin for db, origin in origins.items() if not sweep.covers(db)}
            else:
                origins = {sweep.swapped(db): origin for db, origin in origins.items()}
        return {origin: db for db, origin in origins.items()}, dropped_slots

    def _size_hints(self, databases: dict[int, int]) -> dict[int, tuple[int, int]]:
        shares, counts = self._shares, list[tuple[int, int, int]]()
        if shares.base is not None and shares.base_facts is not None:
            for origin, db in databases.items():
                keys, expiring = shares.base_facts.size_hints.get(origin, (0, 0))
                taken, taken_expiring = shares.extractors[shares.base].counts.get(origin, (0, 0))
                counts.append((db, max(keys - taken, 0), max(expiring - taken_expiring, 0)))
        counts += (run[:3] for piece in self._pieces for run in piece.runs)
        hints: dict[int, tuple[int, int]] = {}
        for db, keys, expiring in counts:
            earlier = hints.get(db, (0, 0))
            hints[db] = earlier[0] + keys, earlier[1] + expiring
        return hints

    def _copy_untouched(
        self, writer: Writer, target: Target, databases: dict[int, int], slots: set[int]
    ) -> set[str]:
        """Returns the modules that the base needs."""
        shares = self._shares
        if shares.base is None or not databases:
            return set()
        part, copied = self.log.parts[shares.base], filter(target.knows, target.dialect.encodings)
        runs = min(part.survey.start // _CHECKED_AT_ONCE_BYTES, _MOST_RUNS_OF_MARKS)
        with scratch_file(self.settings.scratch) as file:
            marks = Spill(file, runs or 1, shares.budget.tables)
            unfit = unfit_traits(target) | Trait.WRONG_STREAM_LENGTH
            copier = Copier(writer, databases, [*copied], unfit, marks.sinks if runs else [], now_ms())
            reader = part.preamble()
            facts = reader.visit(copier, Untouched(shares.router, databases, slots, self.settings.selection))
            marks.finish()
            for run in range(runs):
                if (offset := first_repeat(b"".join(marks.read(marks.sections(run).get(0, []))))) is not None:
                    cause = "a key occurs twice in its database, which makes a server abort"
                    raise Damaged(cause, path=reader.source.name, offset=offset)
        self.expired += copier.expired_count
        return {name for name, use in facts.modules.items() if use.keys}
