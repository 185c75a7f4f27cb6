"""Repairs compressed dumps and AOFs: our backups, those of the released version, and other codecs."""

import gzip
import io
import random
import shutil
import zlib

import lz4.frame
import pytest

from rdbkit.errors import Damaged
from rdbkit.io.compression import codec_of_name
from rdbkit.kernels.crc64 import crc64
from tests.support.damage import (
    DAMAGES,
    DumpJudge,
    LogJudge,
    current_lz4,
    dump_of,
    released_lz4,
    repaired_dump,
    repaired_file,
    sealed_log,
    workload,
)
from tests.support.handmade import rdb, sealed, text_key
from tests.support.live import serving
from tests.support.logs import values_in
from tests.support.oracle import held_by
from tests.support.programs import aoftool, rdbtool
from tests.support.servers import REDIS_7_4, ROOT, running
from tests.support.wire import request

BLOCK_BYTES = {current_lz4: 8 << 10, released_lz4: 64 << 10}
OTHER_CODECS = [".gz", ".zst", ".xz", ".bz2"]


@pytest.fixture(scope="module")
def dump():
    return DumpJudge(dump_of(workload("small", 20_000)))


def packed_as(ending, data):
    with codec_of_name(ending).writer(file := io.BytesIO()) as packer:
        packer.write(data)
    return file.getvalue()


def zeroed(data, start, length=4096):
    return data[:start] + bytes(length) + data[start + length :]


def flipped(data, at, bit=0):
    return data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]


def test_a_hole_in_a_backup_without_parity_costs_under_one_percent(tmp_path):
    with serving(REDIS_7_4) as server:
        server.pipe(b"".join(workload("small", 100_000)))
        path = rdbtool("backup", server.url, tmp_path / "backups", "--no-parity", "--json").json["path"]
        expected = held_by(server)
    with open(path, "rb") as file:
        backup = file.read()
    (damaged := tmp_path / "damaged.rdb.lz4").write_bytes(zeroed(backup, len(backup) // 50))
    report = rdbtool("repair", damaged, "-o", tmp_path / "out.rdb", "--json", expect=1).json
    assert (report["keys"] >= 99_000, report["lost_bytes"] < 25 << 10) == (True, True)
    assert [each["action"] for each in report["compressed_damage"]] == ["skipped"]
    with running(REDIS_7_4, tmp_path / "out.rdb") as server:
        assert server("DBSIZE") == report["keys"]
        held = held_by(server)
    assert {name: expected[name] for name in held} == held


@pytest.mark.parametrize("pack", BLOCK_BYTES)
@pytest.mark.parametrize("kind", ["zeros", "garbage", "a stray block", "five holes"])
def test_lz4_resumes_at_the_next_block(dump, pack, kind):
    (spoil, holes), packed = DAMAGES[kind], pack(dump.original)
    keys_in_a_block = dump.size * BLOCK_BYTES[pack] / len(dump.original)
    for seed in range(4):
        output, report = repaired_dump(spoil(packed, random.Random(seed)))
        lost, wrong = dump.lost_and_wrong(output)
        assert (report.outcome, wrong, lost <= 2.1 * keys_in_a_block * holes) == ("salvaged", 0, True), seed


@pytest.mark.parametrize("pack", BLOCK_BYTES)
@pytest.mark.parametrize("place", ["start", "end"])
def test_a_hole_takes_an_end_of_the_frame(dump, pack, place):
    packed = pack(dump.original)
    output, _ = repaired_dump(zeroed(packed, 0 if place == "start" else len(packed) - 4096))
    lost, wrong = dump.lost_and_wrong(output)
    assert (wrong, lost <= 2.1 * dump.size * BLOCK_BYTES[pack] / len(dump.original)) == (0, True)


def test_a_frame_without_its_start_may_end_as_a_plain_dump_does():
    body = b"REDIS0009" + b"".join(text_key(b"key:%d" % n, b"value %d" % n**3) for n in range(8000))
    endings = (text_key(b"last", b"%d" % n) + b"\xff" for n in range(5000))
    original = sealed(next(body + each for each in endings if crc64(body + each, 0) >> 56 == 0xFF))
    packed = released_lz4(original)
    assert packed[-9:-4] == b"\xff\0\0\0\0"
    lost, wrong = DumpJudge(original).lost_and_wrong(repaired_dump(zeroed(packed, 0))[0])
    assert (wrong, lost < 3000) == (0, True)


def test_a_plain_dump_without_its_start_may_end_as_a_frame_does(dump):
    damaged = zeroed(zeroed(dump.original, 0), len(dump.original) - 8, 4)
    score = dump.score(damaged, repaired_dump(damaged)[0])
    assert (score.invented, score.missed <= 20) == (0, True)


@pytest.mark.parametrize("pack", BLOCK_BYTES)
def test_a_flipped_bit_is_mended(dump, pack):
    packed, r = pack(dump.original), random.Random(1)
    for at in (*range(12), *r.sample(range(len(packed)), 12), *range(len(packed) - 45, len(packed), 3)):
        output, report = repaired_dump(damaged := flipped(packed, at, r.randrange(8)))
        assert output == dump.original, at
        # Some bits change nothing that a decoder looks at.
        assert report.outcome == "exact" or lz4.frame.decompress(damaged) == dump.original, at


def test_a_frozen_backup_of_the_released_version_is_mended():
    packed = next((ROOT / "fixtures" / "backup-v1").glob("*.lz4")).read_bytes()
    for at in range(0, len(packed), len(packed) // 40):
        output, report = repaired_dump(flipped(packed, at, at % 8))
        assert (output == lz4.frame.decompress(packed), report.outcome) == (True, "exact"), at


def test_a_value_that_reaches_over_a_hole_is_not_kept():
    r = random.Random(1)
    records = [text_key(b"k%d" % n, r.randbytes(200_000 if n == 50 else 50)) for n in range(100)]
    judge = DumpJudge(rdb(*records))
    output, report = repaired_dump(zeroed(current_lz4(judge.original), 100_000))
    assert judge.lost_and_wrong(output) == (1, 0)
    assert [(each.key, each.reason) for each in report.suspects] == [(b"k50", "garbled")]
    log = LogJudge(
        b"".join(request("SET", f"k{n}", r.randbytes(200_000 if n == 50 else 50)) for n in range(100))
    )
    output, report = repaired_file(zeroed(current_lz4(log.original), 100_000))
    assert (log.lost_and_wrong(output), report.outcome) == ((1, 0), "salvaged")


@pytest.mark.parametrize("ending", OTHER_CODECS)
def test_other_codecs_give_no_wrong_key(dump, ending):
    packed, kept = packed_as(ending, dump.original), 0
    for kind in ("a bit", "zeros", "garbage", "a cut"):
        for seed in range(3):
            try:
                output, report = repaired_dump(DAMAGES[kind][0](packed, random.Random(seed)))
            except Damaged as error:
                assert "compressed data is damaged" in error.cause  # noqa: PT017
                continue
            lost, wrong = dump.lost_and_wrong(output)
            assert (wrong, report.outcome) == (0, "salvaged" if lost else "exact"), (kind, seed)
            kept += report.keys
    assert kept or ending == ".bz2"  # This file is one block of bzip2.


@pytest.mark.parametrize("ending", OTHER_CODECS)
def test_other_codecs_give_no_wrong_command(ending):
    log = LogJudge(b"".join(workload("aof", 20_000)))
    packed = packed_as(ending, log.original)
    for seed in range(3):
        at = random.Random(seed).randrange(len(packed) * 9 // 10, len(packed))
        output, report = repaired_file(flipped(packed, at))
        assert (log.lost_and_wrong(output)[1], report.outcome, report.lost_bytes) == (0, "salvaged", None)


def test_a_failed_gzip_checksum_counts_when_the_dump_has_none(saved, tmp_path):
    original = rdb(*(text_key(b"key:%d" % n, b"value %d" % n) for n in range(100)))[:-8] + bytes(8)
    path = saved(gzip.compress(original, 0, mtime=0).replace(b"value 77", b"VALUE 77"))
    flags = ["-o", tmp_path / "out.rdb", "--suspects", tmp_path / "suspects.rdb", "--json"]
    report = rdbtool("repair", path, *flags, expect=1).json
    assert (report["keys"], {each["reason"] for each in report["suspects"]}) == (0, {"garbled"})
    assert len(values_in(tmp_path / "suspects.rdb")) == 100


def test_garbled_bytes_that_look_like_a_cut():
    records = [text_key(b"key:%d" % n, b"value %d" % n) for n in range(1000)]
    garbled = text_key(b"wrong", b"bytes") + b"\0\x01k\x80\x7f\0\0\0" + b"\xf0" * 300_000
    packer = zlib.compressobj(wbits=31)
    packed = packer.compress(rdb(*records)[:-9] + garbled) + packer.flush(zlib.Z_FULL_FLUSH)
    output, report = repaired_dump(packed + b"\xff" * 200)
    assert (b"wrong" in output, report.suspects[-1].key) == (False, b"wrong")


def test_a_wrong_trailer_loses_nothing_under_the_checksum_of_the_dump(dump):
    packed = gzip.compress(dump.original, mtime=0)
    output, report = repaired_dump(flipped(packed, len(packed) - 6))
    assert (output == dump.original, report.outcome) == (True, "exact")


def test_a_segment_of_an_archive_is_mended_and_resumed(tmp_path):
    segment = shutil.copy(ROOT / "fixtures" / "archive-v1" / "0000000002.aof.lz4", tmp_path)
    with open(segment, "rb") as file:
        packed = file.read()
    (tmp_path / "flipped.aof.lz4").write_bytes(flipped(packed, len(packed) // 2))
    report = aoftool("repair", tmp_path / "flipped.aof.lz4", "-o", tmp_path / "out.aof", "--json").json
    assert (report["outcome"], (tmp_path / "out.aof").read_bytes()) == ("exact", lz4.frame.decompress(packed))
    log = LogJudge(sealed_log(workload("aof", 10_000)))
    output, report = repaired_file(zeroed(current_lz4(log.original), 50_000))
    lost, wrong = log.lost_and_wrong(output)
    assert (wrong, 0 < lost < 400, report.outcome) == (0, True, "salvaged")
