"""Gives a file that we wrote the owner and mode with which a server can use it."""

import os
import stat
from contextlib import suppress
from pathlib import Path

_GROUP, _EVERYONE = 0o060, 0o066


def take_owner_and_mode(descriptor: int, model: Path) -> None:
    """Gives a file the owner and mode of the `model` that it replaces.

    If the owner cannot be changed, the file is shared as widely as its directory is.
    """
    status = model.stat()
    mode = stat.S_IMODE(status.st_mode)
    is_given = _give(descriptor, status)
    if os.fstat(descriptor).st_gid != status.st_gid:
        mode &= ~stat.S_IRWXG  # Those rights belonged to another group.
    if not is_given:
        mode |= _shared_bits(os.fstat(descriptor), model.parent.stat(), status.st_uid)
    os.fchmod(descriptor, mode)


def hand_over(path: Path, directory: Path) -> None:
    """Gives a new file or folder to the owner of the server's data directory.

    That owner need not be the server, as on a Kubernetes volume that belongs to root and is shared through
    its group. Then whoever may write the directory may use the file.
    """
    owner = directory.stat()
    is_servers = _give(path, owner) and owner.st_uid != 0 and not owner.st_mode & stat.S_ISGID
    if not is_servers and (bits := _shared_bits(status := path.stat(), owner, owner.st_uid)):
        path.chmod(stat.S_IMODE(status.st_mode) | (bits | bits >> 2 & 0o011 if path.is_dir() else bits))


def _give(file: Path | int, owner: os.stat_result) -> bool:
    """Returns whether the file now belongs to that owner. Otherwise it gets at least the group, if it can."""
    for user in (owner.st_uid, -1):
        # Only root can give files away, and a container's root may not know the user.
        with suppress(OSError):
            os.chown(file, user, owner.st_gid)
            break
    return os.stat(file).st_uid == owner.st_uid


def _shared_bits(file: os.stat_result, directory: os.stat_result, meant_owner: int) -> int:
    if directory.st_mode & stat.S_ISVTX:  # /tmp is open to all, but its files are not shared.
        return 0
    # In root's directory, a user other than root is most likely the server's own, and needs no sharing.
    if directory.st_mode & stat.S_IWOTH and (file.st_uid == 0 or meant_owner != 0):
        return _EVERYONE
    return _GROUP if directory.st_mode & stat.S_IWGRP and file.st_gid == directory.st_gid else 0
