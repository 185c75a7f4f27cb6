"""Tests that backups heal: as they are read, through `repair`, and through `verify --all --heal`."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.backups import backup, holed, noise, restored, stock
from tests.support.programs import rdbtool

DUMP = noise(12_000)


def states(folder, *flags, expect=0):
    found = rdbtool("verify", folder, "--all", "--json", *flags, expect=expect).json
    return [each["state"] for each in found["backups"]]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(("compression", "tool"), [("lz4", "lz4"), ("zstd", "zstd")])
def test_stock_tools_ignore_the_parity(folder, saved, compression, tool):
    bare, taken = (
        backup(saved(DUMP), folder, "--compress", compression, *more) for more in (["--no-parity"], [])
    )
    assert 1.018 < taken["bytes"] / bare["bytes"] <= 1.02
    file = Path(taken["path"])
    assert subprocess.check_output([stock(tool), "-dc", file]) == DUMP
    assert subprocess.check_output([tool, "-dc"], input=file.read_bytes()) == DUMP
    assert rdbtool("verify", "-", "--json", stdin=file.read_bytes()).json["keys"] == 12_000


@pytest.mark.parametrize("cuts_end", [False, True])
@pytest.mark.parametrize("form", ["lz4", "zstd", "encrypted"])
def test_every_way_of_healing(folder, saved, keys, tmp_path, form, cuts_end):
    writing = ["--encrypt-to", keys.public] if form == "encrypted" else ["--compress", form]
    reading = ["--identity", keys.file] * (form == "encrypted")
    file, sound = Path(backup(source := saved(DUMP), folder, *writing)["path"]), contents(folder)
    damaged = holed(file.read_bytes(), random.Random(form), 3, 0.0099, cuts_end=cuts_end)
    file.write_bytes(bytes(40) + damaged[40:])
    before = contents(folder)
    for name in (folder, file):
        assert rdbtool("diff", name, source, "--quiet", *reading).stderr.count("mended from its parity") == 1
    report = rdbtool("repair", file, "-o", tmp_path / "out.rdb", "--json", *reading).json
    assert (report["outcome"], (tmp_path / "out.rdb").read_bytes() == DUMP) == ("exact", True)
    assert states(folder, expect=1) == ["mendable"]
    assert contents(folder) == before
    assert states(folder, "--heal") == ["healed"]
    assert contents(folder) == sound
    assert states(folder, *reading) == ["sound"]


def test_a_backup_heals_without_its_json_file_and_from_a_pipe(folder, saved, tmp_path):
    damaged = holed(Path(backup(saved(DUMP), folder)["path"]).read_bytes(), random.Random(1), 2)
    assert rdbtool("verify", saved(damaged, "alone.lz4"), "--json").json["keys"] == 12_000
    assert rdbtool("repair", "-", "-o", "-", stdin=damaged).stdout == DUMP


@pytest.mark.parametrize("harm", ["missing", "damaged", "foreign"])
def test_parity_beside_a_file_is_made_again(folder, saved, keys, harm):
    file = backup(source := saved(DUMP), folder, "--encrypt-to", keys.public)["path"]
    parity, sound = Path(f"{file}.parity"), contents(folder)
    if harm == "missing":
        parity.unlink()
    elif harm == "damaged":
        parity.write_bytes(holed(parity.read_bytes(), random.Random(1), 2, 0.3))
    else:
        other = backup(source, folder.parent / "other", "--encrypt-to", keys.public)["path"]
        parity.write_bytes(Path(f"{other}.parity").read_bytes())
    assert restored(file, "--identity", keys.file) == restored(source)
    assert states(folder, expect=1) == ["mendable"]
    assert states(folder, "--heal") == ["healed"]
    assert contents(folder) == sound


def test_damage_beyond_the_parity_is_refused_and_then_salvaged(folder, saved, tmp_path):
    _, second = (Path(backup(saved(DUMP), folder)["path"]) for _ in range(2))
    data = second.read_bytes()
    second.write_bytes(damaged := data[:300_000] + bytes(40_000) + data[340_000:])
    metrics = tmp_path / "verify.prom"
    assert states(folder, "--heal", "--metrics", metrics, expect=3) == ["sound", "damaged"]
    assert second.read_bytes() == damaged
    for line in ("success", "mendable_backups"):
        assert f'rdbkit_verify_{line}{{name="{folder}"}} 0\n' in metrics.read_text()
    assert f'rdbkit_verify_damaged_backups{{name="{folder}"}} 1\n' in metrics.read_text()
    for name in (folder, second):
        rdbtool("verify", name, expect=3)
    report = rdbtool("repair", second, "-o", tmp_path / "out.rdb", "--json", expect=1).json
    assert (report["outcome"], 11_000 < report["keys"] < 12_000) == ("salvaged", True)


def test_a_scrub_finds_a_damaged_json_file_and_refuses_what_it_cannot_do(folder, saved):
    backup(source := saved(noise(5)), folder)
    for flags in ([source, "--all"], [folder, "--heal"], [folder, "--all", "--min-keys", 1]):
        rdbtool("verify", *flags, expect=2)
    next(folder.glob("*.json")).write_text("{")
    assert "DAMAGED" in rdbtool("verify", folder, "--all", expect=3).text


def test_the_metrics_of_verify_keep_the_last_success(folder, saved, tmp_path):
    def series():
        return dict(line.rsplit(" ", 1) for line in metrics.read_text().splitlines() if line[0] != "#")

    metrics = tmp_path / "all.prom"
    backup(saved(noise(5)), folder, "--metrics", metrics)
    rdbtool("verify", folder, "--name", "db", "--metrics", metrics)
    good = series()
    rdbtool("verify", folder, "--name", "db", "--metrics", metrics, "--min-keys", 6, expect=1)
    assert series() == good | {'rdbkit_verify_success{name="db"}': "0"}
    assert good['rdbkit_backup_keys{name="db"}'] == good['rdbkit_verify_keys{name="db"}'] == "5"


def test_without_the_library_a_backup_warns_and_a_sound_one_is_read(folder, saved):
    def without_library(*arguments, expect=0):
        script = "import runpy, sys; sys.modules['reed_solomon_leopard'] = None; "
        script += "runpy.run_module('rdbtool', run_name='__main__')"
        return rdbtool(*arguments, program=[sys.executable, "-c", script], expect=expect)

    file = Path(backup(source := saved(noise(100)), folder)["path"])
    without_library("diff", file, source)
    file.write_bytes(b"?" + file.read_bytes()[1:])
    assert "reed-solomon-leopard" in without_library("verify", folder, expect=4).stderr
    assert "--no-parity" in without_library("backup", source, folder, "--name", "db", "--quiet").stderr
    without_library("diff", folder, source)


def test_new_parity_has_the_owner_and_mode_of_its_file(folder, saved, keys):
    file = Path(backup(saved(noise(5)), folder, "--encrypt-to", keys.public)["path"])
    (parity := Path(f"{file}.parity")).unlink()
    file.chmod(0o640)
    os.chown(file, owner := os.geteuid() or 12345, -1)
    assert states(folder, "--heal") == ["healed"]
    assert (parity.stat().st_uid, parity.stat().st_mode & 0o777) == (owner, 0o640)


def test_a_link_leads_to_the_parity_and_the_full_backup(folder, saved, keys, tmp_path):
    flags, reading = ["--encrypt-to", keys.public, "--full-every", "7d"], ["--identity", keys.file]
    backup(saved(noise(100)), folder, *flags)
    file = Path(backup(source := saved(noise(200)), folder, *flags)["path"])
    file.write_bytes(bytes(40) + file.read_bytes()[40:])
    (link := tmp_path / "latest").symlink_to(file)
    assert restored(link, *reading) == restored(source)
    assert rdbtool("repair", link, "-o", tmp_path / "out.rdb", "--json", *reading).json["outcome"] == "exact"


def test_a_full_backup_without_its_json_file_is_judged_by_its_parity(folder, saved, keys):
    flags = ["--encrypt-to", keys.public, "--full-every", "7d"]
    full, _ = (Path(backup(saved(noise(2000)), folder, *flags)["path"]) for _ in range(2))
    min(folder.glob("*.json")).unlink()
    assert states(folder) == ["sound"]
    full.write_bytes(full.read_bytes()[:50_000])
    assert states(folder, expect=3) == ["damaged"]
