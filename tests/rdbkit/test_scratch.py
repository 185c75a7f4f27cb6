"""Tests that an encrypted temporary file behaves as a plain one does."""

import os
import random

from rdbkit.scratch import duplicate, hidden_scratch, read_at, read_into, scratch_file


def test_random_writes_seeks_and_reads():
    rng = random.Random(1)
    with scratch_file() as plain:
        with hidden_scratch():
            hidden = scratch_file()
        with hidden:
            for _ in range(400):
                offset, size = rng.randrange(60_000), rng.choice([1, 17, 5000, 20_000])
                name, *arguments = rng.choice(
                    [
                        ("write", b"secret" * size),
                        ("seek", offset),
                        ("seek", offset),
                        ("read", size),
                        ("read",),
                        ("truncate", offset),
                    ]
                )
                assert getattr(hidden, name)(*arguments) == getattr(plain, name)(*arguments)
            for file in (plain, hidden):
                file.seek(70_001), file.write(b"secret"), file.flush()
            assert read_at(hidden, 1 << 20, 3) == read_at(plain, 1 << 20, 3)
            assert b"secret" not in os.pread(hidden.fileno(), 1 << 20, 0)
            again = duplicate(hidden)
        with again:
            assert (read_into(again, buffer := memoryview(bytearray(6)), 70_001), buffer) == (6, b"secret")
