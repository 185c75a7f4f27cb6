"""Says how far a replay came, and what is doubtful about it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rdbkit.protocol.reach import KeyName
from rdbkit.rdb.targets import Target
from rdbkit.text import counted, printable, quoted
from rdbtool.convert.run import Plan

if TYPE_CHECKING:
    from rdbtool.logs.replay.result import Replayed

_SHOWN_KEYS = 20


@dataclass(frozen=True)
class Reached:
    """Has the fields that the JSON result of every replay has."""

    commands: int
    commands_run: int
    reached_ms: int | None
    reached_is_exact: bool
    failed_commands: int
    skipped_commands: dict[str, int]
    skipped_keys: list[KeyName]
    uncertain_keys: dict[KeyName, str]

    @classmethod
    def by(cls, replay: "Replayed[Any]") -> "Reached":
        return cls(
            replay.commands,
            replay.commands_run,
            replay.time_ms,
            replay.time_is_exact,
            replay.failure_count,
            {printable(name): count for name, count in replay.skipped.items()},
            replay.skipped_keys,
            replay.uncertain,
        )


def warnings_about(replay: "Replayed[Any]") -> Iterator[str]:
    yield from replay.warnings()
    if replay.skipped:
        commands = ", ".join(f"{count:,} {printable(name)}" for name, count in replay.skipped.items())
        keys = [f"{quoted(key)} in db {db}" for db, key in replay.skipped_keys[:_SHOWN_KEYS]]
        if rest := len(replay.skipped_keys) - len(keys):
            keys.append(f"and {counted(rest, 'more key')}, which the result's `skipped_keys` lists")
        affected = f" These keys lack those writes: {', '.join(keys)}." if keys else ""
        yield f"Skipped {commands}.{affected}"


def is_target_guessed(replay: "Replayed[Any]", plan: Plan) -> bool:
    return plan.target is None and replay.log.base_facts is None


def doubt_about_target(replay: "Replayed[Any]", plan: Plan, target: Target) -> str | None:
    if not (is_target_guessed(replay, plan) and target.has_field_ttls):
        return None
    other = "Valkey" if target.family == "redis" else "Redis"
    return f"{other} cannot load this output, and the AOF does not name its server."
