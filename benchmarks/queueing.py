"""Compares rdbserver with Redis 8.8 under BullMQ, which does all of its work in Lua scripts."""

import os
import shutil
import subprocess
from pathlib import Path

from benchmarks.dumps import FOLDER
from benchmarks.measure import Cost, race, report_speed
from tests.support.rdbserver import our_process
from tests.support.servers import REDIS_8_8, free_port, running

JOBS = 2000
PACKAGES = ("bullmq@6.9.0", "ioredis@5")
INSTALLED = FOLDER / "bullmq"


def jobs_on(port):
    def run():
        command = ["node", Path(__file__).with_name("bullmq_jobs.js"), str(port), str(JOBS)]
        environment = os.environ | {"NODE_PATH": str(INSTALLED / "node_modules")}
        return Cost(float(subprocess.check_output(command, env=environment, timeout=300)))

    return run


def main():
    if not (shutil.which("node") and shutil.which("npm")):
        print("BullMQ is left out, because it needs node and npm.")
        return
    if not (INSTALLED / "node_modules/bullmq").exists():
        install = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", INSTALLED, *PACKAGES]
        subprocess.run(install, check=True)
    ports = free_port(), free_port()
    with our_process(port=ports[0]), running(REDIS_8_8, port=ports[1], bind="127.0.0.1"):
        costs = race(ours=jobs_on(ports[0]), peer=jobs_on(ports[1]))
    report_speed(f"{JOBS:,} BullMQ jobs", costs["ours"], costs["peer"], 0.6)
