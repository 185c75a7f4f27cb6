"""Each kind of bad input gets its own cause and exit code."""

import base64
import gzip
import io
import random
import tarfile

import pytest

from tests.support.handmade import aux, key, length, rdb, text_key
from tests.support.programs import rdbtool
from tests.support.servers import REDIS_7_4, REDIS_8_8

GOOD = REDIS_8_8.fixture.read_bytes()
NOISE = rdb(
    aux(b"redis-ver", b"7.4.7"),
    text_key(b"k", random.Random(5).randbytes(900_000).replace(b"\r\n", b"..") + b"\r\n"),
)


def tarred(data):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        member = tarfile.TarInfo("dump.rdb")
        member.size = len(data)
        tar.addfile(member, io.BytesIO(data))
    return archive.getvalue()


CASES = {
    "empty": (b"", 3, "truncated", "the file is empty"),
    "cut in the header": (b"REDIS00", 3, "truncated", "cut short"),
    "cut in the data": (GOOD[:3000], 3, "truncated", "cut short"),
    "cut in the checksum": (GOOD[:-3], 3, "truncated", "before its checksum"),
    "cut gzip": (gzip.compress(GOOD)[:-20], 3, "truncated", "its gzip data ends too soon"),
    "damaged gzip": (gzip.compress(GOOD)[:-8] + bytes(8), 3, "corrupt", "gzip data is damaged"),
    "wrong checksum": (GOOD.replace(b"in database 15", b"in database 16"), 3, "checksum", "wrong checksum"),
    "all zeros": (bytes(100_000), 3, "corrupt", "all zeros"),
    "zeros at the end": (rdb(text_key(b"k"))[:-9] + bytes(4096), 3, "truncated", "its end was never written"),
    "newer Redis": (rdb(key(40, b"k"), header=b"REDIS0018"), 4, "unsupported", "version 18 is newer"),
    "newer Valkey": (rdb(key(30, b"k"), header=b"VALKEY099"), 4, "unsupported", "version 99 is newer"),
    "a version that the checksum belies": (b"REDIS0018" + GOOD[9:], 3, "checksum", "wrong checksum"),
    "Valkey's envelope": (b"VCS\x02\x01\x00\x01" + GOOD, 4, "unsupported", "whole-file compression"),
    "version 0": (b"REDIS0000" + GOOD[9:], 3, "corrupt", "no RDB version 0"),
    "one bit from version 14": (
        b"REDIS0004" + GOOD[9:],
        3,
        "corrupt",
        "version in the header is probably damaged",
    ),
    "bytes after the end": (GOOD + b"\n", 3, "corrupt", "1 unexpected byte follows"),
    "two dumps": (GOOD * 2, 3, "corrupt", "unexpected bytes follow"),
    "HTML": (b"<!DOCTYPE html>\n<title>403</title>", 3, "wrong_format", "an HTML page"),
    "S3 error": (b'<?xml version="1.0"?><Error/>', 3, "wrong_format", "an XML document"),
    "server error": (b"-NOAUTH Authentication required.\r\n", 3, "wrong_format", "an error reply"),
    "Base64": (base64.encodebytes(GOOD), 3, "wrong_format", "Base64"),
    "cut dump in a tar.gz": (gzip.compress(tarred(GOOD[:3000])), 3, "truncated", "cut short"),
    "message in front": (b"Warning: using a password\n" + GOOD, 3, "wrong_format", "text in front"),
    "LF to CRLF": (GOOD.replace(b"\n", b"\r\n"), 3, "mangled", "each LF byte became CR LF"),
    "CRLF to LF": (NOISE.replace(b"\r\n", b"\n"), 3, "corrupt", "as if a text-mode copy"),
    "UTF-8": (GOOD.decode(errors="replace").encode(), 3, "mangled", "converted to UTF-8"),
    "UTF-16": (GOOD.decode("latin-1").encode("utf-16"), 3, "mangled", "UTF-16"),
    "huge string": (rdb(key(0, b"k", length(2**62))), 3, "corrupt", "claims 4,611,686,018,427,387,904 bytes"),
    "huge count": (rdb(key(2, b"k", length(2**40))), 3, "corrupt", "claims 1,099,511,627,776 elements"),
    "huge expansion": (
        rdb(key(0, b"k", b"\xc3\x02", length(2**31), b"\0a")),
        3,
        "corrupt",
        "2 compressed bytes expand",
    ),
    "draft module type": (rdb(key(6, b"k"), header=b"REDIS0008"), 4, "unsupported", "release candidate"),
}


@pytest.mark.parametrize(("data", "code", "kind", "cause"), CASES.values(), ids=CASES)
def test_diagnosis(saved, data, code, kind, cause):
    path = saved(data)
    outcome = rdbtool("verify", path, "--json", expect=code)
    assert cause in outcome.stderr
    assert str(path) in outcome.stderr
    assert (outcome.json["ok"], outcome.json["error"]["kind"]) == (False, kind)
    assert isinstance(outcome.json["error"]["offset"], int)


@pytest.mark.parametrize(
    "command", [["inspect"], ["dump"], ["dump", "--format=csv"], ["dump", "--format=resp"]]
)
def test_no_command_succeeds_on_a_wrong_checksum(command):
    outcome = rdbtool(
        *command, "-", "--key", "none", stdin=REDIS_7_4.fixture.read_bytes()[:-1] + b"?", expect=3
    )
    assert "standard input, offset" in outcome.stderr


def test_an_error_names_the_key_and_its_offset(saved):
    outcome = rdbtool(
        "inspect", saved(rdb(text_key(b"a"), key(11, b"bad\x1b", b"\x01x"))), "--json", expect=3
    )
    assert 'offset 14, key "bad\\x1b"' in outcome.stderr
    assert (outcome.json["error"]["offset"], outcome.json["error"]["key"]) == (14, "bad\x1b")


def test_a_huge_length_in_a_pipe_allocates_nothing():
    outcome = rdbtool("dump", "-", stdin=rdb(key(0, b"k", length(2**62))), expect=3)
    assert "claims 4,611,686,018,427,387,904 bytes" in outcome.stderr


def test_paths_that_are_no_dump(saved, tmp_path):
    assert "No such file" in rdbtool("inspect", tmp_path / "missing.rdb", expect=5).stderr
    assert str(saved(gzip.compress(GOOD), "dump.rdb.gz")) in rdbtool("inspect", tmp_path, expect=3).stderr
    assert "secret" not in rdbtool("inspect", f"unix://:secret@{tmp_path}/none", expect=5).stderr
