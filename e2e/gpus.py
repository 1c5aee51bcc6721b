"""Cards for tests: the machine's, or those of the driver in internal/gpu/gputest/simulated."""

import ctypes
import os
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from e2e.harness import ROOT

SOURCES = ROOT / "internal" / "gpu" / "gputest" / "simulated"
_STUB_LIBRARY, _NO_DEVICE = 34, 100


@cache
def real_count() -> int:
    """Counts the machine's cards. A driver that is there and fails is an error."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    code = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if code not in (0, _STUB_LIBRARY, _NO_DEVICE):
        raise RuntimeError(f"the NVIDIA driver fails with CUDA error {code}")
    return count.value


def build_simulated(directory: Path) -> Path:
    """Compiles the simulated driver's libraries into a folder."""
    include = os.environ.get("CUDA_INCLUDE")
    if not include:
        raise RuntimeError("CUDA_INCLUDE must name the folder of cuda.h; `make test` fetches it")
    for source, name in (("cuda.c", "libcuda.so.1"), ("nvml.c", "libnvidia-ml.so.1")):
        output = ["-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", str(directory / name)]
        subprocess.run(["cc", *output, "-I", include, SOURCES / source], check=True)
    return directory


@dataclass(frozen=True)
class Event:
    """What is a word that the driver notes, such as "share", "to-host" or "ipc-open"."""

    pid: int
    what: str
    card: int
    size: int


@dataclass(frozen=True)
class Simulated:
    """A set of simulated cards. A server gets them with env=cards.env."""

    libraries: Path
    log: Path
    capabilities: str

    @property
    def env(self) -> dict[str, str]:
        path = [str(self.libraries), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
        count = len(self.capabilities.split(","))
        return {
            "LD_LIBRARY_PATH": ":".join(path),
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(count))),
            "SIMULATED_GPUS": self.capabilities,
            "SIMULATED_GPU_LOG": str(self.log),
        }

    def events(self) -> list[Event]:
        lines = self.log.read_text().splitlines() if self.log.exists() else []
        rows = map(str.split, lines)
        return [Event(int(pid), what, int(card), int(size)) for pid, what, card, size in rows]
