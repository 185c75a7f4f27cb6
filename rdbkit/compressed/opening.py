"""Opens a file for repair as plain, seekable bytes, whatever its compression and damage."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import BinaryIO, cast

from rdbkit.aof.locate import begins_with_commands, has_preamble
from rdbkit.compressed.lz4_frames import FrameFinder
from rdbkit.compressed.lz4_recovery import recover_lz4
from rdbkit.compressed.streams import recover_stream
from rdbkit.damage.decompressed import Check, Recovery
from rdbkit.io.compression import WRAPPER_BYTES, codec_of_content, has_checked_frame, wrapped_codec
from rdbkit.io.inputs import Input, OnProgress, copied
from rdbkit.scratch import scratch_file


@contextmanager
def open_recovered(
    file: BinaryIO, name: str, on_progress: OnProgress | None
) -> Iterator[tuple[Input, Recovery]]:
    """A pipe, and the content of a compressed file, are kept in nameless temporary files."""
    opened = Input(cast(io.BufferedIOBase, file), name, on_progress)
    with nullcontext(opened) if opened.size is not None else copied(opened) as stored:
        head, skipped = stored.head, 0
        if codec := wrapped_codec(head):
            stored, skipped = stored.reopened(WRAPPER_BYTES), WRAPPER_BYTES
        else:
            codec = codec_of_content(head)
        is_lz4 = codec.name == "lz4" if codec else _has_lost_its_magic(stored)
        if codec is None and not is_lz4:
            yield stored, Recovery()
            return
        with scratch_file() as content:
            recovery = (
                recover_stream(stored, codec, content)
                if codec and not is_lz4
                else recover_lz4(stored, content)
            )
            recovery.stored_damage = [
                each._replace(offset=each.offset + skipped) for each in recovery.stored_damage
            ]
            content.flush()
            content.seek(0)
            plain = Input(content, name, on_progress)
            plain.compression = codec.name if codec else "lz4"
            plain.has_frame_checksum = has_checked_frame(head) and recovery.check is Check.PASSED
            yield plain, recovery


def _has_lost_its_magic(stored: Input) -> bool:
    is_plain = has_preamble(stored.head) or begins_with_commands(stored.head)
    return not is_plain and FrameFinder(stored).could_be_lz4()
