"""Gives a file that we wrote the owner and mode with which a server can use it."""

import os
import stat
from contextlib import suppress
from pathlib import Path

_GROUP, _EVERYONE = 0o060, 0o066


def take_owner_and_mode(descriptor: int, model: Path) -> None:
    """For a file that replaces `model`. If it must stay ours, it is shared as far as its directory is."""
    status = model.stat()
    mode = stat.S_IMODE(status.st_mode)
    is_given = _give(descriptor, status)
    if os.fstat(descriptor).st_gid != status.st_gid:
        mode &= ~stat.S_IRWXG  # those rights were another group's
    if not is_given:
        mode |= _shared_bits(os.fstat(descriptor), model.parent.stat(), status.st_uid)
    os.fchmod(descriptor, mode)


def hand_over(path: Path, directory: Path) -> None:
    """For a new file or folder in a server's data directory.

    It goes to the directory's owner. If that need not be the server, as on a Kubernetes volume that is
    root's and is shared through its group, whoever may write the directory may use the file.
    """
    owner = directory.stat()
    is_servers = _give(path, owner) and owner.st_uid != 0 and not owner.st_mode & stat.S_ISGID
    if not is_servers and (bits := _shared_bits(status := path.stat(), owner, owner.st_uid)):
        path.chmod(stat.S_IMODE(status.st_mode) | (bits | bits >> 2 & 0o011 if path.is_dir() else bits))


def _give(file: Path | int, owner: os.stat_result) -> bool:
    """Whether the file is now that owner's. Failing that, it gets at least the group if it can."""
    for user in (owner.st_uid, -1):
        with suppress(OSError):  # only root gives files away, and a container's root may not know the user
            os.chown(file, user, owner.st_gid)
            break
    return os.stat(file).st_uid == owner.st_uid


def _shared_bits(file: os.stat_result, directory: os.stat_result, meant_owner: int) -> int:
    if directory.st_mode & stat.S_ISVTX:  # /tmp is open to all, but its files are not shared
        return 0
    # In root's directory, a user who is not root is most likely the server's own, and needs no more.
    if directory.st_mode & stat.S_IWOTH and (file.st_uid == 0 or meant_owner != 0):
        return _EVERYONE
    return _GROUP if directory.st_mode & stat.S_IWGRP and file.st_gid == directory.st_gid else 0
