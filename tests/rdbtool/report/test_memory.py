"""Tests the estimates of memory, the findings and the HTML page."""

import shutil

import pytest
from playwright.sync_api import expect

from tests.support.browser import MARKUP, opened
from tests.support.calibration import CALIBRATED, accuracies
from tests.support.live import fill
from tests.support.programs import rdbtool
from tests.support.servers import REDIS_7_4, running


@pytest.mark.parametrize("server", CALIBRATED, ids=str)
@pytest.mark.parametrize(("workload", "count"), [("small", 50_000), ("mixed", 20_000), ("big", 30_000)])
def test_estimates_are_near_the_servers_own_figures(server, workload, count):
    for error, share in accuracies(server, workload, count):
        assert abs(error) <= 0.05
        assert share >= 0.95


def findings_in(dump):
    return {each["kind"]: each for each in rdbtool("inspect", dump, "--json").json["findings"]}


def saved(server, path):
    server("SAVE")
    return shutil.copy(server.directory / "dump.rdb", path)


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    with running(REDIS_7_4, maxmemory_policy="allkeys-lfu") as server:
        fill(server, 2000, "cache:page"), fill(server, 1000, "cache:user"), fill(server, 500, "{shop}:cart")
        server("EVAL", "for n = 1, 2000 do redis.call('EXPIREAT', 'cache:page:' .. n, 4e9 + n % 3) end", 0)
        server("RPUSH", MARKUP, *range(20_000))
        server("RESTORE", "busy", 0, server("DUMP", "cache:page:1"), "FREQ", 200)
        return saved(server, tmp_path_factory.mktemp("troubled") / "dump.rdb")


def test_each_finding_names_its_keys(troubled):
    found = findings_in(troubled)
    assert {kind: each["keys"] for kind, each in found.items()} == {
        "big_keys": 1,
        "hot_keys": 1,
        "no_ttl": 1500,
        "expiry_avalanche": 2000,
        "slot_skew": 500,
    }
    assert (found["big_keys"]["examples"], found["hot_keys"]["examples"]) == ([MARKUP], ["busy"])
    assert found["no_ttl"]["examples"] == ["cache:user:*", "{shop}:cart:*"]
    assert found["expiry_avalanche"]["examples"][0].startswith("cache:page:")
    assert found["slot_skew"]["examples"][0].startswith("{shop}:cart:")


def test_evenly_spread_deadlines_are_no_finding_and_idle_keys_are(tmp_path):
    with running(REDIS_7_4, maxmemory_policy="allkeys-lru") as server:
        fill(server, 2000)
        server("EVAL", "for n = 1, 2000 do redis.call('EXPIREAT', 'key:' .. n, 4e9 + n % 90) end", 0)
        assert findings_in(saved(server, tmp_path / "calm.rdb")) == {}
        for number in range(300):
            server(
                "RESTORE", f"old:{number}", 10**6 * (number + 1), server("DUMP", "key:1"), "IDLETIME", 10**6
            )
        cold = findings_in(saved(server, tmp_path / "cold.rdb"))["cold_data"]
    assert (cold["keys"], cold["examples"]) == (300, ["old:*"])


def test_the_page_works_offline_and_keeps_names_text(troubled, tmp_path):
    rdbtool("inspect", troubled, "--html", report := tmp_path / "report.html")
    with opened(report) as page:
        first_key = page.locator("#keys tbody td").first
        expect(first_key).to_have_text(MARKUP)
        expect(page.locator("#findings article")).to_have_count(5)
        expect(page.locator("#timeline rect")).not_to_have_count(0)
        expect(page.locator("#treemap")).to_contain_text("<img src=x")
        page.screenshot(path=tmp_path / "page.png", full_page=True)

        page.locator("#treemap button", has_text="cache:*").click()
        expect(page.locator("#treemap")).not_to_contain_text("{shop}")
        page.get_by_role("button", name="all keys").click()
        expect(page.locator("#treemap")).to_contain_text("{shop}")
        page.get_by_role("button", name="Elements").click()
        page.get_by_role("button", name="Elements").click()
        expect(first_key).not_to_have_text(MARKUP)
