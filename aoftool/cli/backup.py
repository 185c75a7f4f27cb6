"""aoftool backup"""

from aoftool.backup import check_before_copying, copy_log
from aoftool.cli import options
from aoftool.directories import output_directory
from rdbkit.text import counted, printable
from rdbtool.cli import options as shared
from rdbtool.cli.output import print_json, show
from rdbtool.sources import source_paths
from rdbtool.units import size_text


def backup(
    log: options.LogName,
    output: options.Directory,
    force: shared.Force = False,
    as_json: shared.AsJson = False,
    quiet: shared.Quiet = False,
) -> None:
    """Make a consistent, verified copy of a log while its server runs.

    \b
    Example:
      aoftool backup /var/lib/redis -o /backups/aof-$(date +%F)
    """
    options.refuse_archive(log, "Copy its files, with archive.json first; or see `aoftool rewrite`.")
    directory = options.directory_named(output)
    with (
        output_directory(directory, replace=force, inputs=source_paths(log)),
        options.opened(log, (), (), label="Copying", hidden=quiet) as opened,
    ):
        health = check_before_copying(opened)
        if health.problem is not None:
            raise health.problem
        sizes = copy_log(opened, directory)
    if as_json:
        files = [{"name": printable(name), "bytes": size} for name, size in sizes.items()]
        print_json({"ok": True, "path": output, "files": files, "commands": health.commands})
    elif not quiet:
        contents = f"{counted(health.base_keys, 'key')} in the base and {counted(health.commands, 'command')}"
        copied = f"{counted(len(sizes), 'file')}, {size_text(sum(sizes.values()))}"
        show([f"{printable(output)}: {copied}; {contents}"])
