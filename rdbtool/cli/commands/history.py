"""Defines `rdbtool history`."""

import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, islice
from typing import Annotated

from rdbkit.errors import BadArgument, Error, Finding
from rdbkit.text import counted, to_text
from rdbtool.cli.framework import options
from rdbtool.cli.framework.declaring import Section, argument, option, require_with, switch, takes
from rdbtool.cli.framework.exits import error_json, fail
from rdbtool.cli.framework.parsing import absent_key_text, may_be_login, parse_bytes, parse_moment
from rdbtool.cli.framework.printing import show, styled
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.cli.framework.source_options import timeless_source_options
from rdbtool.cli.printers.histories import gap_text, version_json, version_lines
from rdbtool.common.endpoints import Options
from rdbtool.common.notices import notify
from rdbtool.common.units import moment_text
from rdbtool.history.run import history_of
from rdbtool.history.versions import History, Query, Version
from rdbtool.sources.identify import identified

_COLOURS = {"added": "green", "removed": "red", "changed": "yellow"}
_USUAL_CHANGES = 10
_VERSIONS_AT_ONCE = 100


class NeverExisted(Finding):
    kind = "missing"


@takes(given=timeless_source_options)
def history(
    source: Annotated[str, argument("SOURCE", "An AOF, an archive, a backup directory, or any dataset.")],
    key: Annotated[str, argument("KEY", "The key's exact name. Write a binary one as in base64:AP8=.")],
    dbs: options.Dbs = None,
    since: Annotated[str | None, option("TIME", "List only the versions from this time on.")] = None,
    until: Annotated[str | None, option("TIME", "List only the versions up to this time.")] = None,
    max_changes: Annotated[
        int, option("N", "Show at most N changes for each version.", min=0)
    ] = _USUAL_CHANGES,
    no_values: Annotated[
        bool, switch("--no-values", "With --json, leave out each version's whole value.", Section.OUTPUT)
    ] = False,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    given: Options,
) -> None:
    """List each version of one key: when, by what, and what changed.

    It follows renames, flushes and expiry. Exit 1 if the source never had the key.

    \b
    Examples:
      rdbtool history /var/lib/redis user:7
      rdbtool history /var/archive/redis cart:12 --since '2h ago' --db 0
      rdbtool history /var/backups/redis config --json | jq '.versions[].value'
    """
    require_with("--no-values", no_values, "--json", as_json)
    since_ms, until_ms = parse_moment(since), parse_moment(until)
    if since_ms is not None and until_ms is not None and since_ms > until_ms:
        raise BadArgument("--since is after --until")
    with_values, shown_changes = as_json and not no_values, min(max_changes, sys.maxsize - 1)
    query = Query(parse_bytes(key), tuple(dbs or ()), since_ms, until_ms, with_values, shown_changes)
    with ExitStack() as stack:
        with (
            progress_bar("Reading", hidden=quiet) as on_progress,
            identified([source], given, on_progress) as (chosen,),
        ):
            found = stack.enter_context(history_of(chosen, query))
        for message in _warnings(found, query):
            notify(message)
        problem = found.problem or (None if found.has_existed else _never_existed(found, query, chosen.name))
        if as_json:
            _print_document(found, query, chosen.name, problem)
        elif not quiet:
            _print_lines(found, query)
    if problem is not None:
        fail(problem, as_json=False)


def _warnings(found: History, query: Query) -> Iterator[str]:
    yield from map(gap_text, found.gaps)
    moments = [each for each in (query.since_ms, query.until_ms) if each is not None]
    first_ms, last_ms = found.begins_at_ms, found.ends_at_ms
    if moments and found.begins_with_snapshot and first_ms is not None and moments[0] < first_ms:
        yield f"The source begins on {moment_text(first_ms)}, and has no earlier versions."
    if moments and last_ms is not None and moments[-1] > last_ms:
        yield f"The archive ends on {moment_text(last_ms)}, and has no later versions."


def _never_existed(found: History, query: Query, path: str) -> Finding:
    where = f" in database {' or '.join(map(str, query.dbs))}" if query.dbs else ""
    when = " in that period" if query.has_period else ""
    hint = " ".join(_bounds(found)) or None
    return NeverExisted(f"there is no key {absent_key_text(query.key)}{where}{when}", path=path, hint=hint)


def _bounds(found: History) -> Iterator[str]:
    """Says what the source cannot show."""
    if found.kind == "dump":
        yield "A dump holds one moment only. An AOF, an archive or a backup directory goes further back."
    elif found.kind == "backups":
        yield "Backups do not show what came and went between two of them."
    elif found.begins_with_snapshot:
        when = "" if found.begins_at_ms is None else f" of {moment_text(found.begins_at_ms)}"
        yield f"The history begins with a snapshot{when}, which does not show what came before."
    if found.ends_at_ms is not None:
        yield f"The archive ends on {moment_text(found.ends_at_ms)}."


def _checked(found: History, query: Query) -> Iterator[Version]:
    untimed = 0
    for version in found.versions:
        untimed += version.origin.time_ms is None
        yield version
    if untimed and query.has_period:
        notify(f"{counted(untimed, 'version has', 'versions have')} no time, and can be outside the period.")


def _print_lines(found: History, query: Query) -> None:
    count, versions, is_terminal = 0, _checked(found, query), sys.stdout.isatty()
    while batch := list(islice(versions, _VERSIONS_AT_ONCE)):
        count, lines = count + len(batch), chain.from_iterable(map(version_lines, batch))
        show(styled(line, fg=_COLOURS[word]) if word and is_terminal else line for word, line in lines)
    if found.has_existed:
        total = f"{counted(count, 'version')}{' in that period' if query.has_period else ''}."
        show([total] if query.has_period else [total, *_bounds(found)])


def _print_document(found: History, query: Query, source: str, problem: Error | None) -> None:
    document: dict[str, object] = {
        "ok": problem is None,
        "source": source,
        "kind": found.kind,
        "key": to_text(query.key) if found.has_existed or not may_be_login(query.key) else None,
        "begins_at_ms": found.begins_at_ms,
        "ends_at_ms": found.ends_at_ms,
        "gaps": [gap._asdict() for gap in found.gaps],
    }
    if problem is not None:
        document["error"] = error_json(problem)
    out = sys.stdout.buffer
    out.write(json.dumps(document, indent=2).removesuffix("\n}").encode() + b',\n  "versions": [')
    for number, version in enumerate(_checked(found, query)):
        out.write((b",\n    " if number else b"\n    ") + version_json(version, with_value=query.with_values))
    out.write(b"\n  ]\n}\n")
