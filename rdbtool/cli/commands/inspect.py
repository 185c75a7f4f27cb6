"""Defines `rdbtool inspect`."""

from typing import Annotated

from rdbkit.kernels._filter import KeyFilter
from rdbtool.cli.framework import options
from rdbtool.cli.framework.declaring import option, require_with, takes
from rdbtool.cli.framework.outputs import open_outputs
from rdbtool.cli.framework.printing import print_json, show
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.cli.framework.source_options import source_options
from rdbtool.cli.printers.dataset_summary import summary_lines
from rdbtool.common.endpoints import Options
from rdbtool.common.paths import STANDARD_STREAM
from rdbtool.common.units import now_ms
from rdbtool.report._patterns import PrefixRules
from rdbtool.report.summary import summarise
from rdbtool.sources.identify import open_source

_LISTED_IN_A_PAGE = 1000


@takes(selection=options.key_filter, rules=options.prefix_rules, given=source_options)
def inspect(
    source: options.Source,
    top: Annotated[int, option("N", "List this many big keys and prefixes.", min=0, max=100_000)] = 5,
    target: options.MemoryTarget = None,
    html: options.Html = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    selection: KeyFilter,
    rules: PrefixRules,
    given: Options,
) -> None:
    """Show what is in a dump, where its memory goes, and which servers can load it.

    \b
    Examples:
      rdbtool inspect dump.rdb
      rdbtool inspect backup.rdb.gz --match 'session:*' --top 20
      rdbtool inspect dump.rdb --prefix 'user:*' --prefix 'cart_*'
      rdbtool inspect dump.rdb --target valkey-9.1 --html report.html
    """
    require_with("--force", force, "--html", html)
    now, holder = now_ms(), options.target_of(target)
    given.offer("filters", selection)
    with (
        open_outputs(
            [] if html is None else [html], sources=[source], force=force, as_json=as_json, binary=False
        ) as pages,
        progress_bar("Reading", hidden=quiet) as on_progress,
        open_source(source, given, on_progress) as reader,
    ):
        summary = summarise(
            reader,
            selection,
            top=max(top, _LISTED_IN_A_PAGE * len(pages)),
            now_ms=now,
            target=holder,
            rules=rules,
        )
        for file in pages:
            from rdbtool.report.page import page_of

            file.write(page_of(summary, rules))
    del summary["prefixes"][top:], summary["heaviest_prefixes"][top:]
    del summary["biggest_keys"][top:], summary["heaviest_keys"][top:]
    if as_json:
        print_json({"ok": True, **summary})
    elif not quiet and html != STANDARD_STREAM:
        show(summary_lines(summary, now, filtered=bool(selection)))
