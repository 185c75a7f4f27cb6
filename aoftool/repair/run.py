"""One run of `aoftool repair` repairs an AOF and the dump beside it, and publishes both."""

import io
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import NamedTuple

from aoftool.repair.dumps import publish_dump, repaired_dump_beside
from aoftool.repair.logs import Located, RepairedLog, Report, locate, repaired_log
from aoftool.repair.publish import replace_in_place, sole_writer, write_suspects
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.errors import BadArgument, Refused
from rdbkit.io.inputs import OnProgress
from rdbtool.common.paths import STANDARD_STREAM
from rdbtool.repair.findings import refusal_of
from rdbtool.sources.base import LocalSource, Source
from rdbtool.sources.directories import DataDirectory
from rdbtool.sources.files import FileSource
from rdbtool.sources.logs import LogSource, MultiPartLog


class Outputs(NamedTuple):
    """Says where a repair goes. Without `log` it replaces its input, unless it is a dry run."""

    log: Callable[[RepairedLog], object] | None
    directory: Path | None  # The dump beside the AOF goes here.
    suspects: Callable[[], AbstractContextManager[Sequence[io.BufferedIOBase]]]
    dry_run: bool


class Outcome(NamedTuple):
    report: Report
    kept: list[Path]  # These files keep what was removed.


class TooLossy(Exception):
    """The loss is past the limit. This unwinds the outputs, so that none of them is left behind."""

    def __init__(self, report: Report, refusal: Refused) -> None:
        self.report, self.refusal = report, refusal


def run_repair(
    source: LocalSource,
    located: Located,
    outputs: Outputs,
    *,
    in_place: bool,
    max_loss: int | None,
    on_progress: OnProgress | None,
) -> Outcome:
    with ExitStack() as stack:
        warnings = stack.enter_context(sole_writer(located)) if in_place else []
        vocabulary = source.vocabulary if isinstance(source, LogSource) else Vocabulary()
        suspects = stack.enter_context(ExitStack())
        suspect_files = () if outputs.dry_run else suspects.enter_context(outputs.suspects())
        repaired = stack.enter_context(repaired_log(located, vocabulary, on_progress))
        report, dump, kept = repaired.report, None, []
        report.warnings += warnings
        if isinstance(source, DataDirectory):
            dump = stack.enter_context(repaired_dump_beside(source, report, on_progress))
        if refusal := refusal_of(max_loss, report.lost_bytes, source.name):
            raise TooLossy(report, refusal)
        for file in suspect_files:
            write_suspects(repaired, file.write)
        suspects.close()  # The suspects are on the disk before the AOF changes.
        if not outputs.dry_run:
            if outputs.log is None:
                kept += replace_in_place(repaired)
            else:
                outputs.log(repaired)
            if dump is not None:
                kept += publish_dump(dump, outputs.directory)
    return Outcome(report, kept)


def locate_source(source: Source) -> tuple[LocalSource, Located]:
    stored = source.stored if isinstance(source, FileSource) else None
    if stored is not None and (not stored.store.is_local or stored.is_encrypted()):
        cause = "an AOF can be repaired only as a local file that is not encrypted"
        raise BadArgument(cause, path=source.name, hint="Fetch or decrypt it first.")
    if isinstance(source, DataDirectory):
        path = source.file_to_repair
    elif isinstance(source, FileSource | MultiPartLog):
        path = source.path
    else:
        hint = "An archive needs no repair after a crash; `aoftool verify` says what is left after damage."
        cause = f"this is {source.kind}, and not a server's AOF"
        raise BadArgument(cause, path=source.name, hint=hint if isinstance(source, LogSource) else None)
    located = locate(str(path))
    if str(path) != STANDARD_STREAM and not (located.parts and located.parts.manifest.parts):
        located.path.stat()
    return source, located
