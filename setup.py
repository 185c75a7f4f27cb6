"""Compiles the Cython kernels. Everything else is in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

JOBS = os.cpu_count() or 1

kernels = [
    Extension(
        ".".join(path.with_suffix("").parts),
        [str(path)],
        extra_compile_args=os.environ.get("RDBKIT_CFLAGS", "-O3 -g0").split(),
        # Cython's error paths make small functions look too large for the compiler to inline.
        define_macros=[("CYTHON_INLINE", "inline __attribute__((always_inline))")],
    )
    for package in ("rdbkit", "server", "rdbtool", "aoftool")
    for path in sorted(Path(package).rglob("*.pyx"))
]

setup(
    ext_modules=cythonize(
        kernels,
        build_dir="build/cython",
        compiler_directives={"language_level": 3, "cdivision": True, "auto_pickle": False, "binding": False},
    ),
    options={"build_ext": {"parallel": JOBS}},
)
