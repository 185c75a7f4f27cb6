"""Compiles the Cython kernels. Everything else is in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

JOBS = os.cpu_count() or 1
FLAGS = os.environ.get("RDBKIT_CFLAGS", "-O3 -g0").split()
# Cython's error paths make small functions look too large for the compiler to inline.
# A debugging build leaves them as calls, because inlining them makes it much slower to compile.
INLINING = [] if {"-O0", "-Og"} & {*FLAGS} else [("CYTHON_INLINE", "inline __attribute__((always_inline))")]
DIRECTIVES = {"language_level": 3, "cdivision": True, "auto_pickle": False, "binding": False}

kernels = [
    Extension(
        ".".join(path.with_suffix("").parts), [str(path)], extra_compile_args=FLAGS, define_macros=INLINING
    )
    for package in ("rdbkit", "server", "rdbtool", "aoftool")
    for path in sorted(Path(package).rglob("*.pyx"))
]

if __name__ == "__main__":  # On some systems, Cython's worker processes import this file again.
    setup(
        ext_modules=cythonize(
            kernels, build_dir="build/cython", compiler_directives=DIRECTIVES, nthreads=JOBS
        ),
        options={"build_ext": {"parallel": JOBS}},
    )
