import pytest

from rdbkit import Damaged
from rdbkit.aof.manifest import Manifest, Part, read_manifest

CLEAN = b"file a.2.base.rdb seq 2 type b\nfile a.1.incr.aof seq 1 type h\nfile a.2.incr.aof seq 2 type i\n"
EXPECTED = Manifest(Part("a.2.base.rdb", 2), (Part("a.2.incr.aof", 2),), (Part("a.1.incr.aof", 1),))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(b"\n", b"\r\n"),
        b"\xef\xbb\xbf# by hand\n\n" + CLEAN.rstrip(),
        CLEAN.replace(b"type i", b"TYPE i startoffset 25").replace(b"a.2.base.rdb", b"'a.2.base.rdb'"),
        b"".join(reversed(CLEAN.splitlines(keepends=True))),
    ],
)
def test_as_servers_and_people_write_it(saved, content):
    assert read_manifest(saved(content)) == EXPECTED
    assert EXPECTED.encode() == CLEAN


def test_any_name_survives(saved):
    manifest = Manifest(Part("a b\"é'\\\n.aof", 1))
    assert read_manifest(saved(manifest.encode())) == manifest


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"file b seq 3 type b", "second base"),
        (b"file b seq 2 type i", "out of order"),
        (b"file ../b seq 3 type i", "bare file name"),
        (b"file b seq 0 type i", "is not `file NAME"),
        (b"file b seq 3", "is not `file NAME"),
    ],
)
def test_a_bad_line_is_named(saved, line, cause):
    with pytest.raises(Damaged, match=f"line 4: .*{cause}"):
        read_manifest(saved(CLEAN + line + b"\n"))
