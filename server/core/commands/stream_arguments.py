"""Parses the IDs, ranges and trimming options of stream commands."""

from dataclasses import dataclass

from server.core.arguments import Options, integer, parse_unsigned
from server.core.replies import ReplyError
from server.core.session import Session
from server.core.types.stream import Stream
from server.core.types.stream_ids import LAST_ID, LAST_PART, id_text, joined

POLICIES = (b"keepref", b"delref", b"acked")  # They apply to an entry that a group still needs.

_LONGEST_ID = 127
_EXTREMES = {b"-": 0, b"+": LAST_ID}
_NODES_A_TRIM = 100
_TRIM_LIMIT_WITHOUT_NODE_LIMIT, _HIGHEST_DEFAULT_TRIM_LIMIT = 10_000, 1_000_000


def existing(stream: Stream | None) -> Stream:
    if stream is None:
        raise ReplyError("no such key")
    return stream


def parse_id(text: bytes, missing_seq: int = 0) -> int | None:
    if len(text) > _LONGEST_ID:
        return None
    left, dash, right = text.partition(b"\0")[0].partition(b"-")
    ms, seq = parse_unsigned(left), parse_unsigned(right) if dash else missing_seq
    return None if ms is None or seq is None else joined(ms, seq)


def entry_id(text: bytes, missing_seq: int = 0) -> int:
    if (id := parse_id(text, missing_seq)) is None:
        raise ReplyError("Invalid stream ID specified as stream command argument")
    return id


def id_or_extreme(text: bytes, missing_seq: int = 0) -> int:
    return _EXTREMES[text] if text in _EXTREMES else entry_id(text, missing_seq)


def range_start(text: bytes) -> int:
    id = entry_id(text[1:]) + 1 if text.startswith(b"(") else id_or_extreme(text)
    if id > LAST_ID:
        raise ReplyError("invalid start ID for the interval")
    return id


def range_end(text: bytes) -> int:
    id = entry_id(text[1:], LAST_PART) - 1 if text.startswith(b"(") else id_or_extreme(text, LAST_PART)
    if id < 0:
        raise ReplyError("invalid end ID for the interval")
    return id


@dataclass(slots=True)
class Trimming:
    """Holds the options that XADD and XTRIM share."""

    strategy: bytes | None = None
    threshold: int = 0
    is_approximate: bool = False
    limit: int | None = None
    policy: bytes | None = None
    last_removed: int = 0

    @staticmethod
    def to_about(c: Session, length: bytes) -> "Trimming":
        """Returns the settled options for `MAXLEN ~ length`."""
        return Trimming(
            b"MAXLEN", _amount(length, "MAXLEN"), True, 0 if c.is_replaying else _default_limit(c)
        )

    def take(self, word: bytes, options: Options) -> bool:
        """Returns whether the word was a trimming option."""
        if word in POLICIES and self.policy is None:
            self.policy = word
            return True
        if word not in (b"maxlen", b"minid", b"limit") or not options.left:
            return False
        operand = options.operand()
        if word == b"limit":
            self.limit = _amount(operand, "LIMIT")
            return True
        if self.strategy is not None:
            raise ReplyError("syntax error, MAXLEN and MINID options at the same time are not compatible")
        if options.left and operand in (b"~", b"="):
            self.is_approximate, operand = operand == b"~", options.operand()
        self.strategy = word.upper()
        self.threshold = entry_id(operand) if word == b"minid" else _amount(operand, "MAXLEN")
        return True

    def settle(self, c: Session, *, is_required: bool) -> None:
        """Checks the options, and fills in defaults. Call it after the last `take`."""
        if self.strategy is None and self.limit:
            raise ReplyError("syntax error, LIMIT cannot be used without specifying a trimming strategy")
        if self.strategy is None and is_required:
            raise ReplyError("syntax error, XTRIM must be called with a trimming strategy")
        if c.is_replaying:  # The logged threshold already shows where the limit stopped the trim.
            self.limit = 0
        elif self.limit is None:
            self.limit = _default_limit(c) if self.is_approximate else 0
        elif not self.is_approximate:
            raise ReplyError("syntax error, LIMIT cannot be used without the special ~ option")

    @property
    def minds_groups(self) -> bool:
        return self.policy in (b"delref", b"acked")

    def apply(self, stream: Stream) -> int:
        if self.strategy is None:
            return 0
        by_id, limit = self.strategy == b"MINID", self.limit or 0
        if not self.minds_groups:
            return stream.trim(self.threshold, by_id=by_id, whole_nodes=self.is_approximate, limit=limit)
        removed = stream.trim_singly(
            self.threshold, by_id=by_id, limit=limit, spares_needed=self.policy == b"acked"
        )
        self.last_removed = max(removed, default=0)
        return len(removed)

    def as_logged(self, trimmed: Stream) -> tuple[bytes | int, ...]:
        """Returns an exact trim with the same result, whatever nodes the replaying server has."""
        if self.strategy is None:
            return ()
        if self.policy is not None and self.minds_groups:
            if self.last_removed == LAST_ID:
                return b"MAXLEN", b"=", 0, self.policy.upper()
            return b"MINID", b"=", id_text(self.last_removed + 1), self.policy.upper()
        threshold = self.threshold
        if self.is_approximate:
            threshold = (trimmed.first_id or LAST_ID) if self.strategy == b"MINID" else trimmed.length
        return self.strategy, b"=", id_text(threshold) if self.strategy == b"MINID" else threshold


def _default_limit(c: Session) -> int:
    entries = _NODES_A_TRIM * c.engine.stream_node_limits[0] or _TRIM_LIMIT_WITHOUT_NODE_LIMIT
    return entries if entries < _HIGHEST_DEFAULT_TRIM_LIMIT else _HIGHEST_DEFAULT_TRIM_LIMIT


def _amount(text: bytes, option: str) -> int:
    if (number := integer(text)) < 0:
        raise ReplyError(f"The {option} argument must be >= 0.")
    return number
