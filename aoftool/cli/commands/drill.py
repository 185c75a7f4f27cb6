"""Defines `aoftool drill`."""

import secrets
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from aoftool.choices import Fault, Fsync
from rdbkit.errors import Finding, Unsupported
from rdbkit.text import counted, printable
from rdbtool.cli.framework import options as shared
from rdbtool.cli.framework.declaring import Section, option, require_with, switch
from rdbtool.cli.framework.exits import fail, finish
from rdbtool.cli.framework.outputs import open_outputs
from rdbtool.cli.framework.printing import abridged, show, warn_all
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.common.units import parse_duration_ms


class BrokenPromise(Finding):
    kind = "drill"


def drill(
    server: Annotated[
        str | None, option("BINARY", "Test this server, such as redis-server. Default: rdbserver.")
    ] = None,
    config: Annotated[
        str | None, option("FILE", "Use those settings of this redis.conf that reach no other file or host.")
    ] = None,
    fsync: Annotated[
        list[Fsync] | None,
        option(
            None,
            "Test this appendfsync policy; `save` means snapshots only. Default: that of --config, or all.",
        ),
    ] = None,
    fault: Annotated[
        list[Fault] | None, option(None, "Cause this kind of crash. Default: all kinds.")
    ] = None,
    rounds: Annotated[
        int | None,
        option("N", "Crash N times. Default: four times for each policy and fault.", min=1, max=10**6),
    ] = None,
    seed: Annotated[
        int | None, option("N", "Repeat the workload and the faults of an earlier drill.")
    ] = None,
    max_window: Annotated[
        str | None,
        option("DURATION", "Allow the writes of this much time to be lost, except under `always`."),
    ] = None,
    duration: Annotated[str | None, option("DURATION", "Write for at most this long in each round.")] = None,
    jobs: Annotated[int, option("N", "Run N rounds at a time.", min=1, max=64)] = 3,
    scratch: Annotated[
        Path | None, option("DIR", "Keep the test data under DIR, to test its disk. Default: TMPDIR.")
    ] = None,
    keep: Annotated[bool, switch("--keep", "Keep the files of a failed round.")] = False,
    junit: Annotated[
        str | None, option("FILE", "Also write the results as JUnit XML.", section=Section.OUTPUT)
    ] = None,
    force: shared.Force = False,
    as_json: shared.AsJson = False,
    quiet: shared.Quiet = False,
) -> None:
    """Crash a test server and count the lost writes. Exit 1 if there are too many.

    It starts its own server, and touches no other.

    \b
    Examples:
      aoftool drill
      aoftool drill --server redis-server --config /etc/redis/redis.conf --fault power --rounds 50
    """
    from aoftool.cli.printers.drills import drill_table, failure_lines, grouped_by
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
    notes = [f"Left out of the configuration: {', '.join(settings.left_out)}."] if settings.left_out else []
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
            for policy, own in grouped_by(results, "policy")
        },
        "results": [*map(asdict, results)],
        "notes": notes,
    }
    if not as_json and junit != "-" and (totals["broken"] or not quiet):
        show(
            [
                f"{printable(name)}, seed {seed}",
                "",
                *drill_table(results, promises),
                *abridged([*failure_lines(results)]),
            ]
        )
        warn_all(f"note: {printable(note)}" for note in notes)
    if totals["broken"]:
        cause = f"a promise was broken in {totals['broken']:,} of {counted(len(results), 'round')}"
        hint = f"--seed {seed} repeats the workload and the faults."
        hint = hint if keep else f"{hint} --keep keeps the files."
        fail(BrokenPromise(cause, hint=hint), as_json=as_json, fields=document)
    finish(document, as_json=as_json)
