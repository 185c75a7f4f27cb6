"""Runs a drill's rounds, several at a time, and leaves nothing behind that it was not asked to keep."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from aoftool.drill.plan import Round
from aoftool.drill.rounds import Drill, Result, RoundRunner


def run_drill(
    drill: Drill, rounds: Sequence[Round], scratch: Path | None, jobs: int, on_round: Callable[[int], None]
) -> list[Result]:
    parent = Path(tempfile.mkdtemp(prefix="rdbkit-drill-", dir=scratch)).absolute()

    def run(plan: Round) -> Result:
        directory, is_kept = parent / f"round-{plan.number}", False
        try:
            result = RoundRunner(drill, plan, directory).run()
            if is_kept := drill.keeps and bool(result.problems):
                result.kept_in = str(directory)
            return result
        finally:
            if not is_kept:
                shutil.rmtree(directory, ignore_errors=True)

    pool = ThreadPoolExecutor(jobs)
    try:
        futures = [pool.submit(run, plan) for plan in rounds]
        for done, future in enumerate(as_completed(futures), 1):
            future.result()
            on_round(done)
        return [future.result() for future in futures]
    finally:
        drill.stopping.set()
        pool.shutdown(cancel_futures=True)
        if not any(parent.iterdir()):
            parent.rmdir()
