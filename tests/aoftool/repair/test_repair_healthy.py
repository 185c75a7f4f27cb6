"""A healthy AOF is read once, and that one pass still finds what only a repair looks for."""

import os
import random

import pytest

from aoftool.repair import files
from aoftool.repair.logs import locate, repaired_log
from rdbkit.aof.seals import seal
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.damage.ranges import read_range
from rdbkit.errors import Error
from rdbkit.kernels.crc64 import crc64
from tests.support.handmade import text_key
from tests.support.logs import T0, base, commands, directory_log, sealed_at
from tests.support.programs import aoftool

WRITE = f"SET key {'v' * 1000}"


@pytest.mark.parametrize("form", ["plain", "preamble", "parts", "sealed"])
def test_it_is_read_once(form, log, tmp_path, monkeypatch):
    first = base(*(text_key(b"%d" % number, b"v" * 1000) for number in range(30_000)))
    writes = (sealed_at(0, WRITE) if form == "sealed" else commands(WRITE)) * 30_000
    if form == "parts":
        path = directory_log(tmp_path, first, writes) / "appendonly.aof.manifest"
    else:
        path = log(first + writes if form == "preamble" else writes)
    counts, preadv = [], os.preadv
    monkeypatch.setattr(os, "preadv", lambda *given: counts.append(preadv(*given)) or counts[-1])
    with repaired_log(located := locate(str(path)), Vocabulary(), None) as repaired:
        assert (repaired.report.outcome, repaired.report.commands) == ("healthy", 30_000)
    assert 1 <= sum(counts) / sum(each.stat().st_size for each in located.files) < 1.4


@pytest.mark.parametrize(
    "content",
    [
        commands("SET a 1", "SXT b 1", "SET c 1"),
        commands(0, "SET a 1", "EXEC", "SET c 1"),
        commands("SET a 1", "SET b", "SET c 1"),
        commands("SET a 1") + b"#junk\r\n",
        base(text_key(b"twice"), text_key(b"twice")) + commands("SET a 1"),
    ],
    ids=["misspelt", "lone exec", "arguments", "annotation", "repeated key"],
)
def test_a_file_that_parses_to_its_end_can_still_be_damaged(log, content):
    assert aoftool("repair", log(content), "--dry-run", "--json", expect=None).json["outcome"] != "healthy"


def outcome_of(path):
    try:
        with repaired_log(locate(str(path)), Vocabulary(), None) as repaired:
            return repaired.report, [read_range(each.output, 0, each.output.size) for each in repaired.files]
    except Error as error:
        return str(error)


@pytest.mark.parametrize("writes", [commands, lambda *lines: sealed_at(0, *lines)], ids=["plain", "sealed"])
def test_sharing_the_pass_changes_no_result(log, monkeypatch, writes):
    chance = random.Random(1)
    batches = [writes("SELECT 1", f"SET a {n}", "MULTI", f"RPUSH b {n}", "EXEC") for n in range(5)]
    for attempt in range(150):
        content = (base(text_key(b"old")) if attempt % 2 else b"") + b"".join(batches)
        at, change = chance.randrange(len(content)), chance.choice([b"", chance.randbytes(1), bytes(20)])
        path = log(content[:at] + change + (content[at + len(change) :] if change else b""))
        shared = outcome_of(path)
        with monkeypatch.context() as patch:
            patch.setattr(files, "first_scan", lambda *_: None)
            patch.setattr(files, "_checked_snapshot", lambda *_: None)
            assert shared == outcome_of(path)


def test_a_seal_that_reaches_into_the_preamble_is_checked(log):
    content = base() + commands("SET a 1")
    sealed = content + seal(1000 * T0, len(content), crc64(content, 0))
    assert aoftool("repair", log(sealed), "--dry-run", "--json").json["outcome"] == "healthy"
    done = aoftool("repair", log(sealed.replace(b"\na\r", b"\nb\r")), "--dry-run", "--json", expect=None)
    assert done.json.get("outcome") != "healthy"
