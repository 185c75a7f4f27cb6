"""Checks that a line which is read without typer means what it means to typer."""

import functools
import inspect
import random
from enum import Enum
from typing import get_args

import pytest
import typer

import aoftool.cli.app
import rdbtool.cli.app
from rdbkit.errors import BadArgument
from rdbtool.cli.framework.full_parser import parser_of
from rdbtool.cli.framework.plain_lines import plain_arguments

PROGRAMS = {"rdbtool": rdbtool.cli.app.app, "aoftool": aoftool.cli.app.app}
COMMANDS = [(tool, name) for tool, program in PROGRAMS.items() for name in program.modules]
ODD = ["", "-", "--", "-1", "0", " 2", "1_0", "999999999", "a=b", "-x", "--json", "-h", "FAIL", "-qo", "-o=x"]
ODD += ["redis://:secret@host", "s3://bucket/prefix", "user:secret@host:6379"]


def usual_words(parameter, annotation):
    kinds = [get_args(annotation)[0]]
    for kind in kinds:
        kinds += get_args(kind)
    choices = [
        each.value for kind in kinds if isinstance(kind, type) and issubclass(kind, Enum) for each in kind
    ]
    value = choices[-1] if choices else "1"
    if parameter.param_type_name == "argument":
        return [[value]]
    return [[flag] if parameter.is_flag else [flag, value] for flag in parameter.opts]


@pytest.mark.parametrize(("tool", "name"), COMMANDS)
def test_both_parsers_give_the_same_arguments(tool, name):
    command, received, rng = PROGRAMS[tool].command(name), [], random.Random(1)
    recorder = functools.wraps(command)(lambda **arguments: received.append(arguments))
    full = typer.main.get_command(parser_of("", {name: recorder})).commands[name]
    declared = inspect.signature(command).parameters
    forms = {each: usual_words(each, declared[each.name].annotation) for each in full.params}
    required = [words[0] for each, words in forms.items() if each.required]
    optional = [form for each, words in forms.items() if not each.required for form in words]

    def is_plain(*groups):
        words = [word for group in groups for word in group]
        if (plain := plain_arguments(command, words)) is None:
            return False
        try:
            full.main(words, "tool", standalone_mode=False)
        except (typer.TyperException, BadArgument) as error:
            pytest.fail(f"only typer refuses {words}: {error}")
        assert repr(sorted(received.pop().items())) == repr(sorted(plain.items())), words
        return True

    assert is_plain(*required)
    assert [form for form in optional if not is_plain(*required, form)] in ([], [["--scratch", "1"]])
    for _ in range(60):
        groups = [[*each] for each in required + rng.choices(optional, k=rng.randrange(4))]
        rng.shuffle(groups)
        for group in groups:
            if rng.random() < 0.25:
                at = rng.randrange(len(group) + 1)
                group[at : at + 1] = rng.choice([[], [rng.choice(ODD)], [rng.choice(ODD)]])
            if len(group) == 2 and rng.random() < 0.3:
                group[:] = ["=".join(group)]
        is_plain(*groups)
