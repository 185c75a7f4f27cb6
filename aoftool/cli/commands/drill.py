"""aoftool drill"""

import secrets
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aoftool.choices import Fault, Fsync
from rdbkit.errors import Finding, Unsupported
from rdbkit.text import counted, printable
from rdbtool.cli.framework import options as shared
from rdbtool.cli.framework.declaring import option, require_with
from rdbtool.cli.framework.exits import fail
from rdbtool.cli.framework.outputs import open_outputs
from rdbtool.cli.framework.printing import abridged, print_json, show, warn
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.cli.framework.tables import table
from rdbtool.common.units import parse_duration_ms

if TYPE_CHECKING:
    from aoftool.drill.plan import Promise
    from aoftool.drill.rounds import Result


class BrokenPromise(Finding):
    kind = "drill"


def drill(
    server: Annotated[str | None, option("BINARY", "Such as redis-server. Default: rdbserver.")] = None,
    config: Annotated[str | None, option("FILE", "A redis.conf, of which the harmless part is used.")] = None,
    fsync: Annotated[
        list[Fsync] | None,
        typer.Option(case_sensitive=False, help="Default: that of --config, or each. `save` is RDB only."),
    ] = None,
    fault: Annotated[list[Fault] | None, typer.Option(case_sensitive=False, help="Default: each.")] = None,
    rounds: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=10**6, help="Default: four for each policy and fault."),
    ] = None,
    seed: Annotated[int | None, option("N", "Repeat a drill's workload and faults.")] = None,
    max_window: Annotated[str | None, option("DURATION", "The loss allowed, except under `always`.")] = None,
    duration: Annotated[str | None, option("DURATION", "The longest that a round writes.")] = None,
    jobs: Annotated[int, typer.Option(metavar="N", min=1, max=64, help="Rounds at a time.")] = 3,
    scratch: Annotated[
        Path | None, option("DIR", "Work under here, on the real disk. Default: TMPDIR.")
    ] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Keep the files of a failed round.")] = False,
    junit: Annotated[str | None, option("FILE", "Also write JUnit XML.")] = None,
    force: shared.Force = False,
    as_json: shared.AsJson = False,
    quiet: shared.Quiet = False,
) -> None:
    """Crash a scratch server, restart it, and count the loss: exit 1 for a broken promise.

    It starts its own server, and touches no other.

    \b
    Examples:
      aoftool drill
      aoftool drill --server redis-server --config /etc/redis/redis.conf --fault power --rounds 50
    """
    from aoftool.drill.plan import longest_round, plan_rounds, policies_of, promise_of
    from aoftool.drill.report import junit_of, totals_of
    from aoftool.drill.rounds import Drill
    from aoftool.drill.run import run_drill
    from rdbtool.data_directory.config import read_config
    from rdbtool.scratch.config import harmless_config
    from rdbtool.scratch.server import server_command

    window_ms, duration_ms = (
        None if text is None else parse_duration_ms(text) for text in (max_window, duration)
    )
    require_with("--force", force, "--junit", junit)
    settings, faults = (
        harmless_config(None if config is None else read_config(config)),
        list(dict.fromkeys(fault or Fault)),
    )
    if sys.platform != "linux" and faults != [Fault.KILL]:
        raise Unsupported("only Linux lets a drill cut the power or fill the disk", hint="Add --fault kill.")
    policies = fsync or policies_of(None if config is None else settings)
    promises = {policy: promise_of(policy, settings, window_ms) for policy in policies}
    longest = {policy: longest_round(promise, duration_ms) for policy, promise in promises.items()}
    seed = secrets.randbelow(10**6) if seed is None else seed
    planned = plan_rounds(seed, rounds, longest, faults)
    notes = [f"Left out of the configuration: {', '.join(settings.left_out)}."] * bool(settings.left_out)
    notes += (
        f"No round is long enough to break `{promise}`; see --duration."
        for policy, promise in promises.items()
        if longest[policy] <= promise.seconds_to_break
    )
    if untried := len(promises) * len(faults) - len({(each.policy, each.fault) for each in planned}):
        notes.append(f"{counted(untried, 'pair')} of a policy and a fault had no round; see --rounds.")
    with (
        open_outputs(
            [junit] if junit else [], sources=[config or ""], force=force, as_json=as_json, binary=False
        ) as files,
        progress_bar("Drilling", hidden=quiet, counts_bytes=False) as on_progress,
    ):
        results = run_drill(
            Drill(server_command(server), settings, promises, keep),
            planned,
            scratch,
            jobs,
            lambda done: on_progress(done, len(planned)) if on_progress else None,
        )
        for file in files:
            file.write(junit_of(results, seed))
    totals, name = totals_of(results), results[0].server or server or "rdbserver"
    document = {
        "server": name,
        "seed": seed,
        **totals,
        "policies": {
            policy: {"promise": str(promises[Fsync(policy)]), **totals_of(own)}
            for policy, own in _by(results, "policy")
        },
        "results": [*map(asdict, results)],
        "notes": notes,
    }
    if not as_json and junit != "-" and (totals["broken"] or not quiet):
        show(
            [
                f"{printable(name)}, seed {seed}",
                "",
                *_table(results, promises),
                *abridged([*_failures(results)]),
            ]
        )
        for note in notes:
            warn(f"note: {printable(note)}")
    if totals["broken"]:
        cause = f"a promise was broken in {totals['broken']:,} of {counted(len(results), 'round')}"
        hint = f"--seed {seed} repeats the workload and the faults" + ", and --keep keeps the files." * (
            not keep
        )
        fail(BrokenPromise(cause, hint=hint), as_json=as_json, fields=document)
    if as_json:
        print_json({"ok": True, **document})


def _by(results: Sequence["Result"], field: str) -> Iterator[tuple[str, list["Result"]]]:
    for value in (
        each for each in (*Fsync, *Fault) if any(getattr(result, field) is each for result in results)
    ):
        yield value, [result for result in results if getattr(result, field) is value]


def _table(results: Sequence["Result"], promises: Mapping[Fsync, "Promise"]) -> Iterator[str]:
    from aoftool.drill.report import totals_of

    def row(label: str, own: Sequence["Result"], promise: str) -> tuple[str, ...]:
        totals = totals_of(own)
        counts = (f"{totals[name]:,}" for name in ("rounds", "acknowledged", "lost"))
        times = (f"{totals[name] / 1000:.2f}s" for name in ("max_loss_ms", "max_recovery_ms"))
        verdict = "BROKEN" if totals["broken"] else "kept"
        return (label, promise, *counts, *times, str(totals["repairs"]), verdict)

    rows = []
    for policy, own in _by(results, "policy"):
        rows.append(row(policy, own, str(promises[Fsync(policy)]).removesuffix(" at most")))
        rows += (row(f" {fault}", each, "") for fault, each in _by(own, "fault") if len(each) < len(own))
    header = ("POLICY", "PROMISE", "ROUNDS", "ACKED", "LOST", "WINDOW", "RESTART", "REPAIRS", "VERDICT")
    return table(header, rows, text_columns=2)


def _failures(results: Sequence["Result"]) -> Iterator[str]:
    for each in (result for result in results if result.problems):
        kept = f"; kept in {each.kept_in}" * bool(each.kept_in)
        yield printable(
            f"round {each.round}, {each.policy}, {each.fault} during {each.aim}: {each.problems[0]}{kept}"
        )
