"""Runs a command as another user, on a read-only root that has only the given mounts.

Usage: sandbox.py ROOT UID MOUNTS COMMAND...

ROOT is an empty folder, and MOUNTS is JSON: a list of [source, target, writable].
It needs user namespaces, and no privilege.
"""

import ctypes
import json
import os
import sys
from pathlib import Path

CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC = 1, 32, 4096, 16384
PR_SET_NO_NEW_PRIVS = 38
# A user namespace may not clear these. statvfs numbers them as mount does.
LOCKED_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC

libc = ctypes.CDLL(None, use_errno=True)


def check(result: int, what: object) -> None:
    if result:
        sys.exit(f"sandbox: {what}: {os.strerror(ctypes.get_errno())}")


def mount(source: str, target: Path, flags: int, kind: bytes | None = None) -> None:
    check(libc.mount(source.encode(), bytes(target), kind, ctypes.c_ulong(flags), None), target)


def make_read_only(target: Path) -> None:
    mount("", target, MS_REMOUNT | MS_BIND | MS_RDONLY | os.statvfs(target).f_flag & LOCKED_FLAGS)


def main(root: Path, user: int, mounts: list[tuple[str, str, bool]], command: list[str]) -> None:
    uid, gid = os.getuid(), os.getgid()
    check(libc.unshare(CLONE_NEWUSER | CLONE_NEWNS), "making a user namespace")
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {uid} 1")
    Path("/proc/self/gid_map").write_text(f"{user} {gid} 1")
    mount("tmpfs", root, 0, b"tmpfs")
    for source, path, writable in sorted(mounts, key=lambda entry: entry[1]):
        target = root / path.lstrip("/")
        target.mkdir(parents=True, exist_ok=True)
        mount(source, target, MS_BIND | MS_REC)
        if not writable:
            make_read_only(target)
    make_read_only(root)
    os.chroot(root)
    os.chdir("/")
    check(libc.prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))), "prctl")
    # As the user is not root, this drops every capability.
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), json.loads(sys.argv[3]), sys.argv[4:])
