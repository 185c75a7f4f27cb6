"""Makes the pipeline cut even a small dump into many runs."""

from collections import Counter
from contextlib import contextmanager
from unittest import mock

from rdbkit.io.cores import limited_jobs
from rdbkit.rdb.read import lookahead, pipeline, reader
from rdbkit.rdb.read._runs import Helper


@contextmanager
def small_runs(jobs, block_bytes):
    """Counts the bytes that helpers have walked, and those that were walked again after them."""
    counts = Counter()

    class Counting:
        def __init__(self, *arguments):
            self.helper = Helper(*arguments)
            self.walk = self.helper.walk

        def take(self, run):
            self.size = run.end - run.offset
            assert self.size <= 3 * block_bytes + 256
            self.helper.take(run)

        def hand_over(self):
            is_accepted = self.helper.hand_over()
            counts["shared" if is_accepted else "declined"] += self.size
            return is_accepted

    with (
        limited_jobs(jobs),
        mock.patch.multiple(reader, UNSHARED_BYTES=0, READ_BYTES=block_bytes // 2),
        mock.patch.object(lookahead, "READ_BYTES", block_bytes // 2),
        mock.patch.multiple(pipeline, BLOCK_BYTES=block_bytes, Helper=Counting),
    ):
        yield counts
