"""Dates the stream by the offsets that the server reported, so that a slow link cannot falsify times."""

from collections import deque

from aoftool.follow.replication_status import ReplicationStatus


class Timeline:
    """Another thread appends to `samples`. Samples with another replication ID are ignored."""

    def __init__(self, samples: "deque[ReplicationStatus]", replication_id: str) -> None:
        self._samples, self._replication_id = samples, replication_id
        # At this time, the server had run nothing beyond the offset given to `pass_to`.
        self.confirmed_ms = 0

    def pass_to(self, offset: int) -> ReplicationStatus | None:
        """Returns the first sample that is beyond the offset, if there is one yet."""
        while self._samples:
            replication_id, reached = (sample := self._samples[0]).position
            if replication_id == self._replication_id:
                if reached > offset:
                    return sample
                self.confirmed_ms = sample.asked_ms
            self._samples.popleft()
        return None

    def discard_next(self) -> None:
        self._samples.popleft()
