"""Defines `aoftool backup`."""

from aoftool.cli.framework import options
from aoftool.recovery.backup import back_up_log
from rdbkit.aof.writer import output_directory
from rdbkit.text import counted, printable
from rdbtool.cli.framework import options as shared
from rdbtool.cli.framework.declaring import takes
from rdbtool.cli.framework.printing import print_json, show
from rdbtool.cli.framework.source_options import Given, config_option
from rdbtool.common.endpoints import Options
from rdbtool.common.paths import local_path, source_paths
from rdbtool.common.units import size_text


@takes(given=config_option)
def backup(
    log: options.ServerLogName,
    output: options.Directory,
    force: shared.Force = False,
    as_json: shared.AsJson = False,
    quiet: shared.Quiet = False,
    *,
    given: Given,
) -> None:
    """Make a consistent, verified copy of an AOF while its server runs.

    \b
    Example:
      aoftool backup /var/lib/redis -o /backups/aof-$(date +%F)
    """
    directory = local_path(output, "the output")
    with (
        output_directory(directory, replace=force, inputs=source_paths(log)),
        options.opened(log, Options(given), label="Copying", hidden=quiet, as_dataset=True) as opened,
    ):
        health, sizes = back_up_log(opened, directory)
    if as_json:
        files = [{"name": printable(name), "bytes": size} for name, size in sizes.items()]
        base = {"checked": "checksum" if health.is_base_unread else "records", "faults": health.base_faults}
        print_json({"ok": True, "path": output, "files": files, "commands": health.commands, **base})
    elif not quiet:
        base_text = "a base" if health.is_base_unread else f"{counted(health.base_keys, 'key')} in the base"
        contents = f"{base_text} and {counted(health.commands, 'command')}"
        copied = f"{counted(len(sizes), 'file')}, {size_text(sum(sizes.values()))}"
        show([f"{printable(output)}: {copied}; {contents}"])
