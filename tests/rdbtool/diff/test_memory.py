"""Tests `diff --memory`, and the ranking of `diff --summary`."""

import gzip
import itertools
import shutil

import pytest
from playwright.sync_api import expect

from rdbkit import Record
from rdbkit.io.encryption import encrypted_bytes
from rdbkit.kernels._filter import KeyFilter
from rdbtool import api
from rdbtool.diff.memory import compare_memory
from tests.support.backups import key_pair
from tests.support.browser import MARKUP, opened
from tests.support.datasets import written
from tests.support.handmade import rdb, select, text_key
from tests.support.programs import rdbtool
from tests.support.reading import with_reader
from tests.support.servers import REDIS_7_4, VALKEY_9_1, running

SESSIONS = ":1:django.contrib.sessions.cache"


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    """Returns two dumps, and how the server's own figure changed for each key."""
    folder, usages = tmp_path_factory.mktemp("days"), []
    with running(REDIS_7_4) as server:
        before = [("SET", f"{SESSIONS}{number:032x}", "s" * 300) for number in range(3000)]
        before += [("SET", f"product_{number}_price", number) for number in range(500)]
        before += [("RPUSH", "celery", "job")]
        after = [("DEL", key) for _, key, _ in before[:2000]]
        after += [("RPUSH", "celery", f"{number:0200}") for number in range(8000)]
        after += [("SET", f"feed.{number}.items", "f" * 100) for number in range(300)]
        after += [("SET", MARKUP, "m" * 5000)]
        for name, commands in (("a.rdb", before), ("b.rdb", after)):
            server.pipeline(commands), server("SAVE")
            shutil.copy(server.directory / "dump.rdb", folder / name)
            usages.append(server("MEMORY", "USAGE", "celery", "SAMPLES", 0))
    return folder / "a.rdb", folder / "b.rdb", usages[1] - usages[0]


def test_the_culprit_comes_first_and_the_sums_agree(days):
    a, b, growth = days
    found = rdbtool(
        "diff", a, "-", "--memory", "--json", "--top", 2, stdin=gzip.compress(b.read_bytes()), expect=1
    ).json
    assert [(each["prefix"], each["delta_keys"]) for each in found["prefixes"]] == [
        ("celery", 0),
        ("feed.*.items", 300),
        ("<img src=x onerror=alert(*)></script><b>", 1),
        (f"{SESSIONS}*", -2000),
    ]
    assert [(each["key"], each["bytes_before"] is None) for each in found["grown"]] == [
        ("celery", False),
        (MARKUP, True),
    ]
    assert found["grown"][0]["delta_bytes"] == pytest.approx(growth, rel=0.02)
    totals = [rdbtool("inspect", dump, "--json").json["memory_bytes"] for dump in (a, b)]
    assert [found["before"]["memory_bytes"], found["after"]["memory_bytes"]] == totals
    in_prefixes = sum(each["delta_bytes"] for each in found["prefixes"])
    assert in_prefixes + found["delta_overhead_bytes"] == found["delta_bytes"] == totals[1] - totals[0]

    summary = rdbtool("diff", a, b, "--summary", "--json", expect=1).json["prefixes"]
    assert [(each["pattern"], each["delta_bytes"]) for each in summary] == [
        (each["prefix"], each["delta_bytes"]) for each in found["prefixes"]
    ]


def test_a_short_list_keeps_the_largest_loss(days):
    lines = rdbtool("diff", *days[:2], "--memory", "--top", 2, expect=1).text.split("PREFIX")[1].splitlines()
    assert [line.split()[0] for line in lines[1:4]] == ["celery", f"{SESSIONS}*", "and"]


def test_the_same_data_has_not_grown_whoever_wrote_it(days, tmp_path):
    rdbtool("convert", days[1], "-o", copy := tmp_path / "copy.rdb", "--target", VALKEY_9_1.target)
    for other in (days[1], copy):
        done = rdbtool("diff", days[1], other, "--memory", "--json")
        assert (done.json["prefixes"], done.json["grown"], done.json["delta_bytes"]) == ([], [], 0)
    assert "Both are estimated for valkey-9.1" in done.stderr


def test_keys_are_matched_across_spilled_partitions():
    """The keys that grew are far from being the largest, and one has a namesake in another database."""
    same = b"".join(text_key(b"k:%d" % number, b"v" * 50) for number in range(280_000))
    before = rdb(text_key(b"x", b""), same, select(1), text_key(b"k:5", b""))
    after = rdb(same, text_key(b"x", b"v" * 30), select(1), text_key(b"k:5", b"v" * 10))
    found = with_reader(before, lambda a: with_reader(after, lambda b: compare_memory(a, b, KeyFilter())))
    assert [(each["db"], each["key"]) for each in found["grown"]] == [(0, "x"), (1, "k:5")]


def test_damage_gives_no_result(days, saved, tmp_path):
    cut = saved(days[1].read_bytes()[:-20])
    assert rdbtool("diff", days[0], cut, "--memory", "--html", tmp_path / "x.html", expect=3).stdout == b""
    assert not (tmp_path / "x.html").exists()


def test_the_page(days, tmp_path):
    rdbtool("diff", *days[:2], "--memory", "--html", path := tmp_path / "growth.html", expect=1)
    with opened(path) as page:
        expect(page.locator("h1")).to_contain_text("Memory grew by")
        first = page.locator("#prefixes tbody td").first
        expect(first).to_have_text("celery")
        expect(page.locator("#prefixes .loss")).to_have_count(1)
        expect(page.locator("#keys tbody tr").nth(1)).to_contain_text(MARKUP)
        page.locator("#prefixes").get_by_role("button", name="Change").first.click()
        expect(first).to_have_text(f"{SESSIONS}*")


def test_the_names_of_an_encrypted_source_reach_no_temporary_file_in_clear(tmp_path, monkeypatch):
    def dump(name, grown):
        records = (Record(f"secret:{'x' * 2000}:{n}", "v" * (900 if n == grown else 1)) for n in range(3000))
        (tmp_path / name).write_bytes(encrypted_bytes(written(records), [public]))
        return api.Source(tmp_path / name, identity=tmp_path / "key")

    public, numbers = key_pair(tmp_path / "key").public, itertools.count()
    sides = dump("a.age", None), dump("b.age", 2500)
    monkeypatch.setattr(
        "tempfile.TemporaryFile", lambda **_: (tmp_path / f"{next(numbers)}.kept").open("w+b")
    )
    assert [each["key"][-5:] for each in api.diff_memory(*sides)["grown"]] == [":2500"]
    assert {b"secret" in each.read_bytes() for each in tmp_path.glob("*.kept")} == {False}
