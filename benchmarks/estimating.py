"""Compares the estimates of memory with real servers."""

from benchmarks.measure import report
from tests.support.calibration import CALIBRATED, accuracies

COUNTS = {"small": 500_000, "mixed": 100_000, "big": 100_000}


def main():
    for release in CALIBRATED:
        for workload, count in COUNTS.items():
            results = accuracies(release, workload, count)
            for state, (error, share) in zip(("written", "loaded"), results, strict=True):
                name = f"{release} {workload} {state}"
                report(f"{name}: error", 100 * abs(error), "%", at_most=5)
                report(f"{name}: keys near", 100 * share, "%", at_least=95)
