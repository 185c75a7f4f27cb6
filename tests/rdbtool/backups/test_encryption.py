"""Tests encrypted backups against the stock `age`."""

import base64
import io
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from rdbkit.io.encryption import decrypted, encrypted_bytes, new_key_pair
from tests.support.backups import backup, key_pair, listed, noise, restored, stock
from tests.support.clusters import cluster_of
from tests.support.handmade import aux, key, listpack, rdb, text_key
from tests.support.programs import rdbtool, run
from tests.support.servers import REDIS_7_4, REDIS_8_8
from tests.support.wire import request

DUMP = rdb(text_key(b"the-secret-name", b"the-secret-value"))


def age(*arguments, **options):
    return subprocess.check_output([stock("age"), *arguments], **options)


def everything_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("compression", ["lz4", "zstd"])
def test_stock_tools_give_the_dump_to_each_recipient(folder, saved, keys, tmp_path, compression):
    other, dump = key_pair(tmp_path / "other.txt"), noise(30_000)
    listing = saved(f"\ufeff# the night shift\r\n\r\n {other.public.upper()} \r\n".encode(), "recipients")
    flags = ["--encrypt-to", keys.public, "--encrypt-to", listing, "--compress", compression]
    taken = backup(saved(dump), folder, *flags)
    assert taken["recipients"] == [keys.public, other.public]
    for pair in (keys, other):
        compressed = age("-d", "-i", pair.file, taken["path"])
        assert subprocess.check_output([stock(compression), "-dc"], input=compressed) == dump


def test_keys_of_ssh(folder, saved, tmp_path):
    private = tmp_path / "id"
    subprocess.run([stock("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", private], check=True)
    taken = backup(source := saved(DUMP), folder, "--encrypt-to", f"{private}.pub")
    assert age("-d", "-i", private, taken["path"]).startswith(b"\x04\x22\x4d\x18")
    assert restored(folder, "--identity", private) == restored(source)


def test_every_command_reads_with_the_private_key(folder, saved, keys, tmp_path):
    file = backup(source := saved(DUMP), folder, "--encrypt-to", keys.public)["path"]
    typed = saved(keys.file.read_bytes().lower().replace(b"\n", b"\r\n"), "typed.txt")
    wrong = key_pair(tmp_path / "wrong.txt").file
    for number, name in enumerate((folder, file)):
        for command, *rest in (
            ["inspect"],
            ["verify"],
            ["dump"],
            ["diff", source],
            ["history", "the-secret-name"],
            ["convert", "-o", tmp_path / f"{number}.rdb"],
            ["restore", "--dir", tmp_path / f"data-{number}"],
            ["backup", tmp_path / f"copies-{number}"],
        ):
            assert "--identity" in rdbtool(command, name, *rest, expect=2).stderr
            rdbtool(command, name, *rest, "--identity", wrong, expect=5)
            rdbtool(command, name, *rest, "--identity", wrong, "--identity", typed)
    rdbtool("verify", folder, "--all", "--identity", wrong, expect=5)
    assert "no effect" in rdbtool("verify", source, "--identity", typed, expect=2).stderr


@pytest.mark.parametrize("flags", [[], ["--armor"]])
def test_what_age_wrote_is_read_and_its_damage_is_found(saved, keys, flags):
    file = age("-r", keys.public, *flags, input=noise(3000))
    assert rdbtool("verify", "-", "--identity", keys.file, "--json", stdin=file).json["keys"] == 3000
    for damaged in (file[:-100], file[:100_000] + b"AAAA" + file[100_004:], file[:40]):
        rdbtool("verify", saved(damaged), "--identity", keys.file, expect=3)


def test_the_public_key_is_enough_to_check_and_prune(folder, saved, keys):
    flags = ["--encrypt-to", keys.public, "--keep-last", 1]
    backup(saved(noise(100)[:-3]), folder, *flags, expect=3)
    first, second = (backup(saved(noise(100)), folder, *flags) for _ in range(2))
    assert second["pruned"] == [first["path"]]
    assert backup(saved(noise(10)), folder, *flags, expect=1)["shrunk"]
    assert len([*folder.iterdir()]) == 6
    scrubbed = rdbtool("verify", folder, "--all", "--json").json["backups"]
    assert [(each["state"], each["verified"]) for each in scrubbed] == [("sound", "hashes")] * 2


def test_an_encrypted_store_refuses_a_clear_backup(folder, saved, keys):
    backup(source := saved(DUMP), folder, "--encrypt-to", keys.public)
    for flags in ([], ["--name", "other"], ["--dry-run"]):
        assert "--allow-clear" in backup(source, folder, *flags, expect=6)["error"]["hint"]
    assert b"the-secret" not in everything_in(folder)
    backup(source, folder, "--allow-clear")
    assert [bool(each["recipients"]) for each in listed(folder)] == [True, False]


def test_a_fault_does_not_name_its_key_in_the_store(folder, saved, keys):
    repeated = key(16, b"the-secret-name", listpack(b"the-secret", 1, b"the-secret", 2))
    source = saved(rdb(repeated, header=b"REDIS0010"))
    assert "the-secret" in backup(source, folder.parent / "clear")["faults"][0]
    for _ in range(2):
        assert len(backup(source, folder, "--encrypt-to", keys.public, "--full-every", "1d")["faults"]) == 1
    assert b"the-secret" not in everything_in(folder)


def test_a_cluster_hides_its_functions_too(folder, keys):
    with cluster_of(REDIS_7_4, 2) as cluster:
        for node in cluster.masters:
            node("FUNCTION", "LOAD", "#!lua name=lib\nredis.register_function('f', function() end)")
        cluster("SET", "the-secret-name", "the-secret-value")
        taken = backup(cluster.url, folder, "--cluster", "--encrypt-to", keys.public)
        backup(cluster.url, folder, "--cluster", expect=6)
        assert restored(folder, "--identity", keys.file) == restored(cluster.url, "--cluster")
    opening = base64.b64decode(json.loads(Path(taken["path"], "cluster.json").read_text())["opening"])
    assert b"register" not in opening
    assert b"register" in age("-d", "-i", keys.file, input=opening)
    assert b"the-secret" not in everything_in(folder)
    rdbtool("verify", taken["path"], "--identity", keys.file)


def test_a_private_key_in_the_wrong_place_is_never_shown(folder, saved, keys):
    secret, source = keys.file.read_text().split()[-1], saved(REDIS_8_8.fixture.read_bytes())
    for flags in (
        ["--encrypt-to", secret],
        ["--encrypt-to", keys.file],
        ["--encrypt-to", keys.public[:-1]],
        ["--encrypt-to", saved(b"# nobody\n", "empty")],
        ["--identity", secret],
        ["--identity", saved(secret[:-1].encode(), "cut")],
    ):
        assert secret[20:40] not in rdbtool("backup", source, folder, *flags, expect=2).stderr
    assert not folder.exists()
    rdbtool("convert", source, "-o", folder.parent / "clear.rdb.age", expect=2)


KEEPING_SCRATCH = """if True:
    import io, runpy, sys, tempfile
    folder, tool = sys.argv.pop(1), sys.argv.pop(1)
    def kept(dir=None, buffering=-1):
        return open(tempfile.mkstemp(dir=folder)[0], "w+b", buffering)
    tempfile.TemporaryFile = kept
    runpy.run_module(tool, run_name="__main__")"""


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("rdbtool diff {store} {log} --identity {key}", 1),
        ("rdbtool dump {store} --format resp --identity {key}", 0),
        ("rdbtool repair {file} -o - --identity {key}", 0),
        ("rdbtool backup {log} {store} --name db --full-every 1d --encrypt-to {public}", 0),
        ("rdbtool backup {lines} {store} --name lines --encrypt-to {public}", 0),
        ("aoftool replay {hidden_log} -o - --identity {key}", 0),
        ("rdbtool history {hidden_log} the-secret-name --identity {key}", 0),
    ],
)
def test_no_temporary_file_has_clear_text(line, code, folder, saved, keys, tmp_path):
    huge = b"".join(b"the-secret-%d-" % number + bytes([number % 251]) for number in range(300_000))
    dump = saved(rdb(text_key(b"the-secret-name", b"the-secret"), text_key(b"huge", huge)))
    log = dump.read_bytes() + request("APPEND", "the-secret-name", "the-secret-too")
    names = {
        "file": backup(dump, folder, "--encrypt-to", keys.public)["path"],
        "log": saved(log, "log.aof"),
        "hidden_log": saved(age("-r", keys.public, input=request("SET", "the-secret-name", huge)), "log.age"),
        "lines": saved(b'{"key": "the-secret-name", "type": "string", "value": "the-secret"}', "lines"),
    }
    (scratch := tmp_path / "scratch").mkdir()
    words = line.format(store=folder, key=keys.file, public=keys.public, **names).split()
    done = run([sys.executable, "-c", KEEPING_SCRATCH, scratch, *words, "--quiet"], env=os.environ)
    assert done.code == code, done.stderr
    assert len(everything_in(scratch)) > 40
    assert b"the-secret" not in everything_in(scratch)


def test_a_signal_ends_the_wait_for_an_encrypted_pipe():
    """Only the main thread gets a signal, so no other may be the one that waits."""

    def read(size):
        assert threading.current_thread() is threading.main_thread()
        if pipe.tell() > 2 << 20:
            raise KeyboardInterrupt
        return pipe.read(size)

    recipient, identity = new_key_pair()
    pipe, before = io.BytesIO(encrypted_bytes(bytes(5 << 20), [recipient])), {*threading.enumerate()}
    with pytest.raises(KeyboardInterrupt):
        b"".join(decrypted(read, [identity], "pipe"))
    assert {*threading.enumerate()} <= before


def test_the_age_of_each_name_is_checked_without_the_private_key(folder, saved, keys):
    def take(name, *records):
        backup(saved(rdb(*records, text_key(b"k"))), folder, "--name", name, "--encrypt-to", keys.public)

    fresh, check = aux(b"ctime", b"%d" % time.time()), ["verify", folder, "--all", "--max-age", "1h"]
    take("a", fresh)
    rdbtool(*check)
    for records in ([aux(b"ctime", b"1700000000")], []):
        take("b", *records)
        rdbtool(*check, expect=1)
    rdbtool(*check, "--name", "a")
    take("b", fresh)
    rdbtool(*check)
