"""Finds the files of a multi-part AOF whose manifest may be lost or wrong."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rdbkit.aof.locate import has_preamble, is_usable_part, match_part_name, part_paths, parts_on_disk
from rdbkit.aof.manifest import Manifest, Part, fatal_to_redis, read_manifest
from rdbkit.errors import Damaged, Error
from rdbkit.io.inputs import open_input
from rdbkit.rdb.read.reader import Reader


class Parts(NamedTuple):
    manifest: Manifest
    problem: str | None = None  # This says what is wrong with the manifest on disk.
    missing: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    is_guess: bool = False


def find_parts(path: Path) -> Parts:
    """`path` is where the manifest is, or should be."""
    bases, incrementals = parts_on_disk(path)
    try:
        written = read_manifest(path)
    except FileNotFoundError:
        return _rebuilt(path, bases, incrementals, "it is lost")
    except Damaged as error:
        return _rebuilt(path, bases, incrementals, error.cause)
    located = zip(written.parts, part_paths(path, written), strict=True)
    absent = [part for part, file in located if not is_usable_part(file)]
    base_sequence = written.base.sequence if written.base else 0
    # Only a later base makes a file history.
    named = {
        part.name
        for part in (*written.parts, *(each for each in written.history if each.sequence < base_sequence))
    }
    newest = max((part.sequence for part in written.incrementals), default=0)
    unnamed = [
        each for each in incrementals if each.sequence > newest and path.with_name(each.name).stat().st_size
    ]
    unnamed += bases if written.base is None and written.incrementals else ()
    unnamed = [each for each in unnamed if each.name not in named]
    if not (absent or unnamed):
        return Parts(written, fatal_to_redis(path.read_bytes()))
    problem = (
        f"it names {absent[0].name}, which is not there" if absent else f"it does not name {unnamed[0].name}"
    )
    rebuilt = _rebuilt(path, bases, incrementals, problem)
    if len(rebuilt.manifest.parts) >= len(written.parts) and not rebuilt.missing:
        is_outdated = (
            bool(absent)
            and absent[0] == written.base
            and rebuilt.manifest.base is not None
            and rebuilt.manifest.base.sequence < absent[0].sequence
        )
        if not (is_outdated and match_part_name(path, absent[0].name)):
            return rebuilt
    base = None if written.base in absent else written.base
    present = Manifest(base, tuple(each for each in written.incrementals if each not in absent))
    return Parts(present, problem, tuple(each.name for each in absent)) if absent else rebuilt


def _rebuilt(path: Path, bases: list[Part], incrementals: list[Part], problem: str) -> Parts:
    """Lists the newest base, and the incremental files that were written after its snapshot was taken."""
    base, live, is_guess = bases[-1] if bases else None, incrementals, False
    if base is not None and live and (len(bases) > 1 or live[0].sequence < base.sequence):
        live = [each for each in live if each.sequence >= base.sequence] or live[-1:]
        if is_guess := len(live) > 1:  # Some rewrites failed, and the numbers do not say which.
            taken = _time_taken(path.with_name(base.name))
            live = [each for each in live[:-1] if path.with_name(each.name).stat().st_mtime > taken] + live[
                -1:
            ]
    numbers = {each.sequence for each in live}
    skipped = [number + 1 for number in sorted(numbers)[:-1] if number + 1 not in numbers]
    missing = [f"{path.stem}.{number}.incr.aof" for number in skipped]
    if base is None and live:
        missing.append("the base")
    if base is not None and base.sequence > 1 and not live:
        missing.append("the incremental file")
    left_out = [each.name for each in (*bases, *incrementals) if each != base and each not in live]
    return Parts(Manifest(base, tuple(live)), problem, tuple(missing), tuple(left_out), is_guess)


def _time_taken(base: Path) -> float:
    with suppress(Error), open_input(base) as source:
        if has_preamble(source.head) and (created_ms := Reader(source).opening_facts().created_at_ms):
            return created_ms / 1000 + 1
    return base.stat().st_mtime
