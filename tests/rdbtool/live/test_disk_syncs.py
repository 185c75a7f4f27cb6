"""A sync that is not diskless overwrites the server's own dump, so it is made only where nothing is lost."""

import pytest

from tests.support.clusters import cluster_of
from tests.support.live import fill, serving
from tests.support.programs import rdbtool
from tests.support.servers import REDIS_6_2, REDIS_7_4, VALKEY_9_1

ON_DISK = {"repl_diskless_sync": "no", "save": (3600, 1)}


@pytest.fixture
def back_up(tmp_path):
    def run(server, *flags, url=None, expect=0):
        """A refusal must leave the dump as it is."""
        before = (dump := server.directory / "dump.rdb").exists() and dump.read_bytes()
        done = rdbtool("backup", url or server.url, tmp_path / "backups", "--json", *flags, expect=expect)
        assert expect != 6 or before == (dump.exists() and dump.read_bytes())
        return done

    return run


def least_user(server):
    server("ACL", "SETUSER", "cron", "on", ">word", "+sync", "+replconf")
    return server.url.replace("://", "://cron:word@")


def test_no_other_command_makes_one():
    with serving(REDIS_6_2, **ON_DISK) as server:
        refusal = rdbtool("inspect", server.url, expect=6).stderr
        assert ("--scan" in refusal, "--allow-disk-sync" in refusal) == (True, True)
        assert not (server.directory / "dump.rdb").exists()


@pytest.mark.parametrize("release", [REDIS_6_2, REDIS_7_4, VALKEY_9_1], ids=str)
def test_a_cron_job_goes_on_until_the_keys_collapse(release, back_up):
    with serving(release, **ON_DISK) as server:
        for night in range(3):
            fill(server, 100, f"night {night}")
            assert back_up(server).json["sync"] == "disk"
        server.save()
        server("DEL", *server("KEYS", "*")[10:])
        assert "10 keys, against 300" in back_up(server, expect=6).stderr
        assert back_up(server, "--allow-disk-sync", expect=1).json["shrunk"]


@pytest.mark.parametrize("later_keys", [0, 5])
def test_a_first_backup_after_a_flush(back_up, later_keys):
    with serving(REDIS_6_2, **ON_DISK) as server:
        fill(server, 100), server.save(), server("FLUSHDB"), fill(server, later_keys)
        back_up(server, expect=6)


def test_a_server_that_never_saves_by_itself(back_up):
    with serving(REDIS_6_2, repl_diskless_sync="no") as server:
        fill(server, 100)
        assert "no `save` rule" in back_up(server, expect=6).stderr
        back_up(server, "--allow-disk-sync")
        server("SET", "later", 1)
        assert back_up(server).json["keys"] == 101  # The dump that this sync replaces is the last backup.


def test_a_user_who_may_only_sync_goes_by_the_last_backup(back_up):
    with serving(REDIS_7_4, save=(3600, 1)) as server:
        url = least_user(server)
        assert [back_up(server, url=url).json["sync"] for _ in range(2)] == ["diskless"] * 2
        server("CONFIG", "SET", "repl-diskless-sync", "no")
        assert "the next backup" in back_up(server, url=url).stderr
        assert "+info" in back_up(server, url=url, expect=6).stderr
        server("ACL", "SETUSER", "cron", "+info", "+config|get")
        assert back_up(server, url=url).stderr == ""


def test_a_server_that_refuses_capa_eof_syncs_through_its_dump(back_up):
    with serving(REDIS_7_4, rename_command=("REPLCONF", "hidden")) as server:
        fill(server, 100)
        assert "is not diskless" in rdbtool("inspect", server.url, expect=6).stderr
        back_up(server, expect=6)


def test_each_shard_is_judged_by_itself(back_up):
    with cluster_of(REDIS_6_2, 2, **ON_DISK) as cluster:
        for number in range(100):
            cluster("SET", f"key:{number}", number)
        back_up(shard := cluster.masters[1], "--cluster", url=cluster.url)
        for key in shard("KEYS", "*")[5:]:
            shard("DEL", key)
        assert "5 keys, against" in back_up(shard, "--cluster", url=cluster.url, expect=6).stderr
