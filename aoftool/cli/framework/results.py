"""Turns a replayed dataset into an RDB for a target, and tells what came of it."""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import Target, find_target
from rdbkit.text import counted, printable, quoted, to_text
from rdbtool.cli.framework.options import modules_of
from rdbtool.cli.framework.outputs import open_outputs, require_rdb_name
from rdbtool.cli.framework.printing import show, warn
from rdbtool.cli.printers.losses import loss_json, refusing_losses
from rdbtool.common.paths import STANDARD_STREAM
from rdbtool.common.units import moment_text, now_ms
from rdbtool.convert.choices import Ttl
from rdbtool.convert.edits import Edits
from rdbtool.convert.run import Converted, Plan, convert
from rdbtool.logs.datasets import dataset_of, replay_warnings

if TYPE_CHECKING:
    from server.dataset import Replay

_SHOWN_KEYS = 20


@contextmanager
def dump_file(output: str, log_name: str, *, force: bool, as_json: bool) -> Iterator[BinaryIO]:
    require_rdb_name(output)
    with (
        refusing_losses(as_json=as_json),
        open_outputs([output], sources=[log_name], force=force, as_json=as_json, binary=True) as (file,),
    ):
        yield cast(BinaryIO, file)


class Result:
    def __init__(
        self,
        target: str | None,
        modules: list[str] | None,
        allow_loss: bool,
        selection: KeyFilter,
        edits: Edits | None = None,
        *,
        is_for_server: bool = False,
    ) -> None:
        self._target = None if target is None else find_target(target)
        modules = modules_of(modules, has_target=is_for_server or target is not None)
        self._plan = Plan(self._target, selection, edits or Edits(), modules=modules, allow_loss=allow_loss)
        self.warnings: list[str] = []

    @contextmanager
    def dataset(
        self, replay: "Replay", scratch: Path | None, target: Target | None
    ) -> Iterator[tuple[Reader, Plan]]:
        self.replay, plan, base = replay, self._plan, replay.log.base_facts
        gc.freeze()  # or the dataset would be taken apart, key by key, on the way out
        with dataset_of(replay, lossless=target is not None, directory=scratch) as reader:
            # The server that wrote a log has the modules that the log uses.
            if base is not None and target in (None, base.own_target):
                own = (f"{name}:{use.version}" for name, use in base.modules.items())
                plan = replace(plan, modules=[*own, *plan.modules])
            yield reader, plan

    @contextmanager
    def converter(
        self, replay: "Replay", scratch: Path | None
    ) -> Iterator[tuple[Callable[[BinaryIO], Converted], Target]]:
        """The scratch file is as large as the output, and so lies beside it."""
        with self.dataset(replay, scratch, self._target) as (reader, plan):

            def write(file: BinaryIO) -> Converted:
                self.converted = convert([reader], [file.write], plan, now_ms())
                return self.converted

            yield write, self._target or reader.facts.own_target

    def write(self, replay: "Replay", file: BinaryIO, output: str) -> None:
        with self.converter(replay, None if output == STANDARD_STREAM else Path(output).parent) as (write, _):
            write(file)

    def replay_document(self) -> dict[str, object]:
        replay = self.replay
        return {
            "commands": replay.commands,
            "reached_ms": replay.time_ms,
            "reached_is_exact": replay.time_is_exact,
            "failed_commands": replay.failure_count,
            "skipped_commands": {printable(name): count for name, count in replay.skipped.items()},
            "skipped_keys": [{"db": db, "key": to_text(key)} for db, key in replay.skipped_keys],
        }

    def document(self, output: str) -> dict[str, object]:
        converted = self.converted
        return {
            "path": output,
            "target": converted.target.name,
            "rdb_version": converted.target.version,
            "keys": converted.outputs[0].keys,
            **self.replay_document(),
            "losses": [*map(loss_json, converted.losses)],
            "warnings": self._all_warnings(),
            "notes": list(self._notes()),
        }

    def tell(self, output: str, lines: Iterable[str], *, is_silent: bool) -> None:
        """Warnings and losses are told even then."""
        for warning in self._all_warnings():
            warn(f"warning: {printable(warning)}")
        for loss in self.converted.losses:
            warn(f"lost: {loss}")
        if is_silent:
            return
        target, ((keys, _),) = self.converted.target, self.converted.outputs
        name = "standard output" if output == STANDARD_STREAM else printable(output)
        written = f"{name}: {counted(keys, 'key')}, for {target.name}"
        for line in (written, *lines):
            warn(line) if output == STANDARD_STREAM else show([line])
        for note in self._notes():
            warn(f"note: {printable(note)}")

    def reached(self, *, is_by_position: bool) -> str:
        if self.replay.time_ms is None:
            return "The log does not say what moment that is."
        second = ", or within that second" if is_by_position else ", to the end of that second"
        whole_second = "" if self.replay.time_is_exact else second
        return f"The moment reached is {moment_text(self.replay.time_ms)}{whole_second}."

    def _all_warnings(self) -> list[str]:
        found, target = self.replay_warnings(), self.converted.target
        if self._target is None and self.replay.log.base_facts is None and target.has_field_ttls:
            other = "Valkey" if target.family == "redis" else "Redis"
            found.append(
                f"{other} cannot load this output, and the log does not name its server. See --target."
            )
        return found

    def replay_warnings(self) -> list[str]:
        replay = self.replay
        found = [*self.warnings, *replay_warnings(replay)]
        if replay.skipped:
            commands = ", ".join(f"{count:,} {printable(name)}" for name, count in replay.skipped.items())
            keys = [f"{quoted(key)} in db {db}" for db, key in list(replay.skipped_keys)[:_SHOWN_KEYS]]
            rest = len(replay.skipped_keys) - len(keys)
            keys += [f"and {rest:,} more, which --json lists"] * bool(rest)
            found.append(
                f"Skipped {commands}." + f" These keys lack those writes: {', '.join(keys)}." * bool(keys)
            )
        return found

    def _notes(self) -> Iterator[str]:
        yield from self.converted.notes
        if self._target is None and self.replay.log.base_facts is None:
            yield "The log does not name its server. If that is not the target above, add --target."
        if self._plan.edits.ttl is not Ttl.KEEP:
            return
        if expired := self.replay.count_expired(now_ms()):
            yield (
                f"A server will drop {counted(expired, 'key')} whose deadline has passed. "
                "`--ttl shift`, of `replay` or `rdbtool convert`, gives keys the time that they had left."
            )
