import csv
import io
import json

from hypothesis import example, given, settings
from hypothesis import strategies as st

from rdbkit.text import from_text, printable, to_text
from rdbtool.dump.formats import dump_csv
from tests.support.handmade import rdb, text_key
from tests.support.reading import dumped

TRICKY = [
    b"base64:",
    b"base",
    b'"',
    b"\\",
    b"\x1b",
    b"\x7f",
    b"\xc2\x9b",
    b"\xed\xa0\x80",
    b"\xc0\x80",
    b"=",
    b";",
    b" ",
]
names = st.lists(
    st.one_of(
        st.sampled_from(TRICKY), st.binary(max_size=3), st.text(max_size=9).map(str.encode), st.just(b"abcde")
    ),
    max_size=8,
).map(b"".join)


@given(names)
@example(b"base64:")
@example(b"base64:QQ==")
@settings(max_examples=1000)
def test_a_name_survives_every_output_and_stays_text(name):
    dump = rdb(text_key(name))
    line = dumped(dump)
    assert json.loads(line)["key"] == to_text(name)
    assert from_text(to_text(name)) == name
    assert not any(character < " " or "\x7f" <= character <= "\x9f" for character in line.decode()[:-1])
    assert printable(name).isprintable()

    _, row = csv.reader(io.StringIO(dumped(dump, dump_csv).decode(), newline=""))
    assert from_text(row[1]) == name
    assert not any(cell.lstrip(" \t\r\n").startswith(tuple("=+-@")) for cell in row[1].split(";"))
    assert "\x1b" not in row[1]
