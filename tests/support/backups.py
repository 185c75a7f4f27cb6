"""Takes, damages and reads backups as a user would."""

import os
import random
import shutil
import subprocess
from typing import NamedTuple

import pytest

from tests.support.handmade import rdb, text_key
from tests.support.programs import rdbtool


class KeyPair(NamedTuple):
    public: str
    file: object


def stock(program):
    if shutil.which(program) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no {program} command")
    return program


def key_pair(path):
    subprocess.run([stock("age-keygen"), "-o", path], check=True, capture_output=True)
    return KeyPair(subprocess.check_output(["age-keygen", "-y", path], text=True).strip(), path)


def backup(source, store, *flags, expect=0, **environment):
    name = [] if "--name" in flags else ["--name", "db"]
    return rdbtool("backup", source, store, *name, "--json", *flags, expect=expect, **environment).json


def listed(store, **environment):
    return rdbtool("backups", store, "--json", **environment).json["backups"]


def noise(keys, value_bytes=60, seed=0):
    """Returns a dump that does not compress."""
    rng = random.Random(seed)
    return rdb(*(text_key(b"key:%d" % number, rng.randbytes(value_bytes)) for number in range(keys)))


def holed(data, rng, holes, share=0.01, *, cuts_end=False):
    """Spoils that share of the bytes, in holes of random sizes and places. The last one can be a cut end."""
    result, total = bytearray(data), int(len(data) * share)
    edges = sorted(rng.randrange(total + 1) for _ in range(holes - 1))
    sizes = [end - start for start, end in zip([0, *edges], [*edges, total], strict=True)]
    cut = sizes.pop() if cuts_end else 0
    for size in sizes:
        start = rng.choice([0, *(rng.randrange(len(data) - size + 1) for _ in range(9))])
        result[start : start + size] = rng.choice([bytes, rng.randbytes])(size)
    return bytes(result[: len(data) - cut])


def restored(source, *flags, **environment):
    """Returns the dataset as a set of dump lines, in which no key may be twice."""
    lines = rdbtool("dump", source, *flags, **environment).stdout.splitlines()
    assert len(lines) == len(set(lines))
    return set(lines)
