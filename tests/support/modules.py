"""Gives module data with its server's replies: as recorded, or made again by real modules.

RDBKIT_MODULES names a folder with rejson.so, redisbloom.so, redistimeseries.so and redisearch.so.
"""

import json
import os
import struct
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import pytest

from rdbkit.protocol.quoted_words import split_words
from tests.support.handmade import key, length, module_id, rdb, string
from tests.support.servers import REDIS_7_4, REDIS_8_8, ROOT, running

RECORDED = ROOT / "fixtures" / "modules"
DUMPS = sorted(RECORDED.glob("*.rdb"))
_FILES = {"redisjson": ["rejson"], "redisbloom": ["redisbloom"], "timeseries": ["redistimeseries"]}
_FILES |= {"search": ["rejson", "redisearch"], "vectorset": []}
EVERY_MODULE = ("rejson", "redisbloom", "redistimeseries", "redisearch")


def real_modules(*names):
    if names and not os.environ.get("RDBKIT_MODULES"):
        pytest.skip("RDBKIT_MODULES does not name a folder of modules")
    return [Path(os.environ["RDBKIT_MODULES"], f"{name}.so").resolve() for name in names]


def running_with(name, dump=None, **settings):
    """Starts a server that has the modules of that recording."""
    release = REDIS_8_8 if name == "vectorset" else REDIS_7_4
    return running(release, dump, modules=real_modules(*_FILES[name]), **settings)


class Recording(NamedTuple):
    dump: bytes
    replies: dict  # Each read, as a tuple of its words, maps to the server's reply.

    def asked(self, command):
        """Returns the other words and the reply of each read with that command."""
        found = [(words[1:], reply) for words, reply in self.replies.items() if words[0] == command]
        assert found
        return found


def transcript(name):
    """Returns the writes, and the reads with their replies."""
    sections = (RECORDED / f"{name}.txt").read_text().split("## Reads")
    writes, reads = (
        [
            (tuple(word.decode("latin-1") for word in split_words(line[2:].encode())), json.loads(reply))
            for line, reply in pairwise(lines)
            if line.startswith("> ")
        ]
        for lines in (section.split("\n") for section in sections)
    )
    return [[word.encode("latin-1") for word in words] for words, _ in writes], dict(reads)


def as_text(reply):
    if isinstance(reply, list):
        return [*map(as_text, reply)]
    return reply.decode(errors="replace") if isinstance(reply, bytes) else reply


@cache
def recording(name):
    """A name that ends in `:real` has its commands run again on a real server."""
    name, _, is_real = name.partition(":")
    writes, reads = transcript(name)
    if not is_real:
        return Recording((RECORDED / f"{name}.rdb").read_bytes(), reads)
    with running_with(name) as server:
        for words in writes:
            server(*words)
        return Recording(server.save(), {words: as_text(server(*words)) for words in reads})


def each_recording(*names):
    every = [*names, *(f"{name}:real" for name in names if name in _FILES)]
    return pytest.mark.parametrize("name", every)


def fields(*values):
    """Returns a module's data without rdbkit: integers, doubles and strings, and the closing tag."""
    tagged = {
        int: lambda number: b"\x02" + length(number % 2**64),
        float: lambda number: b"\x04" + struct.pack("<d", number),
        bytes: lambda data: b"\x05" + string(data),
    }
    return b"".join(tagged[type(value)](value) for value in values) + b"\x00"


def holding(module, version, *values):
    """Returns a dump of Redis 8.8 whose one key, `k`, has those fields."""
    return rdb(key(7, b"k", module_id(module, version), fields(*values)), header=b"REDIS0014")
