"""Dates the stream by what the server has said of its offset, so that a slow link makes no time wrong."""

from collections import deque

from aoftool.follow.replication_status import Standing


class Timeline:
    """`samples` grows on another thread. Those of another replication id say nothing of this stream."""

    def __init__(self, samples: "deque[Standing]", replication_id: str) -> None:
        self._samples, self._replication_id = samples, replication_id
        self.confirmed_ms = 0  # at that moment, the server had run nothing past the offset that was passed

    def pass_to(self, offset: int) -> Standing | None:
        """Returns the first sample that is beyond it, if there is one yet."""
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
