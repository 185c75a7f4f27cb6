"""Defines `rdbtool backup`."""

import re
from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated

from rdbkit.errors import BadArgument
from rdbkit.io.encryption import recipients_of
from rdbkit.stored.writing import Packing
from rdbkit.text import counted, printable
from rdbtool.backups.cycle import CyclePlan, usual_cache
from rdbtool.backups.run import BackupDestination, BackupPlan, run_backup
from rdbtool.cli.framework import options
from rdbtool.cli.framework.backup_options import BackupStore, EncryptTo, keep_rules
from rdbtool.cli.framework.declaring import option, require_with, switch, takes
from rdbtool.cli.framework.exits import finish
from rdbtool.cli.framework.printing import show
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.cli.framework.source_options import source_options
from rdbtool.cli.printers.backups import backup_json, verdict_lines, verdicts_json
from rdbtool.cli.printers.losses import refusing_losses
from rdbtool.common.endpoints import Options
from rdbtool.common.paths import local_path, store_named
from rdbtool.common.units import duration_text, parse_duration_ms, size_text
from rdbtool.live.disk_syncs import USUAL_MAX_SHRINK
from rdbtool.sources.backup_catalog import Backup


class Compression(StrEnum):
    LZ4 = "lz4"
    ZSTD = "zstd"


@takes(keep=keep_rules, given=source_options)
def backup(
    source: options.Source,
    place: BackupStore,
    max_shrink: Annotated[
        str | None, option("PERCENT", "Flag a backup that has lost more of its data than this. Default: 50%.")
    ] = None,
    accept_shrink: Annotated[
        bool, switch("--accept-shrink", "Accept this backup's size, and compare later backups with it.")
    ] = False,
    metrics: options.Metrics = None,
    encrypt_to: EncryptTo = None,
    allow_clear: Annotated[
        bool, switch("--allow-clear", "Put a backup that is not encrypted beside ones that are.")
    ] = False,
    full_every: Annotated[
        str | None, option("DURATION", "Take a full backup this often, and only the differences in between.")
    ] = None,
    cache_dir: Annotated[
        str | None, option("DIR", "Keep the index of the last full backup here. Default: ~/.cache/rdbkit.")
    ] = None,
    compress: Annotated[
        Compression, option(None, "zstd is smaller, and lz4 is faster and keeps more after heavy damage.")
    ] = Compression.LZ4,
    no_parity: Annotated[
        bool, switch("--no-parity", "Leave out the parity, which takes a second pass over the stored file.")
    ] = False,
    dry_run: options.DryRun = False,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    keep: Mapping[str, int],
    given: Options,
) -> None:
    """Take one verified backup, then prune older ones.

    Unless repl-diskless-sync is yes, a server overwrites its own dump.rdb to send the snapshot.

    \b
    Examples:
      rdbtool backup redis://localhost /var/backups/redis --keep-daily 7 --keep-weekly 5 -q
      rdbtool backup redis://node1 /var/backups/cluster --cluster --from-replicas --keep-last 3
      rdbtool backup redis://db1 s3://bucket/redis --encrypt-to key.pub --full-every 7d --keep-daily 14
    """
    destination = given.apply(BackupDestination(place, store := store_named(place, "STORE")))
    if accept_shrink and max_shrink is not None:
        raise BadArgument("--max-shrink has no effect with --accept-shrink")
    metrics_path = options.metrics_path(metrics, source)
    if allow_clear and encrypt_to:
        raise BadArgument("--allow-clear has no effect with --encrypt-to")
    require_with("--cache-dir", cache_dir, "--full-every", full_every)
    packing, cycle = Packing(compress.value, recipients_of(encrypt_to), not no_parity), None
    if full_every is not None:
        cache = usual_cache() if cache_dir is None else local_path(cache_dir, "--cache-dir")
        identities = given.take("--identity") if encrypt_to else None
        cycle = CyclePlan(parse_duration_ms(full_every), cache, identities or ())
    shrink_limit = None if accept_shrink else _share(max_shrink)
    plan = BackupPlan(keep, shrink_limit, metrics_path, dry_run, packing, cycle, allow_clear)
    with refusing_losses(as_json=as_json), progress_bar("Backing up", hidden=quiet) as on_progress:
        taken, verdicts, problem = run_backup(source, destination, plan, given, on_progress)
    if not (as_json or quiet or problem):
        if taken is not None:
            show([f"{printable(store.locate(taken.file))}: {_contents(taken)}"])
        show(verdict_lines(verdicts, dry_run=dry_run))
    own = {"path": None, "keys": None, "kind": None} if taken is None else backup_json(store, taken)
    finish({"dry_run": dry_run, **own, **verdicts_json(store, verdicts)}, problem, as_json=as_json)


def _contents(taken: Backup) -> str:
    keys = "checked by its checksum alone" if taken.keys is None else counted(taken.keys, "key")
    shards = f"; {counted(taken.shards, 'shard')}, taken within {duration_text(taken.spread_ms)}"
    base = f" of differences from {taken.base}" if taken.base else ""
    return f"{keys}, {size_text(taken.bytes)}{base}{shards if taken.shards else ''}"


def _share(text: str | None) -> float:
    """Without a percent sign, 0.5 could mean a half or half a percent."""
    if text is None:
        return USUAL_MAX_SHRINK
    found = re.fullmatch(r"(\d{1,3}(?:\.\d+)?)\s*(%?)", text.strip())
    if found is None or float(found[1]) > 100 or (not found[2] and 0 < float(found[1]) <= 1):
        raise BadArgument(f"--max-shrink takes a percentage, such as 50%, not {text!r}")
    return float(found[1]) / 100
