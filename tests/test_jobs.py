"""Every job gives the same output, and the same first error, on any number of cores."""

import gzip
import io
import json
import os
import random
import threading

import pytest

from benchmarks.modules import cbor, document
from rdbkit import Entry, Hash, Record, SortedSet, Stream, StreamId
from rdbkit.content.patterns import Pattern
from rdbkit.errors import BadArgument, Error
from rdbkit.io.cores import allowed_jobs, limited_jobs, usable_cores
from rdbkit.io.inputs import Chunks, open_input
from rdbkit.io.stores import LocalStore
from rdbkit.kernels._buffer import Sink
from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb.grammar._visitor import Visitor
from rdbkit.rdb.read._checks import Checker
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.read.verification import check_for_keeping, check_structure
from rdbkit.rdb.targets import TARGETS
from rdbkit.stored.writing import Packing, new_file
from rdbtool.convert.run import Plan, convert
from rdbtool.diff._index import Index
from rdbtool.diff.compare import Comparison
from rdbtool.diff.facets import Rules
from rdbtool.dump.formats import dump_csv, dump_jsonl
from rdbtool.explore.grep import grep
from rdbtool.report._patterns import PrefixRules
from rdbtool.report.summary import summarise
from tests.support import handmade, later_formats, modules
from tests.support.damage import dump_of, workload
from tests.support.datasets import dataset, written
from tests.support.handmade import YEAR_2100, key, length, listpack, raw_id, rdb, string, strings, text_key
from tests.support.programs import rdbtool
from tests.support.servers import ROOT
from tests.support.sharing import small_runs

NOW_MS = YEAR_2100 + (1 << 29)
EVERYTHING = KeyFilter()


def keeping(reader, selection, out):
    checker = Checker(allows_flaws=True, now_ms=NOW_MS)
    return check_for_keeping(reader, checker), checker.expired_count, checker.flawed


def searching(expression, **options):
    def search(reader, selection, out):
        found = grep(
            reader, Pattern([expression]), selection, lambda hit: out.write(b"%r" % (hit,)), **options
        )
        return found.keys, found.searched_keys, found.gaps.count, found.gaps.opaque

    return search


def converting(reader, selection, out):
    plan = Plan(TARGETS["redis-8.8"], selection=selection, allow_loss=True)
    done = convert([reader], [lambda data: out.write(bytes(data) + b"\n")], plan, now_ms=0)
    return done.losses, done.notes


def listing(reader, selection, out):
    for batch in reader.batches(selection, checked=True):
        out.write(b"".join(b"%r\n" % (record,) for record in batch))


JOBS = {
    "walk": lambda reader, selection, out: reader.visit(Visitor(), selection).size,
    "verify": lambda reader, selection, out: check_structure(reader),
    "backup": keeping,
    "inspect": lambda reader, selection, out: summarise(reader, selection, top=7, now_ms=NOW_MS),
    "inspect by globs": lambda reader, selection, out: summarise(
        reader, selection, top=0, now_ms=0, rules=PrefixRules(separators=b":", globs=[b"*1"])
    ),
    "jsonl": lambda *arguments: dump_jsonl(*arguments, framed=True, allow_loss=True),
    "csv": dump_csv,
    "grep": searching(b"7f"),
    "grep for little": searching(b"item:1[0-9]+ab", first_only=True, decodes=False),
    "convert": converting,
    "records": listing,
}


def outcome(job, path, selection=EVERYTHING, *, is_piped=False):
    """Gives the result or the error, the whole lines that were written, and the facts."""
    output = io.BytesIO()
    out = Sink(output.write)
    try:
        with open_input(io.BytesIO(path.read_bytes()) if is_piped else path) as opened:
            result = JOBS[job](reader := Reader(opened), selection, out)
    except Error as error:
        out.drain()
        return type(error), str(error), error.hint, output.getvalue().rpartition(b"\n")[0]
    out.drain()
    facts = vars(reader.facts) | {"uncarried": reader.facts.uncarried.losses}
    return result, output.getvalue(), facts, [[*facts[name]] for name in ("encodings", "traits", "modules")]


def assert_same(job, path, *arguments, block_bytes=4096, **options):
    """Returns the outcome, and the share of the file that helpers walked."""
    with small_runs(1, block_bytes):
        alone = outcome(job, path, *arguments, **options)
    with small_runs(3, block_bytes) as counts:
        assert outcome(job, path, *arguments, **options) == alone
    return alone, counts["shared"] / path.stat().st_size


def long_values(count=3000):
    chance = random.Random(1)
    names = [b"%x" % chance.getrandbits(40) for _ in range(count)]
    fields = dict.fromkeys(names, b"value")
    return [
        Record(b"list", names * 3),
        Record(b"set", set(names)),
        Record(b"zset", SortedSet({name: chance.random() for name in names})),
        Record(b"hash", Hash(fields)),
        Record(b"expiring", Hash(fields, {name: YEAR_2100 + len(name) for name in names[count // 2 :: 3]})),
        Record(
            b"stream", Stream([Entry(StreamId(1 + at, 0), [(b"f", name)]) for at, name in enumerate(names)])
        ),
    ]


def marked_keys(count=3000):
    """These have the prefixes of eviction policies, of clusters and of old servers, and some are empty."""
    prefixes = [b"", b"\xf8" + length(10**7), b"\xf9\xff", b"\xf4\x01\x02\x03", b"\xfd" + b"\x7f" * 4]
    return rdb(
        *(
            prefixes[number % 5]
            + (text_key(b"k:%d" % number) if number % 97 else key(2, b"\xff%d" % number, b"\0"))
            for number in range(count)
        ),
        header=b"REDIS0012",
    )


def with_modules():
    value = handmade.module_id("some-type", 2) + handmade.MODULE_FIELDS
    return rdb(*(text_key(b"%d" % at) if at % 300 else key(7, b"m%d" % at, value) for at in range(4000)))


def with_documents():
    """One document is too deep to be read, and the others have both forms of RedisJSON."""
    chance = random.Random(5)

    def record(number):
        value = document(chance, number) | {"ratio": chance.random() ** 9}
        version, text = (4, cbor(value)) if number // 100 % 2 else (3, json.dumps(value).encode())
        text = b"[" * 300 + b"]" * 300 if number == 450 else text
        return key(
            7, b"doc:%d" % number, handmade.module_id("ReJSON-RL", version), b"\5", string(text), b"\0"
        )

    return rdb(*map(record, range(600)))


def with_templates():
    hashes = (key(30, b"user:%d" % at, listpack(0, at, b"Ann")) for at in range(9))
    plain = ([text_key(b"%d:%d" % (run, at)) for at in range(600)] for run in range(9))
    records = (record for each, run in zip(hashes, plain, strict=True) for record in (each, *run))
    return later_formats.redis_8_10(later_formats.template(0, b"age", b"name"), *records)


def of_keydb():
    expiring = key(2, b"set", length(1), string(b"m")) + later_formats.member_ttl(b"m")
    return later_formats.keydb(*(expiring if at == 1500 else text_key(b"%d" % at) for at in range(3000)))


DUMPS = {
    "mixed": lambda: dump_of(workload("mixed", 1500)),
    "uncompressed": lambda: dump_of(workload("mixed", 500), rdbcompression="no"),
    "small": lambda: dump_of(workload("small", 5000)),
    "big": lambda: dump_of(workload("big", 2500)),
    "random": lambda: written(sorted(dataset(random.Random(1), 100), key=lambda record: record.db)),
    "long": lambda: written(long_values()),
    "marked": marked_keys,
    "modules": with_modules,
    "documents": with_documents,
    "templates": with_templates,
    "keydb": of_keydb,
}


@pytest.fixture(scope="module", params=DUMPS)
def dump(request, tmp_path_factory):
    (path := tmp_path_factory.mktemp("jobs") / "dump.rdb").write_bytes(DUMPS[request.param]())
    return path


def test_sound_dumps(dump, request):
    # Helpers rest if most keys need a closer look, as documents do, and random values with `item:1`.
    restful = {"grep", "grep for little"} if request.node.callspec.id in ("random", "documents") else {"grep"}
    for job in JOBS:
        result, share = assert_same(job, dump)
        assert not isinstance(result[0], type), result
        assert share > 0.3 or job in restful, job


def test_filters_and_pipes(dump):
    selections = [
        KeyFilter(match=[b"*1*"], exclude=[b"*2"], dbs=[0]),
        KeyFilter(types=["hash", "stream"], excluded_keys=[b"hash"]),
        KeyFilter(listed=[b"%d" % number for number in range(2000)], sample=0.5),
    ]
    for job, selection in zip(["inspect", "jsonl", "grep", "convert", "csv"], selections * 2, strict=False):
        assert_same(job, dump, selection, is_piped=True, block_bytes=3000)


def test_damaged_dumps(dump, saved):
    chance, sound, causes = random.Random(2), dump.read_bytes(), set()
    for job in [*JOBS] * 3:
        at = chance.randrange(20, len(sound) - 9)
        damage = chance.choice([chance.randbytes(1), chance.randbytes(3), bytes(60), sound[at // 2 :][:900]])
        body = sound[:at] + damage + sound[at + len(damage) : -8]
        data = chance.choice([handmade.sealed(body), handmade.sealed(body), body + sound[-8:], sound[:at]])
        result, _ = assert_same(job, saved(data), is_piped=chance.random() < 0.3)
        causes.add(result[1] if isinstance(result[0], type) else None)
    assert len(causes) > 5


def test_damaged_compression(saved):
    packed, chance = gzip.compress(marked_keys(150_000), 1, mtime=0), random.Random(3)
    for at in (chance.randrange(len(packed) * 3 // 4, len(packed)) for _ in range(3)):
        for data in (packed[:at], packed[:at] + bytes(9) + packed[at + 9 :]):
            result, share = assert_same("verify", saved(data), block_bytes=1 << 16)
            assert issubclass(result[0], Error)
            assert share


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("fixtures/**/*[a-z0-9].rdb"))[::3], ids=lambda path: path.name
)
def test_the_files_of_real_servers(path):
    for job in JOBS:
        assert_same(job, path, block_bytes=256)


@pytest.mark.parametrize("distance", [1, 5, 15, 16, 17, 40])
def test_a_repeat_and_a_later_fault_keep_their_order(distance, saved):
    for place in range(2000, 2500, 37):
        names = [b"%d" % number for number in range(3000)]
        names[place] = b"7"
        records, members = [*map(text_key, names)], [*map(string, names)]
        records[place + distance], members[place + distance] = b"\x00\xc9", b"\xc9"
        for data in (rdb(*records), rdb(key(2, b"set", length(3000), *members))):
            (_, message, *_), _ = assert_same("verify", saved(data), block_bytes=1024)
            assert ("twice" in message) == (distance > 16)
            assert_same("records", saved(data), block_bytes=1024)


@pytest.mark.parametrize("fault", ["node", "entry", "none"])
def test_the_order_of_a_stream_is_checked_across_runs(fault, saved):
    for place in range(100, 130):
        nodes = []
        for number in range(1, 200):
            master = 10 * (number - 2 if (fault, number) == ("node", place) else number)
            later = 15 if (fault, number) == ("entry", place) else 0
            flags = 3 if number < 40 and fault == "none" else 2  # The first nodes hold only deleted entries.
            nodes.append(
                string(raw_id(master)) + listpack(3 - flags, flags - 2, 1, b"f", 0, flags, later, 0, b"v", 4)
            )
        path = saved(rdb(handmade.stream(nodes=nodes, claimed_length=160 if fault == "none" else 199)))
        result, _ = assert_same("verify", path, block_bytes=512)
        assert result[0] == 1 if fault == "none" else "out of order" in result[1]
        assert_same("jsonl", path, block_bytes=512)


def test_a_dump_equals_itself_wherever_its_runs_are_cut(dump):
    with open_input(dump) as a, open_input(dump) as b:
        index = Index(tolerance_ms=0, with_bookkeeping=True)
        with small_runs(1, 4096):
            Reader(a).visit(index)
        index.build()
        with small_runs(3, 4096) as counts:
            Reader(b).visit(index)
    assert (index.suspect_count, index.repeat) == (0, None)
    assert counts["shared"]


def test_diff(saved):
    first = long_values() + dataset(random.Random(4), 60) + [Record(b"k%d" % at, b"v") for at in range(3000)]
    second = [*long_values(3001)[::2], *first[1:6:2], *first[7:-1], Record(b"new", b"v")]
    paths = [
        saved(written(sorted(records, key=lambda record: record.db)), name)
        for records, name in ((first, "a"), (second, "b"))
    ]

    def differences(jobs):
        with small_runs(jobs, 4096) as counts, open_input(paths[0]) as a, open_input(paths[1]) as b:
            found = Comparison(Reader(a), Reader(b), EVERYTHING, Rules()).differences()
            return [each[:4] for each in found], counts["shared"]

    (alone, _), (together, shared) = differences(1), differences(4)
    assert together == alone
    assert len(alone) == 6
    assert shared > paths[0].stat().st_size


def test_a_value_that_expands_greatly_is_left_to_the_leader(saved):
    records = [Record(b"%d" % at, bytes(3 << 20) if at % 50 == 49 else b"v" * 90_000) for at in range(100)]
    _, share = assert_same("jsonl", saved(written(records)), block_bytes=1 << 16)
    assert 0 < share < 0.6


def with_long_field_names():
    fields = [(b"the_temperature_of_sensor_%02d" % at, b"1") for at in range(30)]
    return written([Record(b"s", Stream([Entry(StreamId(1 + at, 0), fields) for at in range(25_000)]))])


def with_steady_series():
    """After the first two, each sample takes two bits."""
    chunk = (4096, 16_001, 32_006, 0, 0, 16_000, 1, 0, 32, 32, b"\x05".ljust(4096, b"\0"))
    value = modules.fields(b"k", 0, 4096, 2, 16_000, 0.0, 16_001, 0, 0, 0, 0.0, 0, 0, 1, *chunk)
    records = (key(7, b"%d" % at, handmade.module_id("TSDB-TYPE", 8), value) for at in range(40))
    return rdb(*records, header=b"REDIS0014")


@pytest.mark.parametrize(
    ("made", "block_bytes", "is_shared"),
    [(with_long_field_names, 1 << 15, True), (with_steady_series, 1 << 17, False)],
)
def test_a_helper_holds_little_of_what_grows_as_text(made, block_bytes, is_shared, saved):
    path, sizes = saved(made()), []
    out = Sink(lambda data: sizes.append(len(data)))
    with small_runs(3, block_bytes) as counts, open_input(path) as opened:
        JOBS["jsonl"](Reader(opened), EVERYTHING, out)
    assert (counts["shared"] > path.stat().st_size / 2) == is_shared
    assert max(sizes) < 3 << 20


@pytest.mark.parametrize("is_one_value", [False, True])
def test_helpers_rest_while_nearly_everything_matches(is_one_value, saved):
    texts = [b"%d:%s" % (at, b"7f" if at < 40_000 else b"") for at in range(80_000)]
    members = key(2, b"set", length(len(texts)), *map(string, texts))
    path = saved(rdb(members) if is_one_value else rdb(*map(text_key, texts)))
    assert_same("grep", path, is_piped=True)
    with small_runs(3, 4096) as counts:
        outcome("grep", path, is_piped=True)
    assert 0 < counts["declined"] < path.stat().st_size / 8
    assert counts["shared"] > path.stat().st_size / 3


@pytest.mark.parametrize(("piece_bytes", "is_shared"), [(100, False), (1 << 20, True)])
def test_only_a_source_that_is_ahead_is_shared(piece_bytes, is_shared):
    data = marked_keys(150_000)
    pieces = (data[start : start + piece_bytes] for start in range(0, len(data), piece_bytes))
    with small_runs(3, 4096) as counts, open_input(Chunks(pieces)) as opened:
        assert Reader(opened).visit(Checker()).size == len(data)
    # The first megabyte is always there, since it is read to tell the format.
    assert (counts["shared"] > (1 << 20) + 200_000) == is_shared


def test_no_thread_outlives_a_pass_that_is_given_up(saved):
    before = threading.active_count()
    with small_runs(4, 4096), open_input(saved(marked_keys())) as opened:
        batches = Reader(opened).batches(checked=True)
        while threading.active_count() == before:
            next(batches)
        batches.close()
    assert threading.active_count() == before


@pytest.fixture
def no_threads(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)


def test_a_process_that_may_start_no_thread_works_alone(saved, no_threads):
    assert assert_same("inspect", saved(marked_keys()))[1] > 0.9


def test_a_process_that_may_start_no_thread_stores_a_backup(tmp_path, no_threads):
    data, stored = random.Random(5).randbytes(2 << 20), []
    for jobs in (1, 2):
        with limited_jobs(jobs), new_file(LocalStore(tmp_path), f"{jobs}", Packing(has_parity=True)) as file:
            file.write(data)
        stored.append((tmp_path / f"{jobs}").read_bytes())
        assert file.bytes == len(stored[-1]) > len(data)
    assert stored[0] == stored[1]


@pytest.mark.parametrize(
    ("line", "files", "most"),
    [
        ("0::/a/b", {"a/cpu.max": "350000 100000\n", "a/b/cpu.max": "max 100000\n"}, 3),
        ("0::/", {"cpu.max": "50000 100000\n"}, 1),
        (
            "3:cpu,cpuacct:/",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400\n", "cpu,cpuacct/cpu.cfs_period_us": "100\n"},
            4,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100\n"}, 8),
    ],
)
def test_the_default_follows_the_limits_of_a_container(line, files, most, tmp_path, monkeypatch):
    for name, text in (files | {"own": line}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr("rdbkit.io.control_groups._GROUPS", tmp_path)
    monkeypatch.setattr("rdbkit.io.control_groups._OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    assert usable_cores() == most


def test_the_flag_comes_before_the_variable(monkeypatch):
    monkeypatch.setenv("RDBKIT_JOBS", "5")
    with limited_jobs(None), limited_jobs(7):
        assert allowed_jobs() == 7
    assert allowed_jobs() == 5
    monkeypatch.setenv("RDBKIT_JOBS", "0")
    with pytest.raises(BadArgument, match="RDBKIT_JOBS"):
        allowed_jobs()


@pytest.mark.parametrize("options", [[], ["--decode"], ["--format", "csv"]])
def test_a_failed_dump_prints_the_same_lines(options):
    records = [text_key(b"key:%d" % number, b"%d" % number * 30) for number in range(20_000)]
    data = rdb(*records[:19_000], key(2, b"set", length(3), strings(b"a", b"b"), b"\xc9"), *records[19_000:])
    alone, together = (
        rdbtool("dump", "-", "--jobs", jobs, *options, stdin=data, expect=3) for jobs in (1, 3)
    )
    assert (together.stdout, together.stderr) == (alone.stdout, alone.stderr)
    assert alone.stdout.count(b"key:") >= 19_000
