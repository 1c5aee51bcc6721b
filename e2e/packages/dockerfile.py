"""Carries out a Dockerfile's instructions in jails, where there is no container engine.

This machine stands for the base image, so what apt-get would install has to be there already.
"""

import json
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path
from string import Template

from e2e.packages.jail import Jail


@dataclass
class Stage:
    jail: Jail
    env: dict[str, str] = field(default_factory=dict)
    user: int = 0
    entrypoint: list[str] = field(default_factory=list)
    cmd: list[str] = field(default_factory=list)


def instructions(dockerfile: Path) -> list[tuple[str, str]]:
    text = re.sub(r"(?m)^#.*\n", "", dockerfile.read_text()).replace("\\\n", " ")
    return re.findall(r"(?m)^([A-Z]+) (.*)$", text)


def build(source: Path, work: Path, contexts: dict[str, Path]) -> dict[str, Stage]:
    """Builds every stage but those in contexts, as `--build-context NAME=DIR` would."""
    stages: dict[str, Stage] = {}
    stage: Stage | None = None
    arguments: dict[str, str] = {}
    for keyword, rest in instructions(source / "Dockerfile"):
        if keyword == "FROM":
            *_, base, _, name = rest.split()
            stage, arguments = None, {}
            if name not in contexts:
                stage = stages[name] = _begin(stages.get(base), work / name)
        elif stage is None or keyword in ("LABEL", "EXPOSE"):
            continue
        elif keyword in ("ARG", "ENV"):
            words = shlex.split(Template(rest).substitute(arguments | stage.env))
            (stage.env if keyword == "ENV" else arguments).update(
                w.partition("=")[::2] for w in words
            )
        elif keyword == "RUN":
            _run(stage, re.sub(r"^(--mount=\S+\s+)*", "", rest), arguments)
        elif keyword == "COPY":
            roots = {name: built.jail.root for name, built in stages.items()} | contexts
            *option, what, to = rest.split()
            root = roots[option[0].removeprefix("--from=")] if option else source
            _copy(root / what.lstrip("/"), stage.jail / to)
        elif keyword == "USER":
            stage.user = int(rest.partition(":")[0])
        elif keyword in ("ENTRYPOINT", "CMD"):
            setattr(stage, keyword.lower(), json.loads(rest))
        else:
            raise NotImplementedError(f"the instruction {keyword}")
    return stages


def _begin(base: Stage | None, root: Path) -> Stage:
    if base is None:
        return Stage(Jail.create(root))
    _copy(base.jail.root, root)
    return replace(base, jail=Jail(root), env=dict(base.env))


def _copy(source: Path, target: Path) -> None:
    if source.is_dir():
        subprocess.run(["cp", "-aT", source, target], check=True)
    else:
        shutil.copy2(source, target)


def _run(stage: Stage, script: str, arguments: dict[str, str]) -> None:
    if install := re.search(r"apt-get install ([^&]*)", script):
        packages = [word for word in install[1].split() if not word.startswith("-")]
        subprocess.run(["dpkg-query", "--show", *packages], check=True)
    else:
        env = {"HOME": "/root"} | arguments | stage.env
        subprocess.run(stage.jail.command(["sh", "-c", script], env, user=stage.user), check=True)
