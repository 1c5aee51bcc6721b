"""What the packages rely on. `make test-dist` builds and installs them."""

import os
import socket
import subprocess

import pytest

from scripts import dist


def test_systemd_hears_when_the_server_is_ready(serve, tmp_path):
    name = f"neso-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{name}")
        manager.settimeout(10)
        serve(tmp_path, env={"NOTIFY_SOCKET": f"@{name}"})
        assert manager.recv(100) == b"READY=1"


def test_a_release_has_the_version_that_go_derives(tmp_path, monkeypatch):
    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    def commit():
        identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        run("git", *identity, "commit", "--allow-empty", "--message=Test")

    def agree():
        plan = subprocess.run(
            ["go", "build", "-n", "-buildvcs=true", "-o", os.devnull],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=True,
        )
        assert rf"\nmod\tneso\tv{dist.commit_version()}\t" in plan.stderr

    monkeypatch.setattr(dist, "ROOT", tmp_path)
    (tmp_path / "go.mod").write_text("module neso\n\ngo 1.26\n")
    (tmp_path / "main.go").write_text("package main\n\nfunc main() {}\n")
    run("git", "init", "--quiet")
    run("git", "add", "--all")
    commit()
    agree()
    for tag in ("v1.2.0-rc.1", "v1.2.0"):
        run("git", "tag", tag)
        agree()
        commit()
        agree()
    (tmp_path / "notes").touch()
    agree()


@pytest.mark.parametrize(
    ("version", "debian"),
    [("1.2.3", "1.2.3"), ("1.2.3-rc.1", "1.2.3~rc.1"), ("0.0.0-20260101-ab", "0.0.0~20260101.ab")],
)
def test_a_prerelease_sorts_first_for_dpkg(version, debian):
    assert dist.debian_version(version) == debian
