"""Times whole processes side by side, and prints each figure beside its target."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROUNDS = int(os.environ.get("ROUNDS", "7"))
MIB = 1 << 20
RDBTOOL = Path(sys.executable).with_name("rdbtool")
AOFTOOL = RDBTOOL.with_name("aoftool")


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int = 0


def process(*command, expect=0):
    """Returns a job that runs the command once and discards its output."""

    def run():
        launch = [sys.executable, "-S", Path(__file__).with_name("launch.py"), *command]
        result = subprocess.run([str(word) for word in launch], capture_output=True, text=True, check=True)
        code, seconds, peak = result.stdout.split()
        if int(code) != expect:
            raise SystemExit(f"{result.stderr}{command} ended with {code}")
        return Cost(float(seconds), int(peak))

    return run


def race(**jobs):
    """Returns each job's best time and highest memory. Jobs take turns, so that noise affects all alike."""
    rounds = [{name: job() for name, job in jobs.items()} for _ in range(ROUNDS)]
    return {
        name: Cost(min(each[name].seconds for each in rounds), max(each[name].peak_bytes for each in rounds))
        for name in jobs
    }


def report(what, figure, unit, *, at_least=None, at_most=None, detail=""):
    met = figure >= at_least if at_most is None else figure <= at_most
    target = f">= {at_least:g}" if at_most is None else f"<= {at_most:g}"
    print(
        f"{what:<38}{figure:>9.2f} {unit:<4} {target:<8} {'ok' if met else 'MISSED':<7}{detail}", flush=True
    )


def report_speed(what, ours, peer, at_least):
    detail = f"{ours.seconds:.2f} s against {peer.seconds:.2f} s"
    report(f"{what}: speed", peer.seconds / ours.seconds, "x", at_least=at_least, detail=detail)


def report_memory(what, ours, allowance=0):
    report(f"{what}: memory", ours.peak_bytes / MIB, "MiB", at_most=round(100 + allowance / MIB))
