"""Tests that neither side of a relay waits for ever when the other gives up."""

import threading
from contextlib import closing

import pytest

from rdbkit.io.relays import pulled_from, pushing_to


def test_a_failing_block_ends_the_chunks_with_an_error_even_if_there_is_no_room():
    may_begin, outcome = threading.Event(), []

    def consume(chunks):
        may_begin.wait()
        try:
            outcome.extend(chunks)
        except Exception:
            outcome.append("cut")

    def push():
        with pushing_to(consume) as write:
            write(b"a"), write(b"b")
            threading.Timer(0.01, may_begin.set).start()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        push()
    assert outcome == [b"a", b"b", "cut"]


def test_a_failing_consumer_stops_the_writer():
    def push():
        with pushing_to(lambda chunks: int(next(chunks))) as write:
            while True:
                write(b"no number")

    with pytest.raises(ValueError, match="no number"):
        push()


def test_a_reader_that_stops_ends_the_producer():
    def produce(write):
        while True:
            write(b"more")

    before = threading.active_count()
    with closing(pulled_from(produce)) as chunks:
        assert next(chunks) == b"more"
    assert threading.active_count() <= before
