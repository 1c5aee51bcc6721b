"""The Debian package, in a scratch root, and its service as far as it goes without systemd."""

import os
import re
import shutil
import signal
import socket
from collections import defaultdict
from contextlib import closing

import pytest

from e2e import harness
from e2e.packages import workload
from e2e.packages.conftest import HOST, one, sh
from e2e.packages.jail import Jail

pytestmark = pytest.mark.dist

UNIT = "usr/lib/systemd/system/neso.service"


def dpkg(jail, *args):
    # The scratch database knows no other package.
    options = ["--force-depends", "--force-script-chrootless", f"--log={jail / 'dpkg.log'}"]
    sh("dpkg", f"--root={jail.root}", *options, *args)


@pytest.fixture
def jail(dist, tmp_path):
    jail = Jail.create(tmp_path / "root")
    dpkg(jail, "--install", one(dist, f"*_{HOST}.deb"))
    return jail


def system_calls(names):
    """Expands systemd's groups."""
    calls = {name for name in names if not name.startswith("@")}
    if groups := set(names) - calls:
        listing = sh("systemd-analyze", "syscall-filter", *groups)
        calls |= system_calls(re.findall(r"(?m)^ +([@\w-]+)$", listing))
    return calls


def test_the_package_holds_the_archive(jail, prefix):
    for file in prefix.rglob("*"):
        installed = jail / "usr" / file.relative_to(prefix)
        assert installed.lstat().st_mode == file.lstat().st_mode, file
        assert file.is_dir() or installed.read_bytes() == file.read_bytes(), file


def test_systemd_accepts_the_unit(jail):
    for unit in ("sysinit", "basic", "multi-user", "network-online"):
        shutil.copy(f"/usr/lib/systemd/system/{unit}.target", (jail / UNIT).parent)
    # It only warns of a setting that it does not know.
    verify = "systemd-analyze verify --man=no --recursive-errors=no --root=$0 neso.service 2>&1"
    assert sh("sh", "-c", verify, jail.root) == ""
    sh("systemd-analyze", "security", "--offline=true", "--threshold=30", jail / UNIT)


def test_an_upgrade_keeps_settings_and_a_purge_keeps_models(jail, dist):
    settings, model = jail / "etc/default/neso", jail / "var/lib/neso/models/mine"
    settings.write_text("NESO_HTTP_PORT=9000\n")
    model.write_text("weights")
    (jail / "var/cache/neso/runtimes").mkdir(parents=True)
    dpkg(jail, "--install", one(dist, f"*_{HOST}.deb"))
    assert settings.read_text() == "NESO_HTTP_PORT=9000\n"
    dpkg(jail, "--purge", "neso")
    assert model.read_text() == "weights"
    for gone in ("usr/bin/neso", UNIT, "etc/default/neso", "var/cache/neso"):
        assert not (jail / gone).exists()


def test_the_service_serves_within_its_limits(jail, repository, tmp_path):
    unit = defaultdict(list)
    for key, value in re.findall(r"(?m)^(\w+)=(.*)$", (jail / UNIT).read_text()):
        unit[key] += value.split()
    user = int(re.search(rf"(?m)^{unit['User'][0]}:x:(\d+)", (jail / "etc/passwd").read_text())[1])
    own = [f"/var/lib/{name}" for name in unit["StateDirectory"]]
    own += [f"/var/cache/{name}" for name in unit["CacheDirectory"]]
    for folder in own:
        (jail / folder).mkdir(parents=True, exist_ok=True)
        os.chown(jail / folder, user, user)
    env = dict(setting.split("=") for setting in unit["Environment"])
    shutil.copytree(repository, jail / env["NESO_MODEL_REPOSITORY"], dirs_exist_ok=True)
    env |= {f"NESO_{port}_PORT": "0" for port in ("HTTP", "GRPC", "METRICS")}
    env |= {"HOME": "/var/lib/neso", "NOTIFY_SOCKET": f"@neso-test-{os.getpid()}"}
    traced = ["strace", "--follow-forks", "--daemonize", "--output=/tmp/calls", *unit["ExecStart"]]
    command = jail.command(
        traced, env, user=user, writable=[*own, "/tmp"], directory=unit["WorkingDirectory"][0]
    )

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(env["NOTIFY_SOCKET"].replace("@", "\0"))
        manager.settimeout(10)
        with closing(harness.Server.start(*command, scratch=tmp_path)) as server:
            assert manager.recv(100) == b"READY=1"
            workload.check(server, repository)
            entries = jail / env["NESO_SNAPSHOT_DIR"]
            built = "v1/entries/*/*/manifest.json"
            harness.wait_until(lambda: len(list(entries.glob(built))) == 2, "both snapshots", 120)
            assert server.stop(signal.SIGTERM) == 0

    trace = (jail / "tmp/calls").read_text(errors="replace")
    used = set(re.findall(r"(?m)^\d+ +(\w+)\(", trace))
    assert "socketpair" in used, "the trace should reach the start of a worker"
    assert used - system_calls(unit["SystemCallFilter"]) == set()
    assert set(re.findall(r"socket(?:pair)?\((AF_\w+)", trace)) <= set(
        unit["RestrictAddressFamilies"]
    )
