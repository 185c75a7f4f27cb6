"""Tests backups and dumps in a real S3 server, also with lost requests and killed runs."""

import os
import random
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from itertools import count

import pytest

from rdbkit.errors import Refused, Unreachable
from rdbkit.io.places import open_store
from tests.support.backups import backup, holed, listed, noise, restored
from tests.support.buckets import APPENDER, CUT, CUT_ANSWER, HALVE_ANSWER, NAME, SECRET, faulty
from tests.support.clusters import cluster_of
from tests.support.forking import started
from tests.support.live import fill, serving
from tests.support.programs import RDBTOOL, aoftool, rdbtool
from tests.support.servers import REDIS_7_4
from tests.support.wire import request as command_of

SMALL, LARGE = noise(50), noise(110, 100_000)  # The large one takes three parts.


@pytest.fixture(autouse=True)
def environment(bucket, monkeypatch):
    for name, value in (bucket.environment | {"RDBKIT_PART_MIB": "5"}).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def store(bucket):
    return f"{bucket.url}/nightly"


def endings(bucket):
    return sorted(key.rpartition("Z")[2] for key in bucket.names())


def test_a_server_goes_to_a_bucket_and_back(bucket, store, keys, tmp_path):
    flags = ["--encrypt-to", keys.public, "--full-every", "7d", "--keep-last", 1]
    with serving(REDIS_7_4, LARGE) as server:
        full = backup(server.url, store, *flags)
        fill(server, 10)
        middle, last = backup(server.url, store, *flags), backup(server.url, store + "/", *flags)
        assert (last["kind"], last["pruned"]) == ("differential", [middle["path"]])
        for name in (store, last["path"]):
            rdbtool("diff", name, server.url, "--identity", keys.file)
    earlier = ["--as-of", full["taken_at_ms"], "--identity", keys.file]
    assert rdbtool("restore", store, "--dir", tmp_path / "data", "--json", *earlier).json["keys"] == 110
    data = [f".{content}.lz4.age{more}" for content in ("diff", "rdb") for more in ("", ".parity")]
    assert endings(bucket) == sorted([*data, ".json", ".json"])
    backup(REDIS_7_4.fixture, store, expect=6)


def test_a_cluster(bucket, store):
    with cluster_of(REDIS_7_4, 2) as cluster:
        for number in range(50):
            cluster("SET", number, number)
        for _ in range(2):
            taken = backup(cluster.url, store, "--cluster", "--keep-last", 1)
        assert restored(store) == restored(taken["path"]) == restored(cluster.url, "--cluster")
    assert len(bucket.names()) == 6
    bucket.put(shard := bucket.names()[1], bucket.get(shard)[:-2])
    rdbtool("verify", store, "--all", expect=1)
    rdbtool("verify", store, "--all", "--heal")
    rdbtool("verify", store, "--all")


def test_dumps_are_read_and_written(bucket, saved):
    source, url = saved(LARGE), f"{bucket.url}/a b+c~é%41/dump.rdb"
    rdbtool("convert", source, "-o", url, AWS_CHECKSUM_ALGORITHM="SHA256")
    assert bucket.names() == ["a b+c~é%41/dump.rdb"]
    rdbtool("diff", url, saved(bucket.get(bucket.names()[0]), "fetched.rdb"))
    rdbtool("diff", url, source)
    rdbtool("convert", source, "-o", url, expect=6)
    rdbtool("convert", url, "-o", url, "--force", expect=6)
    rdbtool("convert", saved(LARGE[:-3], "cut.rdb"), "-o", f"{bucket.url}/cut.rdb", expect=3)
    assert (len(bucket.names()), bucket.uploads()) == (1, [])
    rdbtool("dump", saved(SMALL), "-o", f"{bucket.url}/lines.jsonl.gz")
    rdbtool("convert", f"{bucket.url}/lines.jsonl.gz", "-o", url, "--force", "--target", "redis-7.4")
    assert restored(url) == restored(saved(SMALL))
    rdbtool("convert", url, "-o", f"{bucket.url}/shards/", "--split", 2)
    aoftool(
        "replay", saved(command_of("SET", "a", "1"), "log.aof"), "-o", f"{bucket.url}/shards/replayed.rdb"
    )
    assert bucket.names()[2:] == [
        f"shards/{each}.rdb" for each in ("dump.0-8191", "dump.8192-16383", "replayed")
    ]


def test_a_backup_heals(bucket, store, saved, tmp_path):
    taken = backup(saved(LARGE), store)
    sound = bucket.get(key := taken["path"].removeprefix(f"{bucket.url}/"))
    bucket.put(key, holed(sound, random.Random(1), 4, cuts_end=True))
    assert "mended" in rdbtool("verify", store).stderr
    assert rdbtool("repair", taken["path"], "-o", tmp_path / "out.rdb", "--json").json["outcome"] == "exact"
    rdbtool("verify", store, "--all", "--heal")
    assert bucket.get(key) == sound


def test_a_full_backup_in_cold_storage_makes_the_next_one_full(bucket, store, saved):
    cold = backup(source := saved(SMALL), store)["path"].rpartition("/")[2]

    def judge(request):
        return (
            (403, "InvalidObjectState") if request.command == "GET" and request.path.endswith(cold) else None
        )

    with faulty(bucket, judge) as proxied:
        assert backup(source, store, "--full-every", "7d", **proxied.environment)["kind"] == "full"


def test_a_listing_of_several_pages(bucket, store, saved):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: bucket.put(f"nightly/a{number}", b""), range(1010)))
    first, second = (backup(saved(SMALL), store, "--keep-last", 1) for _ in range(2))
    assert second["pruned"] == [first["path"]]


def test_mistakes_are_named(bucket, store, saved):
    source = saved(SMALL)
    for arguments, code, words, more in (
        (["verify", store], 5, "no such object", {}),
        (["backups", store], 5, "no such object", {}),
        (["prune", store, "--keep-last", 1], 5, "no such object", {}),
        (["backup", source, "s3://no-such-bucket/a"], 5, "denied", {"AWS_ACCESS_KEY_ID": APPENDER + "x"}),
        (["backups", "s3://no-such-bucket/a"], 5, "NoSuchBucket", {}),
        (["backups", store], 5, "denied", {"AWS_SECRET_ACCESS_KEY": "wrong"}),
        (["backups", store], 5, "no credentials", {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}),
        (["backups", store], 5, "nobody", {"AWS_PROFILE": "nobody"}),
        (["backups", store], 2, "AWS_ALLOW_HTTP", {"AWS_ENDPOINT_URL": "http://s3.invalid"}),
        (["backups", f"s3://id:{SECRET}@bucket/a"], 2, "environment", {}),
        (["convert", source, "-o", f"{bucket.url}/"], 2, "no file name", {}),
    ):
        message = rdbtool(*arguments, expect=code, **more).stderr
        assert (words in message, SECRET in message) == (True, False), message


def test_a_profile_in_the_usual_files(bucket, store, saved, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL", "AWS_REGION"):
        monkeypatch.delenv(name)
    keys = f"[ops]\naws_access_key_id = {bucket.key_id}\naws_secret_access_key = {SECRET}\n"
    config = f"[profile ops]\nregion = eu-west-1\nendpoint_url = http://127.0.0.1:{bucket.port}\n"
    files = {"AWS_SHARED_CREDENTIALS_FILE": keys, "AWS_CONFIG_FILE": config}
    backup(
        saved(SMALL),
        store,
        AWS_PROFILE="ops",
        **{name: str(saved(text.encode(), name)) for name, text in files.items()},
    )
    assert len(bucket.names()) == 3


def test_credentials_that_cannot_delete_still_back_up(bucket, store, saved):
    source, limited = saved(SMALL), replace(bucket, key_id=APPENDER).environment
    flags = ["--name", "db", "--keep-last", 1, "--full-every", "1d", "--json"]
    for _ in range(3):
        done = rdbtool("backup", source, store, *flags, **limited)
    assert (done.json["pruned"], len(done.json["backups"]), "not pruned" in done.stderr) == ([], 3, True)
    rdbtool("prune", store, "--keep-last", 1, expect=5, **limited)
    rdbtool("verify", store, "--all", **limited)
    assert len(rdbtool("prune", store, "--keep-last", 1, "--json").json["pruned"]) == 1
    assert len(bucket.names()) == 6


def test_local_sources_are_named_after_their_host(store, saved):
    assert rdbtool("backup", saved(SMALL), store, "--json").json["name"].startswith(socket.gethostname()[:4])


@pytest.mark.parametrize("conditions", ["honoured", "refused"])
def test_a_running_backup_keeps_others_off_its_name(bucket, store, saved, conditions):
    is_uploading, may_go_on = threading.Event(), threading.Event()

    def judge(request):
        if request.command == "PUT" and request.path.endswith(".diff.lz4"):
            is_uploading.set()
            may_go_on.wait(60)
        return (
            (501, "NotImplemented")
            if conditions == "refused" and "If-None-Match" in request.headers
            else None
        )

    with faulty(bucket, judge) as proxied, ThreadPoolExecutor(1) as pool:
        through, flags = proxied.environment, ["--full-every", "1d"]
        backup(source := saved(SMALL), store, *flags, **through)
        running = pool.submit(backup, source, store, *flags, **through)
        try:
            assert is_uploading.wait(60)
            backup(source, store, "--keep-last", 1, expect=6, **through)
            rdbtool("prune", store, "--keep-last", 1, expect=6, **through)
            backup(source, store, "--name", "db-2", "--keep-last", 1, **through)
        finally:
            may_go_on.set()
        assert restored(running.result()["path"]) == restored(source)
    assert len(bucket.names()) == 9


def test_only_one_of_many_contenders_holds_a_lock(store):
    inside, overlaps = [], []

    def contend(_):
        try:
            with (own := open_store(store)).lock("db", "held", "Wait."):
                inside.append(own)
                own.list()
                overlaps.append(len(inside))
                inside.remove(own)
        except Refused:
            pass

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(contend, range(15)))
    assert set(overlaps) == {1}


def test_another_hosts_lock_runs_out_and_its_holder_then_changes_nothing(bucket, store, monkeypatch):
    bucket.put("nightly/.db.lock/abc-1-def.7", b"")
    with pytest.raises(Refused), (own := open_store(store)).lock("db", "held", "Wait."):
        pass
    bucket.put("nightly/file", b"1")
    monkeypatch.setattr("rdbkit.io.buckets.leases._LIFE", timedelta(microseconds=1))
    with own.lock("db", "held", "Wait."):
        monkeypatch.setattr("rdbkit.io.buckets.leases._TRUSTED_SECONDS", 0)
        with pytest.raises(Unreachable, match="renewed"):
            own.delete("file")
        with pytest.raises(Unreachable, match="renewed"), own.publish("other") as file:
            file.write(b"2")
    assert bucket.names() == ["nightly/file"]


@pytest.mark.parametrize("fault", [CUT, CUT_ANSWER, HALVE_ANSWER, (503, "SlowDown")], ids=str)
def test_each_request_is_repeated_after_a_fault(bucket, store, saved, fault):
    tried = set()

    def judge(request):
        range_end = request.headers.get("Range", "").partition("-")[2]
        is_new = (mark := (request.command, request.path, range_end)) not in tried
        tried.add(mark)
        return fault if is_new else None

    with faulty(bucket, judge) as proxied:
        backup(source := saved(LARGE), store, **proxied.environment)
        tried.clear()
        rdbtool("diff", store, source, **proxied.environment)
    assert endings(bucket) == [".json", ".rdb.lz4", ".rdb.lz4.parity"]


def test_a_store_that_stays_away_fails_the_run_and_keeps_the_metrics(bucket, store, saved, tmp_path):
    flags = ["--keep-last", 1, "--metrics", metrics := tmp_path / "redis.prom"]
    good = backup(saved(SMALL), store, *flags)

    for broken in ("partNumber=2", "/"):
        with faulty(
            bucket, lambda request, at=broken: (400, "Gone") if at in request.path else None
        ) as proxied:
            assert (
                "Gone"
                in backup(saved(LARGE), store, *flags, expect=5, **proxied.environment)["error"]["message"]
            )
        assert ([each["path"] for each in listed(store)], len(bucket.names())) == ([good["path"]], 3)
        assert bucket.uploads() == []
        for line in ('success{name="db"} 0', 'keys{name="db"} 50'):
            assert line in metrics.read_text()


@pytest.mark.parametrize("kind", ["full", "differential"])
def test_a_run_is_killed_at_each_change_that_it_makes(bucket, saved, kind):
    old, new = saved(SMALL, "old.rdb"), saved(noise(55, 100_000) if kind == "full" else noise(60), "new.rdb")
    flags = ["--keep-last", 1, "--accept-shrink", *["--full-every", "1d"] * (kind == "differential")]
    for step in range(30):
        store, changes = f"{bucket.url}/{step}", count()
        for _ in range(2 if kind == "differential" else 1):
            backup(old, store, *flags)

        def judge(request, step=step, changes=changes):
            if request.command not in ("GET", "HEAD") and next(changes) >= step:
                process.kill()
                return CUT
            return None

        with faulty(bucket, judge) as proxied:
            command = [*RDBTOOL, "backup", new, store, "--name", "db", "-q", *flags]
            with started(command, env=os.environ | proxied.environment) as process:
                code = process.wait(60)
        assert code in (0, -9)
        assert rdbtool("verify", store, "--all", "--json").json["backups"]
        backup(old, store, "--keep-last", 1, "--accept-shrink")
        assert (sum(key.startswith(f"{step}/") for key in bucket.names()), bucket.uploads()) == (3, [])
        if not code:
            break
    assert (step > 9, code) == (True, 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_an_upload_leaves_nothing(bucket, store, saved, keys, number):
    sent = count()

    def judge(request):
        if "partNumber" in request.path and not next(sent):
            process.send_signal(number)

    command = [*RDBTOOL, "backup", saved(noise(500, 100_000)), store, "--encrypt-to", keys.public]
    with faulty(bucket, judge) as proxied, started(command, env=os.environ | proxied.environment) as process:
        assert process.wait(60) == 128 + number
    assert (bucket.names(), bucket.uploads()) == ([], [])


def test_only_the_uploads_under_a_prefix_are_aborted(bucket):
    for name in ("a b+~é/db-1.rdb", "a b+~é/db-1.rdb.parity", "a b+~é/db-2.rdb"):
        bucket.client.create_multipart_upload(Bucket=NAME, Key=bucket.prefix + name)
    open_store(f"{bucket.url}/a b+~é").drop_uploads("db-1")
    assert bucket.uploads() == ["a b+~é/db-2.rdb"]


def test_keys_that_may_not_list_uploads_are_no_error(bucket, monkeypatch):
    bucket.client.create_multipart_upload(Bucket=NAME, Key=bucket.prefix + "db-1.rdb")
    asked = []

    def judge(request):
        asked.append(request.path)
        return 403, "AccessDenied"

    with faulty(bucket, judge) as proxied:
        for name, value in proxied.environment.items():
            monkeypatch.setenv(name, value)
        open_store(bucket.url).drop_uploads("db-1")
    assert ["uploads" in path for path in asked] == [True]
    assert bucket.uploads() == ["db-1.rdb"]


def test_a_profile_that_needs_a_login_is_not_passed_over(store, saved):
    config = saved(b"[default]\r\nsso_session = corporate\r\n", "config")
    done = rdbtool("backups", store, expect=5, AWS_ACCESS_KEY_ID="", AWS_CONFIG_FILE=str(config))
    assert "export-credentials" in done.stderr
