"""Prints the result of a replay, for `replay`, `undo` and `rewrite`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from aoftool.recovery.report import Reached, doubt_about_target, is_target_guessed, warnings_about
from rdbkit.text import counted, printable, to_text
from rdbtool.cli.framework.printing import show_beside, warn_all
from rdbtool.cli.printers.losses import loss_json, tell_losses
from rdbtool.common.paths import STANDARD_STREAM
from rdbtool.convert.choices import Ttl
from rdbtool.convert.run import Converted, Plan

if TYPE_CHECKING:
    from rdbtool.logs.replay.result import Replayed


def replay_json(replay: "Replayed[Any]") -> dict[str, object]:
    reached = Reached.by(replay)
    return {
        **vars(reached),
        "skipped_keys": [{"db": db, "key": to_text(key)} for db, key in reached.skipped_keys],
        "uncertain_keys": [
            {"db": db, "key": to_text(key), "reason": reason}
            for (db, key), reason in reached.uncertain_keys.items()
        ],
    }


class WrittenReplay(NamedTuple):
    """Describes a replay whose dataset was written to `output`. `own_warnings` are those of the command."""

    replay: "Replayed[Any]"
    plan: Plan
    converted: Converted
    output: str
    own_warnings: Sequence[str] = ()

    def as_json(self) -> dict[str, object]:
        return {
            "path": self.output,
            "target": self.converted.target.name,
            "rdb_version": self.converted.target.version,
            "keys": self.converted.outputs[0].keys,
            **replay_json(self.replay),
            "losses": [*map(loss_json, self.converted.losses)],
            "warnings": list(self._warnings()),
            "notes": list(self._notes()),
        }

    def tell(self, lines: Iterable[str], *, is_silent: bool) -> None:
        """Warnings and losses are printed even in a silent run."""
        warn_all(f"warning: {printable(warning)}" for warning in self._warnings())
        tell_losses(self.converted.losses)
        if not is_silent:
            name = "standard output" if self.output == STANDARD_STREAM else printable(self.output)
            keys = counted(self.converted.outputs[0].keys, "key")
            show_beside(self.output, [f"{name}: {keys}, for {self.converted.target.name}", *lines])
            warn_all(f"note: {printable(note)}" for note in self._notes())

    def _warnings(self) -> Iterator[str]:
        yield from self.own_warnings
        yield from warnings_about(self.replay)
        if doubt := doubt_about_target(self.replay, self.plan, self.converted.target):
            yield f"{doubt} See --target."

    def _notes(self) -> Iterator[str]:
        yield from self.converted.notes
        if is_target_guessed(self.replay, self.plan):
            yield "The AOF does not name its server. If that is not the target above, add --target."
        if self.plan.edits.ttl is Ttl.KEEP and (expired := self.replay.expired):
            yield (
                f"A server will drop {counted(expired, 'key')} whose TTL has run out. "
                "`--ttl shift`, of `replay` or `rdbtool convert`, gives keys the time that they had left."
            )
