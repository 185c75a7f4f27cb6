"""Weighs the dump against an AOF that has lost its base, or a part of it.

Commands on a lost key leave only a fragment of its value, so the later data is not always the better.
"""

import os
from pathlib import Path

from rdbkit.aof.log import Log
from rdbkit.rdb.read.verification import check_for_keeping
from rdbtool.doctor.findings import Finding
from rdbtool.doctor.fixes import Fixes
from rdbtool.doctor.holdings import Holding, Salvage
from rdbtool.doctor.leftovers import data_ms, files_of_log, written_ms
from rdbtool.doctor.setup import Setup


def advice_on_dump(setup: Setup) -> str:
    if not (os.path.isfile(dump := setup.settings.dump) and dump.stat().st_size):
        return ""
    return (
        f" The command cannot bring lost keys back, but {dump.name} may have them. So run `doctor` again "
        "before you start the server, which would save over that file."
    )


def salvage_in(log: Log) -> Salvage | None:
    """Recognises a repair that lost keys of the base, by the damaged file that it has kept."""
    if log.manifest is None or log.manifest_path is None:
        return None
    if log.manifest.base is None:
        kept, keys = _kept_copies(log.manifest_path), 0
    else:
        base = log.parts[0]
        kept = [each for each in _kept_copies(Path(base.source.name)) if each.stat().st_size != base.size]
        keys = (check_for_keeping(base.preamble()).keys or 0) if kept and base.has_preamble else 0
    return Salvage(max(map(written_ms, kept)), keys) if kept else None


def _kept_copies(path: Path) -> list[Path]:
    return [each for each in path.parent.iterdir() if each.name.startswith(f"{path.name}.damaged-")]


def has_every_write(dump: Path, log: Path) -> bool:
    """Damage and its repair change the time of the base, so only the other parts count."""
    times = [written_ms(each) for each in files_of_log(log) if each.name.endswith(".incr.aof")]
    return data_ms(dump, is_log=False) > max(times, default=written_ms(log))


def merging_finding(dump: Holding, log: Holding, described: str, fix: Fixes) -> Finding:
    assert log.salvage is not None
    merges = {"dump's": fix.rebuild(log, dump), "AOF's": fix.rebuild(dump, log)}
    is_mostly_lost = dump.tally is not None and 2 * log.salvage.base_keys < dump.tally.keys
    first, second = merges if is_mostly_lost else reversed(merges)
    message = (
        f"A repair could not save all of the AOF's base, and the server would ignore {dump.path.name} "
        f"({described}). The dump's values are whole but older. The AOF's are newer, but can be fragments. "
        f"The first command merges the two and lets the {first} keys win, and the second the {second}. Both "
        "bring back keys that were deleted after the dump was saved. The third only moves the dump to safety."
    )
    return Finding("starts_stale", message, (merges[first], merges[second], fix.set_aside(dump.path)))
