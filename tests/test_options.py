"""Every command, with every option, on every kind of input: an option is used, or it is refused."""

import gzip
import shutil
import tarfile

import pytest

import aoftool.cli.app
import rdbtool.cli.app
from tests.support import programs
from tests.support.handmade import text_key
from tests.support.live import serving
from tests.support.logs import T0, base, commands, directory_log, values_in
from tests.support.parsers import parser
from tests.support.programs import run_all
from tests.support.servers import REDIS_7_4, ROOT

COMMANDS = {
    (tool, name): command
    for tool, app in (("rdbtool", rdbtool.cli.app.app), ("aoftool", aoftool.cli.app.app))
    for name, command in parser(app).commands.items()
}
WRITES = commands(0, "SELECT 0", "SET k early", 10, "SET k late", 20, "SET gone 1", "DEL gone")
LOGS = {"single log", "piped log", "manifest", "data directory", "tar", "archive"}
KINDS = LOGS | {"dump", "piped dump", "json lines", "backups", "cluster backup", "server"}
SERVER = {"server"}

# These are the kinds of source that use each option.
SOURCE_OPTIONS = {
    "--as-of": (["now"], LOGS | {"backups"}),
    "--name": (["frozen"], {"backups"}),
    "--identity": (["{identity}"], {"backups", "cluster backup"}),
    "--map-command": (["ZAP=DEL"], LOGS),
    "--skip-command": (["JSON.*"], LOGS),
    "--keep-command": (["JSON.*"], LOGS),
    "--config": (["{config}"], LOGS),
    "--jobs": (["2"], KINDS),
    "--max-memory": (["64mb"], LOGS),
    "--server": (["{program}"], LOGS),
    "--password-file": (["{config}"], SERVER),
    "--timeout": (["30s"], SERVER),
    "--sentinel": (["mymaster"], SERVER),
    "--sentinel-user": (["watcher", "--sentinel", "mymaster"], SERVER),
    "--sentinel-password-file": (["{config}", "--sentinel", "mymaster"], SERVER),
    "--cluster": ([], SERVER),
    "--from-replicas": (["--cluster"], SERVER),
    "--scan": ([], SERVER),
    "--allow-disk-sync": ([], SERVER),
    "--tls-ca": (["{config}"], set()),
    "--tls-cert": (["{config}"], set()),
    "--tls-key": (["{config}", "--tls-cert", "{config}"], set()),
    "--tls-insecure": ([], set()),
    "--sni": (["localhost"], set()),
}
OF_DESTINATIONS = [
    "--password-file",
    "--timeout",
    "--cluster",
    *(each for each in SOURCE_OPTIONS if "sentinel" in each),
]
# The options that the command, or its destination, uses whatever the source is.
EXCEPTIONS = {
    ("rdbtool", "backup", "--name"): KINDS,
    ("rdbtool", "restore", "--config"): KINDS,
    **{("rdbtool", "replay", flag): KINDS for flag in OF_DESTINATIONS},
    ("aoftool", "verify", "--since"): {"archive"},
    # A server takes these, and is then refused for being no log.
    **{("aoftool", name, flag): SERVER for name in ("replay", "undo", "revert") for flag in OF_DESTINATIONS},
    ("aoftool", "rewrite", "--name"): KINDS,
}
FILTERS = "--db 0 --key k --match k* --exclude x --keys-from {config} --exclude-from {config} --sample 50%"
TYPED = f"{FILTERS} --type string"
EDITS = "--ttl shift --snapshot-time now --ttl-jitter 1s --seed 1 --move-db 1=2 --rename-prefix a=b"
EDITS += " --drop-module m --drop-functions --json-as-string"
TARGET = "--target redis-7.4 --with-module m --without-module n"
LOSSES = f"{TARGET} --allow-loss"
KEEP = "--keep-last 1 --keep-hourly 1 --keep-daily 1 --keep-weekly 1 --keep-monthly 1"
# Each command has its shortest form first. Its later forms have all of its other options between them.
FORMS = {
    ("rdbtool", "inspect"): [
        "{}",
        f"{{}} --top 1 --target redis-7.4 --html x --force --separator : --prefix k* {TYPED}",
    ],
    ("rdbtool", "verify"): [
        "{}",
        f"{{}} {TARGET} --max-age 1d --min-keys 1 --metrics m",
        "{} --boot /bin/false",
    ],
    ("rdbtool", "dump"): [
        "{} -o x",
        f"{{}} --output x --framed --decode --allow-loss --force {TYPED}",
        "{} -o x --format csv --target redis-7.4 --separator : --prefix k*",
        "{} -o x --format parquet --elements",
    ],
    ("rdbtool", "diff"): [
        "{} {dump}",
        f"{{}} {{dump}} --summary --ignore-ttl --bookkeeping --max-changes 1 {TYPED}",
        "{} {dump} --ttl-tolerance 1s",
        "{} {dump} --memory --top 1 --target redis-7.4 --html x --force --separator : --prefix k*",
    ],
    ("rdbtool", "get"): ["{} k", "{} k --db 0 --no-decode"],
    ("rdbtool", "grep"): ["k {}", f"k {{}} -i -F -l --no-decode --allow-unsearched {TYPED}", "k {} -c"],
    ("rdbtool", "history"): ["{} k", "{} k --db 0 --max-changes 1 --no-values"],
    ("rdbtool", "convert"): [
        "{} -o x",
        f"{{}} {{dump}} --output x {LOSSES} --on-conflict last --split 2 --force {TYPED} {EDITS}",
        "{} -o x --slots 1-9",
        "{} -o x --exclude-value v --elements --on-unsearched keep -i -F --no-decode",
    ],
    ("rdbtool", "replay"): [
        "{} --to {to} --dry-run",
        f"{{}} --to {{to}} --dry-run --on-conflict skip {LOSSES} {TYPED} {EDITS}",
    ],
    ("rdbtool", "restore"): [
        "{} --dir x",
        "{} --dir x --appendonly --dbfilename a --appendfilename b --appenddirname c --force",
        f"{{}} --dir x --if-empty --dry-run {TYPED} {LOSSES} {EDITS}",
    ],
    ("rdbtool", "backup"): [
        "{} x",
        f"{{}} x --max-shrink 9% --metrics m {KEEP}",
        "{} x --accept-shrink --dry-run --allow-clear",
        "{} x --full-every 1d --cache-dir c --compress zstd --no-parity --encrypt-to {recipients}",
    ],
    ("rdbtool", "repair"): ["{} -o x", "{} --output x --max-loss 1k --suspects s --force"],
    ("aoftool", "inspect"): ["{}", "{} --top 1"],
    ("aoftool", "verify"): ["{}", f"{{}} {TARGET} --max-age 1d --metrics m"],
    ("aoftool", "dump"): [
        "{} -o x",
        f"{{}} --output x --format jsonl --command set --since {T0} --until now --force {FILTERS}",
    ],
    ("aoftool", "replay"): [
        "{} -o x",
        f"{{}} --output x --before a:1 --skip a:1 --script-timeout 1s {LOSSES} --force {TYPED} {EDITS}",
        "{} --to {to} --dry-run --on-conflict skip",
    ],
    ("aoftool", "cut"): ["{} -o x", "{} --output x --before a:1 --skip a:1 --appendfilename b --force"],
    ("aoftool", "undo"): [
        "{} -o x --last DEL",
        f"{{}} --output x --at a:1 --on-conflict merge {LOSSES} --force",
        "{} --to {to} --last DEL --dry-run --rollback r --insist",
    ],
    ("aoftool", "revert"): [
        f"{{}} -o x --since {T0 + 5}",
        f"{{}} --output x --from a:1 --before a:1 --until now --command set {LOSSES} --force {TYPED}",
        f"{{}} --to {{to}} --since {T0} --dry-run --on-conflict merge --rollback r --insist",
    ],
    ("aoftool", "repair"): ["{} --dry-run", "{} --output x --max-loss 1k --suspects s --force"],
    ("aoftool", "rewrite"): [
        "{} -o x",
        f"{{}} --output x --base text {LOSSES} --force {TYPED}",
    ],
    ("aoftool", "backup"): ["{} -o x", "{} --output x --force"],
}
FORMS["aoftool", "diff"] = FORMS["rdbtool", "diff"]
TAKE_NO_SOURCE = {
    ("rdbtool", "backups"),
    ("rdbtool", "doctor"),
    ("rdbtool", "prune"),
    ("aoftool", "follow"),
    ("aoftool", "rollback"),
    ("aoftool", "drill"),
}
NEVER_END = {("rdbtool", "serve")}
# One of these never ends, two would change the inputs, one does not go with --json, and one needs a store.
TESTED_ELSEWHERE = {"--follow", "--in-place", "--heal", "--raw", "--all"}


def tar_of(directory, path, mode="w"):
    with tarfile.open(path, mode) as tar:
        tar.add(directory, "var/lib/redis")
    return path


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    (folder / "redis.conf").write_text("rename-command DEL ZAP\n")
    (folder / "dump.rdb").write_bytes(base(text_key(b"k", b"late")))
    (folder / "log.aof").write_bytes(WRITES)
    manifest = directory_log(folder / "data", base(), WRITES) / "appendonly.aof.manifest"
    with serving(REDIS_7_4) as source, serving(REDIS_7_4) as destination:
        yield {
            "dump": folder / "dump.rdb",
            "piped dump": folder / "dump.rdb",
            "json lines": ROOT / "fixtures" / "jsonl-v1.jsonl",
            "single log": folder / "log.aof",
            "piped log": folder / "log.aof",
            "manifest": manifest,
            "data directory": folder / "data",
            "tar": tar_of(folder / "data", folder / "data.tgz", "w:gz"),
            "archive": shutil.copytree(ROOT / "fixtures" / "archive-v1", folder / "archive"),
            "backups": ROOT / "fixtures" / "backup-v1",
            "cluster backup": next((ROOT / "fixtures" / "cluster-v1").glob("*.cluster")),
            "server": source.url,
            "config": folder / "redis.conf",
            "identity": ROOT / "fixtures" / "backup-v4" / "key.txt",
            "recipients": ROOT / "fixtures" / "backup-v4" / "key.pub",
            "to": destination.url,
            "program": REDIS_7_4.program("redis-server"),
        }


def line_of(tool, name, words, kind, inputs):
    is_piped = kind.startswith("piped")
    named = {key: inputs[key] for key in ("config", "to", "dump", "program", "identity", "recipients")}
    arguments = (word.format("-" if is_piped else inputs[kind], **named) for word in words)
    return [tool, inputs[kind] if is_piped else None, name, *arguments]


def flags_of(command):
    return [each.opts for each in command.params if each.opts[0].startswith("-")]


def is_refused(outcome):
    return outcome.code == 2 and "has no effect" in outcome.stderr


def test_every_command_is_walked():
    assert FORMS.keys() | TAKE_NO_SOURCE | NEVER_END == COMMANDS.keys()


@pytest.mark.parametrize(("tool", "name"), FORMS)
def test_an_option_is_used_or_refused(tool, name, inputs, tmp_path):
    shortest, *longer = ([*form.split(), "--json", "--quiet"] for form in FORMS[tool, name])
    by_source = dict(SOURCE_OPTIONS)
    if name in ("verify", "replay", "cut") and tool == "aoftool":
        by_source |= {"--since": (["now"], set()), "--until": (["now"], LOGS)}
        by_source |= {"--appenddirname": (["c"], KINDS - {"single log", "piped log", "dump", "piped dump"})}
    if name == "history":
        by_source |= dict.fromkeys(("--since", "--until"), (["now"], LOGS | {"backups"}))
    walked, cases = {word for form in (shortest, *longer) for word in form} | TESTED_ELSEWHERE, []
    for spellings in flags_of(COMMANDS[tool, name]):
        assert (walked | by_source.keys()) & {*spellings}, f"{spellings} is not walked"
        for flag in by_source.keys() & spellings:
            values, users = by_source[flag]
            users = EXCEPTIONS.get((tool, name, flag), users)
            if tool == "aoftool" and name != "diff" and "piped log" in users:
                users = users - {"backups"} if users is not KINDS else users
                users = users | {"json lines"}  # JSON Lines could be a damaged AOF.
                if name == "repair":  # It reads a pipe only after the options are settled.
                    users = users | {"piped dump"}
            cases += (([*shortest, flag, *values], kind, kind in users) for kind in sorted(KINDS))
    cases += ((form, kind, True) for form in (shortest, *longer) for kind in sorted(KINDS))
    outcomes = run_all([line_of(tool, name, words, kind, inputs) for words, kind, _ in cases], tmp_path)
    wrong = [
        (" ".join(words), kind, outcome.code, outcome.stderr)
        for (words, kind, is_used), outcome in zip(cases, outcomes, strict=True)
        if is_refused(outcome) == is_used or outcome.code > 6 or "See `" in outcome.stderr
    ]
    assert not wrong
    assert any(each.code == 0 for each in outcomes)
    for number, outcome in enumerate(outcomes):
        assert not (is_refused(outcome) and list((tmp_path / str(number)).iterdir()))


@pytest.mark.parametrize("kind", sorted(LOGS - {"archive"}))
def test_as_of_goes_back_in_every_command(kind, inputs, tmp_path):
    forms = [
        "rdbtool dump {} -o x",
        "rdbtool convert {} -o x",
        "rdbtool restore {} --dir x",
        "rdbtool backup {} x",
        "aoftool replay {} -o x",
        "aoftool cut {} -o x",
        "rdbtool diff {} {dump}",
        "aoftool diff {} {dump}",
    ]
    lines = [
        line_of(*form.split()[:2], [*form.split()[2:], "--as-of", str(T0 + 5)], kind, inputs)
        for form in forms
    ]
    *written, first, second = run_all(lines, tmp_path)
    assert [each.code for each in written] == [0] * 6
    assert [values_in(tmp_path / str(number) / "x") for number in range(6)] == [{"k": "early"}] * 6
    assert all('"early" -> "late"' in each.text for each in (first, second))


def test_diff_takes_a_time_and_a_name_for_each_side(inputs, tmp_path):
    log, backups = inputs["manifest"], tmp_path / "backups"
    done = programs.rdbtool("diff", log, log, "--as-of", T0 + 5, "--as-of", T0 + 15, expect=1)
    assert '"early" -> "late"' in done.text
    assert "After 1 command A ends" in done.text
    assert "each side" in programs.rdbtool("diff", log, inputs["dump"], *["--as-of", T0] * 2, expect=2).stderr
    programs.rdbtool("diff", log, log, *["--as-of", T0] * 3, expect=2)
    programs.rdbtool("backup", log, backups, "--name", "a", "--as-of", T0)
    programs.rdbtool("backup", log, backups, "--name", "b")
    assert (
        programs.rdbtool("diff", backups, backups, "--name", "a", "--name", "b", "--json", expect=1).json[
            "changed"
        ]
        == 1
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("rdbtool dump {} --force", "--force has no effect"),
        ("rdbtool inspect {} --force", "--force has no effect"),
        ("rdbtool convert {} -o - --force", "--force has no effect"),
        ("aoftool dump {} --force", "--force has no effect"),
        ("aoftool replay {} --to {to} --force", "--force has no effect"),
        ("aoftool repair {} --in-place --force", "--force has no effect"),
        ("aoftool drill --force", "--force has no effect"),
        ("rdbtool restore {} --dir x --force --if-empty", "--force has no effect"),
        ("rdbtool convert {} -o x --elements", "--elements has no effect"),
        ("rdbtool convert {} -o x -F", "--fixed-strings has no effect"),
        ("rdbtool grep k {} -l -c", "-l has no effect"),
        ("rdbtool get {} k --raw --json", "--json has no effect"),
        ("rdbtool dump {} --format csv --decode", "--decode goes only"),
        ("rdbtool convert {} -o x --seed 1", "--seed has no effect"),
        ("rdbtool convert {} -o x --on-conflict last", "--on-conflict has no effect"),
        ("rdbtool convert {} -o x --with-module m", "--with-module has no effect"),
        ("rdbtool verify {} --with-module m", "--with-module has no effect"),
        ("aoftool rewrite {} -o x --with-module m", "--with-module has no effect"),
        ("aoftool replay {} -o x --on-conflict fail", "--on-conflict has no effect"),
        ("aoftool replay {} -o x --until now", "--until has no effect"),
        ("aoftool replay {} -o x --scan", "No such option"),
        ("aoftool follow {to} x --tls-insecure", "--tls-insecure has no effect"),
        ("rdbtool diff {} {} --summary --max-changes 1", "--max-changes has no effect"),
        ("rdbtool backup {} x --accept-shrink --max-shrink 9%", "--max-shrink has no effect"),
        ("rdbtool dump {to}?db=3", "add --db 3"),
        ("rdbtool dump {to} --scan --allow-disk-sync", "makes no sync"),
        ("rdbtool convert {} -o x --slots 1-2 --slots 3-4", "--slots is given 2 times"),
        ("aoftool undo {} -o x --at a:1 --at a:2", "--at is given 2 times"),
        ("aoftool replay {} -o x --until now --as-of now", "--until is given 2 times"),
        ("rdbtool convert {} -o x.csv", "ends in .csv"),
        ("aoftool replay {} -o x.jsonl.gz", "ends in .jsonl"),
        ("rdbtool repair {} -o x.json", "ends in .json"),
        ("rdbtool dump {} -o x.rdb", "ends in .rdb"),
        ("rdbtool convert {} -o x.parquet", "ends in .parquet"),
        ("rdbtool dump {} -o x.parquet.gz", "compressed inside"),
        ("rdbtool dump {} -o x.csv --elements", "--elements has no effect"),
        ("rdbtool dump {} -o x.parquet --allow-loss", "--allow-loss has no effect"),
        ("rdbtool dump {} --prefix a", "--prefix has no effect"),
        ("rdbtool diff {} {} --separator :", "--prefix has no effect"),
        ("rdbtool diff {} {} --html x", "--html has no effect"),
        ("rdbtool diff {} {} --memory --ignore-ttl", "--ignore-ttl has no effect"),
        ("aoftool dump {} -o x.csv", "ends in .csv"),
    ],
)
def test_an_option_that_the_rest_of_the_line_leaves_no_effect(line, cause, inputs, tmp_path):
    tool, _, *arguments = line_of(*line.split()[:2], line.split()[2:], "dump", inputs)
    assert cause in getattr(programs, tool)(*arguments, expect=2, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())


def test_the_ending_of_the_output_chooses_the_format(inputs, tmp_path):
    def written(tool, source, name, *flags):
        tool("dump", inputs[source], "-o", tmp_path / name, *flags)
        return (tmp_path / name).read_bytes()

    assert written(programs.rdbtool, "dump", "t.csv").startswith(b"db,key,type")
    assert written(programs.rdbtool, "dump", "t.RESP").startswith(b"*2\r\n")
    assert written(programs.rdbtool, "dump", "u.csv", "--format", "jsonl").startswith(b'{"db"')
    assert gzip.decompress(written(programs.rdbtool, "dump", "t.csv.gz")).startswith(b"db,key,type")
    assert written(programs.aoftool, "single log", "t.jsonl").startswith(b'{"position"')
    assert written(programs.aoftool, "single log", "t.aof").startswith(b"*2\r\n")


def test_a_quiet_diff_says_only_that_they_differ(inputs):
    done = programs.rdbtool("diff", inputs["dump"], inputs["json lines"], "-q", expect=1)
    assert (done.stdout, done.stderr.count("\n")) == (b"", 1)
    assert done.stderr.startswith("finding: the datasets differ")


STORES = ["rdbtool backup {dump} X", "rdbtool backups X", "rdbtool prune X --keep-last 1"]
LOCAL_PLACES = [
    "rdbtool backup {dump} x --metrics X",
    "rdbtool backup {dump} x --full-every 1d --cache-dir X",
    "rdbtool restore {dump} --dir X",
    "aoftool follow {to} X",
    "aoftool follow {to} x --metrics X",
    "aoftool rewrite {dump} -o X",
    "aoftool backup {dump} -o X",
    "aoftool cut {dump} -o X",
]


def test_no_address_is_taken_for_a_local_folder(inputs, tmp_path):
    outputs = ["rdbtool convert {dump} -o X", "rdbtool dump {dump} -o X", "rdbtool inspect {dump} --html X"]
    forms = [each.replace("X", url) for url in ("s3://b/p", "gs://b/p") for each in LOCAL_PLACES]
    forms += (each.replace("X", "https://b/p") for each in STORES + outputs)
    forms += (each.replace("X", "-") for each in STORES + LOCAL_PLACES)
    outcomes = run_all(
        [line_of(*each.split()[:2], each.split()[2:], "dump", inputs) for each in forms], tmp_path
    )
    assert [form for form, outcome in zip(forms, outcomes, strict=True) if outcome.code != 2] == []
    assert not list(tmp_path.glob("*/*"))


@pytest.mark.parametrize(
    "address",
    [
        "unix://u:hunter2@{}/none",
        "unix://u:x/y @hunter2@{}/none",
        "unix://{}/none?password=x@hunter2",
        "unix://{}/none?password=x&hunter2",
        "unix:/:hunter2@{}/none",
        "s3://key:hunter2@bucket/p",
        "u:hunter2@h",
        "hunter2@h:6379",
        "URL=unix://u:hunter2@{}/none",
    ],
)
def test_no_argument_in_any_position_prints_a_password(address, inputs, tmp_path):
    address, lines = address.format(tmp_path), []
    forms = {key: forms[0] for key, forms in FORMS.items()}
    forms |= {("rdbtool", "backups"): "x", ("rdbtool", "prune"): "x --keep-last 1"}
    forms |= {("aoftool", "follow"): f"unix://{tmp_path}/none x", ("aoftool", "drill"): "--rounds 0"}
    for (tool, name), form in forms.items():
        _, _, _, *words = line_of(tool, name, form.split(), "single log", inputs)
        variants = [[*words[:at], address, *words[at + 1 :]] for at in range(len(words))] + [
            [*words, address]
        ]
        variants += (
            [*words, each.opts[0], address]
            for each in COMMANDS[tool, name].params
            if each.opts[0].startswith("-") and not each.is_flag and each.opts[0] not in words
        )
        lines += ([tool, None, name, *each, "--json"] for each in variants)
    lines += [["rdbtool", None, address], ["rdbtool", None, "inspect", f"--{address}"]]
    for line, outcome in zip(lines, run_all(lines, tmp_path), strict=True):
        assert "hunter2" not in (outcome.stdout.decode("latin-1") + outcome.stderr).lower(), line
        assert outcome.code <= 6, (line, outcome.stderr)
    assert not list(tmp_path.rglob("*hunter2*"))


def test_a_password_given_as_its_file_is_not_printed(inputs):
    assert (
        "hunter2" not in programs.rdbtool("dump", inputs["to"], "--password-file", "hunter2", expect=5).stderr
    )


def test_a_file_whose_name_only_looks_like_an_address(inputs, tmp_path):
    programs.rdbtool("convert", inputs["dump"], "-o", "./12:30@cache.rdb", cwd=tmp_path)
    assert values_in("12:30@cache.rdb", "--exclude", "user:ada@example.com", cwd=tmp_path) == {"k": "late"}
