"""Runs of `neso tune` that race no clock, and a model whose gain no load can hide."""

import re
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from e2e import harness

CONFIG = """# A comment of the user's.
backend: "python"
max_batch_size: 64
input { name: "X" data_type: TYPE_FP32 dims: 4 }
output { name: "Y" data_type: TYPE_FP32 dims: 4 }
instance_group { kind: KIND_CPU count: 1 }
"""

# An execution costs the same however many requests it has.
DOUBLER = """
import time
from pathlib import Path
import triton_python_backend_utils as pb
import factor

class TritonPythonModel:
    def initialize(self, args):
        Path(__file__).with_name("scribble").write_text("loaded")
        {initialize}

    def execute(self, requests):
        time.sleep(0.02)
        xs = [pb.get_input_tensor_by_name(r, "X").as_numpy() for r in requests]
        return [pb.InferenceResponse([pb.Tensor("Y", x * factor.VALUE)]) for x in xs]
"""


def write_python(repository: Path, name: str, code: str, config: str = CONFIG) -> None:
    version = repository / name / "1"
    version.mkdir(parents=True)
    (version / "model.py").write_text(code)
    (version / "factor.py").write_text("VALUE = 2\n")
    (repository / name / "config.pbtxt").write_text(config)


def write_doubler(
    repository: Path, initialize: str = "pass", name: str = "doubler", config: str = CONFIG
) -> None:
    write_python(repository, name, DOUBLER.format(initialize=initialize), config)


def command(repository: Path, out: Path, *flags: str) -> list[str | Path]:
    return ["tune", "--model-repository", repository, "--output", out, "--formats=none", *flags]


@contextmanager
def tuning(
    binary: Path,
    scratch: Path,
    args: Sequence[str | Path],
    until: Callable[[str], bool],
    env: Mapping[str, str] | None = None,
) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a long run, and yields it once its log satisfies until. So no test races a budget."""
    scratch.mkdir(exist_ok=True)
    log = scratch / "log"
    with (
        log.open("w") as stderr,
        subprocess.Popen(
            [binary, *args, "--time-budget=90s"],
            stderr=stderr,
            env=harness.environment(scratch, env),
        ) as process,
    ):
        try:
            harness.wait_until(lambda: until(log.read_text()) or None, "a trial", 120)
            yield process
        finally:
            process.kill()
            print(log.read_text())


def interrupt(process: subprocess.Popen[bytes]) -> None:
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 1


def doubler_gained(log: str) -> bool:
    """As it is written, the doubler cannot exceed 50 a second."""
    return any(float(rate) > 150 for rate in re.findall(r"([\d.]+) inferences/s", log))


def tune_until(
    binary: Path,
    scratch: Path,
    args: Sequence[str | Path],
    until: Callable[[str], bool],
    env: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Searches until the log satisfies until, and then resumes for the final measurements."""
    with tuning(binary, scratch, args, until, env) as process:
        interrupt(process)
    done = harness.run(binary, scratch, *args, "--time-budget=1s", env=env, timeout=300)
    assert done.returncode == 0, done.stderr
    return done
