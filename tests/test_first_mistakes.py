"""The mistakes that a new user makes: each gets a message whose advice works."""

import re
import subprocess

import pytest

import aoftool.cli.app as aoftool_app
import rdbtool.cli.app as rdbtool_app
from tests.support.clusters import cluster_of
from tests.support.handmade import select, text_key
from tests.support.logs import T0, base, commands, directory_log, sealed_at, values_in
from tests.support.programs import aoftool, rdbtool
from tests.support.rdbserver import RDBSERVER
from tests.support.servers import REDIS_7_4


@pytest.fixture
def dump(tmp_path):
    """It lies in a data directory that has no AOF, as a server's defaults leave it."""
    (tmp_path / "data").mkdir()
    (path := tmp_path / "data" / "dump.rdb").write_bytes(base(text_key(b"user:42")))
    return path


@pytest.mark.parametrize("line", ["inspect", "verify -q", "dump", "backup -o x", "cut -o x", "replay -o x"])
def test_a_dump_does_not_pass_for_an_aof(line, dump, tmp_path):
    assert "has no AOF, so dump.rdb is read" in aoftool(*line.split(), dump.parent, cwd=tmp_path).stderr
    directory_log(tmp_path / "logged" / "data", base(), commands(0, "SET a 1"))
    assert "no AOF" not in aoftool(*line.split(), "data", cwd=tmp_path / "logged").stderr


@pytest.mark.parametrize("line", [f"revert --since {T0 + 5}", "undo --last FLUSHALL"])
def test_nothing_can_be_taken_back_without_an_aof(line, dump, tmp_path):
    assert "there is no AOF" in aoftool(*line.split(), dump.parent, "-o", tmp_path / "x", expect=2).stderr
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize("line", ["convert -o x", "restore --dir x"])
def test_a_filter_or_a_prefix_that_fits_no_key_is_told(line, dump, tmp_path):
    def warnings(*flags):
        return rdbtool(*line.split(), dump, "--force", "-q", *flags, cwd=tmp_path).stderr

    assert warnings("--match", "usr:*") == "warning: No key is left after the filters.\n"
    assert warnings("--rename-prefix", "usr:=u:") == 'warning: No key was renamed from the prefix "usr:".\n'
    assert warnings("--match", "user:*", "--rename-prefix", "user:=u:") == ""


@pytest.mark.parametrize(
    "writes",
    [
        commands(0, "SET a old", 10, "MULTI", "SET a bad", "EXEC", 20, "SET b 1"),
        commands(0, "SET a old", 9, 10, "SET a bad", 20),
        sealed_at(0, "SET a old") + sealed_at(10_000, "SET a bad") + sealed_at(20_000, "SET b 1"),
    ],
)
def test_revert_takes_the_positions_that_it_prints(writes, tmp_path):
    log = directory_log(tmp_path, base(), writes)
    by_time = aoftool("revert", log, "--since", T0 + 10, "--until", T0 + 19, "--dry-run", "--json").json
    window = ("--from", by_time["from"], "--before", by_time["before"])
    assert aoftool("revert", log, *window, "--dry-run", "--json").json == by_time
    assert by_time["writes"] == {"SET": 1}


def test_the_advice_for_an_aof_without_times_fits_revert(tmp_path):
    log = directory_log(tmp_path, base(), commands("SET a 1"))
    assert "`revert` takes --from" in aoftool("revert", log, "--since", T0, "--dry-run", expect=2).stderr


def test_inspect_leads_from_a_flush_to_an_undo_that_can_be_tried(tmp_path):
    log, output = directory_log(tmp_path, base(), commands(0, "SET a 1", "FLUSHALL")), tmp_path / "back.rdb"
    text = aoftool("inspect", log).text
    assert "INCIDENTS  none besides" in text
    assert "`aoftool undo --at POSITION`" in text
    at = ("--at", re.search(r"(?m)^(\S+) .* db0  FLUSHALL", text)[1])
    assert "Would undo FLUSHALL" in aoftool("undo", log, *at, "--dry-run").text
    plan = aoftool("undo", log, *at, "-o", output, "--dry-run", "--json").json
    assert (plan["dry_run"], plan["restored"], output.exists()) == (True, 1, False)
    aoftool("undo", log, *at, "-o", output)
    assert values_in(output) == {"a": "1"}


def test_swapped_arguments(dump, tmp_path):
    assert "SOURCE comes before KEY" in rdbtool("get", "user:42", dump, expect=5).stderr
    assert "SOURCE comes before KEY" in rdbtool("history", "user:42", dump, expect=5).stderr
    assert "PATTERN comes before SOURCE" in rdbtool("grep", dump, "user:42", expect=5).stderr
    assert "redis://cache:6379" in rdbtool("get", "cache:6379", "user:42", expect=5).stderr
    assert "order of the arguments" in rdbtool("backup", dump, f"unix://{tmp_path}/none", expect=2).stderr


def test_a_pattern_given_to_get(dump):
    assert "dump --match" in rdbtool("get", dump, "user:*", expect=1).stderr


def test_each_tool_points_to_the_commands_of_the_other():
    ours, theirs = rdbtool_app.app, aoftool_app.app
    assert ours.elsewhere.keys() == theirs.modules.keys() - ours.modules.keys()
    assert "`aoftool undo --help`" in rdbtool("undo", expect=2).stderr
    assert "`rdbtool restore --help`" in aoftool("restore", expect=2).stderr


def test_prune_says_that_it_found_nothing(dump):
    assert rdbtool("prune", dump.parent, "--keep-last", 1).text == "Nothing to prune among 0 backups.\n"


def test_a_redis_cluster_is_not_told_to_raise_databases(tmp_path):
    (path := tmp_path / "dump.rdb").write_bytes(base(select(2), text_key(b"k")))
    with cluster_of(REDIS_7_4, 1) as cluster:
        load = ("replay", path, "--cluster", "--to", cluster.url)
        assert "no cluster. Or move the keys with --move-db" in rdbtool(*load, expect=4).stderr
        assert rdbtool(*load, "--move-db", "2=0", "--json").json["keys"] == 1


def test_the_server_says_which_directive_names_a_missing_directory(tmp_path):
    line = [*RDBSERVER, "--dir", tmp_path / "none", "--port", "0"]
    done = subprocess.run(line, capture_output=True, text=True, timeout=60, check=False)
    assert (done.returncode, "`dir` directive" in done.stderr) == (5, True)


def test_help_has_none_of_the_parsers_notation():
    text = " ".join(rdbtool("inspect", "--help").text.split())
    assert text.startswith("Usage: rdbtool inspect [OPTIONS] SOURCE ")
    assert "big keys and prefixes. Default: 5. --target" in text
    assert "Take only this database. --key" in text
