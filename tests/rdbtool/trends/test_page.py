"""Tests the page of `backups --html`."""

from playwright.sync_api import expect

from tests.support.browser import opened
from tests.support.handmade import rdb, text_key
from tests.support.programs import rdbtool


def test_each_name_has_its_size_and_keys_plotted(saved, tmp_path):
    store, path = tmp_path / "<b>backups", tmp_path / "backups.html"
    for name, keys in (("cache", 100), ("cache", 300), ("queue", 7)):
        dump = saved(rdb(*(text_key(b"k:%d" % number) for number in range(keys))))
        rdbtool("backup", dump, store, "--name", name)
    assert len(rdbtool("backups", store, "--html", path, "--json").json["backups"]) == 3
    with opened(path) as page:
        expect(page.locator("h1")).to_contain_text("<b>backups")
        expect(page.locator("h2")).to_have_text(["cache", "queue"])
        sizes, keys = (page.locator("svg").nth(number).locator("circle") for number in range(2))
        expect(sizes).to_have_count(4)
        assert [text.rpartition(", ")[2] for text in keys.all_text_contents()] == ["full: 100", "full: 300"]
        assert float(keys.last.get_attribute("cy")) < float(keys.first.get_attribute("cy"))
    rdbtool("backups", store, "--html", path, expect=6)
    rdbtool("backups", store, "--force", expect=2)
    assert rdbtool("backups", store, "--html", "-").text.endswith("</html>\n")
