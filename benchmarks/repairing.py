"""Compares our repair of seeded damage with the stock tools', and the time of a repair with verify's."""

import os
import random
import subprocess
import tempfile
from pathlib import Path

from benchmarks.dumps import FOLDER, SIZES, dump_of
from benchmarks.measure import RDBTOOL, process, race, report
from tests.support.damage import (
    DAMAGES,
    SUBJECTS,
    DumpJudge,
    Subject,
    current_lz4,
    released_lz4,
    repaired_dump,
)
from tests.support.servers import REDIS_7_4, REDIS_8_8, RefusedToStart, running

TRIALS = int(os.environ.get("TRIALS", "100"))
BACKUP_KEYS = 100_000
SERVER_TRIALS = 10  # The first trials also go to a real server, and to the stock tools.


def loads(subject, data):
    try:
        with running(REDIS_7_4, **subject.settings(data)):
            return True
    except RefusedToStart:
        return False


def stock_share(subject, damaged):
    """Returns the share of undamaged data that the stock tools recover. For a dump, that is all or none."""
    if not subject.is_log:
        return float(loads(subject, damaged))
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "log.aof")).write_bytes(damaged)
        subprocess.run(
            [REDIS_8_8.program("redis-check-aof"), "--fix", path], input=b"y\n", capture_output=True
        )
        fixed = path.read_bytes()
    if not loads(subject, fixed):
        return 0.0
    score = subject.judge.score(damaged, fixed)
    return 1 - score.missed / score.untouched


def trials(name, subject, kind):
    spoil, holes = DAMAGES[kind]
    what, scores, loaded, stock, exact = f"{name}, {kind}", [], [], [], 0
    for seed in range(TRIALS):
        output, _ = subject.repair(damaged := spoil(subject.original, random.Random(seed)))
        exact += output == subject.original
        scores += [] if output == subject.original else [subject.judge.score(damaged, output)]
        if seed < SERVER_TRIALS:
            loaded.append(loads(subject, output))
            stock.append(stock_share(subject, damaged))
    detail = f"stock tools keep {100 * sum(stock) / len(stock):.0f}%"
    if subject.has_checksums and kind in ("a bit", "a byte"):
        report(f"{what}: original", 100 * exact / TRIALS, "%", at_least=100, detail=detail)
    else:
        missed = max((score.missed / holes for score in scores), default=0)
        kept = 100 * (1 - missed / subject.judge.size)
        report(f"{what}: kept", kept, "%", at_least=99.9, detail=f"at worst {missed:g} a hole; {detail}")
        altered = f"{sum(score.altered for score in scores)} changed inside a value"
        report(f"{what}: invented", sum(score.invented for score in scores), "", at_most=0, detail=altered)
    report(f"{what}: loads", 100 * sum(loaded) / len(loaded), "%", at_least=100)


def backups():
    """Damages backups of 100,000 short keys. A hole may cost two blocks, or with small blocks 1% of keys."""
    judge = DumpJudge(dump_of("small", BACKUP_KEYS).read_bytes())
    # This includes the suspect keys beside the blocks.
    two_old_blocks = 100 * 2.1 * (64 << 10) / len(judge.original)
    sizes = []
    for name, pack, allowed in (("lz4", current_lz4, 1), ("64 KiB lz4", released_lz4, two_old_blocks)):
        sizes.append(len(packed := pack(judge.original)))
        for kind in ("a bit", "zeros", "garbage", "a stray block", "five holes"):
            (spoil, holes), what = DAMAGES[kind], f"{name}, {kind}"
            outputs = (repaired_dump(spoil(packed, random.Random(seed)))[0] for seed in range(TRIALS))
            if kind == "a bit":
                exact = sum(each == judge.original for each in outputs)
                report(f"{what}: original", 100 * exact / TRIALS, "%", at_least=100)
                continue
            lost, wrong = zip(*map(judge.lost_and_wrong, outputs), strict=True)
            share, detail = 100 * max(lost) / holes / judge.size, f"at worst {max(lost) / holes:g} keys"
            report(f"{what}: lost a hole", share, "%", at_most=round(allowed, 1), detail=detail)
            report(f"{what}: wrong", sum(wrong), "", at_most=0)
    print(f"lz4 takes {sizes[0] / sizes[1]:.3f} times the room of 64 KiB blocks", flush=True)


def timed(count):
    """Returns the time for each kind of damage. The entry `verify` is for verifying the healthy file."""
    data, r = dump_of("mixed", count).read_bytes(), random.Random(1)
    quarter, output = len(data) // 4, FOLDER / "repaired.rdb"
    damaged = {
        "a byte": (data[: 2 * quarter] + bytes([data[2 * quarter] ^ 1]) + data[2 * quarter + 1 :], 0),
        "five holes": (DAMAGES["five holes"][0](data, r), 1),
        "half garbage": (data[:quarter] + r.randbytes(2 * quarter) + data[3 * quarter :], 1),
    }
    with tempfile.TemporaryDirectory(dir=FOLDER) as directory:
        jobs = {}
        for kind, (content, code) in damaged.items():
            (path := Path(directory, kind)).write_bytes(content)
            jobs[kind] = process(RDBTOOL, "repair", path, "-o", output, "--force", "--json", expect=code)
        costs = race(verify=process(RDBTOOL, "verify", dump_of("mixed", count)), **jobs)
    output.unlink()
    return costs


def times():
    whole, tenth = timed(SIZES["mixed"]), timed(SIZES["mixed"] // 10)
    verify = whole.pop("verify").seconds
    for kind, cost in whole.items():
        detail = f"{cost.seconds:.2f} s against {verify:.2f} s, in {cost.peak_bytes >> 20} MiB"
        report(f"repair {kind}: time", cost.seconds / verify, "x", at_most=5, detail=detail)
        report(f"repair {kind}: 10x the data", cost.seconds / tenth[kind].seconds, "x", at_most=12)


def main():
    times()
    backups()
    for name in SUBJECTS:
        subject = Subject(name)
        for kind in DAMAGES:
            trials(name, subject, kind)
