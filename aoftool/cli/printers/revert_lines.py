"""Writes the `aoftool revert` command that shows how an incident would be taken back."""

import os
from collections.abc import Mapping
from typing import Any

from aoftool.report.incidents import Incident
from rdbkit.text import from_text, to_base64
from rdbtool.common.paths import STANDARD_STREAM
from rdbtool.common.shell import path_word, shell_line
from rdbtool.common.units import iso_text


def revert_line(log: str, incident: Incident, given: Mapping[str, Any]) -> str:
    """`given` has the options that were needed to read the AOF."""
    first_ms, last_ms, before = incident["first_ms"], incident["last_ms"], incident["before"]
    if first_ms is not None and last_ms is not None:
        words = ["--since", iso_text(first_ms), "--until", iso_text(last_ms)]
    else:
        words = ["--from", incident["position"], *(("--before", before) if before else ())]
    words += ["--db", str(incident["db"])]
    globs = [each["pattern"] for each in incident["prefixes"]]
    for glob in () if "*" in globs else globs:
        words += ["--match", glob if glob.isprintable() else to_base64(from_text(glob))]
    for name in incident["commands"]:
        words += ["--command", name]
    if config := given.get("--config"):
        words += ["--config", config.path]
    for path in identities.paths if (identities := given.get("--identity")) else ():
        words += ["--identity", path_word(path)]
    for logged, usual in (given.get("--map-command") or {}).items():
        words += ["--map-command", os.fsdecode(logged + b"=" + usual)]
    name = log if log == STANDARD_STREAM else path_word(log)
    return shell_line("aoftool", "revert", name, *words, "--dry-run")
