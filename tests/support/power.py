"""Runs a command on the drill's simulated disk."""

import os
import sys
from contextlib import closing, contextmanager, suppress

from aoftool.drill.disk import Disk
from aoftool.drill.sync_interception import tapped_syncs
from rdbtool.scratch.server import launched

# The program syncs an unrelated file before each change of a name, so the test sees that state too.
PAUSING = """
import os, runpy, sys
def pausing(change):
    def changed(*arguments, **options):
        os.fsync(MARK)
        return change(*arguments, **options)
    return changed
MARK = os.open(sys.executable, os.O_RDONLY)
for name in ("rename", "replace", "unlink", "rmdir", "mkdir", "link"):
    setattr(os, name, pausing(getattr(os, name)))
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


@contextmanager
def on_disk(directory, command, look=lambda _: None):
    """`look` gets the disk before each sync."""

    def sync(descriptor):
        look(disk)
        is_mark = descriptor is not None and os.path.samestat(os.fstat(descriptor), os.stat(sys.executable))
        return is_mark or disk.sync(descriptor)

    with (
        closing(Disk(directory)) as disk,
        tapped_syncs(sync) as tap,
        launched([*map(str, command)], tap.launch, cwd=directory.parent) as process,
    ):
        try:
            tap.attach()
            yield disk, process
        finally:
            process.kill()


def tree_of(directory):
    return {each.name: tree_of(each) if each.is_dir() else each.read_bytes() for each in directory.iterdir()}


class Crashes(list):
    """Collects each state that a kill or a power cut could have left, once."""

    def __init__(self, directory):
        self._directory = directory

    def look(self, disk):
        states = [
            disk.survivors(),
            disk.survivors(keeps_names=True),
            disk.survivors(lambda tail: tail[:30] + bytes(9)),
        ]
        for _ in range(3):  # Another thread can be in the middle of a change.
            with suppress(FileNotFoundError):
                if (present := tree_of(self._directory)) == tree_of(self._directory):
                    states.append(present)
        for state in states:
            self += [state] * (state not in self)


def crashes_of(directory, program, *arguments):
    """Also returns what is left if the power fails just after the command has ended."""
    crashes = Crashes(directory)
    with on_disk(directory, [sys.executable, "-c", PAUSING, program, *arguments], crashes.look) as (
        disk,
        process,
    ):
        assert process.wait(120) in (0, 1), process.stdout.read()
        crashes.look(disk)
        return crashes, disk.survivors()
