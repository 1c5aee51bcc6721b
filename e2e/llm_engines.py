"""Repositories for vLLM and TensorRT-LLM, and the stand-ins that run in their place."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from e2e import harness

STAND_INS = Path(__file__).parent / "stand_ins"
FLAGS = (f"--python={sys.executable}", "--offline", "--exit-on-error=false")


def write(model: Path, file: str, content: Any, config: str | None = None) -> None:
    """Content that is no string is written as JSON, which is YAML too."""
    (model / "1").mkdir(parents=True, exist_ok=True)
    (model / "1" / file).write_text(content if isinstance(content, str) else json.dumps(content))
    if config is not None:
        (model / "config.pbtxt").write_text(config)


@dataclass(frozen=True)
class StandIns:
    """What the stand-ins were asked to do. A server gets them with env=stand_ins.env."""

    log: Path

    @property
    def env(self) -> dict[str, str]:
        return {"PYTHONPATH": str(STAND_INS / "engines"), "STAND_IN_LOG": str(self.log)}

    def events(self, kind: str, **details: Any) -> list[dict[str, Any]]:
        lines = self.log.read_text().split("\n")[:-1] if self.log.exists() else []
        wanted = {"event": kind, **details}
        return [e for e in map(json.loads, lines) if all(e.get(k) == v for k, v in wanted.items())]

    def wait_for(self, kind: str, **details: Any) -> dict[str, Any]:
        return harness.wait_until(lambda: self.events(kind, **details), f"the event {kind}", 60)[-1]

    def starts(self, model: str) -> list[dict[str, Any]]:
        return [e for e in self.events("start") if model in Path(e["arguments"]["model"]).parts]
