"""Defines `rdbtool grep`."""

import json
import sys
from typing import Annotated

from rdbkit.content.findings import Match
from rdbkit.errors import BadArgument, Error, Finding
from rdbkit.kernels._buffer import Spool, chunks_of
from rdbkit.kernels._filter import KeyFilter
from rdbkit.text import counted
from rdbtool.cli.framework import options, search_options
from rdbtool.cli.framework.declaring import argument, option, switch, takes
from rdbtool.cli.framework.exits import error_json, finish
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.cli.framework.source_options import source_options
from rdbtool.cli.printers.searches import gaps_json, match_json, match_line, tell_gaps
from rdbtool.common.endpoints import Options
from rdbtool.common.key_lists import key_line
from rdbtool.common.notices import notify
from rdbtool.explore import grep as job
from rdbtool.sources.identify import open_source


class NoMatch(Finding):
    kind = "missing"


@takes(selection=options.key_filter, given=source_options)
def grep(
    pattern: Annotated[str, argument("PATTERN", "A regular expression, in RE2's syntax.")],
    source: options.Source,
    ignore_case: search_options.IgnoreCase = False,
    fixed: search_options.Fixed = False,
    lists: Annotated[
        bool, option(None, "Print only the name of each key that matches.", "--keys-with-matches", "-l")
    ] = False,
    counts: Annotated[
        bool, option(None, "Print only the number of keys that match.", "--count", "-c")
    ] = False,
    no_decode: search_options.NoDecode = False,
    allow_unsearched: Annotated[
        bool, switch("--allow-unsearched", "Exit 0 or 1 even if some values cannot be searched.")
    ] = False,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    selection: KeyFilter,
    given: Options,
) -> None:
    """Find the keys whose names or values match a pattern.

    It looks inside compressed, Base64 and serialised values, and executes nothing. Exit 0 if a key matches,
    1 if none does, and 4 if a value could not be searched.

    \b
    Examples:
      rdbtool grep -F ada@example.com dump.rdb
      rdbtool grep -il 'ada[._]lovelace' /var/backups/redis --match 'session:*'
    """
    if lists and counts:
        raise BadArgument("-l has no effect with -c")
    wanted = search_options.pattern_of([pattern], is_fixed=fixed, ignores_case=ignore_case)
    is_silent, matches = counts or (quiet and not as_json), Spool()

    def on_match(match: Match) -> None:
        if as_json:
            matches.write(b",\n    " + json.dumps(match_json(match)).encode())
        elif lists:  # A list must be UTF-8 in any locale, to be read back.
            sys.stdout.buffer.write(key_line(match.place.key).encode() + b"\n")
        else:
            print(match_line(match))

    given.offer("filters", selection)
    shares_terminal = sys.stdout.isatty() and not (is_silent or as_json)
    with (
        progress_bar("Searching", hidden=quiet or shares_terminal) as on_progress,
        open_source(source, given, on_progress) as reader,
    ):
        found = job.grep(
            reader,
            wanted,
            selection,
            None if is_silent else on_match,
            decodes=not no_decode,
            first_only=lists or is_silent,
        )
    if counts and not (as_json or quiet):
        print(found.keys)
    sys.stdout.flush()
    tell_gaps(found.gaps)
    if not found.keys and wanted.may_be_meant_as_fixed:
        notify("The pattern was read as a regular expression.", "fixed_text")
    problem = _problem(found, allow_unsearched)
    if as_json:
        _print_document(found, reader.source.name, None if counts else matches, problem)
    finish({}, problem, as_json=False)


def _problem(found: job.Searched, allow_unsearched: bool) -> Error | None:
    if not (found.is_complete or allow_unsearched):
        return found.problem
    return None if found.keys else NoMatch(f"no match in {counted(found.searched_keys, 'key')}")


def _print_document(found: job.Searched, source: str, matches: Spool | None, problem: Error | None) -> None:
    """The matches wait on the disk, since `ok` comes first and there can be millions."""
    document = {"ok": problem is None, "source": source, "keys": found.keys}
    document |= {"searched_keys": found.searched_keys, **gaps_json(found.gaps)}
    if problem is not None:
        document["error"] = error_json(problem)
    out = sys.stdout.buffer
    out.write(json.dumps(document, indent=2).removesuffix("\n}").encode())
    if matches is not None:
        out.write(b',\n  "matches": [')
        for number, chunk in enumerate(chunks_of(matches.finish())):
            out.write(chunk if number else chunk[1:])
        out.write(b"\n  ]")
    out.write(b"\n}\n")
