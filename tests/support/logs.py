"""Builds AOFs without a server, and reads what they replay to."""

import shlex
from contextlib import contextmanager

from rdbkit.aof.seals import seal
from rdbkit.kernels.crc64 import crc64
from tests.support.handmade import aux, rdb
from tests.support.programs import aoftool, rdbtool
from tests.support.rdbserver import wait_for_children
from tests.support.servers import running
from tests.support.wire import request

T0 = 1_700_000_000


def commands(*lines):
    """A line is a command as one would type it, or a number of seconds after T0 for a timestamp."""
    return b"".join(
        b"#TS:%d\r\n" % (T0 + line) if isinstance(line, int) else request(*shlex.split(line))
        for line in lines
    )


def sealed_at(milliseconds, *lines):
    data = commands(*lines)
    return data + seal(1000 * T0 + milliseconds, len(data), crc64(data, 0))


def base(*records, seconds=0):
    facts = aux(b"redis-ver", b"7.2.0") + aux(b"ctime", b"%d" % (T0 + seconds))
    return rdb(facts, *records, header=b"REDIS0011")


def directory_log(parent, first, *incrementals, sequence=2):
    """The parts are named `base`, `1`, `2` and so on."""
    path = parent / "appendonlydir"
    path.mkdir(parents=True)
    (path / "base").write_bytes(first)
    lines = [f"file base seq {sequence} type b\n"]
    for number, content in enumerate(incrementals, 1):
        (path / str(number)).write_bytes(content)
        lines.append(f"file {number} seq {number} type i\n")
    (path / "appendonly.aof.manifest").write_text("".join(lines))
    return path


def values_in(source, *flags, **options):
    """Returns the values by key. A key outside database 0 has its database in front."""
    lines = rdbtool("dump", source, *flags, **options).lines
    return {
        (f"{line['db']}/" * bool(line["db"])) + line["key"]: line["value"] for line in lines if "key" in line
    }


def position_of(log, line):
    found = aoftool("dump", log, "--format", "jsonl", expect=None).lines
    return next(each["position"] for each in found if each["argv"] == shlex.split(line))


@contextmanager
def logging_server(release, directory, **settings):
    directory.mkdir(exist_ok=True)
    with running(release, dir=directory, appendonly="yes", **settings) as server:
        yield server


def rewrite(server):
    server("BGREWRITEAOF")
    wait_for_children(server)
