"""Writes figures for the textfile collector of Prometheus's node exporter."""

import os
import re
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from rdbkit.io.durable import Draft
from rdbkit.text import printable

_HELP = re.compile(r"^# HELP (rdbkit_\w+) (.*)$", re.MULTILINE)
_SERIES = re.compile(r'^(rdbkit_\w+){name="(.*)"} (\S+)$', re.MULTILINE)


class Gauges(NamedTuple):
    """`meanings` has a sentence for each gauge. The gauges' full names begin with `prefix`."""

    prefix: str
    meanings: Mapping[str, str]

    def write(self, path: Path, name: str, figures: Mapping[str, float | None]) -> None:
        """A figure of None is not known. One that is left out stays as it is, as do those of other names."""
        from rdbkit.io.locks import file_lock  # It loads OpenSSL, which a plain `verify` need not wait for.

        label = printable(name).replace("\\", "\\\\").replace('"', '\\"')
        with closing(Draft(path)) as draft, file_lock(draft.path, waits=True):
            earlier = path.read_text(errors="replace") if path.exists() else ""
            meanings = dict(_HELP.findall(earlier)) | {
                self.prefix + each: text for each, text in self.meanings.items()
            }
            series = {(gauge, owner): value for gauge, owner, value in _SERIES.findall(earlier)}
            series |= {(self.prefix + gauge, label): value for gauge, value in figures.items()}
            for gauge, meaning in meanings.items():
                lines = [f"# HELP {gauge} {meaning}", f"# TYPE {gauge} gauge"]
                lines += (
                    f'{gauge}{{name="{owner}"}} {series[each, owner]}'
                    for each, owner in sorted(series)
                    if each == gauge and series[each, owner] is not None
                )
                draft.file.write("".join(f"{line}\n" for line in lines).encode())
            draft.sync()
            os.fchmod(draft.file.fileno(), 0o644)  # The exporter runs as another user.
            draft.publish(replace=True)


def data_age(saved_ms: int | None, now_ms: int) -> dict[str, float | None]:
    return {
        "data_timestamp_seconds": None if saved_ms is None else saved_ms / 1000,
        "data_age_seconds": None if saved_ms is None else (now_ms - saved_ms) / 1000,
    }
