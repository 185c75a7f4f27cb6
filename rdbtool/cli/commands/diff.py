"""Defines `rdbtool diff`."""

import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

from rdbkit.errors import BadArgument
from rdbkit.kernels._buffer import Spool, chunks_of
from rdbkit.kernels._filter import KeyFilter
from rdbkit.text import counted
from rdbtool.cli.framework import options
from rdbtool.cli.framework.declaring import argument, option, require_with, switch, takes
from rdbtool.cli.framework.exits import Exit, error_json, fail, finish
from rdbtool.cli.framework.outputs import open_outputs
from rdbtool.cli.framework.printing import show, styled
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.cli.framework.source_options import two_source_options
from rdbtool.cli.framework.tables import shown_name, table
from rdbtool.common.endpoints import Options
from rdbtool.common.paths import STANDARD_STREAM
from rdbtool.common.units import change_text, parse_duration_ms
from rdbtool.diff.describe import difference_json, difference_lines
from rdbtool.diff.facets import Rules
from rdbtool.diff.memory import MemoryDiff, compare_memory, problem_of
from rdbtool.diff.run import Diff, PrefixDifferences
from rdbtool.report._patterns import PrefixRules
from rdbtool.report.prefixes import largest_changes
from rdbtool.sources.identify import open_sources

if TYPE_CHECKING:
    from rdbtool.diff.log_divergence import LogDivergence

_COLOURS = {"added": "green", "removed": "red", "changed": "yellow"}
_SHOWN_PREFIXES = 50
_USUAL_CHANGES = 10
_USUAL_TOP = 10
_KEYS_IN_A_PAGE = 100


@takes(selection=options.key_filter, prefix_rules=options.prefix_rules, given=two_source_options)
def diff(
    a: Annotated[str, argument("A", "The earlier dataset, or `-` for standard input.")],
    b: Annotated[str, argument("B", "The later dataset.")],
    summary: Annotated[bool, switch("--summary", "Count the differences by key prefix.")] = False,
    memory: Annotated[
        bool, switch("--memory", "Show which prefixes and keys grew, instead of what differs.")
    ] = False,
    top: Annotated[
        int | None,
        option("N", "With --memory, list this many prefixes and keys. Default: 10.", min=1, max=100_000),
    ] = None,
    target: options.MemoryTarget = None,
    html: options.Html = None,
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
    force: options.Force = False,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    selection: KeyFilter,
    prefix_rules: PrefixRules,
    given: Options,
) -> None:
    """Compare the keys and values of two datasets. Exit 1 if they differ.

    For two AOFs with a common start, it also says where they diverge.

    \b
    Examples:
      rdbtool diff yesterday.rdb today.rdb
      rdbtool diff yesterday.rdb today.rdb --memory --html growth.html
      rdbtool diff primary.rdb replica.rdb --ttl-tolerance 2s --summary
      rdbtool diff /var/backups/redis /var/backups/redis --as-of yesterday --as-of now
      aoftool diff primary/appendonlydir replica/appendonlydir
    """
    for flag, value in (("--top", top), ("--target", target), ("--html", html)):
        require_with(flag, value, "--memory", memory)
    require_with("--force", force, "--html", html)
    require_with("--separator or --prefix", bool(prefix_rules), "--memory or --summary", memory or summary)
    given.offer("filters", selection)
    if memory:
        unused = {"--summary": summary, "--ignore-ttl": ignore_ttl, "--ttl-tolerance": ttl_tolerance}
        for flag, setting in {**unused, "--bookkeeping": bookkeeping, "--max-changes": max_changes}.items():
            if setting is not None and setting is not False:
                raise BadArgument(f"{flag} has no effect with --memory, which compares no values")
        holder, listed = options.target_of(target), top or _USUAL_TOP
        with (
            open_outputs(
                [] if html is None else [html], sources=[a, b], force=force, as_json=as_json, binary=False
            ) as pages,
            progress_bar("Weighing", hidden=quiet) as on_progress,
            open_sources([a, b], given, on_progress) as (first, second),
        ):
            most = max(listed, _KEYS_IN_A_PAGE * len(pages))
            growth = compare_memory(first, second, selection, top=most, target=holder, rules=prefix_rules)
            for file in pages:
                from rdbtool.diff.page import page_of

                file.write(page_of(growth))
        _report_memory(growth, listed, as_json=as_json, quiet=quiet or html == STANDARD_STREAM)
        return
    if ignore_ttl and ttl_tolerance is not None:
        raise BadArgument("--ignore-ttl leaves nothing for --ttl-tolerance to do")
    if max_changes is not None and (summary or quiet) and not as_json:
        raise BadArgument("--max-changes has no effect with --summary or --quiet, which show no changes")
    shown_changes = _USUAL_CHANGES if max_changes is None else min(max_changes, sys.maxsize - 1)
    tolerance_ms = 0 if ttl_tolerance is None else min(parse_duration_ms(ttl_tolerance), sys.maxsize)
    rules = Rules(None if ignore_ttl else tolerance_ms, bookkeeping, shown_changes)
    with ExitStack() as stack:
        with progress_bar("Comparing", hidden=quiet) as on_progress:
            first, second = stack.enter_context(open_sources([a, b], given, on_progress, rereadable=True))
            found = Diff(first, second, selection, rules, prefix_rules if summary else None)
            divergence = found.log_divergence() if as_json or not quiet else None
        if as_json:
            _print_document(found, divergence, with_prefixes=summary)
        else:
            _print_lines(found, divergence, is_summary=summary, quiet=quiet)
    if found.problem:
        sys.exit(Exit.FINDING)


def _report_memory(found: MemoryDiff, top: int, *, as_json: bool, quiet: bool) -> None:
    from rdbtool.cli.printers.memory_changes import memory_lines

    del found["grown"][top:]
    problem = problem_of(found)
    if as_json or quiet:
        finish(found, problem, as_json=as_json)
        return
    show(memory_lines(found, top))
    if problem:
        sys.exit(Exit.FINDING)


def _print_lines(found: Diff, divergence: "LogDivergence | None", *, is_summary: bool, quiet: bool) -> None:
    for difference in found.differences():
        if not quiet and (not is_summary or difference.db is None):
            show(styled(line, fg=_COLOURS.get(word)) for word, line in difference_lines(difference))
    if found.problem and quiet and not is_summary:
        fail(found.problem, as_json=False)
    elif found.problem:
        show([*_prefix_table(found.prefixes() if is_summary else []), found.totals])
    elif not quiet:
        show([f"No differences in {counted(found.first_keys, 'key')}."])
    if divergence is not None:
        show([str(divergence)])


def _prefix_table(prefixes: list[PrefixDifferences]) -> Iterator[str]:
    rows = [
        (
            shown_name(each["pattern"]),
            *(f"{count:,}" for count in (each["added"], each["removed"], each["changed"])),
            change_text(each["delta_bytes"]),
        )
        for each in largest_changes(prefixes, _SHOWN_PREFIXES, lambda each: each["delta_bytes"])
    ]
    if rows:
        yield from table(("PREFIX", "ADDED", "REMOVED", "CHANGED", "MEMORY"), rows, name_width=26)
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
        document["prefixes"] = found.prefixes()
    opening = json.dumps(document, indent=2).removesuffix("\n}") + ',\n  "differences": ['
    sys.stdout.buffer.write(opening.encode())
    sys.stdout.buffer.writelines(chunks_of(listed.finish()))
    sys.stdout.buffer.write(b"\n  ]\n}\n" if found.problem else b"]\n}\n")
