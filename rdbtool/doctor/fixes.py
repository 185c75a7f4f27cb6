"""Writes the shell commands that cure the findings. Only this module of the package names flags.

No command destroys data. `rdbtool restore --force` and `aoftool repair --in-place` keep what they replace,
and the other commands put it into a new folder of the data directory.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import count
from pathlib import Path

from rdbkit.aof.locate import is_manifest
from rdbkit.protocol.quoted_words import joined_words
from rdbtool.common.shell import path_word, shell_line
from rdbtool.data_directory.contents import ASIDE_PREFIX, USUAL_NAMES
from rdbtool.doctor.holdings import Holding
from rdbtool.doctor.leftovers import data_files, is_temporary
from rdbtool.doctor.setup import Setup

ALLOW_LOSS = ["--allow-loss"]
NO_KEYS = ["--exclude", "*"]
REBUILD = (
    "rebuild"  # This stands for a command that can be written only once all of a file's faults are known.
)

_EACH_ON_A_LINE = r"\n%s\n"


def dropping_modules(names: Iterable[str]) -> list[str]:
    return [f"--drop-module={name}" for name in names]


def keeping_databases(numbers: Iterable[int]) -> list[str]:
    return [f"--db={number}" for number in numbers]


def skipping_commands(globs: Iterable[str]) -> list[str]:
    return [f"--skip-command={glob}" for glob in globs]


def moving_databases(moves: Mapping[int, int]) -> list[str]:
    return [f"--move-db={old}={new}" for old, new in moves.items()]


def keeping_slots(ranges: str) -> list[str]:
    return ["--slots", ranges]


def shifting_ttls(snapshot_ms: int) -> list[str]:
    return ["--ttl", "shift", "--snapshot-time", str(snapshot_ms)]


def _chain(*steps: str) -> str:
    return " && ".join(steps)


def _lossy(command: str) -> str:
    """A repair exits with 1 if it had to leave something out."""
    return f"{{ {command} || test $? = 1; }}"


class Fixes:
    def __init__(self, setup: Setup) -> None:
        self._setup, self._settings = setup, setup.settings

    @cached_property
    def folder(self) -> Path:
        """Tools overlook a folder with such a name when they search the data directory."""
        names = (f"{ASIDE_PREFIX}doctor-{number}" for number in count(1))
        return next(path for name in names if not os.path.lexists(path := self._settings.directory / name))

    @property
    def _make_folder(self) -> str:
        return self._line("mkdir", "-p", "-m", "700", self.folder)

    def _inside(self, *steps: str) -> str:
        """The steps run in the data directory, and the user's shell stays where it is."""
        return f"({_chain(shell_line('cd', self._settings.directory), *steps)})"

    def _line(self, *words: object) -> str:
        """Writes a step for `_inside`, with short paths."""
        top = self._settings.directory
        return shell_line(
            *(
                path_word(str(word.relative_to(top)))
                if isinstance(word, Path) and word.is_relative_to(top)
                else word
                for word in words
            )
        )

    def set_directives(self, *directives: Sequence[str]) -> tuple[str, ...]:
        """A later line of a configuration wins. There is no command if there is no configuration."""
        if (config := self._settings.config) is None:
            return ()
        lines = (joined_words(map(os.fsencode, each)).decode() for each in directives)
        path = shell_line(os.path.abspath(config.path))
        return (f"{shell_line('printf', _EACH_ON_A_LINE, *lines)} >> {path}",)

    def drop_directive(self, word: str) -> str:
        assert self._settings.config is not None
        path = Path(os.path.abspath(self._settings.config.path))
        return self.filter_files({path: ["sed", f"\\|{_as_sed_pattern(word)}|s/^/# /"]})

    def filter_files(self, filters: Mapping[Path, Sequence[str]]) -> str:
        """Each file is written over, and so keeps its owner and mode. A second run stops at once."""
        steps = [self._make_folder]
        for path, words in filters.items():
            kept = self.folder / path.name
            steps += [self._line("test", "!", "-e", kept), self._line("cp", "-p", path, kept)]
            steps.append(f"{self._line(*words)} < {self._line(kept)} > {self._line(path)}")
        return self._inside(*steps)

    def set_aside(self, path: Path) -> str:
        kept = self.folder / path.name
        return self._inside(
            self._make_folder, self._line("test", "!", "-e", kept), self._line("mv", path, kept)
        )

    def repair_log(self, holding: Holding) -> str:
        return self._inside(self._repair(holding))

    def _repair(self, holding: Holding) -> str:
        path = holding.path
        is_named = path.suffix != ".manifest" or (os.path.exists(path) and is_manifest(path))
        return _lossy(
            self._line("aoftool", "repair", path if is_named else path.parent, "--in-place", *self._renames)
        )

    def rebuild(self, *holdings: Holding, flags: Sequence[str] = ()) -> str:
        """Makes the files that the server loads from these. Of two keys with one name, the last wins."""
        steps, sources = [self._make_folder], []
        for number, holding in enumerate(holdings, 1):
            source = holding.path
            if holding.is_damaged and holding.is_log:
                steps.append(self._repair(holding))
            elif holding.is_damaged:
                source = self.folder / f"repaired-{number}.rdb"
                steps.append(_lossy(self._line("rdbtool", "repair", holding.path, "-o", source, "--force")))
            if holding.is_log and holding.reading_flags:
                replayed, reading = self.folder / f"replayed-{number}.rdb", holding.reading_flags
                steps.append(
                    self._line(
                        "aoftool", "replay", source, "-o", replayed, "--force", *reading, *self._renames
                    )
                )
                source = replayed
            sources.append(source)
        is_log_read = any(each.is_log and each.path in sources for each in holdings)
        words = [*(word for each in holdings for word in each.writing_flags), *flags]
        words = [word for at, word in enumerate(words) if not (word in ALLOW_LOSS and word in words[:at])]
        words += [
            *(["--on-conflict", "last"] if sources[1:] else ()),
            *(self._renames if is_log_read else ()),
        ]
        new = self.folder / "new.rdb"
        steps.append(self._line("rdbtool", "convert", *sources, "-o", new, "--force", *self._target, *words))
        settings = (command for each in holdings for command in each.needed_settings)
        return _chain(self._inside(*steps, self._restore(new)), *settings)

    def complete(self, holding: Holding) -> Holding:
        """Puts the command in the place of each REBUILD."""
        holding.findings = [
            each._replace(fixes=tuple(self.rebuild(holding) if it == REBUILD else it for it in each.fixes))
            for each in holding.findings
        ]
        return holding

    def install_as_it_is(self, dump: Path) -> str:
        """This needs no conversion, so it also takes a dump that only its own server can read."""
        copy = self.folder / "new.rdb"
        return self._inside(
            self._make_folder, self._line("cp", dump, copy), self._restore(copy, converts=False)
        )

    def split(self, holding: Holding, parts: int) -> str:
        words = ["-o", self.folder / "part.rdb", "--split", parts, *(self._renames if holding.is_log else ())]
        return self._inside(self._make_folder, self._line("rdbtool", "convert", holding.path, *words))

    def give_to_user(self, paths: Sequence[Path]) -> str:
        user = self._setup.user
        return _chain(
            shell_line("chown", f"{user.uid}:{user.gid}", *paths), shell_line("chmod", "u+rwX", *paths)
        )

    def move_files(self, paths: Sequence[Path], destination: Path) -> str:
        return _chain(shell_line("mkdir", "-m", "700", destination), shell_line("mv", *paths, destination))

    def move_directory(self, destination: Path) -> tuple[str, ...]:
        copy = shell_line("cp", "-pR", self._settings.directory, destination)
        return tuple(_chain(copy, each) for each in self.set_directives(["dir", str(destination)]))

    def list_largest(self, mount: Path) -> str:
        return f"{shell_line('du', '-axk', mount)} | sort -n | tail -n 20"

    def raise_limit(self, file: Path, size: int) -> str:
        return f"echo {size} > {shell_line(file)}"

    @property
    def _target(self) -> list[str]:
        release = self._setup.release
        modules = (
            f"--without-module={name}" if version == "none" else f"--with-module={each}"
            for each in release.modules
            for name, _, version in [each.partition(":")]
        )
        return ["--target", release.target.name, *(modules if self._has_modules else ())]

    @property
    def _has_modules(self) -> bool:
        return any(not each.endswith(":none") and each != "vectorset" for each in self._setup.release.modules)

    @property
    def _renames(self) -> list[str]:
        config = self._settings.config
        return ["--config", os.path.abspath(config.path)] if config and config.renames else []

    def _restore(self, dump: Path, *, converts: bool = True) -> str:
        """Without the names, a restore would guess them from any other files that are there."""
        settings = self._settings
        own = (settings.dump, settings.single_log, settings.manifest)
        has_others = any(
            not (each in own or is_temporary(each)) for each, _ in data_files(settings.directory)
        )
        names = [
            f"--{name}={value}"
            for name, value in settings.names.items()
            if has_others or value != USUAL_NAMES[name]
        ]
        words = [*(["--appendonly"] if settings.appendonly else ()), *(self._target if converts else ())]
        line = self._line("rdbtool", "restore", dump, "--dir", settings.directory, "--force", *words, *names)
        for path in self.restore_obstacles:
            line = self._without(path, line)
        return line

    @cached_property
    def restore_obstacles(self) -> list[Path]:
        """A restore replaces neither a link, nor a file in the place of the AOF's directory."""
        settings, folder = self._settings, self._settings.manifest.parent
        links = [each for each in (settings.dump, settings.single_log, folder) if os.path.islink(each)]
        return [*links, folder] if os.path.isfile(folder) and folder not in links else links

    def _without(self, path: Path, step: str) -> str:
        """Moves `path` away for the step, and back if the step fails. A second run stops at once."""
        is_there = self._line("test", "-L" if os.path.islink(path) else "-f", path)
        put_back = self._line("mv", self.folder / path.name, self._settings.directory)
        return _chain(
            is_there, self._line("mv", path, self.folder), f"{{ {step} || {{ {put_back}; false; }}; }}"
        )


def _as_sed_pattern(text: str) -> str:
    return "".join(
        f"[{each}]" if each in ".*[$|" else "\\" + each if each in "\\^" else each for each in text
    )
