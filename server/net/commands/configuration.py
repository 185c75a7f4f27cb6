"""Implements CONFIG."""

import os

from rdbkit.config.directives import DIRECTIVES, Directive
from rdbkit.errors import Error
from server.config.rewrite import rewrite_config
from server.config.tls import contexts_for
from server.core.arguments import matching, pairs
from server.core.registry import command
from server.core.replies import OK, Reply, ReplyError, shown, syntax_error
from server.net.client import Client
from server.persistence.jobs import FAILURES

_VISIBLE = {
    name.encode(): directive for name, directive in DIRECTIVES.items() if "hidden" not in directive.traits
}


@command("config|get")
def config_get(c: Client, *patterns: bytes) -> Reply:
    names = (name for pattern in patterns for name in matching(pattern.lower(), list(_VISIBLE)))
    return {name: os.fsencode(c.server.settings[_VISIBLE[name].name]) for name in names}


def _failure(name: bytes, cause: str) -> ReplyError:
    return ReplyError(f"CONFIG SET failed (possibly related to argument '{shown(name)}') - {cause}")


def _changeable(c: Client, name: bytes) -> Directive:
    if (directive := _VISIBLE.get(name.lower())) is None:
        raise ReplyError(f"Unknown option or number of arguments for CONFIG SET - '{shown(name)}'")
    if "fixed" in directive.traits:
        raise _failure(name, "can't set immutable config")
    if "protected" in directive.traits and not c.may_use("enable-protected-configs"):
        raise _failure(name, "can't set protected config")
    return directive


@command("config|set")
def config_set(c: Client, *arguments: bytes) -> Reply:
    """Applies all of the changes, or none."""
    if len(arguments) % 2:
        raise syntax_error()
    settings, changes = c.server.settings, {}
    for name, directive, value in [(name, _changeable(c, name), value) for name, value in pairs(arguments)]:
        if directive.name in changes:
            raise _failure(name, "duplicate parameter")
        try:
            changes[directive.name] = directive.parse([os.fsdecode(value)], settings[directive.name])
        except ValueError as error:
            raise _failure(name, str(error)) from None
    tls = c.server.tls
    if changed := [name for name in changes if name.startswith("tls-")]:
        try:
            tls = contexts_for(settings | changes)
        except Error as error:
            raise _failure(changed[0].encode(), error.cause) from None
    if "dir" in changes:
        try:
            os.chdir(changes["dir"])
        except (OSError, ValueError) as error:
            raise _failure(b"dir", getattr(error, "strerror", str(error))) from None
        changes["dir"] = os.getcwd()
    persistence = c.server.persistence
    if changes.get("appendonly", settings["appendonly"]) != settings["appendonly"]:
        if c.queue is not None:
            raise _failure(b"appendonly", "it cannot be changed in the middle of a transaction")
        try:
            if changes["appendonly"] == "yes":
                persistence.aof.turn_on()
            else:
                persistence.aof.turn_off()
        except FAILURES as error:
            raise _failure(b"appendonly", str(error)) from None
    settings.update(changes)
    c.server.tls = tls
    if "requirepass" in changes:
        c.server.users.apply_requirepass()
    c.server.apply_settings()
    if changes.get("appendonly") == "yes" and c.queue is None:
        persistence.tick()  # The first rewrite must have started before the reply is sent.
    return OK


@command("config|rewrite")
def config_rewrite(c: Client) -> Reply:
    if not c.server.settings.path:
        raise ReplyError("The server is running without a config file")
    try:
        rewrite_config(c.server.settings, c.server.users.config_lines())
    except FAILURES as error:
        raise ReplyError(f"Rewriting config file: {error}") from None
    return OK


@command("config|resetstat")
def config_resetstat(c: Client) -> Reply:
    c.server.statistics.reset()
    if c.server.cluster is not None:
        c.server.cluster.reset_statistics()
    return OK
