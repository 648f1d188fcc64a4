"""Tell whether another ordinary user could replace a file."""

from __future__ import annotations

import grp
import os
import pwd
import stat
from contextlib import suppress
from pathlib import Path

from autotune.profile.precedence import read_head


def why_replaceable(path: Path) -> str | None:
    """How someone else could change what an absolute path leads to. Missing parts are skipped.

    The file, every link and every folder above must belong to the user, to root or to whoever
    installed autotune. Only a sticky folder may be writable by others, or by a shared group.
    """
    owners = _trusted_owners()
    for part in (*reversed(path.parents), path):
        try:
            found = part.lstat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        # In a sticky folder only an entry's owner and the folder's can replace the entry.
        is_sticky = stat.S_ISDIR(found.st_mode) and bool(found.st_mode & stat.S_ISVTX)
        if found.st_uid not in owners and not (is_sticky and _is_unmapped(found.st_uid)):
            return f"{part} belongs to another user"
        if stat.S_ISLNK(found.st_mode):
            part.stat()  # Raises for a loop of links, which would recurse for ever.
            if why := why_replaceable(part.parent / os.readlink(part)):
                return why
        elif is_sticky and part != path:
            continue
        elif found.st_mode & stat.S_IWOTH:
            return f"anyone can write to {part}"
        elif found.st_mode & stat.S_IWGRP and not _is_private_group(part, found):
            return f"other members of its group can write to {part}"
    return None


def _trusted_owners() -> set[int]:
    """Whoever installed this program, such as a site's software account, can run code already."""
    program = next(filter(os.path.exists, Path(__file__).parents))  # It may be in an archive.
    # A user namespace may show root under another number.
    return {0, os.geteuid(), os.stat("/").st_uid, os.stat(program).st_uid}


def _is_unmapped(uid: int) -> bool:
    """A rootless container shows the host's /tmp under a number that no user has there."""
    ranges = [line.split() for line in read_head(Path("/proc/self/uid_map")).splitlines()]
    return bool(ranges) and not any(0 <= uid - int(first) < int(n) for first, _, n in ranges)


def _is_private_group(path: Path, found: os.stat_result) -> bool:
    """Whether the group is root's or the owner's alone, as where the umask is 002."""
    with suppress(OSError):
        # With an access list, the group's bits stand for every user that it names.
        if "system.posix_acl_access" in os.listxattr(path):
            return False
    try:
        owner, group = pwd.getpwuid(found.st_uid), grp.getgrgid(found.st_gid)
    except KeyError:
        return False
    is_owners = group.gr_gid == owner.pw_gid and group.gr_name == owner.pw_name
    return is_owners and set(group.gr_mem) <= {owner.pw_name}
