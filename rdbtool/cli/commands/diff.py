"""Defines `rdbtool diff`."""

import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

import typer

from rdbkit.errors import BadArgument
from rdbkit.kernels._buffer import Spool, chunks_of
from rdbkit.kernels._filter import KeyFilter
from rdbkit.text import counted, printable, to_text
from rdbtool.cli.framework import options
from rdbtool.cli.framework.declaring import option, switch, takes
from rdbtool.cli.framework.exits import Exit, error_json, fail
from rdbtool.cli.framework.printing import show
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.cli.framework.source_options import two_source_options
from rdbtool.cli.framework.tables import table
from rdbtool.common.endpoints import Options
from rdbtool.common.units import parse_duration_ms
from rdbtool.diff.describe import difference_json, difference_lines
from rdbtool.diff.facets import Rules
from rdbtool.diff.run import CHANGES, Diff
from rdbtool.report.prefixes import Prefix
from rdbtool.sources.identify import open_sources

if TYPE_CHECKING:
    from rdbtool.diff.log_divergence import LogDivergence

_COLOURS = {"added": "green", "removed": "red", "changed": "yellow"}
_SHOWN_PREFIXES = 50
_USUAL_CHANGES = 10


@takes(selection=options.key_filter, given=two_source_options)
def diff(
    a: Annotated[str, typer.Argument(metavar="A", help="The earlier dataset, or `-` for standard input.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The later dataset.")],
    summary: Annotated[bool, switch("--summary", "Count the differences by key prefix.")] = False,
    ignore_ttl: Annotated[bool, switch("--ignore-ttl", "Do not compare TTLs.")] = False,
    ttl_tolerance: Annotated[
        str | None, option("DURATION", "Treat expiry times this close as equal.")
    ] = None,
    bookkeeping: Annotated[
        bool, switch("--bookkeeping", "Also compare LRU/LFU data, stream counters and consumers' seen times.")
    ] = False,
    max_changes: Annotated[
        int | None, option("N", "Show at most N changes for each key. Default: 10.", min=0)
    ] = None,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    selection: KeyFilter,
    given: Options,
) -> None:
    """Compare the keys and values of two datasets. Exit 1 if they differ.

    For two AOFs with a common start, it also says where they diverge.

    \b
    Examples:
      rdbtool diff yesterday.rdb today.rdb
      rdbtool diff primary.rdb replica.rdb --ttl-tolerance 2s --summary
      rdbtool diff /var/backups/redis /var/backups/redis --as-of yesterday --as-of now
    """
    if ignore_ttl and ttl_tolerance is not None:
        raise BadArgument("--ignore-ttl leaves nothing for --ttl-tolerance to do")
    if max_changes is not None and (summary or quiet) and not as_json:
        raise BadArgument("--max-changes has no effect with --summary or --quiet, which show no changes")
    given.offer("filters", selection)
    shown_changes = _USUAL_CHANGES if max_changes is None else min(max_changes, sys.maxsize - 1)
    tolerance_ms = 0 if ttl_tolerance is None else min(parse_duration_ms(ttl_tolerance), sys.maxsize)
    rules = Rules(None if ignore_ttl else tolerance_ms, bookkeeping, shown_changes)
    with ExitStack() as stack:
        with progress_bar("Comparing", hidden=quiet) as on_progress:
            first, second = stack.enter_context(open_sources([a, b], given, on_progress, rereadable=True))
            found = Diff(first, second, selection, rules)
            divergence = found.log_divergence() if as_json or not quiet else None
        if as_json:
            _print_document(found, divergence, with_prefixes=summary)
        else:
            _print_lines(found, divergence, is_summary=summary, quiet=quiet)
    if found.problem:
        sys.exit(Exit.FINDING)


def _print_lines(found: Diff, divergence: "LogDivergence | None", *, is_summary: bool, quiet: bool) -> None:
    for difference in found.differences():
        if not quiet and (not is_summary or difference.db is None):
            show(typer.style(line, fg=_COLOURS.get(word)) for word, line in difference_lines(difference))
    if found.problem and quiet and not is_summary:
        fail(found.problem, as_json=False)
    elif found.problem:
        show([*_prefix_table(found.prefixes() if is_summary else []), found.totals])
    elif not quiet:
        show([f"No differences in {counted(found.first_keys, 'key')}."])
    if divergence is not None:
        show([str(divergence)])


def _prefix_table(prefixes: list[Prefix]) -> Iterator[str]:
    rows = [
        (printable(pattern) or '""', *(f"{count:,}" for count in counts))
        for pattern, _, counts in prefixes[:_SHOWN_PREFIXES]
    ]
    if rows:
        yield from table(("PREFIX", "ADDED", "REMOVED", "CHANGED"), rows, name_width=26)
    if len(prefixes) > len(rows):
        yield f"and {counted(len(prefixes) - len(rows), 'more prefix', 'more prefixes')}, which --json lists"


def _print_document(found: Diff, divergence: "LogDivergence | None", *, with_prefixes: bool) -> None:
    listed = Spool()  # The document begins with `ok`, which is known only at the end.
    for number, difference in enumerate(found.differences()):
        listed.write((b",\n    " if number else b"\n    ") + json.dumps(difference_json(difference)).encode())
    document: dict[str, object] = {"ok": not found.problem, "sources": found.sources, **found.counts}
    if found.problem:
        document["error"] = error_json(found.problem)
    if divergence is not None:
        document["logs"] = divergence._asdict()
    if with_prefixes:
        document["prefixes"] = [
            {"pattern": to_text(pattern), **dict(zip(CHANGES, weights, strict=True))}
            for pattern, _, weights in found.prefixes()
        ]
    opening = json.dumps(document, indent=2).removesuffix("\n}") + ',\n  "differences": ['
    sys.stdout.buffer.write(opening.encode())
    sys.stdout.buffer.writelines(chunks_of(listed.finish()))
    sys.stdout.buffer.write(b"\n  ]\n}\n" if found.problem else b"]\n}\n")
