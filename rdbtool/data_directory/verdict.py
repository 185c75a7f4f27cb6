"""Decides whether the current data of a data directory is in its dump or in its AOF.

After `CONFIG SET appendonly no`, a server leaves its AOF behind and goes on saving dumps. A server that uses
an AOF saves dumps too. So if both are there, either can be out of date.
"""

from pathlib import Path
from typing import NamedTuple

from rdbkit.aof.log import Log
from rdbkit.aof.opening import open_log
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.errors import Damaged, Refused, Unsupported
from rdbkit.io.inputs import open_input
from rdbkit.io.open_writers import is_being_written
from rdbkit.kernels._filter import KeyFilter
from rdbkit.kernels._fingerprints import FingerprintSet
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.read.reader import Reader
from rdbkit.text import quoted
from rdbtool.common.units import SECOND, now_ms
from rdbtool.data_directory.contents import Contents
from rdbtool.logs.replay.settings import Settings
from rdbtool.logs.stretch import Stretch

_LARGEST_COMPARED_LOG = 64 << 20  # An exact comparison needs a replay, which holds the dataset in memory.
_SAVE_SLACK_MS = 2 * SECOND
_SLOWEST_SAVE_BYTES_A_MS = 1000


class Ambiguous(Refused):
    kind = "ambiguous"

    def __init__(self, contents: Contents, reason: str) -> None:
        assert contents.log is not None
        log = contents.log.parent if contents.log.suffix == ".manifest" else contents.log
        cause = f"the directory holds both the AOF {log} and the dump {contents.dump}, and {reason}"
        hint = "Name the one that you mean."
        super().__init__(cause, path=str(contents.path), hint=hint, remedy="config")


class LogLacksKeys(Ambiguous):
    """A server that started from the AOF would lose keys that only the dump has."""


class Verdict(NamedTuple):
    current: Path
    reason: str
    is_log_stale: bool = False  # This is true if the AOF is known to lack writes that the dump has.
    is_log_damaged: bool = False  # If this is true, the two were not compared.

    def log_or_refusal(self, contents: Contents) -> Path:
        """Returns the AOF, or the dump if only the dump has data."""
        if self.is_log_stale:
            raise Ambiguous(contents, self.reason)
        return contents.log_or_dump


def judge(contents: Contents, appendonly: bool | None, vocabulary: Vocabulary) -> Verdict:
    """`appendonly` is what the server's configuration says, if that is known."""
    log, dump = contents.log, contents.dump
    if log is None or dump is None or not contents.has_log_data:
        return Verdict(contents.log_or_dump, "nothing else there holds data")
    if appendonly is not None:
        reason = f"the configuration has `appendonly {'yes' if appendonly else 'no'}`"
        return Verdict(log if appendonly else dump, reason, is_log_stale=not appendonly)
    try:
        verdict = _Evidence(contents, log, dump, vocabulary).verdict()
    except (Damaged, FileNotFoundError):  # Whoever reads the AOF will meet this error again, and report it.
        return Verdict(log, "the AOF is damaged", is_log_damaged=True)
    # The dump can be someone's copy of other data.
    if verdict.current == dump and contents.named_dump is None:
        raise Ambiguous(contents, verdict.reason)
    return verdict


def key_unknown_to(log: Log, dump: Path) -> bytes | None:
    """Returns a key of the dump that the AOF never wrote. With scripts in the AOF, that cannot be known."""
    verbs = [verb for part in log.parts for verb in part.survey.totals.verbs.values() if verb.count]
    if any(verb.signature is None or verb.signature.name.startswith(("eval", "fcall")) for verb in verbs):
        return None
    known = FingerprintSet()
    try:
        for index, part in enumerate(log.parts):
            for batch in part.preamble().batches() if part.has_preamble else ():
                for record in batch:
                    if isinstance(record, Record):
                        known.add(0, record.key)
            for _ in (scanner := log.commands(index)):
                for key in scanner.written_keys():
                    known.add(0, key)
        with open_input(dump) as opened:
            for batch in Reader(opened).batches():
                for record in batch:
                    if isinstance(record, Record) and known.add(0, record.key):
                        return record.key
    except Unsupported:
        return None
    return None


class _Evidence:
    def __init__(self, contents: Contents, log: Path, dump: Path, vocabulary: Vocabulary) -> None:
        self._contents, self._log_path, self._dump, self._vocabulary = contents, log, dump, vocabulary
        self._saved_ms = _modified_ms(dump)

    def verdict(self) -> Verdict:
        with open_log(self._log_path, self._vocabulary) as log:
            if log.parts and is_being_written(Path(log.parts[-1].source.name)):
                return Verdict(self._log_path, "a server is writing to the AOF")
            if damaged := log.first_damage():
                raise damaged[1]
            self._written_ms = max(part.source.status().st_mtime_ns for part in log.parts) / 1e6
            try:
                return self._of_sound_log(log)
            except Damaged as error:
                if error.path != str(self._dump):
                    raise
                if self._written_ms < self._saved_ms:
                    raise Ambiguous(self._contents, f"the dump is the newer, but {error.cause}") from None
                return Verdict(self._log_path, "the dump is older, and damaged")

    def _of_sound_log(self, log: Log) -> Verdict:
        with open_input(self._dump) as opened:
            snapshot_ms = Reader(opened).opening_facts().created_at_ms
        if snapshot_ms is not None and self._records_later_time(log, snapshot_ms):
            return Verdict(self._log_path, "the AOF records a later time than the dump")
        # Copying a file can only make its modification time later, so this holds for a copy too.
        ends_before_snapshot = snapshot_ms is not None and self._written_ms < snapshot_ms
        if (key := key_unknown_to(log, self._dump)) is not None:
            reason = f"the dump has keys that the AOF never wrote, such as {quoted(key)}"
            if self._written_ms >= self._saved_ms:
                raise LogLacksKeys(self._contents, f"{reason}, yet the AOF's files are no older")
            return Verdict(self._dump, reason, is_log_stale=True)
        has_true_times = snapshot_ms is not None and self._has_true_times(log, snapshot_ms)
        if has_true_times and self._written_ms >= min(self._saved_ms, (snapshot_ms or 0) + SECOND):
            return Verdict(self._log_path, "the AOF was written to after the snapshot")
        if is_same := self._holds_same_as(log):
            return Verdict(self._log_path, "they hold the same data")
        if ends_before_snapshot:
            reason = "the dump was saved after the AOF's last write"
            if is_same is None:
                return Verdict(self._dump, reason)
            return Verdict(self._dump, f"{reason} and holds other data", is_log_stale=True)
        if is_same is None and has_true_times:
            return Verdict(self._log_path, "the AOF was still being written to in the second of the snapshot")
        raise Ambiguous(self._contents, "their times do not tell which has the latest writes")

    def _records_later_time(self, log: Log, snapshot_ms: int) -> bool:
        base, next_second_ms = log.parts[0], snapshot_ms // SECOND * SECOND + SECOND
        if (
            max(base.created_at_ms or 0, *(part.survey.totals.last_ms for part in log.parts))
            >= next_second_ms
        ):
            return True
        # Within one second, or for a base made of commands, only modification times show a later rewrite.
        if base.facts is not None:
            may_be_later = bool(base.facts.encodings) and (base.created_at_ms or 0) >= next_second_ms - SECOND
        else:
            may_be_later = base.is_snapshot and base.survey.totals.commands > 0
        return may_be_later and base.source.status().st_mtime_ns / 1e6 > self._saved_ms

    def _has_true_times(self, log: Log, snapshot_ms: int) -> bool:
        """A snapshot's file is finished soon after the time inside it. Otherwise these files are copies."""
        snapshots = [(self._dump, snapshot_ms)]
        base = log.parts[0]
        if base.created_at_ms is not None and base.name.endswith(".base.rdb"):
            snapshots.append((Path(base.source.name), base.created_at_ms))
        return all(
            abs(_modified_ms(path) - created_ms)
            <= _SAVE_SLACK_MS + path.stat().st_size / _SLOWEST_SAVE_BYTES_A_MS
            for path, created_ms in snapshots
        )

    def _holds_same_as(self, log: Log) -> bool | None:
        """Returns None if the AOF is too large to compare, or cannot be replayed whole."""
        from rdbtool.diff.compare import Comparison
        from rdbtool.diff.facets import Rules
        from rdbtool.logs.datasets import dataset_of
        from rdbtool.logs.replay.run import replayed_stretch

        if sum(part.size for part in log.parts) > _LARGEST_COMPARED_LOG:
            return None
        try:
            with (
                replayed_stretch(Stretch(log, log.end), Settings()) as result,
                dataset_of(result) as replayed,
                open_input(self._dump) as opened,
                Reader(opened).rereadable() as dump,
            ):
                if result.skipped or result.ledger.losses:
                    return None
                comparison = Comparison(replayed, dump, KeyFilter(), Rules(expired_by_ms=now_ms()))
                return not any(each.is_real for each in comparison.differences())
        except Unsupported:
            return None


def _modified_ms(path: Path) -> float:
    return path.stat().st_mtime_ns / 1e6
