"""Defines `rdbtool convert`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from rdbkit.errors import BadArgument
from rdbkit.io.compression import codec_of_name
from rdbkit.kernels._filter import KeyFilter
from rdbkit.text import counted, printable
from rdbtool.cli.framework import options
from rdbtool.cli.framework.declaring import argument, option, require_with, takes
from rdbtool.cli.framework.edit_options import dataset_edits
from rdbtool.cli.framework.exits import finish
from rdbtool.cli.framework.outputs import open_outputs
from rdbtool.cli.framework.printing import show_beside, warn_all
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.cli.framework.search_options import value_exclusion
from rdbtool.cli.framework.source_options import source_options
from rdbtool.cli.printers.losses import loss_json, refusing_losses, tell_losses
from rdbtool.cli.printers.searches import refusing_gaps, removed_json, removed_lines, tell_gaps
from rdbtool.common.endpoints import Options
from rdbtool.common.notices import notify
from rdbtool.common.outputs import require_rdb_name
from rdbtool.common.paths import STANDARD_STREAM
from rdbtool.common.units import now_ms, size_text
from rdbtool.convert import run
from rdbtool.convert.choices import OnConflict
from rdbtool.convert.edits import Edits
from rdbtool.convert.report import Conversion
from rdbtool.convert.slots import parse_ranges, parse_split, shard_file_name
from rdbtool.sources.identify import open_sources

if TYPE_CHECKING:
    from rdbtool.convert.exclusion import Exclusion


@takes(
    modules=options.target_modules,
    selection=options.key_filter,
    exclusion=value_exclusion,
    edits=dataset_edits,
    given=source_options,
)
def convert(
    sources: Annotated[list[str], argument("SOURCE...", "The sources. Several are merged.")],
    output: Annotated[
        str, option("PATH", f"Write the RDB file here. {options.COMPRESSION_HELP}", "--output", "-o")
    ],
    target: options.Target = None,
    allow_loss: options.AllowLoss = False,
    on_conflict: Annotated[
        OnConflict | None, option(None, "Which source wins if two have the same key. Default: fail.")
    ] = None,
    split: Annotated[
        str | None,
        option("N|RANGES", "Write a file for each range of hash slots, as in 3 or 0-8191,8192-16383."),
    ] = None,
    slots: Annotated[
        str | None, option("RANGES", "Write only the keys in these hash slots, to one file.")
    ] = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    selection: KeyFilter,
    exclusion: "Exclusion | None",
    edits: Edits,
    modules: list[str],
    given: Options,
) -> None:
    """Write a dump for another server, or filter, merge or split dumps.

    \b
    Examples:
      rdbtool convert dump.rdb -o valkey.rdb --target valkey-9.1
      rdbtool convert last-week.rdb -o dump.rdb --ttl shift --ttl-jitter 10m
      rdbtool convert a.rdb b.rdb -o node.rdb --split 3
      rdbtool convert dump.rdb -o clean.rdb -F --exclude-value ada@example.com --elements
      rdbtool dump dump.rdb | jq -c 'select(.db == 0)' | rdbtool convert - -o new.rdb
    """
    require_with("--on-conflict", on_conflict, "a second source", sources[1:])
    require_rdb_name(output)
    if split is not None and (slots is not None or output == STANDARD_STREAM):
        raise BadArgument("--split writes several files, so it goes with neither --slots nor `-o -`")
    given.offer("filters", selection)
    shards = parse_split(split) if split is not None else None if slots is None else [parse_ranges(slots)]
    plan = options.plan_of(target, modules, allow_loss, selection, edits)
    plan = replace(plan, on_conflict=on_conflict or OnConflict.FAIL, shards=shards, exclusion=exclusion)
    names = [shard_file_name(output, each) for each in shards] if shards and split and output else [output]
    with (
        refusing_losses(as_json=as_json),
        refusing_gaps(as_json=as_json),
        open_outputs(names, sources=sources, force=force, as_json=as_json, binary=True) as files,
        progress_bar("Converting", hidden=quiet) as on_progress,
        open_sources(sources, given, on_progress) as readers,
    ):
        converted = run.convert(readers, [file.write for file in files], plan, now_ms())
    result = Conversion.of(converted, [each.source.name for each in readers], names, shards)
    tell_losses(result.losses)
    if exclusion and (removed := converted.removed):
        tell_gaps(removed.gaps)
        if not removed.listed:
            remedy = "fixed_text" if exclusion.pattern.may_be_meant_as_fixed else None
            notify("Nothing matches --exclude-value, so nothing was removed.", remedy)
    if not (as_json or quiet):
        show_beside(output, _summary(converted, names))
        warn_all(f"note: {printable(note)}" for note in converted.notes)
    finish(_document(result), as_json=as_json)


def _document(result: Conversion) -> dict[str, object]:
    return {
        "target": result.target,
        "rdb_version": result.rdb_version,
        "keys": result.keys,
        "conflicts": result.conflicts,
        "losses": [*map(loss_json, result.losses)],
        "notes": result.notes,
        **(removed_json(result.removed) if result.removed else {}),
        "outputs": [each._asdict() for each in result.outputs],
        "sources": result.sources,
    }


def _summary(converted: run.Converted, names: Sequence[str]) -> Iterator[str]:
    target = converted.target
    for name, (keys, size) in zip(names, converted.outputs, strict=True):
        measure = f"{size_text(size)} uncompressed" if codec_of_name(name) else size_text(size)
        contents = f"{counted(keys, 'key')}, {measure}, for {target.name} (RDB version {target.version})"
        yield f"{'standard output' if name == STANDARD_STREAM else printable(name)}: {contents}"
    if converted.removed:
        yield from removed_lines(converted.removed)
    if converted.conflicts:
        yield f"--on-conflict settled {counted(converted.conflicts, 'conflict')}."
