"""Runs a command, and prints its exit code, wall time and peak memory.

A child's peak starts at its parent's size, so the parent has to be as small as this.
"""

import os
import sys
import time

start = time.perf_counter()
silence = (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=[silence]), 0)
peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(os.waitstatus_to_exitcode(status), time.perf_counter() - start, peak_bytes)
