"""One run of `aoftool verify` checks that an AOF would load whole, and then checks the gates."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from rdbkit.aof.flaws import LogDamage
from rdbkit.aof.log import Log
from rdbkit.errors import Damaged, Error, OutOfRange
from rdbtool.data_directory.health import Health, check_log
from rdbtool.logs.targets import LogObstacles
from rdbtool.logs.times import time_span
from rdbtool.verify.gates import Gates, Verdict, check_age, check_target, failed_gates

if TYPE_CHECKING:
    from rdbkit.aof.archive.reading import Archive


class LogVerification(NamedTuple):
    log: Log  # These are the parts that were checked.
    health: Health
    verdicts: list[Verdict]
    problem: Error | None


class ClusterVerification(NamedTuple):
    shards: dict[str, LogVerification]
    last_ms: int | None  # This is the last moment that all shards reach.
    verdicts: list[Verdict]
    problem: Error | None


def verify_log(log: Log, gates: Gates, since_ms: int | None, started_ms: int) -> LogVerification:
    if since_ms is not None:
        log = log.window(log.part_at(since_ms), log.part_at(None))
    health, verdicts = check_log(log), []
    if (problem := health.problem) is not None:
        if log.is_loadable and not isinstance(problem, LogDamage):
            problem.hint = " ".join(filter(None, (health.server_would, problem.hint)))
        return LogVerification(log, health, [], problem)
    if gates.target is not None:
        verdicts.append(check_target(gates.target, LogObstacles(log)(gates.target, gates.modules)))
    if gates.max_age_ms is not None:
        span = time_span(log)
        verdicts.append(Verdict("max-age", *check_age(span and span.last_ms, gates.max_age_ms, started_ms)))
    return LogVerification(log, health, verdicts, failed_gates(verdicts, "the AOF", log.name))


def verify_cluster(
    archives: "Mapping[str, Archive]", name: str, gates: Gates, since_ms: int | None, started_ms: int
) -> ClusterVerification:
    """The age is that of the whole cluster, since a shard that has left it is old for good."""
    from rdbtool.cluster.moments import latest_shards

    of_each = replace(gates, max_age_ms=None)
    shards = {folder: verify_log(each, of_each, since_ms, started_ms) for folder, each in archives.items()}
    verdicts = [verdict for each in shards.values() for verdict in each.verdicts]
    if problem := next((each.problem for each in shards.values() if each.problem), None):
        return ClusterVerification(shards, None, verdicts, problem)
    try:
        last_ms, _ = latest_shards(archives, name)
    except OutOfRange as error:
        problem = Damaged(
            f"no moment of the cluster can be recovered: {error.cause}", path=name, hint=error.hint
        )
        return ClusterVerification(shards, None, verdicts, problem)
    if gates.max_age_ms is not None:
        verdicts.append(Verdict("max-age", *check_age(last_ms, gates.max_age_ms, started_ms)))
    return ClusterVerification(shards, last_ms, verdicts, failed_gates(verdicts, "the archive", name))
