"""Makes a consistent copy of an AOF that a server may be writing and rewriting."""

import time
from pathlib import Path

from rdbkit.aof.log import Log, LogFile
from rdbkit.aof.writer import publish_log
from rdbkit.damage.ranges import copy_range
from rdbkit.errors import BadArgument
from rdbkit.io.compression import codec_of_name
from rdbtool.common.notices import notify
from rdbtool.data_directory.health import Health, check_log

_PATIENCE_SECONDS = 1
_POLL_SECONDS = 0.01


def back_up_log(log: Log, directory: Path) -> tuple[Health, dict[str, int]]:
    """Also returns the size of each file that was written, by its name."""
    if not log.is_loadable:
        hint = "Copy its files, with archive.json first; or see `aoftool rewrite`."
        raise BadArgument("this is an archive, and not a server's AOF", path=log.name, hint=hint)
    if (health := _check(log)).problem is not None:
        raise health.problem
    sizes = _copy(log, directory)
    if health.is_base_unread:
        notify(
            "The base has records that are too new for this rdbkit, so it was checked by its checksum alone."
        )
    for fault in health.base_faults:
        notify(f"The base is kept with a fault that its own server loads: {fault}.")
    return health, sizes


def _check(log: Log) -> Health:
    """Accepts unknown commands, since a module's commands must not prevent a backup."""
    health = check_log(log, accepts_unknown=True)
    if health.problem is None or health.problem.kind != "torn_tail":
        return health
    last, deadline = log.parts[-1], time.monotonic() + _PATIENCE_SECONDS
    while last.source.size_now() == last.size and time.monotonic() < deadline:  # A write may be in progress.
        time.sleep(_POLL_SECONDS)
    return check_log(log, accepts_unknown=True)


def _copy(log: Log, directory: Path) -> dict[str, int]:
    sizes = {_plain_name(part): part.survey.end for part in log.parts}
    manifest_path = directory / log.manifest_path.name if log.manifest_path else None
    with publish_log([directory / name for name in sizes], manifest_path, log.manifest) as files:
        for part, file in zip(log.parts, files, strict=True):
            copy_range(part.source, 0, part.survey.end, file.write)
    if manifest_path is not None:
        sizes[manifest_path.name] = manifest_path.stat().st_size
    return sizes


def _plain_name(part: LogFile) -> str:
    if part.name == "-":
        return "appendonly.aof"
    return Path(part.name).stem if codec_of_name(part.name) else part.name
