"""rdbtool diff"""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

import typer

from rdbkit.errors import BadArgument
from rdbkit.kernels._buffer import Spool, chunks_of
from rdbkit.rdb.read.reader import Reader
from rdbkit.text import counted, printable, to_text
from rdbtool.cli.framework import options
from rdbtool.cli.framework.exits import Different, Exit, error_json, fail
from rdbtool.cli.framework.groups import takes, two_source_options
from rdbtool.cli.framework.output import show
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.cli.framework.tables import table
from rdbtool.common.endpoints import Options
from rdbtool.common.notices import notify
from rdbtool.common.units import parse_duration_ms
from rdbtool.report._prefixes import PrefixTree
from rdbtool.report.prefixes import Prefix, patterns_of
from rdbtool.sources.identify import open_sources

if TYPE_CHECKING:
    from rdbtool.diff.compare import Difference
    from rdbtool.diff.log_divergence import Parting

_COLOURS = {"added": "green", "removed": "red", "changed": "yellow"}
_SHOWN_PREFIXES = 50
_USUAL_CHANGES = 10


@takes(given=two_source_options)
def diff(
    a: Annotated[str, typer.Argument(metavar="A", help="The earlier dataset; `-` is standard input.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The later one.")],
    summary: Annotated[bool, typer.Option("--summary", help="Count the differences by key prefix.")] = False,
    ignore_ttl: Annotated[bool, typer.Option("--ignore-ttl", help="Do not compare deadlines.")] = False,
    ttl_tolerance: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Deadlines this close are equal.")
    ] = None,
    bookkeeping: Annotated[
        bool, typer.Option("--bookkeeping", help="Also compare LRU/LFU data, stream counters and seen times.")
    ] = False,
    max_changes: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Changes to show for each key. Default: 10.")
    ] = None,
    dbs: options.Dbs = None,
    keys: options.Keys = None,
    match: options.Match = None,
    exclude: options.Exclude = None,
    types: options.Types = None,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    given: Options,
) -> None:
    """Compare two datasets by meaning: exit 0 if equal, 1 if not.

    For two logs with a common start, it also tells where they part.

    \b
    Examples:
      rdbtool diff yesterday.rdb today.rdb
      rdbtool diff primary.rdb replica.rdb --ttl-tolerance 2s --summary
      rdbtool diff /var/backups/redis /var/backups/redis --as-of yesterday --as-of now
    """
    from rdbtool.diff.compare import Comparison
    from rdbtool.diff.describe import difference_json, difference_lines
    from rdbtool.diff.facets import Rules

    if ignore_ttl and ttl_tolerance is not None:
        raise BadArgument("--ignore-ttl leaves nothing for --ttl-tolerance to do")
    if max_changes is not None and (summary or quiet) and not as_json:
        raise BadArgument("--max-changes has no effect with --summary or --quiet, which show no changes")
    shown_changes = _USUAL_CHANGES if max_changes is None else min(max_changes, sys.maxsize - 1)
    tolerance_ms = 0 if ttl_tolerance is None else min(parse_duration_ms(ttl_tolerance), sys.maxsize)
    rules = Rules(None if ignore_ttl else tolerance_ms, bookkeeping, shown_changes)
    selection = options.key_filter(dbs, keys, match, exclude, types)
    counts: Counter[str] = Counter()
    tree = PrefixTree()
    listed = Spool()  # the document's `ok` is known only at the end
    with ExitStack() as stack:
        with progress_bar("Comparing", hidden=quiet) as on_progress:
            first, second = stack.enter_context(open_sources([a, b], given, on_progress, rereadable=True))
            comparison = Comparison(first, second, selection, rules)
            parting = _parting(first, second) if as_json or not quiet else None
        for reader in (first, second):
            for loss in reader.facts.uncarried.losses:
                notify(f"{reader.source.name} holds more than is compared: {loss.description}.")
        for difference in comparison.differences():
            if as_json:
                listed.write(
                    b"," * bool(counts) + b"\n    " + json.dumps(difference_json(difference)).encode()
                )
            elif not quiet and (not summary or difference.db is None):
                show(typer.style(line, fg=_COLOURS.get(word)) for word, line in difference_lines(difference))
            counts[difference.change] += 1
            _count_by_prefix(tree, difference)
    prefixes = (
        sorted(patterns_of(tree), key=lambda prefix: (-prefix.keys, prefix.pattern)) if summary else None
    )
    totals = ", ".join(f"{counts[word]:,} {word}" for word in _COLOURS)
    if as_json:
        _print_document(counts, totals, prefixes, listed, parting, [first.source.name, second.source.name])
    elif counts and quiet and not summary:
        fail(_different(totals), as_json=False)
    elif counts:
        show([*_prefix_table(prefixes or []), totals])
    elif not quiet:
        show([f"No differences in {counted(comparison.first_keys, 'key')}."])
    if parting is not None and not as_json:
        show([str(parting)])
    if counts:
        sys.exit(Exit.FINDING)


def _different(totals: str) -> Different:
    return Different(f"the datasets differ: {totals}")


def _parting(a: Reader, b: Reader) -> "Parting | None":
    if a.facts.rendering is None or b.facts.rendering is None:
        return None
    from rdbtool.diff.log_divergence import find_parting
    from rdbtool.logs.datasets import ReplayedLog

    return find_parting(a, b) if isinstance(a, ReplayedLog) and isinstance(b, ReplayedLog) else None


def _count_by_prefix(tree: PrefixTree, difference: "Difference") -> None:
    if difference.db is not None:
        added, removed, changed = (difference.change == word for word in _COLOURS)
        tree.add(difference.name, added, removed, changed)


def _prefix_table(prefixes: list[Prefix]) -> Iterator[str]:
    rows = [
        (printable(pattern) or '""', *(f"{count:,}" for count in counts))
        for pattern, _, counts in prefixes[:_SHOWN_PREFIXES]
    ]
    if rows:
        yield from table(("PREFIX", "ADDED", "REMOVED", "CHANGED"), rows, name_width=26)
    if len(prefixes) > len(rows):
        yield f"and {counted(len(prefixes) - len(rows), 'more prefix', 'more prefixes')}, which --json lists"


def _print_document(
    counts: Counter[str],
    totals: str,
    prefixes: list[Prefix] | None,
    listed: Spool,
    parting: "Parting | None",
    sources: list[str],
) -> None:
    document: dict[str, object] = {"ok": not counts, "sources": sources}
    document |= {word: counts[word] for word in _COLOURS}
    if counts:
        document["error"] = error_json(_different(totals))
    if parting is not None:
        document["logs"] = parting._asdict()
    if prefixes is not None:
        document["prefixes"] = [
            {"pattern": to_text(pattern), **dict(zip(_COLOURS, weights, strict=True))}
            for pattern, _, weights in prefixes
        ]
    opening = json.dumps(document, indent=2).removesuffix("\n}") + ',\n  "differences": ['
    sys.stdout.buffer.write(opening.encode())
    sys.stdout.buffer.writelines(chunks_of(listed.finish()))
    sys.stdout.buffer.write(b"\n  ]\n}\n" if counts else b"]\n}\n")
