"""Lays out the result of `rdbtool inspect` for a terminal."""

from collections.abc import Iterator, Mapping
from itertools import groupby

from rdbkit.rdb.read.facts import FORMAT_NAMES
from rdbkit.text import counted, printable
from rdbtool.cli.framework.tables import bar, labelled, shown_name, table
from rdbtool.common.units import duration_text, moment_text, size_text
from rdbtool.report.summary import Module, Share, Summary, Totals

_NAME_WIDTH = 22
_SHOWN_DATABASES = 16
_SHOWN_EXAMPLES = 3
_FINDING_LABELS = {
    "big_keys": "Big keys",
    "hot_keys": "Hot keys",
    "cold_data": "Cold data",
    "no_ttl": "No TTL",
    "expiry_avalanche": "Avalanche",
    "slot_skew": "Slot skew",
}


_HORIZON_LABELS = {"expired": "already past", "later": "after 1y", "never": "never"}


def summary_lines(summary: Summary, now: int, *, filtered: bool) -> Iterator[str]:
    yield from _overview(summary, now, filtered=filtered)
    databases: dict[str, Totals] = {f"db {db}": totals for db, totals in summary["databases"].items()}
    if len(databases) > _SHOWN_DATABASES:
        databases = dict(_by_memory(databases)[:_SHOWN_DATABASES])
    horizons = {
        _HORIZON_LABELS.get(label, f"within {label}"): share
        for label, share in summary["ttl_histogram"].items()
        if share["keys"]
    }
    types = {name: totals for name, totals in summary["types"].items() if name != "module"}
    yield from _shares("TYPE", dict(_by_memory(types | summary["module_kinds"])), summary)
    yield from _shares("DATABASE", databases if len(databases) > 1 else {}, summary)
    yield from _shares(
        "PREFIX", {shown_name(prefix["pattern"]): prefix for prefix in summary["heaviest_prefixes"]}, summary
    )
    yield from _shares("EXPIRES", horizons if summary["expires"] else {}, summary)
    yield from _biggest_keys(summary, now)
    for finding in summary["findings"]:
        examples = ", ".join(map(shown_name, finding["examples"][:_SHOWN_EXAMPLES]))
        yield ""
        yield from labelled(
            _FINDING_LABELS[finding["kind"]], f"{finding['summary']} Such as: {examples}", colour="yellow"
        )
        yield from labelled("", finding["advice"])


def _overview(summary: Summary, now: int, *, filtered: bool) -> Iterator[str]:
    size = size_text(summary["file_bytes"])
    if summary["compression"]:
        size += f" inside {summary['compression']}"
    form = f"RDB version {summary['rdb_version']}, checksum {summary['checksum']}"
    if summary["format"] != "rdb":
        size, form = FORMAT_NAMES[summary["format"]], f"{size_text(summary['file_bytes'])} as an RDB"
    yield from labelled("File", f"{printable(summary['source'])}: {size}, {form}")
    written = f"by {summary['producer'] or 'an unknown server'}"
    if (created := summary["created_at_ms"]) is not None:
        age = f"{duration_text(abs(now - created) // 1000 * 1000)} {'ago' if now >= created else 'from now'}"
        written += f" on {moment_text(created)} ({age})"
    yield from labelled("Written", written)
    yield from labelled("Loads on", _servers(summary["loads_on"]) or "no stock server", colour="green")
    blocked: dict[str, list[str]] = {}
    for name, reasons in summary["blocked_on"].items():
        blocked.setdefault(", ".join(reasons), []).append(name)
    for index, (reason, names) in enumerate(blocked.items()):
        yield from labelled("" if index else "Not on", f"{_servers(names)}: {reason}", colour="red")
    yield from labelled("Keys", _key_counts(summary, filtered=filtered))
    yield from labelled("Memory", _memory(summary))
    if summary["expired"]:
        dropped = counted(summary["expired"], "key")
        yield from labelled("Expired", f"a server that loaded it now would drop {dropped}", colour="yellow")
    yield from labelled("Functions", ", ".join(shown_name(each["library"]) for each in summary["functions"]))
    yield from labelled("Modules", ", ".join(map(_module, summary["modules"])))
    yield from labelled("Indexes", ", ".join(map(shown_name, summary["search_indexes"])))
    for warning in summary["warnings"]:
        yield from labelled("Note", warning, colour="yellow")


def _key_counts(summary: Summary, *, filtered: bool) -> str:
    text = f"{summary['keys']:,}" + (" chosen by the filters" if filtered else "")
    if summary["keys"]:
        databases = list(summary["databases"])
        text += f" in db {databases[0]}" if len(databases) == 1 else f" in {len(databases):,} databases"
        text += f", {summary['expires']:,} with a TTL"
    if summary["expiring_fields"]:
        text += f"; {counted(summary['expiring_fields'], 'hash field')} with a TTL"
    return text


def _memory(summary: Summary) -> str:
    total, spare = summary["memory_bytes"], summary["memory_spare_bytes"]
    text = f"about {size_text(total)} in {_servers([summary['memory_target']])}"
    return f"{text}; {size_text(total - spare)} after a restart" if spare > total / 100 else text


def _servers(names: list[str]) -> str:
    """Returns a text such as `Redis 7.4, 8.0; Valkey 9.0`."""
    families = groupby((name.split("-") for name in names), lambda parts: parts[0])
    return "; ".join(f"{family.title()} {', '.join(v for _, v in members)}" for family, members in families)


def _module(module: Module) -> str:
    uses = []
    if module["keys"]:
        uses.append(f"{counted(module['keys'], 'key')}, {size_text(module['bytes'])}")
    if module["aux_bytes"]:
        uses.append(f"{size_text(module['aux_bytes'])} of its own data")
    if module["keys_with_metadata"]:
        uses.append(f"metadata on {counted(module['keys_with_metadata'], 'key')}")
    return f"{module['module']} ({'; '.join(uses)})"


def _by_memory(shares: Mapping[str, Totals]) -> list[tuple[str, Totals]]:
    return sorted(shares.items(), key=lambda row: -row[1]["memory_bytes"])


def _shares(title: str, shares: Mapping[str, Share], summary: Summary) -> Iterator[str]:
    if shares:
        whole = summary["memory_bytes"] - summary["memory_overhead_bytes"]
        rows = [
            (
                name,
                f"{share['keys']:,}".rjust(len(f"{summary['keys']:,}")),
                size_text(share["bytes"]).rjust(9),
                size_text(share["memory_bytes"]).rjust(9),
                f"{share['memory_bytes'] / whole:.0%}".rjust(4),
                bar(share["memory_bytes"], whole),
            )
            for name, share in shares.items()
        ]
        yield ""
        yield from table((title, "KEYS", "IN FILE", "MEMORY", "SHARE", ""), rows, name_width=_NAME_WIDTH)


def _biggest_keys(summary: Summary, now: int) -> Iterator[str]:
    def ttl(deadline: int | None) -> str:
        return "-" if deadline is None else "expired" if deadline < now else duration_text(deadline - now)

    rows = [
        (
            shown_name(key["key"]),
            key["module_kind"] or key["type"],
            str(key["db"]),
            f"{key['elements']:,}",
            size_text(key["memory_bytes"]),
            ttl(key["expires_at_ms"]),
        )
        for key in summary["heaviest_keys"]
    ]
    if rows:
        yield ""
        header = ("BIGGEST KEY", "TYPE", "DB", "ELEMENTS", "MEMORY", "TTL")
        yield from table(header, rows, name_width=_NAME_WIDTH, text_columns=2)
