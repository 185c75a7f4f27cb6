"""Prints the result of `aoftool revert`."""

from collections.abc import Iterator

from aoftool.cli.framework.live_changes import LiveChange
from aoftool.cli.printers.conflicts import conflict_finding, conflict_json, conflict_lines
from aoftool.cli.printers.previews import preview_json, preview_lines
from aoftool.cli.printers.replays import WrittenReplay, replay_json
from aoftool.recovery.conflict import Conflict
from aoftool.recovery.positions import next_position
from aoftool.recovery.report import warnings_about
from aoftool.recovery.revert.run import Reversal
from aoftool.recovery.swaps.preview import preview_of
from aoftool.recovery.swaps.run import Applied
from aoftool.recovery.undo.chosen_command import LOGGED_AS
from rdbkit.errors import Finding
from rdbkit.text import counted, printable
from rdbtool.cli.framework.exits import finish
from rdbtool.cli.framework.printing import abridged, show, warn_all

_SHOWN_POSITIONS = 5


class _Gap(Finding):
    kind = "gap"


class Report:
    """Make it while the plan is open. Then set `written` for a dump."""

    def __init__(
        self,
        planned: Reversal,
        conflicts: list[Conflict],
        change: LiveChange | None,
        applied: Applied | None,
        notes: list[str],
        *,
        is_dry_run: bool,
    ) -> None:
        self._planned, self._change, self._notes, self._is_dry_run = planned, change, notes, is_dry_run
        self._window, self._log = planned.window, planned.window.log
        self._start = next_position(self._log, self._window.start)
        self._stop = next_position(self._log, self._window.stop)
        self._conflicts, self._applied = conflicts, applied
        self._preview, self._writes = preview_of(planned.swaps()), planned.writes
        self._partial = [*map(self._log.position, planned.partly_reverted(conflicts))]
        self._has_lost_definitions = planned.has_lost_definitions()
        self.written: WrittenReplay | None = None

    def conclude(self, *, as_json: bool, quiet: bool) -> None:
        is_silent, warnings = as_json or (quiet and not self._conflicts), [*self._warnings()]
        if self.written:
            written = self.written._replace(own_warnings=warnings)
            written.tell(self._lines(), is_silent=is_silent)
            document = written.as_json()
        else:
            warnings += warnings_about(self._planned.result)
            warn_all(f"warning: {printable(each)}" for each in warnings)
            show(() if is_silent else self._lines())
            document = {**replay_json(self._planned.result), "warnings": warnings}
        result = "nothing was changed" if self._is_dry_run else "the other keys are taken back"
        is_settled = all(each.outcome != "kept-new" for each in self._conflicts)
        problem: Finding | None = None if is_settled else conflict_finding(self._conflicts, result)
        if problem is None and self._window.has_gap:
            problem = _Gap("the archive has a gap in the window, and the writes in it cannot be taken back")
        finish(document | self._fields(), problem, as_json=as_json)

    def _warnings(self) -> Iterator[str]:
        if partial := self._partial:
            more = ", and more that --json lists" if len(partial) > _SHOWN_POSITIONS else ""
            what = counted(len(partial), "transaction or command", "transactions or commands")
            yield f"Only a part is taken back of {what}, at {', '.join(partial[:_SHOWN_POSITIONS])}{more}."
        for name in self._planned.absent_commands():
            usual = f" Servers mostly log it as {LOGGED_AS[name]}." if name in LOGGED_AS else ""
            yield f"The window has no command named {printable(name)}.{usual}"
        firsts = (each.first_write for each in self._conflicts if each.outcome == "kept-new")
        if self._window.commands and (
            count := sum(at is not None and at < self._window.stop for at in firsts)
        ):
            yield (
                f"Other commands inside the window cause {counted(count, 'conflict')}. If they belong to the "
                "incident, name them too, or leave --command out."
            )
        if self._has_lost_definitions:
            yield "Function libraries and Search's definitions stay as they are. See `undo`."

    def _lines(self) -> Iterator[str]:
        if self._change and self._applied:
            yield from self._change.lines(self._applied)
        yield from self._notes
        yield f"The window is from {self._start} to before {self._stop}."
        if not self._writes:
            yield "No write in it matches, so nothing changes."
            return
        counts = ", ".join(f"{count:,} {name}" for name, count in self._writes.most_common())
        yield f"Chosen writes, counted for each of their keys: {counts}"
        keys = counted(self._preview.keys, "key")
        yield f"The plan has {keys}.{' Nothing was changed.' * self._is_dry_run}"
        yield from preview_lines(self._preview, with_samples=self._is_dry_run)
        yield from abridged([*conflict_lines(self._conflicts, self._log)])

    def _fields(self) -> dict[str, object]:
        return {
            "dry_run": self._is_dry_run,
            "from": self._start,
            "before": self._stop,
            "reverted": self._applied.swapped if self._applied else self._preview.keys,
            "writes": dict(self._writes.most_common()),
            **preview_json(self._preview),
            "partial_transactions": self._partial,
            "conflicts": [conflict_json(each, self._log) for each in self._conflicts],
            "rollback": None,
            **(self._change.as_json(self._applied) if self._change else {}),
        }
