"""Writes a repaired AOF to a new place, or in place of the damaged one."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from aoftool.repair.files import RepairedFile
from aoftool.repair.logs import Located, RepairedLog
from rdbkit.aof.locate import USUAL_DIRECTORY
from rdbkit.aof.salvage.suspects import commands_of
from rdbkit.aof.writer import cut_tail, keep_copy, publish_log
from rdbkit.damage.ranges import copy_range, crc_of
from rdbkit.errors import BadArgument, Refused
from rdbkit.io.durable import durable_files, remove_drafts, sync_directory
from rdbkit.io.locks import Claims, log_claim
from rdbkit.io.open_writers import is_being_written
from rdbkit.io.ownership import take_owner_and_mode
from rdbkit.kernels.crc64 import crc64
from rdbtool.repair.dumps import write_suspects as write_suspect_keys


def write_into(repaired: RepairedLog, directory: Path) -> None:
    if not directory.exists():
        directory.mkdir(0o700)
        sync_directory(directory.parent)
    located, copies = repaired.located, [directory / file.name for file in repaired.files]
    with publish_log(
        copies, directory / located.path.name, located.parts and located.parts.manifest
    ) as outputs:
        for file, output in zip(repaired.files, outputs, strict=True):
            copy_range(file.output, 0, file.output.size, output.write)
    for original, copy in zip(repaired.statuses, copies, strict=True):
        set_times(copy, original)


def set_times(path: Path, original: os.stat_result) -> None:
    """The files' modification times are evidence of whether the AOF or the dump has the latest writes."""
    with suppress(PermissionError):
        os.utime(path, ns=(original.st_atime_ns, original.st_mtime_ns))


def write_suspects(repaired: RepairedLog, write: Callable[[bytes | memoryview], object]) -> None:
    """Writes the suspect commands as one AOF, with the suspect keys of the base as its preamble."""
    base = repaired.files[0].snapshot if repaired.files else None
    if base is not None and base.report.suspects:
        write_suspect_keys(base, write)
    for file in repaired.files:
        for suspect in file.suspects:
            for command in commands_of(file.command_runs, suspect):
                write(command)


@contextmanager
def sole_writer(located: Located) -> Iterator[list[str]]:
    """Yields warnings. The locks keep out rdbserver, a restore and a second repair, but not Redis."""
    path = Path(os.path.abspath(located.path))
    if located.parts is None:
        servers = log_claim(path.with_name(USUAL_DIRECTORY), path.name)
    else:
        servers = log_claim(path.parent, path.stem)
    with Claims(
        "a server, a restore or another repair is using this AOF",
        "Stop that process first, or repair into a copy.",
    ) as claims:
        claims.claim(path)
        with suppress(PermissionError):  # The directory above a copy need not be readable.
            claims.claim(servers)
        yield _refuse_writers(located)


def replace_in_place(repaired: RepairedLog) -> list[Path]:
    """Returns the files that keep what was removed. After a crash at any step, a second run can finish."""
    located, kept = repaired.located, []
    changed = [
        (path, file) for path, file in zip(located.files, repaired.files, strict=True) if file.is_changed
    ]
    _refuse_writers(located)
    for path, file in changed:
        if path.stat().st_size != file.source.size and not file.source.compression:
            raise Refused(
                "the file changed while it was being repaired", path=str(path), hint="Stop its server first."
            )
    # A base that Valkey has compressed can stay as it is, if it is sound.
    may_stay = located.parts is not None and not repaired.report.compressed_damage
    if any(file.source.compression and (file.is_changed or not may_stay) for file in repaired.files):
        raise BadArgument(
            "a compressed AOF cannot be repaired in place", path=str(located.path), remedy="other_output"
        )
    for path, file in changed:
        remove_drafts(path.parent, path.name)
        kept.append(_replace_file(path, file))
    if located.parts is not None and located.parts.problem:
        kept += _replace_manifest(located, located.parts.manifest.encode())
    return kept


def _refuse_writers(located: Located) -> list[str]:
    verdicts = {path: is_being_written(path) for path in located.files}
    if busy := next((path for path, verdict in verdicts.items() if verdict), None):
        raise Refused(
            "another process has the file open for writing",
            path=str(busy),
            hint="Stop that server first, or repair into a copy.",
        )
    if None in verdicts.values():
        return ["This system cannot tell whether a server is writing to the AOF."]
    return []


def _replace_file(path: Path, file: RepairedFile) -> Path:
    """A tail is cut off, which needs no room for a second copy. Otherwise the whole original is kept."""
    start, size = file.output.size if file.is_only_cut else 0, file.source.size
    label = f"cut-{start}" if file.is_only_cut else "damaged"
    # The name comes from the content, so that a second run after a kill writes the same file.
    side = path.with_name(f"{path.name}.{label}-{size - start}-{crc_of(file.source, start, size) >> 32:08x}")
    if file.is_only_cut and os.access(path, os.W_OK):  # Another user's file can only be replaced.
        cut_tail(path, start, file.source, side)
    else:
        keep_copy(file.source, start, side)
        with durable_files([path], replace=True) as (output,):
            copy_range(file.output, 0, file.output.size, output.write)
    return side


def _replace_manifest(located: Located, content: bytes) -> list[Path]:
    path, kept = located.path, []
    remove_drafts(path.parent, path.name)
    if path.exists():
        old = path.read_bytes()
        kept.append(path.with_name(f"{path.name}.damaged-{len(old)}-{crc64(old, 0) >> 32:08x}"))
        with durable_files(kept, replace=True) as (output,):
            output.write(old)
    with durable_files([path], replace=True) as (output,):
        output.write(content)
        if not kept and located.files:  # Otherwise the server could not read it.
            take_owner_and_mode(output.fileno(), located.files[0])
    return kept
