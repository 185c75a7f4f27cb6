"""Compares nightly backups, and an encrypted backup to S3, with restic on what redis-cli --rdb fetches."""

import os
import shutil
import tempfile
from pathlib import Path

from benchmarks.dumps import FOLDER, SIZES, dump_of
from benchmarks.measure import MIB, RDBTOOL, Cost, process, race, report, report_speed
from rdbkit.io.encryption import new_key_pair
from tests.support.buckets import s3_server
from tests.support.live import serving
from tests.support.servers import REDIS_8_8, Release

RESTIC = Release("restic-0.18.1")
# Of the chosen keys, one in ten is deleted and replaced by a new one, and the others each get one write.
CHANGE = """
local writes = {string = 'APPEND', list = 'RPUSH', set = 'SADD'}
for n = 1, ARGV[1] do
    local key, word = redis.call('RANDOMKEY'), ARGV[2] .. n
    local kind = redis.call('TYPE', key).ok
    if n % 10 == 0 then redis.call('RENAME', key, key .. ':' .. word)
    elseif writes[kind] then redis.call(writes[kind], key, word)
    elseif kind == 'hash' then redis.call('HSET', key, 'visits', word)
    elseif kind == 'zset' then redis.call('ZADD', key, n, word)
    else redis.call('XADD', key, '*', 'kind', word) end
end"""


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def restic(repository, *arguments):
    return process(RESTIC.program("restic"), "--quiet", "--repo", repository, *arguments)


def nightly(server, work):
    store, repository, fetched = work / "nightly", work / "restic", work / "dump.rdb"
    flags = ["--name", "db", "--quiet"]
    differential = process(RDBTOOL, "backup", server.url, store, *flags, "--full-every", "7d")
    restic(repository, "init")()
    sizes = []
    for night in range(7):
        if night:
            server("EVAL", CHANGE, 0, SIZES["mixed"] // 100, night)
        differential()
        process(*server.cli("--rdb", fetched))()
        restic(repository, "backup", fetched)()
        sizes.append(size_of(store))
    detail = f"{sizes[-1] / 1e6:.0f} MB against {sizes[0] / 1e6:.0f} MB"
    report("seven nights: size, to one full", sizes[-1] / sizes[0], "x", at_most=1.5, detail=detail)
    detail = f"{sizes[-1] / 1e6:.0f} MB against {(peer := size_of(repository)) / 1e6:.0f} MB"
    report("seven nights: size, to restic's", sizes[-1] / peer, "x", at_most=0.333, detail=detail)

    def restoring(source):
        def run():
            shutil.rmtree(work / "data", ignore_errors=True)
            return process(RDBTOOL, "restore", source, "--dir", work / "data", "--quiet")()

        return run

    # A file is the source, since the time of a sync would hide the difference.
    full = process(RDBTOOL, "backup", fetched, work / "full", *flags, "--keep-last", 1)
    differential = process(RDBTOOL, "backup", fetched, store, *flags, "--full-every", "7d")
    report_time("differential backup", race(ours=differential, peer=full))
    report_time("restore of a differential", race(ours=restoring(store), peer=restoring(work / "full")))


def report_time(what, costs):
    ours, full = costs["ours"].seconds, costs["peer"].seconds
    report(f"{what}: time", ours / full, "x", at_most=2, detail=f"{ours:.2f} s against {full:.2f} s")


def to_s3(server, work):
    recipient, fetched = new_key_pair()[0], work / "dump.rdb"
    with s3_server() as s3:
        os.environ.update(s3.environment)

        def ours():
            return process(RDBTOOL, "backup", server.url, s3.another().url, "--encrypt-to", recipient, "-q")()

        def peer():
            repository = s3.another().url.replace("s3://", f"s3:{s3.environment['AWS_ENDPOINT_URL']}/")
            restic(repository, "init")()
            steps = [process(*server.cli("--rdb", fetched))(), restic(repository, "backup", fetched)()]
            return Cost(sum(each.seconds for each in steps))

        costs = race(ours=ours, peer=peer)
    report_speed("encrypted backup to S3", costs["ours"], costs["peer"], 1)
    report("encrypted backup to S3: memory", costs["ours"].peak_bytes / MIB, "MiB", at_most=200)


def main():
    with serving(REDIS_8_8, dump_of("mixed")) as server, tempfile.TemporaryDirectory(dir=FOLDER) as name:
        work = Path(name)
        os.environ.update(RESTIC_PASSWORD="benchmark", XDG_CACHE_HOME=str(work / "cache"))
        to_s3(server, work)
        nightly(server, work)
