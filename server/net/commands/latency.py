"""Implements LATENCY."""

import time
from itertools import accumulate

from server.core._dispatch import Command
from server.core.registry import COMMANDS, command
from server.core.replies import Reply, ReplyError, Verbatim, shown
from server.net.client import Client
from server.net.statistics import Spikes

_GRAPH_ROWS = 4
_GRAPH_COLUMNS = 80
_ADVICE = {
    "command": "SLOWLOG GET names the commands.",
    "fast-command": "These commands do little work, so the machine may be short of processor time or memory.",
    "fork": "A fork takes longer with more data. Saving less often makes it rarer.",
    "expire-cycle": "Large keys expired, or were evicted or freed.",
    "aof-write": "The disk is slow, or another program keeps it busy.",
    "aof-fsync-always": "Each write waits for the disk, as `appendfsync always` asks.",
}


def _spikes(c: Client) -> dict[str, Spikes]:
    return c.server.statistics.spikes


@command("latency|latest")
def latest(c: Client) -> Reply:
    return [[event, *spikes.samples[-1], spikes.highest_ms] for event, spikes in _spikes(c).items()]


@command("latency|history")
def history(c: Client, event: bytes) -> Reply:
    return list(spikes.samples) if (spikes := _spikes(c).get(shown(event))) else []


@command("latency|reset")
def reset(c: Client, *events: bytes) -> Reply:
    spikes = _spikes(c)
    return sum(spikes.pop(name, None) is not None for name in [*map(shown, events)] or list(spikes))


@command("latency|graph")
def graph(c: Client, event: bytes) -> Reply:
    """Each sample is a bar, with its age written downwards below it."""
    if (spikes := _spikes(c).get(shown(event))) is None:
        raise ReplyError(f"No samples available for event '{shown(event)}'")
    times, sizes = zip(*list(spikes.samples)[-_GRAPH_COLUMNS:], strict=True)
    high, low, ages = max(sizes), min(sizes), [_age(at) for at in times]
    lines = [f"{shown(event)} - high {high} ms, low {low} ms (all time high {spikes.highest_ms} ms)"]
    lines.append("-" * _GRAPH_COLUMNS)
    for row in reversed(range(_GRAPH_ROWS)):
        lines.append("".join("#" if size * _GRAPH_ROWS > high * row else " " for size in sizes))
    lines += ("".join(age[row : row + 1] or " " for age in ages) for row in range(max(map(len, ages))))
    return _text(lines)


def _age(at: int) -> str:
    seconds = max(int(time.time()) - at, 0)
    size, unit = next(each for each in ((86400, "d"), (3600, "h"), (60, "m"), (0, "s")) if seconds >= each[0])
    return f"{seconds // (size or 1)}{unit}"


@command("latency|doctor")
def doctor(c: Client) -> Reply:
    lines = []
    for event, spikes in _spikes(c).items():
        mean = sum(size for _, size in spikes.samples) // len(spikes.samples)
        figures = (
            f"{len(spikes.samples)} latency spikes, {mean} ms on average, {spikes.highest_ms} ms at worst"
        )
        lines.append(f"{event}: {figures}. {_ADVICE[event]}")
    if not (threshold := c.server.statistics.spike_ms):
        lines.append(
            "Latency monitoring is off. CONFIG SET latency-monitor-threshold MILLISECONDS starts it."
        )
    return _text(lines or [f"Nothing has taken {threshold} ms or more."])


def _text(lines: list[str]) -> Verbatim:
    return Verbatim("".join(f"{line}\n" for line in lines).encode())


@command("latency|histogram")
def histogram(c: Client, *names: bytes) -> Reply:
    named = filter(None, (COMMANDS.get(shown(name).lower()) for name in names))
    chosen = (
        [each for one in named for each in (one, *one.subcommands.values())] if names else COMMANDS.values()
    )
    is_tracking = c.server.settings.flag("latency-tracking")
    return {each.name: _histogram(each) for each in chosen if is_tracking and any(each.durations)}


def _histogram(of: Command) -> Reply:
    """Counts the calls that took at most 1, 2, 4 and so on microseconds."""
    counts = of.durations
    totals = {1 << power: total for power, total in enumerate(accumulate(counts)) if counts[power]}
    return {"calls": sum(counts), "histogram_usec": totals}
