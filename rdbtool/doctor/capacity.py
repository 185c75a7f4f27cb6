"""Checks the data against the server's memory, the free disk space and the clock."""

import os
from collections.abc import Iterator
from itertools import count

from rdbkit.text import counted
from rdbtool.common.units import duration_text, size_text
from rdbtool.doctor import fixes, machine
from rdbtool.doctor.findings import Finding
from rdbtool.doctor.fixes import Fixes
from rdbtool.doctor.holdings import Holding, tally_of
from rdbtool.doctor.leftovers import entries, is_temporary, written_ms
from rdbtool.doctor.permissions import makes_files_at_start
from rdbtool.doctor.setup import Setup

_MIB = 1 << 20
_EMPTY_SERVER_BYTES = 900_000  # An empty server of any release uses about this much.
_TELLING_SHARE = 1 / 4  # Any cache has some expired keys, so fewer than this are no finding.
# The estimate is not exact, and a full cache stays right at its limit.
_ESTIMATE_SLACK = 1.15


def check_memory(loaded: Holding, setup: Setup, fix: Fixes, *, is_replica: bool) -> Iterator[Finding]:
    settings, needed = setup.settings, loaded.least_memory_bytes + _EMPTY_SERVER_BYTES
    enough = -(-needed * 3 // 2 // _MIB)
    need = f"The data needs about {size_text(needed)} of memory"
    if needed > (limit := machine.memory_limit()).size:
        if limit.file:
            message = (
                f"{need}, but the control group allows {size_text(limit.size)}, so the load would be killed."
            )
            yield Finding("memory", message, (fix.raise_limit(limit.file, enough * _MIB),), stops_start=True)
        else:
            message = (
                f"{need}, but this machine has {size_text(limit.size)}. The command splits it for several."
            )
            command = fix.split(loaded, -(-enough * _MIB // limit.size))
            yield Finding("memory", message, (command,), stops_start=True)
    ignores_limit = is_replica and settings.is_on("replica-ignore-maxmemory", default=True)
    if not ignores_limit and 0 < (most := settings.size("maxmemory")) * _ESTIMATE_SLACK < needed:
        policy, raised = (
            settings.value("maxmemory-policy").lower(),
            fix.set_directives(["maxmemory", f"{enough}mb"]),
        )
        message = f"{need}, but `maxmemory` is {size_text(most)}."
        has_victims = loaded.tally is None or loaded.tally.expiring > loaded.tally.expired
        if policy.startswith("allkeys") or (policy.startswith("volatile") and has_victims):
            yield Finding("eviction", f"{message} The server would evict keys as soon as it starts.", raised)
        else:
            yield Finding("maxmemory", f"{message} The server would load it all, and refuse writes.", raised)


def check_disk(loaded: Holding, setup: Setup, fix: Fixes, *, has_better_data: bool) -> Iterator[Finding]:
    """A save or a rewrite needs room for a second copy of the data."""
    directory = setup.settings.directory
    free = machine.free_bytes(directory)
    snapshot = loaded.reader.source.size if loaded.reader else None
    needed = snapshot or sum(each.stat().st_size for each in loaded.files[:1])
    if free > needed:
        return
    stops_start = not free and makes_files_at_start(loaded, setup)
    outcome = (
        "The server cannot create its files" if stops_start else f"A save needs about {size_text(needed)}"
    )
    message = f"{outcome}, but the disk has {size_text(free)} free."
    leftovers = [each for each in entries(directory) if is_temporary(each) and not has_better_data]
    wasted = sum(each.stat().st_size for each in leftovers)
    total = sum(each.stat().st_size for each in directory.rglob("*") if each.is_file())
    commands: tuple[str, ...] = ()
    if elsewhere := machine.other_disk(directory, total + needed):
        names = (elsewhere / f"{directory.name}-{number}" for number in count(1))
        place = next(each for each in names if not os.path.lexists(each))
        commands = (
            (fix.move_files(leftovers, place),) if free + wasted > needed else fix.move_directory(place)
        )
    if not commands:
        message += " No other disk is known, so the command only lists what takes the room."
    yield Finding("disk", message, commands or (fix.list_largest(machine.mount_of(directory)),), stops_start)


def check_expiry(loaded: Holding, setup: Setup, fix: Fixes) -> Iterator[Finding]:
    """Only the keys that were alive at the last write count, since the others were gone for clients then."""
    if loaded.reader is None or (tally := loaded.tally) is None or not tally.expired:
        return
    least = _TELLING_SHARE * (tally.keys + tally.expired)
    if tally.expired < least:
        return
    created_ms = None if loaded.is_log else loaded.reader.facts.created_at_ms
    stopped_ms = created_ms or int(written_ms(loaded.path))
    if (
        lost := tally.expired - tally_of(loaded.reader.again(), setup.release.target, stopped_ms).expired
    ) >= least:
        message = (
            f"{counted(lost, 'key')} of {tally.keys + tally.expired:,} expired in the "
            f"{duration_text(setup.now_ms - stopped_ms)} since the last write, and the server would drop "
            "them. The command gives each key the time that it had left."
        )
        yield Finding("expired", message, (fix.rebuild(loaded, flags=fixes.shifting_ttls(stopped_ms)),))
