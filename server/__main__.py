"""Starts rdbserver, and turns its errors into exit codes."""

import os
import sys
from collections.abc import Sequence

from rdbkit.errors import Damaged, Error, Refused, Unsupported
from rdbkit.text import printable
from rdbkit.version import VERSION

_USAGE = """\
Usage: rdbserver [redis.conf] [--directive value]...

A Redis-compatible server. It takes its configuration as redis-server does; `-` reads it from standard input.
`--version` shows the version.

Examples:
  rdbserver --port 6380
  rdbserver /etc/redis/redis.conf --maxmemory 1gb --maxmemory-policy allkeys-lru
  rdbserver --dir /data --appendonly yes --aclfile users.acl
  rdbserver --port 0 --tls-port 6380 --tls-cert-file s.crt --tls-key-file s.key --tls-ca-cert-file ca.crt
  rdbserver --port 7001 --dir node1 --cluster-enabled yes

Exit codes: 0 shut down, 2 wrong configuration, 3 damaged data, 4 unsupported directive or data,
5 file or network failure, 6 refused so as not to lose data."""
_CODES = {Damaged: 3, Unsupported: 4, Refused: 6}


def main() -> None:
    arguments = sys.argv[1:]
    if arguments in (["--version"], ["-v"]):
        print(f"rdbserver {VERSION}")
    elif arguments[-1:] == ["--help"] or arguments == ["-h"]:
        print(_USAGE)
    else:
        try:
            _serve(arguments)
        except Error as error:
            _fail(
                next((code for kind, code in _CODES.items() if isinstance(error, kind)), 2),
                str(error),
                error.hint,
            )
        except OSError as error:
            _fail(5, f"{error.filename}: {error.strerror}" if error.filename else str(error))


def _serve(arguments: Sequence[str]) -> None:
    import uvloop

    from server import process
    from server.config.settings import read_settings
    from server.net.listeners import listening
    from server.net.server import Server

    settings = read_settings(arguments)
    try:
        os.chdir(settings["dir"])
    except OSError as error:
        _fail(
            5,
            f"{settings['dir']}: {error.strerror}",
            "This is the `dir` directive. Create it, or name another.",
        )
    if settings.in_file["dir"] == settings["dir"]:
        settings.in_file["dir"] = os.getcwd()
    settings["dir"] = os.getcwd()
    process.open_log(settings)
    # Listening and loading come first, so that whoever starts a daemon sees if they fail.
    with listening(settings) as sockets:
        server = Server(settings)
        process.collect_only_young_garbage()
        try:
            server.persistence.load()
            if server.cluster is not None:
                server.cluster.check_data()
        except (Error, OSError) as error:
            server.persistence.close()
            if settings["logfile"]:
                process.log.warning("The data cannot be loaded: %s", error)
            raise
        with process.running_as_configured(settings):
            uvloop.run(server.serve(sockets, handles_signals=True))
    os._exit(0)  # Freeing the keys one by one could take seconds.


def _fail(code: int, message: str, hint: str | None = None) -> None:
    print(f"error: {printable(message)}", file=sys.stderr)
    if hint:
        print(hint, file=sys.stderr)
    sys.exit(code)


if __name__ == "__main__":
    main()
