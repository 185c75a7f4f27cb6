import random
import subprocess
import time
import uuid

import pytest

from rdbkit.kernels._filter import glob_filter
from tests.support.handmade import aux, key, listpack, milliseconds, rdb, select, text_key
from tests.support.oracle import held_by
from tests.support.programs import rdbtool
from tests.support.reading import summary
from tests.support.servers import REDIS_7_4, REDIS_8_8, running

GOOD = REDIS_8_8.fixture.read_bytes()


def test_totals_match_the_server(release):
    report = rdbtool("inspect", release.fixture, "--json").json
    with running(release, release.fixture) as server:
        held = {place: key for place, key in held_by(server).items() if place[0] is not None}
    assert report["ok"]
    assert report["producer"] == release.name.replace("-", " ").title()
    assert (report["checksum"], report["keys"]) == ("ok", len(held))
    assert report["expires"] == sum(key["expires_at_ms"] is not None for key in held.values())
    assert report["expiring_fields"] == sum(len(key.get("field_deadlines", ())) for key in held.values())
    for name, totals in report["types"].items():
        assert totals["keys"] == sum(key["type"] == name for key in held.values())
    for db, totals in report["databases"].items():
        assert totals["keys"] == sum(place[0] == int(db) for place in held)
    assert [each["library"] for each in report["functions"]] == ["greetings"] * release.has_functions


def test_bytes_are_the_records_own():
    small, big = text_key(b"small"), text_key(b"big", b"v" * 100, expires_at_ms=1)
    report = summary(rdb(aux(b"a", b"b"), small, select(2), big), top=1)
    assert report["bytes"] == report["types"]["string"]["bytes"] == len(small) + len(big)
    assert [(row["db"], row["key"], row["bytes"]) for row in report["biggest_keys"]] == [(2, "big", len(big))]


def test_keys_that_a_server_would_drop():
    now = int(time.time() * 1000)
    offsets = [-(10**9), -5000, 50_000, 10**6, 10**6, 10**7, 10**8, 10**9, 10**10, 10**11]
    dump = rdb(
        *(text_key(b"k%d" % index, expires_at_ms=now + offset) for index, offset in enumerate(offsets)),
        key(25, b"emptied", milliseconds(1), listpack(b"a", 1, 1000)),
        key(25, b"thinned", milliseconds(1), listpack(b"a", 1, 1000, b"b", 2, 0)),
        header=b"REDIS0012",
    )
    report = rdbtool("inspect", "-", "--json", stdin=dump).json
    assert {label: share["keys"] for label, share in report["ttl_histogram"].items()} == {
        **dict.fromkeys(["1m", "1d", "7d", "30d", "1y", "later"], 1),
        **dict.fromkeys(["expired", "1h", "never"], 2),
    }
    with running(REDIS_7_4, dump) as server:
        alive = [name for name in server("KEYS", "*") if name[0] == ord("k") or server("HGETALL", name)]
    assert report["expired"] == report["keys"] - len(alive) == 3
    assert "would drop 3 keys" in rdbtool("inspect", "-", stdin=dump).text


def prefixes(names, top=10):
    found = summary(rdb(*(text_key(name.encode()) for name in names)), top=top)["prefixes"]
    return {row["pattern"]: row["keys"] for row in found}


def test_prefixes_are_found_without_being_told():
    chance = random.Random(6)

    def word():
        return "".join(chance.choices("ghijklmnopqrstuvwxyz", k=9))

    shapes = {
        "user:*:profile": lambda n: f"user:{n}:profile",
        "user:*:cart": lambda n: f"user:{n}:cart",
        "session:*": lambda n: f"session:{uuid.UUID(int=chance.getrandbits(128))}",
        "member:*:settings": lambda n: f"member:{word()}:settings",
        "cache/v2/*": lambda n: f"cache/v2/{n}@example.org",
        "job_*": lambda n: f"job_{n}",
    }
    names = [make(number) for number in range(2000) for make in shapes.values()]
    assert prefixes(names) == dict.fromkeys(shapes, 2000)
    assert all(len(glob_filter(shape.encode(), map(str.encode, names))) == 2000 for shape in shapes)


def test_the_screen_ranks_prefixes_by_memory():
    dump = rdb(text_key(b"page:1", b"x" * 10_000), *(text_key(b"n:%d" % n, b"v") for n in range(500)))
    found = summary(dump, top=1)
    assert [found[name][0]["pattern"] for name in ("prefixes", "heaviest_prefixes")] == ["page:*", "n:*"]
    assert "n:*" in rdbtool("inspect", "-", "--top", "1", stdin=dump).text


def test_a_namespace_shows_among_unique_prefixes():
    chance = random.Random(7)
    noise = ["".join(chance.choices("ghijklmnopqrstuvwxyz:", k=30)) for _ in range(100_000)]
    found = prefixes([*noise, *(f"orders:{number}:items" for number in range(20_000))], top=100_000)
    assert sum(found.values()) == 120_000
    assert found["orders:*:items"] == 20_000


@pytest.mark.parametrize("columns", [60, 80, 200])
def test_the_screen_fits_and_names_stay_text(columns):
    names = [
        b"\x1b[2J\x1b]0;title\x07",
        b"[bold red]markup[/]",
        "宽".encode() * 90,
        "\u202eevil".encode(),
        b"\xff\n",
    ]
    dump = rdb(aux(b"redis-ver", b"7\x1b[5m"), *(text_key(name, b"v" * 50) for name in names))
    for data in (GOOD, dump):
        lines = rdbtool("inspect", "-", stdin=data, COLUMNS=str(columns)).text.split("\n")
        assert all(line.isprintable() and len(line) + line.count("宽") <= columns for line in lines)
    assert any(line.startswith("[bold red]markup[/]") for line in lines)
    assert any(line.startswith("\\x1b[2J") for line in lines)


@pytest.mark.parametrize("program", ["gzip", "bzip2", "xz", "zstd", "lz4"])
def test_compressed_whatever_its_name(saved, program):
    try:
        packed = subprocess.run([program, "-c"], input=GOOD, capture_output=True, check=True).stdout
    except FileNotFoundError:
        pytest.skip(f"{program} is not installed")
    for outcome in (
        rdbtool("inspect", saved(packed), "--json"),
        rdbtool("inspect", "-", "--json", stdin=packed),
    ):
        assert (outcome.json["compression"], outcome.json["keys"]) == (program, summary(GOOD)["keys"])


def test_a_zero_checksum_is_absent():
    with running(REDIS_7_4, rdbchecksum="no") as server:
        server("SET", "k", "v")
        assert summary(server.save())["checksum"] == "absent"


def test_a_replication_marker_is_fine():
    assert summary(GOOD + b"0123456789abcdef0123456789abcdef01234567")["checksum"] == "ok"
