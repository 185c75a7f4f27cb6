"""rdbtool convert"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from rdbkit.compression import codec_of_name
from rdbkit.errors import BadArgument
from rdbkit.rdb.losses import WouldLose
from rdbkit.rdb.targets import find_target
from rdbkit.text import counted, printable
from rdbtool.cli import options
from rdbtool.cli.losses import loss_json, refuse
from rdbtool.cli.output import open_outputs, print_json, show, warn
from rdbtool.cli.progress import progress_bar
from rdbtool.convert.choices import OnConflict, Ttl
from rdbtool.sources import STANDARD_STREAM, open_sources
from rdbtool.units import now_ms, parse_duration_ms, parse_moment_ms, size_text

if TYPE_CHECKING:
    from rdbtool.convert.run import Converted

Side = TypeVar("Side")


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


def convert(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...", help="Several are merged.")],
    output: Annotated[str, _option("PATH", "Write here; .lz4, .gz or .zst compresses.", "--output", "-o")],
    target: Annotated[str | None, _option("SERVER", "Such as redis-7.2. Default: the source's own.")] = None,
    allow_loss: Annotated[
        bool, typer.Option("--allow-loss", help="Write even if the target cannot hold everything.")
    ] = False,
    ttl: Annotated[
        Ttl, typer.Option(case_sensitive=False, help="`shift` gives keys the time that they had left.")
    ] = Ttl.KEEP,
    snapshot_time: Annotated[str | None, _option("TIME", "For `shift`, if the source does not say.")] = None,
    ttl_jitter: Annotated[str | None, _option("DURATION", "Delay each deadline by up to this.")] = None,
    seed: Annotated[int | None, _option("N", "Make the jitter repeatable.")] = None,
    move_db: Annotated[list[str] | None, _option("FROM=TO", "Give a database another number.")] = None,
    rename_prefix: Annotated[list[str] | None, _option("OLD=NEW", "Replace the start of keys.")] = None,
    drop_module: Annotated[list[str] | None, _option("NAME", "Leave out a module's keys and data.")] = None,
    drop_functions: Annotated[bool, typer.Option("--drop-functions", help="Leave out functions.")] = False,
    with_modules: options.WithModules = None,
    on_conflict: Annotated[
        OnConflict, typer.Option(case_sensitive=False, help="Which source wins a key that two have.")
    ] = OnConflict.FAIL,
    split: Annotated[
        str | None, _option("N|RANGES", "A file per range of hash slots: 3, or 0-8191,8192-16383.")
    ] = None,
    slots: Annotated[str | None, _option("RANGES", "Only keys in these hash slots, in one file.")] = None,
    force: options.Force = False,
    dbs: options.Dbs = None,
    keys: options.Keys = None,
    match: options.Match = None,
    exclude: options.Exclude = None,
    types: options.Types = None,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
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
    from rdbtool.convert.edits import Edits
    from rdbtool.convert.slots import label, parse_ranges, parse_split

    if split is not None and (slots is not None or output == STANDARD_STREAM):
        raise BadArgument("--split writes several files, so it goes with neither --slots nor `-o -`")
    if (ttl is Ttl.DROP and ttl_jitter) or (ttl is not Ttl.SHIFT and snapshot_time):
        raise BadArgument("--ttl-jitter cannot go with --ttl drop, and --snapshot-time needs --ttl shift")
    shards = parse_split(split) if split is not None else None if slots is None else [parse_ranges(slots)]
    plan = run.Plan(
        target=None if target is None else find_target(target),
        selection=options.key_filter(dbs, keys, match, exclude, types),
        edits=Edits(
            databases=_pairs("--move-db", move_db, _database),
            prefixes=_pairs("--rename-prefix", rename_prefix, options.parse_bytes),
            ttl=ttl,
            snapshot_at_ms=None if snapshot_time is None else parse_moment_ms(snapshot_time),
            jitter_ms=0 if ttl_jitter is None else parse_duration_ms(ttl_jitter),
            seed=seed,
            dropped_modules=drop_module or (),
            drops_functions=drop_functions,
        ),
        on_conflict=on_conflict,
        shards=shards,
        modules=with_modules or (),
        allow_loss=allow_loss,
    )
    labels = [label(shard) for shard in shards] if shards else [None]
    names = [output] if split is None or not output else [_shard_name(output, str(each)) for each in labels]
    try:
        with ExitStack() as stack:
            opening = open_outputs(names, sources=sources, force=force, as_json=as_json, binary=True)
            files = stack.enter_context(opening)
            on_progress = stack.enter_context(progress_bar("Converting", hidden=quiet))
            readers = stack.enter_context(open_sources(sources, on_progress))
            converted = run.convert(readers, [file.write for file in files], plan, now_ms())
    except WouldLose as refusal:
        refuse(refusal, as_json=as_json)
    for loss in converted.losses:
        warn(f"lost: {loss}")
    if as_json:
        print_json(_document(converted, names, labels))
    elif not quiet:
        (show if output != STANDARD_STREAM else _show_on_stderr)(_summary(converted, names))
        _show_on_stderr(f"note: {printable(note)}" for note in converted.notes)


def _pairs(flag: str, given: Sequence[str] | None, parse: Callable[[str], Side]) -> dict[Side, Side]:
    pairs: dict[Side, Side] = {}
    for text in given or ():
        old, new = options.split_pair(flag, text)
        if pairs.setdefault(parse(old), parse(new)) != parse(new):
            raise BadArgument(f"{flag} names {old!r} twice")
    return pairs


def _database(text: str) -> int:
    if not (text.isascii() and text.strip().isdigit() and len(text) < 10):
        raise BadArgument(f"{text!r} is not a database number")
    return int(text)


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
        contents = (
            f"{counted(keys, 'key')}, {size_text(size)}, for {target.name} (RDB version {target.version})"
        )
        yield f"{'standard output' if name == STANDARD_STREAM else printable(name)}: {contents}"
    if converted.conflicts:
        yield f"--on-conflict settled {counted(converted.conflicts, 'conflict')}."


def _show_on_stderr(lines: Iterator[str]) -> None:
    for line in lines:
        warn(line)
