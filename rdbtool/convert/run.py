"""Passes sources through the filters, the edits and the merge, into a writer for each output."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from rdbkit.errors import BadArgument, Error
from rdbkit.kernels._filter import KeyFilter
from rdbkit.protocol._slots import slot_of
from rdbkit.rdb.losses import Ledger, Loss, WouldLose
from rdbkit.rdb.module_builds import EVERY_MODULE, stated_by_writers
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.read.compatibility import DEFAULT_DATABASES
from rdbkit.rdb.read.facts import Facts
from rdbkit.rdb.read.reader import Batch, Reader
from rdbkit.rdb.targets import Target
from rdbkit.rdb.write.adapt import Adapter
from rdbkit.rdb.write.rebuild_commands import without_module_aux
from rdbkit.rdb.write.writer import Writer
from rdbkit.text import counted, quoted
from rdbkit.values import ModuleAux
from rdbtool.common.machine import is_process_ours
from rdbtool.common.notices import notify
from rdbtool.common.units import duration_text, moment_text
from rdbtool.convert.choices import OnConflict, Ttl
from rdbtool.convert.edits import Editor, Edits
from rdbtool.convert.merge import Feed, Merger
from rdbtool.convert.shard_coverage import check_coverage, has_slot_info
from rdbtool.convert.slots import Shard, owners

if TYPE_CHECKING:
    from rdbtool.convert.exclusion import Excluder, Exclusion, Removed


@dataclass(frozen=True)
class Plan:
    target: Target | None = None
    selection: KeyFilter = field(default_factory=KeyFilter)
    edits: Edits = field(default_factory=Edits)
    on_conflict: OnConflict = OnConflict.FAIL
    shards: Sequence[Shard] | None = None  # There is one for each output.
    modules: Collection[str] = ()
    assumed_modules: Collection[str] = ()  # The source suggests these, and `modules` overrule them.
    allow_loss: bool = False
    is_for_commands: bool = False  # This is true if the output will be sent to a server as commands.
    exclusion: "Exclusion | None" = None

    @property
    def drops_keys(self) -> bool:
        return bool(self.selection or self.exclusion)

    @property
    def changes_nothing(self) -> bool:
        return self.target is None and not self.drops_keys and self.edits == Edits() and self.shards is None


class Written(NamedTuple):
    keys: int
    bytes: int


class Converted(NamedTuple):
    target: Target
    outputs: list[Written]
    conflicts: int
    losses: list[Loss]
    notes: list[str]
    highest_db: int
    removed: "Removed | None" = None


def convert(
    readers: Sequence[Reader], outputs: Sequence[Callable[[memoryview], object]], plan: Plan, now_ms: int
) -> Converted:
    """If data would be lost, WouldLose is raised after all is read and before any output is complete."""
    openings = [reader.opening_facts() for reader in readers]
    target = plan.target or _common_target(openings)
    # The server that wrote a file has the modules that the file uses.
    is_own = plan.target is None or all(facts.own_target is target for facts in openings)
    ledger = Ledger()
    assumed = [EVERY_MODULE] if is_own else stated_by_writers(target, (each.own_target for each in openings))
    adapter = Adapter(target, ledger, [*assumed, *plan.assumed_modules, *plan.modules])
    editor = Editor(plan.edits, now_ms)
    excluder = _excluder(plan)
    slots = [set[int]() if len(readers) > 1 else None for _ in readers]
    feeds = [
        _feed(
            reader, plan, editor, _shift_ms(reader, facts, plan.edits, now_ms, ledger), used, ledger, excluder
        )
        for reader, facts, used in zip(readers, openings, slots, strict=True)
    ]
    # Converting an old snapshot does not make it a fresh one, unless its TTLs are shifted too.
    times = [facts.created_at_ms for facts in openings if facts.created_at_ms is not None]
    created_at_ms = now_ms if plan.edits.ttl is Ttl.SHIFT else min(times, default=None)
    keeps_sizes = len(readers) == 1 and not (plan.drops_keys or plan.edits.databases or plan.shards)
    hints = readers[0].facts.size_hints if keeps_sizes else None
    writers = [Writer(write, adapter, created_at_ms=created_at_ms, size_hints=hints) for write in outputs]

    router = _Router(writers, adapter, plan.shards)
    merger = Merger(plan.on_conflict, renamed=plan.edits.renames)
    for name, batch in merger.merged(feeds):
        try:
            router.add_all(batch if excluder is None else excluder.without_marked(batch))
        except Error as error:
            error.path = name
            raise
    for reader in readers:
        ledger.add(each for each in reader.facts.uncarried.losses if not editor.drops(each.module))
    if len(readers) > 1:
        sources = [(reader.facts, used or set()) for reader, used in zip(readers, slots, strict=True)]
        check_coverage(sources, plan.shards, ledger)
    if excluder is not None:
        excluder.require_completeness()
    adapter.links.settle(ledger, router.output_of)
    if ledger.losses and not plan.allow_loss:
        raise WouldLose(target.name, ledger.losses)
    for writer in writers:
        for reader in readers if plan.edits.ttl is not Ttl.SHIFT else ():
            writer.date_back(reader.facts.created_at_ms)
        writer.finish()

    if is_process_ours():  # Another program reads the counts, and may have turned warnings into errors.
        _warn_of_likely_typos(plan, editor, has_keys=any(writer.keys for writer in writers))
    highest_db = max(writer.highest_db for writer in writers)
    notes = [*ledger.notes, *router.notes(), *_notes_on_edits(plan.edits, editor)]
    notes += notes_on_needs(highest_db, adapter.modules_kept)
    notes += dict.fromkeys(note for reader in readers for note in _notes_on_source(reader.facts))
    written = [Written(writer.keys, writer.size) for writer in writers]
    removed = None if excluder is None else excluder.removed
    return Converted(target, written, merger.conflicts, ledger.losses, notes, highest_db, removed)


def _warn_of_likely_typos(plan: Plan, editor: Editor, *, has_keys: bool) -> None:
    if plan.drops_keys and not has_keys:
        notify("No key is left after the filters.")
        return
    for prefix in sorted(plan.edits.prefixes.keys() - editor.used_prefixes):
        notify(f"No key was renamed from the prefix {quoted(prefix)}.")


def _excluder(plan: Plan) -> "Excluder | None":
    if plan.exclusion is None:
        return None
    from rdbtool.convert.exclusion import Excluder

    return Excluder(plan.exclusion)


def _common_target(openings: Sequence[Facts]) -> Target:
    """Returns the server of one source that could also have loaded all the other sources."""
    own = [facts.own_target for facts in openings]
    for target in sorted(own, key=lambda each: (each.version, each.release), reverse=True):
        if all(target.reads_version(other.dialect, other.version) for other in own):
            return target
    names = " and ".join(dict.fromkeys(target.name for target in own))
    raise BadArgument(f"the sources are from {names}, and neither loads the other's", remedy="target")


def _shift_ms(reader: Reader, facts: Facts, edits: Edits, now_ms: int, ledger: Ledger) -> int:
    if edits.ttl is not Ttl.SHIFT:
        return 0
    taken_at_ms = facts.created_at_ms if edits.snapshot_at_ms is None else edits.snapshot_at_ms
    if taken_at_ms is None:
        raise BadArgument(
            "TTLs cannot be shifted, because the snapshot does not say when it was taken",
            path=reader.source.name,
            remedy="snapshot_time",
        )
    shift_ms = now_ms - taken_at_ms
    direction = "later" if shift_ms >= 0 else "earlier"
    since = f"as the snapshot is from {moment_text(taken_at_ms)}"
    ledger.note(f"Expiry times are {duration_text(abs(shift_ms))} {direction}, {since}.")
    return shift_ms


def _feed(
    reader: Reader,
    plan: Plan,
    editor: Editor,
    shift_ms: int,
    used_slots: set[int] | None,
    ledger: Ledger,
    excluder: "Excluder | None",
) -> Feed:
    """Adds the slot of each key to `used_slots`, before the key is renamed."""

    def batches() -> Iterator[Batch]:
        for batch in reader.batches(plan.selection, checked=True):
            if used_slots is not None:
                used_slots.update(slot_of(each.key) for each in batch if isinstance(each, Record))
            try:
                batch = editor.edited(batch if excluder is None else excluder.marked(batch), shift_ms)
            except Error as error:
                error.path = reader.source.name
                raise
            if plan.is_for_commands and any(type(each) is ModuleAux for each in batch):
                batch = without_module_aux(batch, Ledger() if plan.selection.narrows else ledger)
            yield batch

    return Feed(reader.source.name, batches())


class _Router:
    """Gives each key to the writer of its slot, and other records to all."""

    def __init__(self, writers: Sequence[Writer], adapter: Adapter, shards: Sequence[Shard] | None) -> None:
        self._writers, self._adapter = writers, adapter
        self._owners = None if shards is None else owners(shards)
        self._unowned = 0

    def add_all(self, batch: Batch) -> None:
        if self._owners is None:
            self._writers[0].add_all(batch)
            return
        routed: dict[int | None, Batch] = {}
        for record in batch:
            if isinstance(record, Record):
                routed.setdefault(self._owners[slot_of(record.key)], []).append(record)
            elif self._adapter.keeps_extra(record):
                for writer in self._writers:
                    writer.add_kept_extra(record)
        for owner, records in routed.items():
            if owner is None:
                self._unowned += len(records)
            else:
                self._writers[owner].add_all(records)

    def output_of(self, key: bytes) -> int | None:
        return 0 if self._owners is None else self._owners[slot_of(key)]

    def notes(self) -> Iterator[str]:
        highest_db = max(writer.highest_db for writer in self._writers)
        if self._unowned:
            yield f"{counted(self._unowned, 'key')} in slots that were not named were left out."
        if self._owners is not None and highest_db:
            yield "Some keys are outside database 0, and a Redis cluster node refuses those."


def notes_on_needs(highest_db: int, modules: Collection[str]) -> Iterator[str]:
    if highest_db >= DEFAULT_DATABASES:
        yield f"The server needs `databases {highest_db + 1}` or more."
    yield from (f"The server needs module {name}." for name in sorted(modules))


def _notes_on_edits(edits: Edits, editor: Editor) -> Iterator[str]:
    for name in edits.dropped_modules:
        if count := editor.dropped[name]:
            yield f"Dropped {counted(count, 'key or record', 'keys and records')} of module {name}."
        else:
            yield f"Nothing belongs to a module named {name}; `rdbtool inspect` lists the names."
    for index in dict.fromkeys(editor.stranded_indexes):
        yield f"The Search index {quoted(index)} no longer covers the changed keys. Create it again."
    if edits.json_as_string:
        yield f"Wrote {counted(editor.documents, 'JSON document')} as strings."


def _notes_on_source(facts: Facts) -> Iterator[str]:
    if has_slot_info(facts):
        yield "Cluster slot info was dropped; servers work it out from the keys."
    if b"repl-id" in facts.aux:
        yield "The replication position was dropped, so replicas will do a full sync."
    if facts.cached_scripts:
        yield "Cached Lua scripts were dropped; clients load them again."
    if facts.empty_keys:
        yield f"Left out {counted(facts.empty_keys, 'empty collection')}, since no server holds one."
    if not facts.has_checksum and (facts.rendering is None or facts.rendering.format == "dfs"):
        yield "The source has no checksum, so damage inside a value would have been copied."
