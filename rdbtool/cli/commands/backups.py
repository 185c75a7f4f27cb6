"""rdbtool backups and rdbtool prune"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from rdbkit.errors import BadArgument
from rdbkit.text import counted, printable
from rdbtool.backups import retention
from rdbtool.backups.take import locked
from rdbtool.cli.framework import options
from rdbtool.cli.framework.exits import Finding, fail
from rdbtool.cli.framework.groups import takes
from rdbtool.cli.framework.output import print_json, show
from rdbtool.common.paths import local_path
from rdbtool.common.units import now_ms, size_text
from rdbtool.sources.backup_catalog import Backup, list_backups, read_catalog, require_name

Directory = Annotated[str, typer.Argument(metavar="DIR", help="A directory of backups.")]
Name = Annotated[str | None, typer.Option("--name", metavar="NAME", help="Only this source's.")]


class Missing(Finding):
    kind = "missing"


def _count(period: str) -> Any:
    return typer.Option(
        metavar="N", min=0, show_default=False, help=f"Keep the newest of each of N {period}."
    )


def keep_rules(
    keep_last: Annotated[
        int, typer.Option(metavar="N", min=0, show_default=False, help="Keep the N newest.")
    ] = 0,
    keep_hourly: Annotated[int, _count("hours")] = 0,
    keep_daily: Annotated[int, _count("days")] = 0,
    keep_weekly: Annotated[int, _count("weeks")] = 0,
    keep_monthly: Annotated[int, _count("months")] = 0,
) -> dict[str, int]:
    return dict(
        zip(retention.PERIODS, (keep_last, keep_hourly, keep_daily, keep_weekly, keep_monthly), strict=True)
    )


def backups(
    directory: Directory, name: Name = None, as_json: options.AsJson = False, quiet: options.Quiet = False
) -> None:
    """List the backups in a directory, oldest first: exit 1 if one is missing.

    \b
    Example:
      rdbtool backups /var/backups/redis
    """
    require_name(path := local_path(directory, "DIR"), name)
    found, unreadable = read_catalog(path, name)
    document = {"backups": [backup_json(path, each) for each in found]}
    if not (as_json or quiet):
        show([*(_line(path, each) for each in found), counted(len(found), "backup")])
    problems = [str(each.error) for each in unreadable]
    problems += (
        f"{each.file} is missing or of the wrong size"
        for each in found
        if not each.is_whole_in(path) and (path / each.json_file).exists()  # or it was pruned just now
    )
    if problems:
        more = f"; and so for {len(problems) - 1:,} more" if problems[1:] else ""
        fail(Missing(problems[0] + more, path=directory), as_json=as_json, fields=document)
    if as_json:
        print_json({"ok": True, **document})


@takes(keep=keep_rules)
def prune(
    directory: Directory,
    name: Name = None,
    dry_run: options.DryRun = False,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    keep: Mapping[str, int],
) -> None:
    """Delete the backups that no --keep rule keeps, for each source by itself.

    \b
    Example:
      rdbtool prune /var/backups/redis --keep-daily 7 --keep-weekly 5 --dry-run
    """
    if not any(keep.values()):
        raise BadArgument("give at least one --keep rule above 0")
    require_name(path := local_path(directory, "DIR"), name)
    verdicts = []
    for source in dict.fromkeys(each.name for each in list_backups(path, name)):
        with nullcontext() if dry_run else locked(path, source):
            verdicts += (own := retention.judge_in(path, read_catalog(path, source).backups, keep, now_ms()))
            if not dry_run:
                retention.prune(path, own)
    if as_json:
        print_json({"ok": True, "dry_run": dry_run, **verdicts_json(path, verdicts)})
    elif not quiet:
        show(verdict_lines(verdicts, dry_run=dry_run))


def backup_json(directory: Path, backup: Backup) -> dict[str, object]:
    return {"path": str(directory / backup.file), **asdict(backup), "present": backup.is_whole_in(directory)}


def verdicts_json(directory: Path, verdicts: Sequence[retention.Verdict]) -> dict[str, object]:
    return {
        "backups": [
            {**backup_json(directory, each), "reasons": reasons} for each, reasons in verdicts if reasons
        ],
        "pruned": [str(directory / each.file) for each, reasons in verdicts if not reasons],
    }


def verdict_lines(verdicts: Sequence[retention.Verdict], *, dry_run: bool) -> Iterator[str]:
    for backup, reasons in verdicts:
        if not reasons:
            yield f"{'would prune' if dry_run else 'pruned'} {backup.file}: no rule keeps it"
        elif dry_run:
            yield f"would keep {backup.file}: {', '.join(reasons)}"


def _line(directory: Path, backup: Backup) -> str:
    """Not a table, since a name that is cut to fit cannot be copied."""
    marks = {
        "SHRUNK": backup.shrunk,
        "MISSING OR OF THE WRONG SIZE": not backup.is_whole_in(directory),
        "DATED IN THE FUTURE": backup.is_future(now_ms()),
        "checked by its checksum alone": backup.keys is None,
        "has faults that its server loads": bool(backup.faults),
        "no single point in time": not backup.point_in_time,
    }
    keys = "" if backup.keys is None else counted(backup.keys, "key")
    shards = counted(backup.shards, "shard") if backup.shards else ""
    facts = [keys, size_text(backup.bytes), printable(backup.producer or ""), shards]
    facts += (mark for mark, applies in marks.items() if applies)
    return f"{backup.file}  {', '.join(filter(None, facts))}"
