"""Backups of a cluster whose shards are too new to be read, or have a fault that their servers load."""

import io
from pathlib import Path

import lz4.frame
import pytest

from rdbkit.io.stores import LocalStore
from rdbtool.backups.run import BackupPlan, back_up
from rdbtool.common.endpoints import Options
from rdbtool.common.notices import Notice
from rdbtool.sources.servers import ServerSource
from tests.rdbtool.sources.test_newer_versions import UNKNOWN
from tests.support.clusters import cluster_of
from tests.support.handmade import sealed, stream
from tests.support.logs import values_in
from tests.support.programs import rdbtool
from tests.support.servers import REDIS_7_4, ROOT


class UpgradedServer(ServerSource):
    def snapshot(self, connection):
        return io.BytesIO(UNKNOWN)


def back_up_odd_clusters(folder):
    with cluster_of(REDIS_7_4, 2) as cluster:
        record = stream(claimed_length=2)
        cluster("SET", "a", "kept")
        cluster("RESTORE", "s", 0, sealed(record[:1] + record[3:] + b"\x09\x00"))
        rdbtool("backup", cluster.url, folder, "--cluster", "--name", "faulty")
        with pytest.warns(Notice, match="checksum alone"):
            back_up(
                UpgradedServer.at(cluster.url, Options({"--cluster": True})),
                LocalStore(folder),
                "newer",
                BackupPlan({}, None),
            )
    return folder


@pytest.mark.parametrize("is_frozen", [False, True], ids=["fresh", "frozen version 2"])
def test_such_a_set_is_kept_marked_and_restored(is_frozen, tmp_path):
    folder = ROOT / "fixtures" / "cluster-v2" if is_frozen else back_up_odd_clusters(tmp_path / "backups")
    faulty, newer = rdbtool("backups", folder, "--json").json["backups"]
    assert (faulty["keys"], len(faulty["faults"]), newer["keys"], newer["checked"]) == (
        2,
        1,
        None,
        "checksum",
    )
    assert values_in(folder, "--name", "faulty", "--key", "a") == {"a": "kept"}
    assert "too new" in rdbtool("inspect", folder, "--name", "newer", expect=4).stderr
    rdbtool("restore", f"{newer['path']}/shard-001.rdb.lz4", "--dir", tmp_path / "data")
    kept = lz4.frame.decompress(Path(newer["path"], "shard-001.rdb.lz4").read_bytes())
    assert (tmp_path / "data" / "dump.rdb").read_bytes() == kept
    assert kept.startswith(b"REDIS0015") if is_frozen else kept == UNKNOWN
