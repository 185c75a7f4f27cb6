"""The libraries name a remedy without knowing our flags. This table says which flags apply it."""

_WAYS_OUT = (
    "Add --server BINARY --config FILE to have a real server run it, or use `aoftool cut`, which executes "
    "nothing. A filter works for the keys that no such command touches, and `aoftool replay "
    "--skip-command` leaves its writes out."
)
REMEDIES = {
    "insist": "If you are sure, add --insist.",
    "accept_loss": ("To accept the loss, leave out --max-loss."),
    "accept_shrink": ("If the loss is meant, run once with --accept-shrink."),
    "allow_loss": ("To go ahead anyway, add --allow-loss."),
    "allow_unsearched": "Look at them with `rdbtool get`. To accept the result, add --allow-unsearched.",
    "backup_name": ("Choose one with --name."),
    "before_position": ("`aoftool replay --before {}` writes the data as it was before them."),
    "by_position": (
        "Find the place with `aoftool inspect` or `aoftool dump`, and give its position: `aoftool replay` "
        "and `cut` take --before, and `revert` takes --from too."
    ),
    "choose_database": ("To read only that database, add --db {}."),
    "choose_position": ("Choose one with --at."),
    "choose_winner": ("Say which source wins: --on-conflict first, or --on-conflict last."),
    "client_certificate": ("If the server asks for a client certificate, add --tls-cert."),
    "cluster": ("Add --cluster."),
    "config": ("Or give the server's --config."),
    "disk_sync": ("Or copy the server's dump, and then add --allow-disk-sync."),
    "disk_sync_or_scan": (
        "Or copy the server's dump, and then add --allow-disk-sync. With --scan, the keys are read one by "
        "one instead, so the result is not from a single point in time."
    ),
    "drill_server": ("Check --server and --config."),
    "dump_name": ("Give --dbfilename, or the server's --config."),
    "dump_the_rest": ("Add --allow-loss to dump the rest."),
    "encrypt": "Add --encrypt-to.",
    "existing_keys": (
        "Add --on-conflict skip to keep the server's keys, or --on-conflict replace to overwrite them."
    ),
    "export_aws_keys": 'Run `eval "$(aws configure export-credentials --format env)"` first.',
    "finish_load": ("To finish, run it again with --on-conflict skip or replace."),
    "fixed_text": "To match it as plain text, add -F.",
    "allow_clear": "Add --encrypt-to, or --allow-clear if this backup is meant to be readable by anyone.",
    "cache_directory": "Give --cache-dir a directory that has room and lasts from run to run.",
    "heal": "`rdbtool verify STORE --all --heal` mends the stored files.",
    "identity": "Give its private key with --identity FILE.",
    "kill_fault": ("Add --fault kill, which works everywhere."),
    "load_running_server": ("Or load the data into it with `rdbtool replay --to`."),
    "log_names": ("Give --appenddirname and --appendfilename."),
    "move_aside": ("Add --force to move that data aside. Nothing is deleted."),
    "move_database": ("To load database 0 into that one, add --move-db 0={}."),
    "name_collision": ("Leave one of them out with --exclude or --db, or choose another name."),
    "no_cluster": ("Leave out --cluster."),
    "not_raw": "Leave out --raw, or use --json.",
    "no_parity": "Use Python 3.12, or add --no-parity.",
    "other_databases": ("Or move the keys with --move-db, or choose databases with --db."),
    "other_output": "Name an output with -o.",
    "overwrite": ("Or add --force to replace the file."),
    "overwrite_log": ("Add --force to replace the AOF in it."),
    "password": ("Give the password in the address, with --password-file, or in REDISCLI_AUTH."),
    "rdb_base": ("Use --base rdb."),
    "renamed_command": (
        "If the command was renamed, add --map-command LOGGED=USUAL or the server's --config. `aoftool "
        "replay` can skip the command and write a dump of the rest."
    ),
    "real_server": _WAYS_OUT,
    "unknown_or_real_server": f"If the command was renamed, add --map-command LOGGED=USUAL. {_WAYS_OUT}",
    "config_with_modules": (
        "Give --config FILE with the server's `loadmodule` lines, and --server a release that they suit."
    ),
    "scan": (
        "With --scan, the keys are read one by one instead, so the result is not from a single point in time."
    ),
    "sentinel": ("Add --sentinel MASTER."),
    "sentinel_login": ("Give its own login with --sentinel-password-file and --sentinel-user."),
    "settle_unsearched": "Add --on-unsearched drop to remove them too, or --on-unsearched keep.",
    "snapshot_time": ("Add --snapshot-time TIME."),
    "standard_output": ("Use `-o -` to write to standard output."),
    "stop_before_gap": ("Stop before the gap with --until, or use `aoftool undo`."),
    "target": ("Add --target."),
    "timeout": ("Raise --timeout to wait longer."),
    "tls": (
        "Name the server's certificate authority with --tls-ca, the name in its certificate with --sni, and"
        " a client certificate with --tls-cert and --tls-key."
    ),
    "unknown_command": (
        "If the command was renamed, add --map-command LOGGED=USUAL. If it belongs to a module, add "
        "--skip-command NAME."
    ),
    "unused_option": ("Leave the option out. `--help` says what it goes with."),
    "whole_cluster": ("Add --cluster to read all of its shards."),
}


def advice_for(remedy: str) -> str:
    """A remedy is a name in the table, which may be followed by a space and a value for its sentence."""
    name, _, value = remedy.partition(" ")
    return REMEDIES[name].format(value)
