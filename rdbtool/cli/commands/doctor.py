"""Defines `rdbtool doctor`."""

from typing import Annotated

from rdbkit.errors import BadArgument, Finding
from rdbkit.text import counted
from rdbtool.cli.framework import options
from rdbtool.cli.framework.declaring import argument, option, switch, takes
from rdbtool.cli.framework.exits import finish
from rdbtool.cli.framework.printing import show
from rdbtool.cli.framework.source_options import Jobs
from rdbtool.cli.printers.diagnoses import diagnosis_json, diagnosis_lines
from rdbtool.common.paths import local_path
from rdbtool.data_directory.config import read_config
from rdbtool.doctor.run import Request, diagnose


@takes(modules=options.target_modules)
def doctor(
    directory: Annotated[str, argument("DIR", "The server's data directory.")],
    config: Annotated[
        str | None, option("FILE", "The server's redis.conf. Default: a server's defaults.")
    ] = None,
    server: Annotated[
        str | None, option("BINARY", "The server's program, which tells its release and modules.")
    ] = None,
    target: Annotated[
        str | None,
        options.target_option(
            "The server's release, such as redis-7.2. Default: the one that wrote the files."
        ),
    ] = None,
    appendonly: Annotated[
        bool, switch("--appendonly", "The server gets `appendonly yes` on its command line.")
    ] = False,
    user: Annotated[
        str | None,
        option("USER", "The server's user, as a name, UID or UID:GID. Default: the owner of DIR.", "--user"),
    ] = None,
    jobs: Jobs = None,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    modules: list[str],
) -> None:
    """Say whether a server would start from DIR, what it would hold, and how to fix it.

    Nothing is changed. Exit 1 if there is a finding.

    \b
    Examples:
      rdbtool doctor /var/lib/redis --config /etc/redis/redis.conf --server redis-server
      rdbtool doctor /data --appendonly --target valkey-9.1 --user 999
    """
    if server is not None and target is not None:
        raise BadArgument("--target has no effect with --server, which tells its own release")
    request = Request(
        local_path(directory, "DIR"),
        None if config is None else read_config(config),
        server,
        options.target_of(target),
        options.modules_of(modules, has_target=target is not None),
        appendonly,
        user,
    )
    found = diagnose(request)
    if not (as_json or (quiet and not found.findings)):
        show(diagnosis_lines(found))
    cause = f"{counted(len(found.findings), 'problem')} found"
    problem = Finding(cause, path=directory) if found.findings else None
    finish({"dir": directory, **diagnosis_json(found)}, problem, as_json=as_json)
