"""One run of `aoftool verify` checks that an AOF would load whole, and then checks the gates."""

from typing import NamedTuple

from rdbkit.aof.flaws import LogDamage
from rdbkit.aof.log import Log
from rdbkit.errors import Error
from rdbtool.data_directory.health import Health, check_log
from rdbtool.logs.targets import LogObstacles
from rdbtool.logs.times import time_span
from rdbtool.verify.gates import Gates, Verdict, check_age, check_target, failed_gates


class LogVerification(NamedTuple):
    log: Log  # These are the parts that were checked.
    health: Health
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
