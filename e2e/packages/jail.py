"""A scratch root that borrows this machine's /usr, in place of a container or a service's sandbox.

Its mounts are in a namespace of its own, so nothing of the machine is changed.
"""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_IS_ROOT = os.geteuid() == 0


@dataclass(frozen=True)
class Jail:
    root: Path

    @classmethod
    def create(cls, root: Path) -> "Jail":
        for name in ("dev", "etc", "proc", "sys", "tmp", "usr/local", "var/tmp"):
            (root / name).mkdir(parents=True)
        for name in ("tmp", "var/tmp"):
            (root / name).chmod(0o1777)
        for name in ("bin", "lib", "lib64", "sbin"):
            (root / name).symlink_to(f"usr/{name}")
        for name in ("alternatives", "ssl/certs"):
            shutil.copytree(f"/etc/{name}", root / "etc" / name)
        for name in ("hosts", "ld.so.cache", "pip.conf", "resolv.conf"):
            if Path("/etc", name).exists():
                shutil.copy(f"/etc/{name}", root / "etc")
        (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
        (root / "etc/group").write_text("root:x:0:\n")
        return cls(root)

    def __truediv__(self, path: str) -> Path:
        return self.root / path.lstrip("/")

    def command(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        *,
        user: int = 0,
        writable: Sequence[str] = ("/",),
        directory: str = "/",
    ) -> list[str]:
        """Returns a command line that runs argv inside, with only env and pip's settings."""
        # The root's own /usr lies over the machine's, and its /usr/local hides the machine's.
        own = "".join(f"mount --bind .{path} .{path}\n" for path in writable if path != "/")
        mounts = f"""
            mount --bind . . && cd "$PWD"
            mount --bind usr/local sys
            mount -t overlay overlay -o lowerdir=usr:/usr usr
            mount --bind sys usr/local && umount sys
            for kernel in dev proc sys; do mount --rbind /$kernel $kernel; done
            {own}"""
        if "/" not in writable:
            mounts += "mount -o remount,bind,ro . && mount -o remount,bind,ro usr/local\n"
        if not user:
            become = []
        elif _IS_ROOT:
            ids = [f"--reuid={user}", f"--regid={user}", "--clear-groups"]
            become = ["setpriv", *ids, "--no-new-privs", "--bounding-set=-all"]
        else:
            raise PermissionError("only root can run a command as another user; use sudo -E")
        pip = {k: v for k, v in os.environ.items() if k.startswith("PIP_") or "proxy" in k.lower()}
        variables = [f"{name}={value}" for name, value in {"PATH": _PATH, **pip, **env}.items()]
        inside = [*become, "env", "-i", f"--chdir={directory}", *variables, *argv]
        script = f'cd {quote(str(self.root))}\n{mounts}\nexec chroot . "$@"'
        return ["unshare", "--mount", "sh", "-ec", script, "jail", *inside]
