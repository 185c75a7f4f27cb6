"""Compares what a restarted server holds with what its clients were told."""

from collections.abc import Sequence
from typing import NamedTuple

from aoftool.drill.clients import History
from aoftool.drill.workload import DEADLINE, Dataset, apply
from rdbkit.text import counted, quoted


class Judgement(NamedTuple):
    lost_at: list[float]  # These are the times at which the lost writes were acknowledged, in order.
    problems: list[str]  # No fsync policy allows these.


def judge(held: Dataset, old: Dataset, clients: Sequence[Sequence[History]]) -> Judgement:
    lost_at, problems, groups = list[float](), list[str](), dict[bytes, Dataset]()
    for key, value in held.items():
        if key not in old:
            groups.setdefault(key.partition(b":")[0], {})[key] = value
    if wrong := [key for key, value in old.items() if held.get(key) != value]:
        problems.append(f"{counted(len(wrong), 'key')} saved long before went missing or changed")
    for histories in clients:
        has_lost = False
        for history in histories:
            kept, problem = _kept_of(history, groups.pop(history.prefix, {}))
            if has_lost and kept:
                problem = f"the writes of {history.prefix.decode()} are there, but earlier ones are lost"
            problems += filter(None, [problem])
            lost_at += history.acknowledged_at[kept:]
            has_lost |= kept < len(history.acknowledged_at)
    problems += (f"nobody wrote the key {quoted(min(group))}" for group in groups.values())
    return Judgement(sorted(lost_at), problems)


def _kept_of(history: History, held: Dataset) -> tuple[int, str | None]:
    """Returns how many writes explain the data.

    If no number does, it returns the closest, and what is wrong.
    """
    data, differing = Dataset(), set(held)
    nearest, halves = (len(differing), 0, sorted(differing)), []
    for number, write in enumerate(history.writes, 1):
        for position, command in enumerate(write, 1):
            apply(command, data)
            for key in (command[1], command[1] + DEADLINE):
                if data.get(key) != held.get(key):
                    differing.add(key)
                else:
                    differing.discard(key)
            if not differing and position < len(write):
                halves.append(number)
        if len(differing) <= nearest[0]:
            nearest = len(differing), number, sorted(differing)
    count, kept, keys = nearest
    if not count:
        return kept, None
    name = history.prefix.decode()
    if halves:
        return halves[-1] - 1, f"only a part of the transaction that is write {halves[-1]} of {name} is there"
    return kept, f"{quoted(keys[0])} holds what no prefix of the writes of {name} gives"
