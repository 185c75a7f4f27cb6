"""Runs the command that a line names, and imports no other."""

import gc
import importlib
import sys
from collections.abc import Callable, Mapping
from typing import NamedTuple

from rdbkit.errors import BadArgument
from rdbtool.cli.framework.exits import guarded
from rdbtool.cli.framework.plain_lines import plain_arguments


class Program(NamedTuple):
    description: str
    modules: Mapping[str, str]  # Each command has a module, in which a function has the command's name.
    elsewhere: Mapping[str, str]  # These are the commands that only the other tool has, with its name.

    def command(self, name: str) -> Callable[..., None]:
        return guarded(getattr(importlib.import_module(self.modules[name]), name))

    def __call__(self, own_name: str) -> None:
        if (other := self.elsewhere.get(first := "".join(sys.argv[1:2]))) is not None:
            raise BadArgument(f"{first} is a command of {other}", hint=f"See `{other} {first} --help`.")
        named = {name: self.command(name) for name in sys.argv[1:2] if name in self.modules}
        gc.freeze()
        gc.enable()
        for command in named.values():
            if (arguments := plain_arguments(command, sys.argv[2:])) is not None:
                command(**arguments)
                return
        from rdbtool.cli.framework.full_parser import parse_and_run

        parse_and_run(own_name, self.description, named or self.commands())

    def commands(self) -> dict[str, Callable[..., None]]:
        return {name: self.command(name) for name in self.modules}
