"""import-linter cannot read the kernels, so this looks for import circles in all of the source."""

import re
from collections import defaultdict
from graphlib import TopologicalSorter

from tests.support.servers import ROOT

SOURCES = [
    path.relative_to(ROOT)
    for package in ("rdbkit", "server", "rdbtool", "aoftool")
    for path in (ROOT / package).rglob("*")
    if path.suffix in (".py", ".pyx", ".pxd")
]


def module_of(path):
    return (path.parent if path.stem == "__init__" else path.with_suffix("")).parts


MODULES = set(map(module_of, SOURCES))


def imports_in(path):
    statements = re.findall(r"(?m)^\s*from ([\w.]+) c?import (\([^)]*\)|.*)", (ROOT / path).read_text())
    for package, names in statements:
        parts = tuple(package.split("."))
        candidates = {parts, *((*parts, name) for name in re.findall(r"\w+", names))}
        yield from candidates & MODULES


def test_no_modules_or_packages_import_each_other_in_a_circle():
    """An import counts as one between the two siblings at which the names part."""
    graph = defaultdict(set)
    for path in SOURCES:
        ours = module_of(path)
        for theirs in imports_in(path):
            pairs = enumerate(zip(ours, theirs, strict=False), 1)
            if depth := next((depth for depth, (a, b) in pairs if a != b), None):
                graph[ours[:depth]].add(theirs[:depth])
    assert ("rdbkit", "kernels", "_buffer") in graph["rdbkit", "kernels", "_span"]
    TopologicalSorter(graph).prepare()  # It raises CycleError with the circle.
