"""The commands in the README, the docs and `--help`. The runbook's are in aoftool/test_recipes.py."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import aoftool.cli.app
import rdbtool.cli.app
from tests.support import programs
from tests.support.logs import logging_server
from tests.support.parsers import parser
from tests.support.servers import REDIS_7_4, ROOT

TOOLS = {
    "rdbtool": parser(rdbtool.cli.app.app),
    "aoftool": parser(aoftool.cli.app.app),
}
README, BACKUPS = (ROOT / "README.md").read_text(), (ROOT / "docs/guides/backups.md").read_text()


def lines_in(text):
    return re.findall(r"^ *((?:rdbtool|aoftool) [a-z].*)", text, re.MULTILINE)


def run(line, directory, server=""):
    """Gives the output. Each path of the docs is put under `directory`."""
    line = re.sub(r" /(?=var|etc|data|backups)", f" {directory}/", line)
    line = re.sub(r"(redis|unix)://\S+", server, line)
    path = f"{Path(sys.executable).parent}:{REDIS_7_4.program('redis-server').parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", line], cwd=directory, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, (line, done.stderr)
    return done.stdout


PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")]


def links_in(page):
    links = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text())
    return [((page.parent / name).resolve() if name else page, anchor) for name, anchor in links]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_named_files_exist(page):
    for target, anchor in links_in(page):
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
        assert anchor in {"", *(re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings)}
    named = re.findall(
        r"`((?:rdbkit|rdbtool|aoftool|server|tests|scripts|fixtures)/[\w/.-]*)`", page.read_text()
    )
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_index_lists_every_page():
    assert {target for target, _ in links_in(ROOT / "docs/README.md")} == set(ROOT.glob("docs/*/*.md"))


def test_every_documented_command_has_flags_that_exist():
    blocks = [
        block for page in PAGES for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    ]
    helps = [command.help for tool in TOOLS.values() for command in tool.commands.values()]
    lines = lines_in("\n".join([*blocks, *helps]))
    assert len(lines) > 90
    for line in lines:
        tool, name, *arguments = shlex.split(re.sub(r"\$\(.*?\)| \|.*", "", line), comments=True)
        assert TOOLS[tool].commands[name].make_context(name, arguments).params, line


@pytest.mark.parametrize("tool", TOOLS)
def test_help_has_examples_and_whole_summaries(tool):
    overview = " ".join(getattr(programs, tool)("--help").text.split())
    for name, command in TOOLS[tool].commands.items():
        assert f"{name} {command.help.splitlines()[0]}" in overview
        assert any(line.split()[1] == name for line in lines_in(command.help))


def test_help_lists_a_commands_own_options_and_then_named_groups():
    _, *parts = re.split(r"(?m)^(\w[\w ]*):\n", programs.rdbtool("convert", "--help").text)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    assert [*sections] == [
        "Arguments",
        "Options",
        "Filters",
        "Changes to the data",
        "Source",
        "Connection",
        "Output",
    ]
    for flag, title in (
        ("--target", "Options"),
        ("--match", "Filters"),
        ("--sni", "Connection"),
        ("--json", "Output"),
    ):
        assert flag in sections[title]
    assert "Connection:" not in programs.aoftool("inspect", "--help").text


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("rdbtool ins", "inspect"),
        ("aoftool un", "undo"),
        ("rdbtool convert --ttl-j", "--ttl-jitter"),
        ("rdbtool convert --target redis-5", "redis-5.0"),
        ("aoftool undo --target valkey-8", "valkey-8"),
    ],
)
def test_the_shell_completes(typed, offered):
    tool, *words = typed.split()
    asking = {
        f"_{tool.upper()}_COMPLETE": "complete_bash",
        "COMP_WORDS": typed,
        "COMP_CWORD": str(len(words)),
    }
    assert getattr(programs, tool)(**asking).text.split() == [offered]


def test_the_readme_from_top_to_bottom(tmp_path):
    (tmp_path / "var" / "lib").mkdir(parents=True)
    with logging_server(
        REDIS_7_4, tmp_path / "var/lib/redis", appendfsync="always", aof_timestamp_enabled="yes"
    ) as server:
        server("SET", "user:1", "Ada"), server("FLUSHALL"), server("DEBUG", "POPULATE", 1000)
        for name in ("dump.rdb", "yesterday.rdb", "today.rdb"):
            server("SAVE"), (tmp_path / name).write_bytes((tmp_path / "var/lib/redis/dump.rdb").read_bytes())
        run("gzip <dump.rdb >backup.rdb.gz && cp -r /var/lib/redis /data", tmp_path)
        for line in lines_in(README):
            # Three run for long, and have tests of their own; a restore needs its server stopped.
            if line.split()[1] not in ("follow", "drill", "serve", "restore"):
                run(line.partition(" |")[0], tmp_path, server=f"unix://{server.socket}")
    assert "Ada" in run("rdbtool dump back.rdb", tmp_path)
    (restore,) = (line for line in lines_in(README) if line.split()[1] == "restore")
    run(f"rm -r /var/lib/redis && {restore}", tmp_path)
    with logging_server(REDIS_7_4, tmp_path / "var/lib/redis") as server:
        assert server("DBSIZE") == 1000


def test_backups_by_hand_by_cron_by_systemd_and_in_a_pod(tmp_path):
    data = tmp_path / "var/lib/redis"
    run("mkdir -p /etc/redis /var/lib /var/backups /data && echo word > /etc/redis/backup.pass", tmp_path)
    (tmp_path / "etc/redis/redis.conf").write_text(f"dir {data}\nappendonly yes\n")
    containers = re.findall(r"command: \[(.*)\]", (ROOT / "docs/guides/containers.md").read_text())
    *init_containers, cron_job = (re.sub('[,"]', "", words) for words in containers)
    *by_hand, restore = lines_in(re.search(r"```sh\n(.*?)```", BACKUPS, re.DOTALL)[1])
    with logging_server(REDIS_7_4, data, repl_diskless_sync_delay=0) as server:
        server("SET", "key", "saved")
        server(*re.search(r"`(ACL SETUSER .*?)`", BACKUPS)[1].replace("PASSWORD", "word").split())
        for line in by_hand:
            run(line, tmp_path, server=f"unix://{server.socket}")
        for pattern, user in ((r"\* \* \* (rdbtool .*)", "backup@"), (r"ExecStart=\S*/(rdbtool .*)", "")):
            assert run(re.search(pattern, BACKUPS)[1], tmp_path, server=f"unix://{user}{server.socket}") == ""
        run(cron_job.replace("/backups", "cron-backups"), tmp_path, server=f"unix://{server.socket}")
        server("SET", "key", "spoiled")
    assert "saved" in run("rdbtool dump cron-backups", tmp_path)
    run(f"{restore} && cp -r /var/backups/redis /backups", tmp_path)
    for line in init_containers:
        run(line, tmp_path)
    for directory in (data, tmp_path / "data"):
        with logging_server(REDIS_7_4, directory) as server:
            assert server("GET", "key") == b"saved"
