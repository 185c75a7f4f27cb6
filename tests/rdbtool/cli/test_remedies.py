"""Only the command lines know their flags. The libraries name a remedy, and one table has its sentence."""

import ast
import re

from rdbtool.cli.framework.remedies import REMEDIES
from tests.support.servers import ROOT

SOURCES = [path for package in ("rdbkit", "rdbtool", "aoftool") for path in (ROOT / package).rglob("*.py")]


def messages_in(path):
    """Gives every string that holds a space and is not a docstring."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    docstrings = {each.value for each in nodes if isinstance(each, ast.Expr)}
    strings = (each for each in nodes if isinstance(each, ast.Constant) and each not in docstrings)
    return [each.value for each in strings if isinstance(each.value, str) and " " in each.value]


def test_no_library_message_names_a_flag():
    libraries = [path for path in SOURCES if "cli" not in path.relative_to(ROOT).parts]
    named = [
        (path.name, text)
        for path in libraries
        for text in messages_in(path)
        if re.search(r"--[a-z]| -[oq]\b", text)
    ]
    assert len(libraries) > 100
    assert named == []


def test_every_remedy_has_a_sentence_and_every_sentence_is_used():
    text = "".join(path.read_text() for path in SOURCES if path.name != "remedies.py")
    assert set(re.findall(r'remedy ?= ?f?"([a-z]\w+)', text)) <= REMEDIES.keys()
    assert [name for name in REMEDIES if not re.search(rf'"{name}[" ]', text)] == []
