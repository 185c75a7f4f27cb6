"""Plans each round from the seed, and says what each fsync policy promises."""

import math
import random
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from aoftool.choices import Fault, Fsync
from rdbkit.config.directives import DIRECTIVES
from rdbkit.errors import BadArgument
from rdbtool.common.units import duration_text
from rdbtool.scratch.config import Config

_EVERYSEC_MS = 2000
_SAVE_GRACE_SECONDS = 2  # Servers count whole seconds, and a save takes time.
_SHORT_SECONDS = 1
_LONGEST_USUAL_SECONDS = 15


class Aim(StrEnum):
    WRITING = "writing"
    BGSAVE = "bgsave"
    REWRITE = "rewrite"
    RECOVERY = "recovery"


@dataclass(frozen=True)
class Promise:
    """With no window and no save rules, the only promise is that the remaining data is consistent."""

    window_ms: int | None = None
    save_rules: Sequence[tuple[int, int]] = ()

    def __str__(self) -> str:
        if self.window_ms is not None:
            return f"{duration_text(self.window_ms)} at most" if self.window_ms else "no loss"
        return f"save {' '.join(f'{s} {n}' for s, n in self.save_rules)}" if self.save_rules else "none"

    @property
    def seconds_to_break(self) -> float:
        """Returns how long a round must last to show a broken promise."""
        if self.window_ms is not None:
            return self.window_ms / 1000
        return min((seconds + _SAVE_GRACE_SECONDS for seconds, _ in self.save_rules), default=0)

    def broken_by(self, lost_at: Sequence[float], fault: Fault) -> str | None:
        if not lost_at or (self.window_ms and 1000 * (lost_at[-1] - lost_at[0]) <= self.window_ms):
            return None
        loss = f"{len(lost_at):,} acknowledged writes of {lost_at[-1] - lost_at[0]:.2f} s are lost"
        if self.window_ms is not None:
            return f"{loss}, where the promise is {self}"
        due = lost_at[-1] - _SAVE_GRACE_SECONDS
        for seconds, changes in self.save_rules if fault is not Fault.DISK_FULL else ():
            if due - lost_at[0] >= seconds and bisect_right(lost_at, due) >= changes:
                return f"{loss}, though `save {seconds} {changes}` was due"
        return None


@dataclass(frozen=True)
class Round:
    number: int
    seed: str
    policy: Fsync
    fault: Fault
    aim: Aim
    writing_seconds: float
    moment: float  # This is when the fault comes within the `aim` phase, from 0 to 1.


def policies_of(config: Config | None) -> list[Fsync]:
    if config is None:
        return [Fsync.ALWAYS, Fsync.EVERYSEC, Fsync.NO]
    return [Fsync(_value(config, "appendfsync")) if _value(config, "appendonly") == "yes" else Fsync.SAVE]


def promise_of(policy: Fsync, config: Config, max_window_ms: int | None) -> Promise:
    if policy is Fsync.ALWAYS:
        return Promise(0)
    if policy is not Fsync.SAVE or max_window_ms is not None:
        return Promise(_EVERYSEC_MS if max_window_ms is None and policy is Fsync.EVERYSEC else max_window_ms)
    rules: list[str] = [] if config.values("save") else DIRECTIVES["save"].default.split()
    for values in config.values("save"):
        words = _parsed("save", values or [""]).split()
        rules = rules + words if words else []
    return Promise(save_rules=list(zip(map(int, rules[::2]), map(int, rules[1::2]), strict=True)))


def longest_round(promise: Promise, asked_ms: int | None) -> float:
    if asked_ms is not None:
        return asked_ms / 1000
    needed = promise.seconds_to_break + _SHORT_SECONDS
    return needed if needed <= _LONGEST_USUAL_SECONDS else _SHORT_SECONDS


def plan_rounds(
    seed: int, count: int | None, longest: dict[Fsync, float], faults: Sequence[Fault]
) -> list[Round]:
    """By default, plans one round per policy, fault and aim. Rounds that aim at writing are longest."""
    pairs, aims, rounds = [(policy, fault) for fault in faults for policy in longest], list(Aim), []
    cycle = math.lcm(len(pairs), len(aims))
    for index in range(len(pairs) * len(aims) if count is None else count):
        (policy, fault), aim = pairs[(index + index // cycle) % len(pairs)], aims[index % len(aims)]
        chance = random.Random(own := f"{seed} {index + 1}")
        share = chance.uniform(0.85, 1) if aim is Aim.WRITING else chance.uniform(0.05, 0.7)
        aim = Aim.BGSAVE if aim is Aim.REWRITE and policy is Fsync.SAVE else aim
        rounds.append(Round(index + 1, own, policy, fault, aim, share * longest[policy], chance.random()))
    return rounds


def _value(config: Config, name: str) -> str:
    return _parsed(name, [[DIRECTIVES[name].default], *config.values(name)][-1])


def _parsed(name: str, values: Sequence[str]) -> str:
    try:
        return DIRECTIVES[name].parse(values, "")
    except ValueError as error:
        raise BadArgument(f"in the configuration, {name}: {error}") from None
