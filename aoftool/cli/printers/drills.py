"""Prints the results of a drill."""

from collections.abc import Iterator, Mapping, Sequence

from aoftool.choices import Fault, Fsync
from aoftool.drill.plan import Promise
from aoftool.drill.report import totals_of
from aoftool.drill.rounds import Result
from rdbkit.text import printable
from rdbtool.cli.framework.tables import table


def grouped_by(results: Sequence[Result], field: str) -> Iterator[tuple[str, list[Result]]]:
    for value in (
        each for each in (*Fsync, *Fault) if any(getattr(result, field) is each for result in results)
    ):
        yield value, [result for result in results if getattr(result, field) is value]


def drill_table(results: Sequence[Result], promises: Mapping[Fsync, Promise]) -> Iterator[str]:
    def row(label: str, own: Sequence[Result], promise: str) -> tuple[str, ...]:
        totals = totals_of(own)
        counts = (f"{totals[name]:,}" for name in ("rounds", "acknowledged", "lost"))
        times = (f"{totals[name] / 1000:.2f}s" for name in ("max_loss_ms", "max_recovery_ms"))
        verdict = "BROKEN" if totals["broken"] else "kept"
        return (label, promise, *counts, *times, str(totals["repairs"]), verdict)

    rows = []
    for policy, own in grouped_by(results, "policy"):
        rows.append(row(policy, own, str(promises[Fsync(policy)]).removesuffix(" at most")))
        rows += (
            row(f" {fault}", each, "") for fault, each in grouped_by(own, "fault") if len(each) < len(own)
        )
    header = ("POLICY", "PROMISE", "ROUNDS", "ACKED", "LOST", "WINDOW", "RESTART", "REPAIRS", "VERDICT")
    return table(header, rows, text_columns=2)


def failure_lines(results: Sequence[Result]) -> Iterator[str]:
    for each in (result for result in results if result.problems):
        kept = f"; kept in {each.kept_in}" if each.kept_in else ""
        yield printable(
            f"round {each.round}, {each.policy}, {each.fault} during {each.aim}: {each.problems[0]}{kept}"
        )
