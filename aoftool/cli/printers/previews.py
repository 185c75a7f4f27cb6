"""Prints what a plan of swaps would change."""

from collections.abc import Iterator

from aoftool.recovery.swaps.preview import Preview, Sample
from rdbkit.rdb.read._records import Record
from rdbkit.text import counted, printable, quoted, to_text
from rdbtool.cli.framework.tables import table
from rdbtool.diff.changes import key_changes
from rdbtool.diff.compare import Difference
from rdbtool.diff.describe import difference_json, difference_lines
from rdbtool.diff.facets import Rules

_SHOWN_PREFIXES = 15
_SHOWN_BYTES = 80
_KINDS = ("restored", "deleted", "changed")


def preview_lines(preview: Preview, *, with_samples: bool) -> Iterator[str]:
    rows = [
        (printable(pattern) or '""', *(f"{count:,}" for count in counts))
        for pattern, _, counts in preview.prefixes[:_SHOWN_PREFIXES]
    ]
    if rows:
        yield from table(("PREFIX", *map(str.upper, _KINDS)), rows, name_width=26)
    if rest := len(preview.prefixes) - len(rows):
        yield f"and {counted(rest, 'more prefix', 'more prefixes')}, which --json lists"
    if preview.expiring:
        yield f"The deletions include {counted(preview.expiring, 'key')} whose earlier TTL has run out."
    if with_samples and preview.samples:
        yield "Samples, as they are -> as they would be:"
    for sample in preview.samples if with_samples else ():
        yield f"  db {sample.db} {quoted(sample.key, 400)}: {_brief(sample.now)} -> {_brief(sample.then)}"
        if difference := _difference(sample):
            yield from (line for _, line in [*difference_lines(difference)][1:])


def preview_json(preview: Preview) -> dict[str, object]:
    return {
        "prefixes": [
            {"prefix": to_text(pattern), "keys": keys, **dict(zip(_KINDS, counts, strict=True))}
            for pattern, keys, counts in preview.prefixes
        ],
        "samples": [
            {
                "db": each.db,
                "key": to_text(each.key),
                "before": _brief(each.now),
                "after": _brief(each.then),
                "details": difference_json(found)["details"] if (found := _difference(each)) else [],
            }
            for each in preview.samples
        ],
    }


def _difference(sample: Sample) -> Difference | None:
    if sample.now is None or sample.then is None:
        return None
    changes = key_changes(sample.now, sample.then, Rules(max_changes=3))
    return Difference("changed", sample.then.type, sample.db, sample.key, changes)


def _brief(record: Record | None) -> str:
    if record is None:
        return "absent"
    if record.type == "string" and isinstance(value := record._packed.decode(), bytes):
        return quoted(value, _SHOWN_BYTES)
    return record.type if record.type == "module" else f"{record.type} of {record._packed.elements:,}"
