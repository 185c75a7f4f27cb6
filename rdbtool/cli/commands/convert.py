"""rdbtool convert"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rdbkit.errors import BadArgument
from rdbkit.io.compression import codec_of_name
from rdbkit.rdb.targets import find_target
from rdbkit.text import counted, printable
from rdbtool.cli.framework import options
from rdbtool.cli.framework.groups import dataset_edits, option, source_options, takes
from rdbtool.cli.framework.losses import loss_json, refusing_losses
from rdbtool.cli.framework.output import print_json, show, warn
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.common.destinations import open_outputs, require_rdb_name
from rdbtool.common.endpoints import Options, require_with
from rdbtool.common.paths import STANDARD_STREAM
from rdbtool.common.units import now_ms, size_text
from rdbtool.convert.choices import OnConflict
from rdbtool.convert.edits import Edits
from rdbtool.sources.identify import open_sources

if TYPE_CHECKING:
    from rdbtool.convert.run import Converted


@takes(edits=dataset_edits, given=source_options)
def convert(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...", help="Several are merged.")],
    output: Annotated[str, option("PATH", "Write here; .lz4, .gz or .zst compresses.", "--output", "-o")],
    target: options.Target = None,
    allow_loss: options.AllowLoss = False,
    with_modules: options.WithModules = None,
    on_conflict: Annotated[
        OnConflict | None,
        typer.Option(case_sensitive=False, help="Which source wins a key that two have. Default: fail."),
    ] = None,
    split: Annotated[
        str | None, option("N|RANGES", "A file per range of hash slots: 3, or 0-8191,8192-16383.")
    ] = None,
    slots: Annotated[str | None, option("RANGES", "Only keys in these hash slots, in one file.")] = None,
    force: options.Force = False,
    dbs: options.Dbs = None,
    keys: options.Keys = None,
    match: options.Match = None,
    exclude: options.Exclude = None,
    types: options.Types = None,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    edits: Edits,
    given: Options,
) -> None:
    """Write a dump for another server; filter, merge or split it.

    \b
    Examples:
      rdbtool convert dump.rdb -o valkey.rdb --target valkey-9.1
      rdbtool convert last-week.rdb -o dump.rdb --ttl shift --ttl-jitter 10m
      rdbtool convert a.rdb b.rdb -o node.rdb --split 3
      rdbtool dump dump.rdb | jq -c 'select(.db == 0)' | rdbtool convert - -o new.rdb
    """
    from rdbtool.convert import run
    from rdbtool.convert.slots import label, parse_ranges, parse_split

    require_with("--on-conflict", on_conflict, "a second source", sources[1:])
    require_rdb_name(output)
    if split is not None and (slots is not None or output == STANDARD_STREAM):
        raise BadArgument("--split writes several files, so it goes with neither --slots nor `-o -`")
    shards = parse_split(split) if split is not None else None if slots is None else [parse_ranges(slots)]
    plan = run.Plan(
        target=None if target is None else find_target(target),
        selection=options.key_filter(dbs, keys, match, exclude, types),
        edits=edits,
        on_conflict=on_conflict or OnConflict.FAIL,
        shards=shards,
        modules=options.modules_of(with_modules, has_target=target is not None),
        allow_loss=allow_loss,
    )
    labels = [label(shard) for shard in shards] if shards else [None]
    names = [output] if split is None or not output else [_shard_name(output, str(each)) for each in labels]
    with (
        refusing_losses(as_json=as_json),
        open_outputs(names, sources=sources, force=force, as_json=as_json, binary=True) as files,
        progress_bar("Converting", hidden=quiet) as on_progress,
        open_sources(sources, given, on_progress) as readers,
    ):
        converted = run.convert(readers, [file.write for file in files], plan, now_ms())
    for loss in converted.losses:
        warn(f"lost: {loss}")
    if as_json:
        print_json({**_document(converted, names, labels), "sources": [each.source.name for each in readers]})
    elif not quiet:
        (show if output != STANDARD_STREAM else _show_on_stderr)(_summary(converted, names))
        _show_on_stderr(f"note: {printable(note)}" for note in converted.notes)


def _shard_name(output: str, label: str) -> str:
    """`node.rdb.gz` gives `node.0-5460.rdb.gz`, and a directory gives `dump.0-5460.rdb` inside it."""
    path = Path(output, "dump.rdb") if output.endswith(os.sep) or Path(output).is_dir() else Path(output)
    ending = "".join(path.suffixes[-2 if codec_of_name(path.name) else -1 :])
    return str(path.with_name(f"{path.name.removesuffix(ending)}.{label}{ending}"))


def _document(
    converted: "Converted", names: Sequence[str], labels: Sequence[str | None]
) -> dict[str, object]:
    outputs = zip(names, labels, converted.outputs, strict=True)
    return {
        "ok": True,
        "target": converted.target.name,
        "rdb_version": converted.target.version,
        "keys": sum(written.keys for written in converted.outputs),
        "conflicts": converted.conflicts,
        "losses": [*map(loss_json, converted.losses)],
        "notes": converted.notes,
        "outputs": [{"path": name, "slots": slots, **written._asdict()} for name, slots, written in outputs],
    }


def _summary(converted: "Converted", names: Sequence[str]) -> Iterator[str]:
    target = converted.target
    for name, (keys, size) in zip(names, converted.outputs, strict=True):
        measure = size_text(size) + " uncompressed" * bool(codec_of_name(name))
        contents = f"{counted(keys, 'key')}, {measure}, for {target.name} (RDB version {target.version})"
        yield f"{'standard output' if name == STANDARD_STREAM else printable(name)}: {contents}"
    if converted.conflicts:
        yield f"--on-conflict settled {counted(converted.conflicts, 'conflict')}."


def _show_on_stderr(lines: Iterator[str]) -> None:
    for line in lines:
        warn(line)
