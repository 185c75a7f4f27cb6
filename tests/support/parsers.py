"""Gives typer's view of a program, with all of its commands and their parameters."""

import typer

from rdbtool.cli.framework.full_parser import parser_of


def parser(program):
    return typer.main.get_command(parser_of(program.description, program.commands()))
