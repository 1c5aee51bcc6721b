"""The folders that stand in for the snapshot store."""

import os
import subprocess
import sys
from pathlib import Path

import neso

MAKE = """
from neso import _scratch
folder = _scratch.folder()
(folder / "weights").touch()
print(folder, flush=True)
input()
"""


def test_a_folder_outlasts_only_a_kill_and_only_until_the_next_is_made(tmp_path):
    env = os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": str(Path(neso.__file__).parents[1])}

    def start():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen([sys.executable, "-c", MAKE], env=env, text=True, **pipes)

    def folder_of(process):
        return Path(process.stdout.readline().strip())

    with start() as living, start() as killed:
        kept, left = folder_of(living), folder_of(killed)
        killed.kill()
        killed.wait()
        assert left.exists()
        with start() as restarted:
            made = folder_of(restarted)
            assert set(tmp_path.glob("*/weights")) == {kept / "weights", made / "weights"}
            restarted.communicate("\n")
        living.communicate("\n")
    assert not list(tmp_path.iterdir())
