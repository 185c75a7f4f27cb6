"""Implements FUNCTION."""

from rdbkit.errors import BadChecksum, Error
from rdbkit.rdb.payload import functions_payload, payload_functions
from server.core.arguments import Options, matching
from server.core.commands.databases import is_flush_mode
from server.core.commands.payloads import OWN_TARGET
from server.core.lua.libraries import Libraries, Library, parse_library
from server.core.registry import command
from server.core.replies import OK, Members, Reply, ReplyError, Status, bad_subcommand, shown
from server.core.session import Session


def _install(c: Session, libraries: Libraries) -> None:
    c.engine.libraries = libraries
    c.shared.changes += 1


@command("function|load")
def function_load(c: Session, *arguments: bytes) -> Reply:
    for word in arguments[:-1]:
        if word.lower() != b"replace":
            raise ReplyError(f"Unknown option given: {shown(word)}")
    library = parse_library(arguments[-1], is_new=not c.is_replaying)
    _install(c, c.engine.libraries.with_added([library], replace=len(arguments) > 1, quote="'"))
    return library.name


@command("function|delete")
def function_delete(c: Session, name: bytes) -> Reply:
    if c.engine.libraries.pop(name, None) is None:
        raise ReplyError("Library not found")
    c.shared.changes += 1
    return OK


@command("function|flush")
def function_flush(c: Session, *mode: bytes) -> Reply:
    if len(mode) > 1:
        raise bad_subcommand("function", b"FLUSH")
    if not is_flush_mode(mode):
        raise ReplyError("FUNCTION FLUSH only supports SYNC|ASYNC option")
    _install(c, Libraries())
    return OK


@command("function|list")
def function_list(c: Session, *arguments: bytes) -> Reply:
    pattern, with_code, options = None, False, Options(arguments)
    for word in options:
        if word == b"withcode" and not with_code:
            with_code = True
        elif word == b"libraryname" and pattern is None:
            if not options.left:
                raise ReplyError("library name argument was not given")
            pattern = options.operand()
        else:
            raise ReplyError(f"Unknown argument {shown(options.latest)}")
    libraries = c.engine.libraries
    chosen = set(matching(b"*" if pattern is None else pattern.lower(), [name.lower() for name in libraries]))
    return [_described(library, with_code) for name, library in libraries.items() if name.lower() in chosen]


def _described(library: Library, with_code: bool) -> Reply:
    functions = [
        {"name": name, "description": description, "flags": Members(map(Status, flags))}
        for name, description, flags in library.functions
    ]
    described = {"library_name": library.name, "engine": "LUA", "functions": functions}
    return described | {"library_code": library.source} if with_code else described


@command("function|stats")
def function_stats(c: Session) -> Reply:
    libraries = c.engine.libraries.values()
    counts = {
        "libraries_count": len(libraries),
        "functions_count": sum(len(each.functions) for each in libraries),
    }
    running, described = c.engine.running, None
    if running is not None and running.is_function:
        described = {"name": running.name, "command": list(running.argv), "duration_ms": running.elapsed_ms}
    return {"running_script": described, "engines": {"LUA": counts}}


@command("function|dump")
def function_dump(c: Session) -> Reply:
    return functions_payload([library.source for library in c.engine.libraries.values()], OWN_TARGET.version)


@command("function|restore")
def function_restore(c: Session, payload: bytes, *policies: bytes) -> Reply:
    if len(policies) > 1:
        raise bad_subcommand("function", b"RESTORE")
    if (policy := policies[0].lower() if policies else b"append") not in (b"flush", b"append", b"replace"):
        raise ReplyError("Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.")
    try:
        restored = [
            parse_library(each.source, is_new=not c.is_replaying)
            for each in payload_functions(payload, is_from_server=c.is_replaying)
        ]
    except BadChecksum:
        raise ReplyError("DUMP payload version or checksum are wrong") from None
    except Error:
        raise ReplyError("given type is not a function") from None
    kept = Libraries() if policy == b"flush" else c.engine.libraries
    _install(c, kept.with_added(restored, replace=policy == b"replace"))
    return OK
