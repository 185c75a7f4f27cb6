"""Tests the metrics of `follow` and `aoftool verify`, and the guide to all metrics."""

import re
import time

from tests.support.backups import backup
from tests.support.following import following, gauges_in
from tests.support.live import serving
from tests.support.programs import aoftool, rdbtool
from tests.support.rdbserver import wait_for
from tests.support.servers import REDIS_7_4, ROOT

GUIDE = (ROOT / "docs" / "guides" / "monitoring.md").read_text()
FROZEN = ROOT / "fixtures" / "archive-v1"


def test_the_guide_has_every_gauge_and_its_rules_name_no_other(tmp_path):
    measuring = "--metrics", (metrics := tmp_path / "all.prom")
    with (
        serving(REDIS_7_4) as server,
        following(server.url, tmp_path / "archive", "--copy-to", tmp_path / "copy", *measuring) as follower,
    ):
        follower.settle(server)
        backup(server.url, tmp_path / "backups", *measuring)
        follower.stop()
    rdbtool("verify", tmp_path / "backups", *measuring)
    rdbtool("verify", tmp_path / "backups", "--all", *measuring)
    aoftool("verify", tmp_path / "copy", *measuring)
    written = set(re.findall(r"(?m)^(rdbkit_\w+){", metrics.read_text()))
    described = {
        prefix + name
        for prefix, rows in re.findall(r"(?m)^\| `(rdbkit_\w+)` \| Is \|\n((?:\|.*\n)+)", GUIDE)
        for cell in re.findall(r"(?m)^\| ([^|]*)", rows)
        for name in re.findall(r"`(\w+)`", cell)
    }
    assert described == written
    ruled = set(re.findall(r"rdbkit_\w+", GUIDE.partition("```yaml")[2]))
    assert ruled <= written
    assert {each.split("_")[1] for each in ruled} == {"backup", "verify", "follow"}


def test_a_follower_reports_a_lost_server_and_the_gap(tmp_path):
    archive, metrics = tmp_path / "archive", tmp_path / "follow.prom"
    aoftool("follow", f"unix://{tmp_path}/none", archive, "--metrics", metrics, expect=5)
    assert gauges_in(metrics, archive)["up"] == 0
    for gaps in range(2):
        with serving(REDIS_7_4) as server, following(server.url, archive, "--metrics", metrics) as follower:
            follower.settle(server)
            sound = wait_for(lambda: (found := gauges_in(metrics))["up"] and found)
            server.process.kill()
            lost = wait_for(lambda: not (found := gauges_in(metrics))["up"] and found)
        assert (sound["gaps"], sound["lost_gaps"], bool(sound["last_gap_timestamp_seconds"])) == (gaps,) * 3
        assert sound["lag_seconds"] < 1 < lost["lag_seconds"]
        assert abs(lost["data_timestamp_seconds"] - sound["updated_timestamp_seconds"]) < 1.5
        assert not any(name.startswith("copy") for name in lost)


def test_verify_reports_gaps_and_age_and_keeps_its_last_success(tmp_path, saved):
    metrics = tmp_path / "verify.prom"
    aoftool("verify", FROZEN, "--metrics", metrics)
    good = gauges_in(metrics, FROZEN)
    assert (good["success"], good["gaps"], good["lost_gaps"]) == (1, 2, 1)
    assert abs(good["data_timestamp_seconds"] + good["data_age_seconds"] - time.time()) < 60
    aoftool("verify", FROZEN, "--metrics", metrics, "--max-age", "1s", expect=1)
    old = gauges_in(metrics, FROZEN)
    assert (old["success"], old["last_success_timestamp_seconds"]) == (
        0,
        good["last_success_timestamp_seconds"],
    )
    aoftool("verify", torn := saved(b"*2\r\n$6\r\nSELECT\r\n$1", "torn.aof"), "--metrics", metrics, expect=3)
    assert gauges_in(metrics, torn) == {"success": 0}
