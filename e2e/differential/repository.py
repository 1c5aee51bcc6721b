"""Lays out the files in models/ as a model repository.

NAME.pbtxt is a model's config and NAME.py its model.py, unless the config names another script.
"""

import re
import shutil
from pathlib import Path

SOURCES = Path(__file__).with_name("models")
IN_EVERY_MODEL = "actions.py", "labels.txt"

NAMES = sorted({"completed", *(config.stem for config in SOURCES.glob("*.pbtxt"))})
# The others are loaded at the start.
LOADED_BY_CASES = "broken", "member", "spare", "wrapped_member"
LOADED = [name for name in NAMES if name not in LOADED_BY_CASES]

FLAGS = "--model-control-mode=explicit", *(f"--load-model={name}" for name in LOADED)


def write(repository: Path) -> Path:
    for name in NAMES:
        folder = repository / name
        version = folder / "1"
        version.mkdir(parents=True)
        for shared in IN_EVERY_MODEL:
            shutil.copy(SOURCES / shared, folder)
        if (script := SOURCES / f"{name}.py").exists():
            shutil.copy(script, version / "model.py")
        if (config := SOURCES / f"{name}.pbtxt").exists():
            shutil.copy(config, folder / "config.pbtxt")
            if named := re.search(r'default_model_filename: "(.*)"', config.read_text()):
                shutil.copy(SOURCES / named[1], version)
    return repository
