"""Measures what a replica costs rdbserver, and compares its full sync with that of Redis 8.8."""

import time

from benchmarks.dumps import dump_of
from benchmarks.measure import ROUNDS, Cost, race, report, report_speed
from benchmarks.serving import rate
from tests.support.rdbserver import info
from tests.support.replicating import OURS, node
from tests.support.servers import REDIS_8_8

POLL_SECONDS = 0.02


def with_a_replica():
    def rates():
        with node(OURS) as primary:
            alone = rate(primary.port, "set", 1)
        with node(OURS) as primary, node(OURS, primary):
            return alone, rate(primary.port, "set", 1)

    alone, attached = map(max, zip(*(rates() for _ in range(min(ROUNDS, 3))), strict=True))
    detail = f"{attached:,.0f}/s against {alone:,.0f}/s"
    report("SET with a replica: speed", attached / alone, "x", at_least=0.7, detail=detail)


def full_sync(dump):
    def job(release, primary):
        def run():
            with node(release, **settings) as replica:
                start = time.perf_counter()
                replica("REPLICAOF", "127.0.0.1", primary.port)
                while info(replica, "master_link_status") != "up":
                    time.sleep(POLL_SECONDS)
                return Cost(time.perf_counter() - start)

        return run

    settings = {"sanitize_dump_payload": "no"}  # This is Redis's default.
    with (
        node(OURS, dir=dump.parent, dbfilename=dump.name) as ours,
        node(REDIS_8_8, dump=dump, **settings) as peer,
    ):
        costs = race(ours=job(OURS, ours), peer=job(REDIS_8_8, peer))
    report_speed("full sync of mixed", costs["ours"], costs["peer"], 1)


def main():
    with_a_replica()
    full_sync(dump_of("mixed"))
