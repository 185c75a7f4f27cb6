"""Reads a command line that is plainly right, since importing typer takes longer than a short command does.

Any other line is left to typer, which alone gives help and says what is wrong. tests/test_plain_lines.py
checks that the two agree.
"""

import inspect
from collections.abc import Callable, Sequence
from enum import Enum
from types import NoneType, UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin

from rdbkit.errors import BadArgument
from rdbtool.cli.framework.declaring import Declared
from rdbtool.cli.framework.logins import refuse_misplaced_address


class _Parameter(NamedTuple):
    name: str
    declared: Declared
    kind: Any  # This is the type of one value.
    is_list: bool
    default: object

    @property
    def flags(self) -> Sequence[str]:
        return (
            () if self.declared.is_argument else self.declared.names or [f"--{self.name.replace('_', '-')}"]
        )


def plain_arguments(command: Callable[..., None], words: Sequence[str]) -> dict[str, object] | None:
    """Returns the command's arguments by name, or None if the line needs the full parser."""
    parameters = [*map(_parameter, inspect.signature(command).parameters.values())]
    try:
        texts = _texts_by_name(parameters, words)
        return {each.name: _value(each, texts[each.name]) for each in parameters}
    except (LookupError, ValueError, BadArgument):
        return None


def _parameter(parameter: inspect.Parameter) -> _Parameter:
    kind, declared = get_args(parameter.annotation)
    if get_origin(kind) in (Union, UnionType):
        (kind,) = (each for each in get_args(kind) if each is not NoneType)
    is_list = get_origin(kind) is list
    return _Parameter(
        parameter.name, declared, get_args(kind)[0] if is_list else kind, is_list, parameter.default
    )


def _texts_by_name(parameters: Sequence[_Parameter], words: Sequence[str]) -> dict[str, list[str]]:
    by_flag = {flag: each for each in parameters for flag in each.flags}
    texts: dict[str, list[str]] = {each.name: [] for each in parameters}
    positional, unread = [], [*reversed(words)]
    while unread:
        word = unread.pop()
        flag, equals, attached = word.partition("=")
        if word == "-" or not word.startswith("-"):
            positional.append(word)
        elif equals and flag.startswith("--") and by_flag[flag].kind is not bool:
            texts[by_flag[flag].name].append(attached)
        else:
            texts[by_flag[word].name].append("" if by_flag[word].kind is bool else unread.pop())
    for each in parameters:
        if each.declared.is_argument:
            count = len(positional) if each.is_list else 1
            texts[each.name], positional = positional[:count], positional[count:]
    if positional:
        raise ValueError("an argument is left over")
    return texts


def _value(parameter: _Parameter, texts: Sequence[str]) -> object:
    if not texts and parameter.default is not inspect.Parameter.empty:
        return parameter.default
    if not texts or (len(texts) > 1 and not parameter.is_list):
        raise ValueError("a value is missing or repeated")
    values = [_converted(parameter, text) for text in texts]
    return values if parameter.is_list else values[0]


def _converted(parameter: _Parameter, text: str) -> object:
    kind, settings = parameter.kind, parameter.declared.settings
    if kind is bool:
        return True
    refuse_misplaced_address(parameter.name, parameter.name, text)
    if kind is int and settings.get("min", number := int(text)) <= number <= settings.get("max", number):
        return number
    if kind is str or issubclass(kind, Enum):
        return kind(text)
    raise ValueError("the value is out of range, or of a rare type")
