"""Lays out the result of `aoftool inspect` for a terminal."""

from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest

from aoftool.report.bursts import CHANGES
from aoftool.report.incidents import Incident
from aoftool.report.summary import Activity, Destructive, File, Summary, Timeline
from rdbkit.text import counted, printable
from rdbtool.cli.framework.printing import styled
from rdbtool.cli.framework.tables import bar, labelled, shown_name, table
from rdbtool.common.units import duration_text, iso_text, moment_text, size_text

_NAME_WIDTH = 26
_SHOWN_COMMANDS = 10
_SHOWN_FILES = 6
_SHOWN_GAPS = 10
_SHOWN_DESTRUCTIVE = 50
_CHART_ROWS = 3


def log_summary_lines(summary: Summary, top: int) -> Iterator[str]:
    yield from _overview(summary)
    yield ""
    rows = [(file["name"], _contents(file), size_text(file["bytes"])) for file in summary["files"]]
    if (hidden := len(rows) - _SHOWN_FILES) > 1:
        rows[1 : 1 + hidden] = [(f"... {hidden:,} more", "", "")]
    yield from table(("FILE", "HOLDS", "SIZE"), rows, name_width=_NAME_WIDTH, text_columns=2)
    commands = islice(summary["commands_by_name"].items(), max(top, _SHOWN_COMMANDS))
    yield from _counts("COMMAND", "COUNT", commands, summary["commands"])
    if summary["timeline"]:
        yield from _chart(summary["timeline"])
    yield from _changes(summary["activity"])
    keys = [
        (shown_name(each["key"]) + (f" (db {each['db']})" if each["db"] else ""), each["writes"])
        for each in summary["top_keys"]
    ]
    yield from _counts("KEY", "WRITES" if summary["top_keys_exact"] else "AT LEAST", keys, summary["writes"])
    prefixes = [(shown_name(each["pattern"]), each["writes"]) for each in summary["prefixes"]]
    yield from _counts("PREFIX", "WRITES", prefixes, summary["writes"])
    yield from _destructive(summary)
    yield from _incidents(summary)


def _overview(summary: Summary) -> Iterator[str]:
    contents = f"{counted(summary['commands'], 'command')}, {size_text(summary['bytes'])}"
    yield from labelled("Log", f"{printable(summary['source'])}: {contents}")
    created = summary["base_created_at_ms"]
    since = "" if created is None else f", since a snapshot of {moment_text(created)}"
    yield from labelled("Written", f"by {summary['producer'] or 'an unknown server'}{since}")
    if not summary["spans"]:
        text = "to a position only: there are no timestamps (aof-timestamp-enabled)"
        yield from labelled("Recovers", text, colour="yellow")
    if earlier := summary["gaps"][:-_SHOWN_GAPS]:
        yield from labelled("Earlier", f"{counted(len(earlier), 'more gap')}, which --json lists")
    for span, gap in list(zip_longest(summary["spans"], summary["gaps"]))[len(earlier) :]:
        first, last = span["first_ms"], span["last_ms"]
        text = f"{iso_text(first)} to {iso_text(last)} ({duration_text(last - first)})"
        yield from labelled("Recovers", text, colour="green")
        if gap is not None:
            text = f"{duration_text(gap['last_ms'] - last)}: {printable(gap['cause'])}"
            yield from labelled("Gap", text, colour="red" if gap["kind"] == "lost" else "yellow")
    if summary["lag_ms"]:
        yield from labelled("Lag", f"a command's time is late by {duration_text(summary['lag_ms'])} at most")
    if summary["is_followed"] is False:
        yield from labelled("Stopped", "no follower is keeping up with the server now", colour="yellow")
    yield from labelled("Unknown", ", ".join(summary["unknown_commands"][:_SHOWN_COMMANDS]), colour="yellow")


def _contents(file: File) -> str:
    held = [f"RDB version {file['rdb_version']}"] if file["rdb_version"] else []
    if file["commands"] or not held:
        held.append(counted(file["commands"], "command"))
    return ", ".join([*held, "sealed"] if file["seals"] else held)


def _counts(title: str, heading: str, counts: Iterable[tuple[str, int]], whole: int) -> Iterator[str]:
    if rows := [
        (name, f"{count:,}".rjust(len(f"{whole:,}")), bar(min(count, whole), whole)) for name, count in counts
    ]:
        yield ""
        yield from table((title, heading, ""), rows, name_width=_NAME_WIDTH)


def _chart(timeline: Timeline) -> Iterator[str]:
    writes, step_ms = timeline["writes"], timeline["step_ms"]
    peak, width = max(writes), min(max(48 // len(writes), 1), 4)
    eighths = [-(-8 * _CHART_ROWS * count // peak) for count in writes]
    yield ""
    yield styled("WRITES", bold=True) + f"  at most {peak:,} in {duration_text(step_ms)}"
    for row in reversed(range(_CHART_ROWS)):
        cells = (" ▁▂▃▄▅▆▇█"[min(max(height - 8 * row, 0), 8)] * width for height in eighths)
        yield styled("".join(cells).rstrip(), fg="cyan")
    first, last = (iso_text(timeline["first_ms"] + steps * step_ms) for steps in (0, len(writes)))
    yield f"{first} to {last}"


def _changes(activity: Activity) -> Iterator[str]:
    """Without times, this is the only timeline. Each row has its own scale."""
    rows = [(name.replace("_", " "), activity[name]) for name in CHANGES if any(activity[name])]
    if not rows:
        return
    step_ms, width = activity["step_ms"], min(max(48 // len(activity["written"]), 1), 4)
    step = duration_text(step_ms) if step_ms else counted(activity["step_commands"] or 0, "write")
    yield ""
    yield styled("CHANGED KEYS", bold=True) + f"  in steps of {step}"
    for name, counts in rows:
        cells = "".join(" ▁▂▃▄▅▆▇█"[-(-8 * count // max(counts))] * width for count in counts)
        yield f"{styled(cells, fg='cyan')}  {name}, at most {max(counts):,}"


def _incidents(summary: Summary) -> Iterator[str]:
    yield ""
    none = "  none besides the destructive commands above" if summary["destructive"] else "  none"
    yield styled("INCIDENTS", bold=True) + ("" if summary["incidents"] else none)
    for each in summary["incidents"]:
        about = "about " if summary["key_sampling"] > 1 else ""
        counts = ", ".join(counted(each[name], name[:-1].replace("_", " ")) for name in CHANGES if each[name])
        counts = styled(about + counts, fg="red")
        yield f"{_window(each)}  db{each['db']}  {counts} (usual: {each['usual']:,})"
        prefixes = ", ".join(f"{shown_name(it['pattern'])} ({it['changes']:,})" for it in each["prefixes"])
        yield f"  by {', '.join(each['commands'])} in {prefixes}"
        yield f"  {each['revert']}"
    for each in summary["migrations"]:
        yield f"Not an incident: {counted(each['deletions'], 'key')} migrated away, {_window(each)}."


def _window(incident: Incident) -> str:
    first_ms, last_ms = incident["first_ms"], incident["last_ms"]
    if first_ms is None or last_ms is None:
        return f"{incident['position']} to {incident['before'] or 'the end'}"
    return f"{iso_text(first_ms)} to {iso_text(last_ms)}"


def _destructive(summary: Summary) -> Iterator[str]:
    """This is no table, because a position that is cut to fit cannot be copied."""
    shown = summary["destructive"][-_SHOWN_DESTRUCTIVE:]
    yield ""
    yield styled("DESTRUCTIVE COMMANDS", bold=True) + ("" if shown else "  none")
    if earlier := summary["destructive_count"] - len(shown):
        yield f"{counted(earlier, 'earlier one')}, which --json or `aoftool dump --command` lists"
    for each in shown:
        time = "-" if each["time_ms"] is None else iso_text(each["time_ms"])
        yield f"{each['position']}  {time}  db{each['db']}  {styled(_description(each), fg='red')}"
    if any(each["argv"] is not None for each in shown):
        yield "`aoftool undo --at POSITION` brings back what one command destroyed."


def _description(event: Destructive) -> str:
    if event["argv"] is not None:
        return " ".join([event["command"], *map(shown_name, event["argv"][1:5])])
    if event["is_migration"]:
        return f"a slot migration of {event['keys']:,} keys"
    lasting = (event["last_time_ms"] or 0) - (event["time_ms"] or 0)
    return f"a burst of {event['keys']:,} deletions" + (
        f" in {duration_text(lasting)}" if lasting > 0 else ""
    )
