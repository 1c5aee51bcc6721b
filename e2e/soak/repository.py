"""The soak's model repository, and which versions may answer at each moment."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from e2e.soak import zoo


class Repository:
    """One thread swaps; any may ask about versions."""

    def __init__(self, scratch: Path, models: Sequence[zoo.Model]) -> None:
        self.path, self._stock = scratch / "models", scratch / "stock"
        self._staged = scratch / "staged"
        self._written = {model.name: 0 for model in models}
        self._loaded = {model.name: 1 for model in models}
        zoo.build(self._stock, models)
        for model in models:
            (self.path / model.name).mkdir(parents=True)
            if model.config:
                (self.path / model.name / "config.pbtxt").write_text(model.config)
            self._add_version(model.name)

    def files(self, name: str, variant: int) -> Path:
        return self._stock / name / str(variant)

    def watch(self, name: str) -> Callable[[], set[int]]:
        """Call it before a request, and its result afterwards for the variants that may answer.

        A wake may find a version as soon as it is written, and none is older than a finished load.
        """
        oldest = self._loaded[name]
        return lambda: {v % zoo.VARIANTS for v in range(oldest, self._written[name] + 1)}

    def swap(self, name: str, load: Callable[[str], object]) -> None:
        version = self._add_version(name)
        load(name)
        self._loaded[name] = version

    def _add_version(self, name: str) -> int:
        self._written[name] = version = self._written[name] + 1
        shutil.copytree(self.files(name, version % zoo.VARIANTS), self._staged)
        self._staged.rename(self.path / name / str(version))
        # The versions just before the loaded one may still be finishing their sequences.
        if (retired := self.path / name / str(self._loaded[name] - 3)).exists():
            shutil.rmtree(retired.rename(self._staged))
        return version
