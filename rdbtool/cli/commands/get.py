"""Defines `rdbtool get`."""

import sys
from collections.abc import Iterable, Sequence
from typing import Annotated

from rdbkit.errors import BadArgument, Finding
from rdbkit.rdb.read._records import Record
from rdbtool.cli.framework import options
from rdbtool.cli.framework.declaring import argument, switch, takes
from rdbtool.cli.framework.parsing import absent_key_text, parse_bytes
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.cli.framework.search_options import NoDecode
from rdbtool.cli.framework.source_options import source_options
from rdbtool.common.endpoints import Options
from rdbtool.explore import get as job
from rdbtool.sources.identify import open_source


class Absent(Finding):
    kind = "missing"


@takes(given=source_options)
def get(
    source: options.Source,
    key: Annotated[str, argument("KEY", "The key's exact name. Write a binary one as in base64:AP8=.")],
    dbs: options.Dbs = None,
    raw: Annotated[bool, switch("--raw", "Write only a string's bytes, or a JSON document's text.")] = False,
    no_decode: NoDecode = False,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    given: Options,
) -> None:
    """Print one key's value.

    It looks inside compressed, Base64 and serialised values, and executes nothing. Of a pickle, or a PHP,
    Java or Ruby serialisation, it shows only the strings and integers. Exit 1 if the key is absent.

    \b
    Examples:
      rdbtool get dump.rdb user:7
      rdbtool get /var/backups/redis avatar:7 --as-of '2d ago' --raw | file -
    """
    if raw and (as_json or no_decode):
        raise BadArgument(f"{'--json' if as_json else '--no-decode'} has no effect with --raw")
    name = parse_bytes(key)
    given.offer("filters", job.selection_for(name, dbs or ()))
    with (
        progress_bar("Reading", hidden=quiet) as on_progress,
        open_source(source, given, on_progress) as reader,
    ):
        records = job.get(reader, name, dbs or ())
    if not records:
        where = f" in database {' or '.join(map(str, dbs))}" if dbs else ""
        hint = "KEY is an exact name. `rdbtool dump --match` takes a pattern." if b"*" in name else None
        raise Absent(f"there is no key {absent_key_text(name)}{where}", path=reader.source.name, hint=hint)
    if raw or as_json:
        records = [job.only_one(records)]
    if raw:
        _write_raw(job.raw_pieces(records[0]))
    elif as_json or not quiet:
        _print(records, decodes=not no_decode, as_json=as_json)


def _write_raw(pieces: Iterable[bytes]) -> None:
    if sys.stdout.isatty():
        pieces = [data := b"".join(pieces)]
        visible = data.translate(None, b"\t\r\n").decode(errors="surrogateescape")
        if not visible.isprintable():
            raise BadArgument(
                "this value is binary, and would garble the terminal", hint="Redirect it with >."
            )
    sys.stdout.buffer.writelines(pieces)


def _print(records: Sequence[Record], *, decodes: bool, as_json: bool) -> None:
    from rdbkit.content.findings import Gaps
    from rdbkit.jsonl.single import record_line
    from rdbtool.cli.printers.searches import tell_gaps
    from rdbtool.cli.printers.values import ValuePrinter

    gaps = Gaps()
    if as_json:
        from rdbkit.jsonl.views import with_view

        line = record_line(records[0])
        sys.stdout.buffer.write(b'{"ok":true,%b\n' % (with_view(line, gaps) if decodes else line)[1:])
    else:
        for record in records:
            sys.stdout.writelines(f"{line}\n" for line in ValuePrinter(record, gaps, decodes=decodes).lines())
    sys.stdout.flush()
    tell_gaps(gaps, "decoded")
