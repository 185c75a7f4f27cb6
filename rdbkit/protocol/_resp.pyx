"""Writes commands in RESP."""

from rdbkit.kernels._buffer cimport Sink, drain_if_full, put


def write_commands(Sink out not None, commands):
    """Each argument may be bytes, an int, a StreamId or a Spilled."""
    for command in commands:
        put_header(out, b"*", len(command))
        for argument in command:
            if isinstance(argument, (int, tuple)):
                argument = str(argument).encode()
            put_header(out, b"$", len(argument))
            out.write(argument)
            put(out, b"\r\n", 2)
        drain_if_full(out)
