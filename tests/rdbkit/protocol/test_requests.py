import random

from rdbkit import Damaged
from rdbkit.protocol._requests import RequestParser
from tests.support.wire import request

COMMANDS = [[b"SET", b"", b"a\r\nb" * 50], [b"PING"], [b"ECHO", b"a b\n", b"it's"], [b"GET", b"k"]]
STREAM = (
    request(*COMMANDS[0])
    + b"\r\n*0\r\n*-1\r\nPING\n ECHO \"a\\x20b\\n\" 'it\\'s' \r\n"
    + request(*COMMANDS[3])
)


def parsed(pieces):
    parser, found = RequestParser(100, 1000), []
    for piece in pieces:
        parser.feed(piece)
        found += iter(parser.next, None)
    return found, parser.held_bytes


def test_split_at_every_byte():
    for at in range(len(STREAM)):
        assert parsed([STREAM[:at], STREAM[at:]]) == (COMMANDS, 0)
    assert parsed(bytes([byte]) for byte in STREAM) == (COMMANDS, 0)


def test_a_mutated_stream_reads_the_same_however_it_is_split():
    chance, refused = random.Random(11), 0

    def outcome(pieces):
        try:
            return parsed(pieces)[0]
        except Damaged as error:
            return error.cause

    for _ in range(3000):
        data = bytearray(STREAM)
        data[chance.randrange(len(data))] = chance.choice(b"*$\r\n-09\"'\0")
        at = chance.randrange(len(data))
        whole = outcome([bytes(data)])
        assert whole == outcome([bytes(data[:at]), bytes(data[at:])])
        refused += isinstance(whole, str)
    assert refused > 100
