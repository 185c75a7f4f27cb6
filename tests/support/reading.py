"""The readers, called in this process, for tests that read thousands of files."""

import io

from rdbkit.io.inputs import open_input
from rdbkit.kernels._buffer import Sink
from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.read.verification import check_structure
from rdbkit.rdb.targets import TARGETS
from rdbtool.convert.run import Plan, convert
from rdbtool.dump.formats import dump_jsonl
from rdbtool.report.summary import summarise


def with_reader(data, use):
    with open_input(io.BytesIO(data) if isinstance(data, bytes) else data) as opened:
        return use(Reader(opened))


def verified(data):
    return with_reader(data, check_structure)


def summary(data, top=5):
    return with_reader(data, lambda reader: summarise(reader, KeyFilter(), top=top, now_ms=1_800_000_000_000))


def dumped(data, dump=lambda *arguments: dump_jsonl(*arguments, framed=False, allow_loss=False)):
    written = io.BytesIO()
    sink = Sink(written.write)
    with_reader(data, lambda reader: dump(reader, KeyFilter(), sink))
    sink.drain()
    return written.getvalue()


def converted(data, target):
    written = io.BytesIO()
    plan = Plan(TARGETS[target], allow_loss=True)
    with_reader(data, lambda reader: convert([reader], [written.write], plan, now_ms=0))
    return written.getvalue()
