"""Compares Parquet with our CSV, and `diff --memory` with two runs of inspect."""

import rdbkit
from benchmarks.converting import changed_copy
from benchmarks.dumps import dump_of
from benchmarks.measure import MIB, RDBTOOL, process, race, report, report_memory, report_speed


def report_flat(what, ours, smaller):
    detail = f"{ours.peak_bytes / MIB:.0f} MiB against {smaller.peak_bytes / MIB:.0f} MiB"
    report(f"{what}: 10x the data", ours.peak_bytes / smaller.peak_bytes, "x", at_most=1.25, detail=detail)


def in_ten_databases(dump):
    def records():
        for db in range(10):
            with rdbkit.open_rdb(dump) as source:
                for record in source:
                    record.db = db
                    yield record

    (path := dump.with_name("tenfold.rdb")).unlink(missing_ok=True)
    rdbkit.write_rdb(path, records(), target="redis-7.4")
    return path


def jobs_for(dump, changed):
    return {
        "parquet": process(RDBTOOL, "dump", dump, "--format", "parquet"),
        "elements": process(RDBTOOL, "dump", dump, "--format", "parquet", "--elements"),
        "diff": process(RDBTOOL, "diff", dump, changed, "--memory", expect=1),
    }


def main():
    changed = changed_copy(dump := dump_of("mixed"))
    costs = race(
        **jobs_for(dump, changed),
        csv=process(RDBTOOL, "dump", dump, "--format", "csv"),
        first=process(RDBTOOL, "inspect", dump),
        second=process(RDBTOOL, "inspect", changed),
    )
    report_speed("Parquet mixed", costs["parquet"], costs["csv"], 1)
    report_memory("Parquet mixed", costs["parquet"])
    ours, peer = costs["diff"].seconds, costs["first"].seconds + costs["second"].seconds
    report(
        "diff --memory mixed: time",
        ours / peer,
        "x",
        at_most=1.3,
        detail=f"{ours:.2f} s against {peer:.2f} s",
    )
    report_memory("diff --memory mixed", costs["diff"])

    # Buffers are still filling at a tenth of the usual size, so this takes ten times that size.
    larger = in_ten_databases(dump)
    jobs = jobs_for(larger, larger) | {"diff": process(RDBTOOL, "diff", larger, larger, "--memory")}
    for name, what in (("parquet", "Parquet"), ("elements", "Parquet elements"), ("diff", "diff --memory")):
        report_flat(f"{what} memory", jobs[name](), costs[name])
    larger.unlink()
