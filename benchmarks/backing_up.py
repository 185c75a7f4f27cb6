"""Compares backup with redis-cli --rdb, and replay with redis-cli --pipe of the same data as commands."""

import shutil
import subprocess
import time

from benchmarks.dumps import FOLDER, dump_of
from benchmarks.measure import RDBTOOL, Cost, process, race, report, report_memory, report_speed
from tests.support.live import serving
from tests.support.servers import REDIS_8_8

SETTINGS = {"sanitize_dump_payload": "no"}  # This is Redis's default.


def backing_up(dump):
    folder, copy = FOLDER / "backups", FOLDER / "fetched.rdb"
    with serving(REDIS_8_8, dump, **SETTINGS) as server:
        ours = process(RDBTOOL, "backup", server.url, folder, "--keep-last", 1, "--quiet")
        costs = race(ours=ours, peer=process(*server.cli("--rdb", copy)))
    ours, peer = costs["ours"].seconds, costs["peer"].seconds
    report("backup mixed: time", ours / peer, "x", at_most=1, detail=f"{ours:.2f} s against {peer:.2f} s")
    report_memory("backup mixed", costs["ours"])
    shutil.rmtree(folder)
    copy.unlink()


def replaying(dump):
    commands = FOLDER / "commands.resp"
    subprocess.run([RDBTOOL, "dump", dump, "--format", "resp", "-o", commands, "--force"], check=True)

    def ours():
        with serving(REDIS_8_8, **SETTINGS) as server:
            return process(RDBTOOL, "replay", dump, "--to", server.url, "--quiet")()

    def peer():
        with serving(REDIS_8_8, **SETTINGS) as server, commands.open("rb") as file:
            start = time.perf_counter()
            subprocess.run(server.cli("--pipe"), stdin=file, stdout=subprocess.DEVNULL, check=True)
            return Cost(time.perf_counter() - start)

    costs = race(ours=ours, peer=peer)
    report_speed("replay mixed", costs["ours"], costs["peer"], 1)
    report_memory("replay mixed", costs["ours"])
    commands.unlink()


def main():
    backing_up(dump_of("mixed"))
    replaying(dump_of("mixed"))
