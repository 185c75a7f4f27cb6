"""Holds what a caller can choose about a replay."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from rdbkit.kernels._filter import KeyFilter
from rdbtool.common.units import now_ms

if TYPE_CHECKING:
    from rdbtool.scratch.config import Directives

USUAL_MAX_MEMORY = 512 << 20


@dataclass(frozen=True)
class Settings:
    max_memory: int = USUAL_MAX_MEMORY
    server: str | None = None  # This program runs the commands that rdbkit cannot.
    config: "Directives | None" = None
    selection: KeyFilter = field(default_factory=KeyFilter)  # Only these keys are wanted.
    watched: tuple[bytes, ...] = ()  # A task sees the keys of these names, even if no command lists them.
    scratch: Path | None = None  # Temporary files go here, or else to TMPDIR.
    script_seconds: float = 30
    # Commands that depend on the clock take this for the time. Replays that are compared must share it.
    clock_ms: int = field(default_factory=now_ms)
    # The result is for another server, and so must keep even the bookkeeping that the AOF's own server lacks.
    is_lossless: bool = False
