"""Tests `backup`, `backups` and `prune`, and a backup directory as a source."""

import hashlib
import json
import resource
import shutil
import stat
import subprocess
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from rdbkit.io.stores import LocalStore
from rdbtool.backups.locking import pending_name
from rdbtool.backups.names import name_of_server
from rdbtool.common.endpoints import Options
from rdbtool.live.servers import Server
from rdbtool.sources.backup_catalog import Backup, read_backup
from tests.support.backups import backup
from tests.support.handmade import aux, rdb, text_key
from tests.support.live import fill, serving
from tests.support.logs import values_in
from tests.support.programs import RDBTOOL, rdbtool
from tests.support.proxy import proxied
from tests.support.rdbserver import wait_for
from tests.support.servers import REDIS_7_4, ROOT, running

FROZEN = ROOT / "fixtures" / "backup-v1"


@pytest.fixture
def server():
    with serving(REDIS_7_4) as started:
        fill(started, 20_000)
        yield started


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def dated(folder, moment, name="db", **changes):
    """Makes a copy of the frozen backup, as if it had been taken at that moment."""
    folder.mkdir(exist_ok=True)
    model = read_backup(LocalStore(FROZEN), next(FROZEN.glob("*.json")).name)
    made = replace(model, name=name, taken_at_ms=int(moment.timestamp() * 1000), **changes)
    shutil.copy(FROZEN / model.file, folder / made.file)
    (folder / made.json_file).write_text(made.as_json())
    return made


def test_version_1_keeps_opening():
    assert values_in(FROZEN) == {"greeting": "hello"}
    (listed,) = rdbtool("backups", FROZEN, "--json").json["backups"]
    assert (listed["name"], listed["keys"], listed["present"], listed["shrunk"]) == ("frozen", 1, True, False)


def test_a_backup_is_plain_files(server, folder):
    done = rdbtool("backup", server.url, folder, "--quiet")
    assert (done.stdout, done.stderr) == (b"", "")
    description, data = sorted(folder.iterdir())
    facts = json.loads(description.read_text())
    assert (facts["version"], facts["source"], facts["keys"], facts["file"]) == (
        1,
        server.url,
        20_000,
        data.name,
    )
    assert facts["sha256"] == hashlib.sha256(data.read_bytes()).hexdigest()
    assert {stat.S_IMODE(path.stat().st_mode) for path in (data, description)} == {0o600}
    rdbtool("verify", folder, "--max-age", "26h", "--min-keys", 20_000)
    if shutil.which("lz4") is None:
        pytest.skip("no lz4 command")
    with running(REDIS_7_4, subprocess.check_output(["lz4", "-dc", data])) as loaded:
        assert loaded("DEBUG", "DIGEST") == server("DEBUG", "DIGEST")


@pytest.mark.parametrize("diskless", ["yes", "no"])
def test_a_cut_transfer_harms_no_earlier_backup(server, folder, diskless):
    server("CONFIG", "SET", "repl-diskless-sync", diskless, "save", "3600 1")
    size = backup(server.url, folder)["rdb_bytes"]
    before = names_in(folder)
    for cut in (size // 2, size):
        with proxied(server, answers=cut) as proxy:
            assert "was cut" in backup(proxy.url, folder, "--keep-last", 1, expect=5)["error"]["message"]
        assert names_in(folder) == before


def test_a_damaged_source_and_a_full_disk_leave_nothing(server, folder, saved):
    backup(saved(rdb(text_key(b"k"))[:-3]), folder, expect=3)
    command = [*RDBTOOL, "backup", server.url, folder]
    done = subprocess.run(
        command,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
    )
    assert (done.returncode, names_in(folder)) == (5, [])


def test_a_lock_and_what_a_kill_leaves(server, folder):
    fill(server, 60_000)
    with (
        proxied(server, answers=2_000_000, stalls=True) as proxy,
        subprocess.Popen([*RDBTOOL, "backup", proxy.url, folder, "--name", "db"]) as first,
    ):
        try:
            wait_for(lambda: any(folder.glob(".*-json.tmp")) and len([*folder.glob(".*.tmp")]) == 2)
            assert "is running" in backup(server.url, folder, expect=6)["error"]["message"]
            rdbtool("backup", REDIS_7_4.fixture, folder, "--name", "db.other")
        finally:
            first.kill()
    # The hidden files are the killed run's lock, its pending JSON file and its draft.
    assert [name[0] for name in names_in(folder)] == [".", ".", ".", "d", "d"]
    backup(server.url, folder)
    assert [name[0] for name in names_in(folder)] == ["d"] * 4


def test_a_kill_between_the_two_files_is_finished(folder, saved):
    made = dated(folder, datetime(2026, 1, 1, tzinfo=UTC))
    (folder / made.json_file).rename(folder / ".db~.abcd.tmp")
    assert len(backup(saved(rdb(text_key(b"k"))), folder)["backups"]) == 2


def test_empty_backups_after_a_flushall_replace_no_good_one(server, folder, tmp_path):
    flags = ["--keep-last", 1, "--metrics", metrics := tmp_path / "redis.prom"]
    good = backup(server.url, folder, *flags)["path"]
    assert 'rdbkit_backup_success{name="db"} 1\n' in metrics.read_text()
    server("FLUSHALL")
    for _ in range(3):
        night = backup(server.url, folder, *flags, expect=1)
        assert (night["error"]["kind"], night["pruned"], night["shrunk"]) == ("shrunk", [], True)
    assert rdbtool("prune", folder, "--keep-last", 1, "--json").json["pruned"] == []
    assert backup(server.url, folder, *flags, "--dry-run")["pruned"] == []
    for line in ('success{name="db"} 0', 'shrunk{name="db"} 1', 'keys{name="db"} 20000'):
        assert f"rdbkit_backup_{line}\n" in metrics.read_text()
    assert stat.S_IMODE(metrics.stat().st_mode) == 0o644
    done = rdbtool("verify", folder, "--json")
    assert (done.json["keys"], "flagged as shrunk" in done.stderr) == (20_000, True)
    assert rdbtool("verify", night["path"], "--json").json["keys"] == 0
    assert good in backup(server.url, folder, *flags, "--accept-shrink")["pruned"]
    assert len(backup(server.url, folder, *flags)["backups"]) == 1


def test_the_limit_of_shrinking(folder, saved):
    def night(count, *flags, expect=0):
        return backup(saved(rdb(*(text_key(b"%d" % n) for n in range(count)))), folder, *flags, expect=expect)

    (
        night(100),
        night(50),
        night(24, expect=1),
        night(44, "--max-shrink", "10%", expect=1),
        night(45, "--max-shrink", "10"),
    )
    assert [each["shrunk"] for each in rdbtool("backups", folder, "--json").json["backups"]] == [
        False,
        False,
        True,
        True,
        False,
    ]
    night(1, "--max-shrink", "0.5", expect=2)


def test_retention(folder):
    last = datetime(2026, 3, 4, 18, tzinfo=UTC)  # This is a Wednesday.
    for hours in range(0, 70 * 24, 12):
        dated(folder, last - timedelta(hours=hours))
    other, future = (
        dated(folder, last - timedelta(days=400), "other"),
        dated(folder, datetime(2999, 1, 1, tzinfo=UTC)),
    )
    missing = dated(folder, last + timedelta(hours=1))
    (folder / missing.file).unlink()
    foreign = ["notes.txt", Backup.planned("db", 5000).file, Backup.planned("db", 9000).json_file]
    for name in foreign:
        (folder / name).write_text("{}")
    rules = ["--keep-last", 2, "--keep-hourly", 1, "--keep-daily", 3, "--keep-weekly", 2, "--keep-monthly", 3]
    before = names_in(folder)
    lines = rdbtool("prune", folder, *rules, "--dry-run", TZ="UTC").text
    assert "would keep db-20260304T180000.000Z.rdb.lz4: last, hourly, daily, weekly, monthly\n" in lines
    assert "would prune db-20260303T060000.000Z.rdb.lz4: no rule keeps it\n" in lines
    assert rdbtool(
        "backup", f"unix://{folder}.none", folder, "--name", "db", *rules, "--dry-run", "--json"
    ).json["pruned"]
    assert names_in(folder) == before
    kept = rdbtool("prune", folder, *rules, "--json", TZ="UTC").json["backups"]
    assert [(each["path"][-28:-17], each["reasons"]) for each in kept if each["name"] == "db"][:-2] == [
        ("20260131T18", ["monthly"]),
        ("20260228T18", ["monthly"]),
        ("20260301T18", ["weekly"]),
        ("20260302T18", ["daily"]),
        ("20260303T18", ["daily"]),
        ("20260304T06", ["last"]),
        ("20260304T18", ["last", "hourly", "daily", "weekly", "monthly"]),
    ]
    assert len(names_in(folder)) == 2 * len(kept) - 1 + len(foreign)
    assert {*foreign, other.file, future.file} <= {*names_in(folder)}
    rdbtool("prune", folder, "--keep-last", 0, expect=2)


def test_a_damaged_backup_is_refused_and_displaces_no_good_one(folder):
    first, second = (dated(folder, datetime(2026, 1, day, tzinfo=UTC)) for day in (1, 2))
    (folder / second.file).write_bytes((folder / second.file).read_bytes()[::-1])
    assert first.file in rdbtool("verify", folder, expect=3).stderr
    assert rdbtool("prune", folder, "--keep-last", 1, "--json").json["pruned"] == []


def test_choosing_a_backup(folder):
    first, second = (dated(folder, datetime(2026, 1, day, tzinfo=UTC)) for day in (1, 2))

    def chosen(*flags):
        return rdbtool("inspect", folder, "--json", *flags).json["source"]

    assert (chosen(), chosen("--as-of", "2026-01-01T12:00Z")) == (
        str(folder / second.file),
        str(folder / first.file),
    )
    assert first.file in rdbtool("inspect", folder, "--as-of", "2025-01-01", expect=2).stderr
    rdbtool("verify", folder, "--max-age", "1ms", expect=1)
    dated(folder, datetime(2026, 1, 3, tzinfo=UTC), "other")
    assert "db, other" in rdbtool("inspect", folder, expect=2).stderr
    assert chosen("--name", "db") == str(folder / second.file)
    (folder / second.json_file).write_text(second.as_json().replace('"version": 1', '"version": 5'))
    rdbtool("prune", folder, "--keep-last", 1, expect=4)


def test_a_backup_whose_json_file_is_lost_is_pointed_out(folder):
    first, lost = (dated(folder, datetime(2026, 1, day, tzinfo=UTC)) for day in (1, 2))
    (folder / lost.json_file).rename(pending := folder / pending_name(lost))
    assert "no JSON file" not in rdbtool("verify", folder).stderr
    pending.unlink()
    for flags in (["-q"], ["--all"]):
        assert f"{lost.file} has no JSON file" in rdbtool("verify", folder, *flags).stderr
    assert "no JSON file" not in rdbtool("verify", folder, "--as-of", first.taken_at_ms).stderr


def test_sources_with_like_names_stay_apart(folder, tmp_path):
    for directory in ("a-b", "a/b"):
        (path := tmp_path / directory / "dump.rdb").parent.mkdir(parents=True)
        path.write_bytes(rdb(text_key(b"k")))
        rdbtool("backup", path, folder, "--keep-last", 1)
    assert len(names_in(folder)) == 4
    rdbtool("backup", path, folder, "--name", "../x", expect=2)
    masters = {
        name_of_server(Server.at(url, Options({"--sentinel": "mymaster"})), is_cluster=False)
        for url in ("redis://a,b", "redis://b,a", "redis://c")
    }
    assert len(masters) == 2
    for arguments in ((path, "unix://:hunter2@/s"), ("unix:/:hunter2@/s", folder)):
        assert "hunter2" not in rdbtool("backup", *arguments, expect=2).stderr


def test_every_command_says_which_backup_it_chose(folder, tmp_path):
    _, newest = (dated(folder, datetime(2026, 1, day, tzinfo=UTC)) for day in (1, 2))
    for command, *rest in (
        ["dump"],
        ["diff", folder],
        ["convert", "-o", tmp_path / "out.rdb"],
        ["backup", tmp_path / "copy"],
    ):
        assert newest.file in rdbtool(command, folder, *rest).stderr
    assert rdbtool("verify", folder, "--quiet").stderr == ""


def test_the_list_is_a_finding_if_a_backup_is_missing(folder):
    first, second = (dated(folder, datetime(2026, 1, day, tzinfo=UTC)) for day in (1, 2))
    for command in (["backups"], ["prune", "--keep-last", 1]):
        assert "backups of db" in rdbtool(*command, folder, "--name", "typo", expect=2).stderr
    (folder / second.json_file).write_text("{")
    assert second.json_file in rdbtool("backups", folder, expect=1).stderr
    assert first.file in rdbtool("verify", folder, expect=3).stderr
    rdbtool("verify", folder, "--as-of", "2026-01-01T12:00Z")
    (folder / second.json_file).unlink(), (folder / first.file).unlink()
    report = rdbtool("backups", folder, "--json", expect=1).json
    assert (report["error"]["kind"], report["backups"][0]["present"]) == ("missing", False)


def test_metrics_have_the_datas_age_and_share_a_file(folder, tmp_path, saved):
    metrics, old = tmp_path / "redis.prom", saved(rdb(aux(b"ctime", b"1700000000"), text_key(b"k")))
    runs = [
        subprocess.Popen([*RDBTOOL, "backup", old, folder, "--name", name, "--metrics", metrics, "-q"])
        for name in "abcd"
    ]
    assert [each.wait() for each in runs] == [0] * 4
    rdbtool("backup", tmp_path / "none.rdb", folder, "--name", "b", "--metrics", metrics, expect=5)
    lines = metrics.read_text().splitlines()
    series = {
        line.split()[0].removeprefix("rdbkit_backup_"): float(line.split()[1])
        for line in lines
        if line[0] != "#"
    }
    assert [series[f'success{{name="{name}"}}'] for name in "abcd"] == [1, 0, 1, 1]
    assert series['data_timestamp_seconds{name="a"}'] == 1_700_000_000
    assert series['data_age_seconds{name="a"}'] > 365 * 86400
    assert len(lines) == len(set(lines))
