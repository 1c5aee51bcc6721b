"""Builds the C++ examples and the test backend in e2e/cpp, and writes models for them."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from e2e.harness import ROOT

EXAMPLES = ROOT / "examples/cpp"
PROBE = ROOT / "e2e/cpp"
INCLUDE = ROOT / "cpp/include"
COMPILER = os.environ.get("CXX", "c++")
STRICT = "-O0", "-Wall", "-Wextra", "-Werror"
SANITIZE = "-g1", "-fsanitize=address,undefined", "-fno-omit-frame-pointer"

DATA_TYPES = [
    "BOOL",
    *(f"{kind}INT{bits}" for kind in ("", "U") for bits in (8, 16, 32, 64)),
    *(f"FP{bits}" for bits in (16, 32, 64)),
    "STRING",
]

_PROBE = """
backend: "probe"
max_batch_size: 4
input { name: "IN" data_type: TYPE_INT32 dims: [-1] }
output { name: "OUT" data_type: TYPE_INT32 dims: [-1] }
output { name: "REPORT" data_type: TYPE_STRING dims: [1] }
"""

_SEQUENCES = """
sequence_batching {
  control_input { name: "START" control { kind: CONTROL_SEQUENCE_START int32_false_true: [0, 1] } }
  state {
    input_name: "TOTAL_IN" output_name: "TOTAL_OUT" data_type: TYPE_INT32 dims: [1]
    initial_state { name: "zero" data_type: TYPE_INT32 dims: [1] zero_data: true }
  }
}
"""

_PIPELINE = """
platform: "ensemble"
max_batch_size: 4
input { name: "IN" data_type: TYPE_FP32 dims: [-1] }
output { name: "OUT" data_type: TYPE_FP32 dims: [-1] }
ensemble_scheduling {
  step {
    model_name: "identity" model_version: -1
    input_map { key: "INPUT0" value: "IN" } output_map { key: "OUTPUT0" value: "middle" }
  }
  step {
    model_name: "cascade" model_version: -1
    input_map { key: "INPUT0" value: "middle" } output_map { key: "OUTPUT0" value: "OUT" }
  }
}
"""

_MISTYPED = """
backend: "identity"
max_batch_size: 4
input { name: "INPUT0" data_type: TYPE_FP32 dims: [-1] }
output { name: "OUTPUT0" data_type: TYPE_INT64 dims: [-1] }
"""

_MISTYPED_PIPELINE = """
platform: "ensemble"
max_batch_size: 4
input { name: "IN" data_type: TYPE_FP32 dims: [-1] }
output { name: "OUT" data_type: TYPE_INT64 dims: [-1] }
ensemble_scheduling {
  step {
    model_name: "mistyped" model_version: -1
    input_map { key: "INPUT0" value: "IN" } output_map { key: "OUTPUT0" value: "middle" }
  }
  step {
    model_name: "integers" model_version: -1
    input_map { key: "INPUT0" value: "middle" } output_map { key: "OUTPUT0" value: "OUT" }
  }
}
"""

# The probe's models, and what each adds to its config.
_PROBES = {
    "probe": """
        instance_group { kind: KIND_CPU }
        parameters { key: "colour" value { string_value: "red" } }
    """,
    "other": "",
    "batched": "dynamic_batching { max_queue_delay_microseconds: 30000000 }",
    "decoupled": "model_transaction_policy { decoupled: true }",
    "stateful": _SEQUENCES,
    "iterative": """
        model_transaction_policy { decoupled: true }
        sequence_batching { iterative_sequence: true }
    """,
    "paired": "instance_group { kind: KIND_CPU count: 2 }",
    "measured": "",
    "counted": "",
    "reporting": "",
    "reporting_stream": "model_transaction_policy { decoupled: true }",
    "weighed": "instance_group { kind: KIND_CPU count: 2 }",
    "cycled": "",
    "bad_model": "",
    "bad_instance": "",
}


def build_examples(backends: Path, *flags: str) -> Path:
    """Builds the examples into a backend directory. Any flags replace their own."""
    settings = [f"CXXFLAGS={' '.join(flags)}"] if flags else []
    command = ["make", "--silent", f"BACKENDS={backends}", *settings]
    subprocess.run(command, cwd=EXAMPLES, check=True)
    return backends


def built(*flags: str) -> Path:
    """Returns a backend directory with the examples and the probe, which is kept between runs."""
    key = hashlib.sha256(subprocess.check_output([COMPILER, "--version"]) + repr(flags).encode())
    sources = *EXAMPLES.iterdir(), *PROBE.iterdir(), *INCLUDE.rglob("*.h"), Path(__file__)
    for source in sorted(s for s in sources if s.is_file() and s.suffix not in (".md", ".py")):
        key.update(source.read_bytes())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "neso-dev/cpp")
    backends = cache / key.hexdigest()[:16]
    if not backends.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            fresh = _build_all(Path(scratch, "backends"), *flags)
            with suppress(OSError):  # another run was first
                fresh.rename(backends)
    return backends


def _build_all(backends: Path, *flags: str) -> Path:
    build_examples(backends, *STRICT, *flags)
    (backends / "probe").mkdir()
    exports = f"-Wl,--version-script={EXAMPLES / 'exports.map'}"
    source, library = PROBE / "probe.cc", backends / "probe/libtriton_probe.so"
    _compile(library, *STRICT, *flags, f"-I{EXAMPLES}", exports, source)
    return backends


def build_host(directory: Path, *flags: str) -> Path:
    """Builds Neso's libtritonserver.so with other flags than `neso runtime install` has."""
    library, whole = directory / "libtritonserver.so", directory / "host.cc"
    whole.write_text("".join(f'#include "{part}"\n' for part in sorted(ROOT.glob("cpp/host/*.cc"))))
    _compile(library, *flags, "-fvisibility=hidden", "-Wl,-soname,libtritonserver.so", whole)
    return library


def sanitizer_libraries() -> str:
    """Returns an LD_PRELOAD for a program that is not C++ and opens sanitized libraries."""
    return ":".join(
        subprocess.check_output([COMPILER, f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    )


def _compile(library: Path, *arguments: str | Path) -> None:
    common = "-std=c++17", "-shared", "-fPIC", "-pthread", f"-I{INCLUDE}"
    subprocess.run([COMPILER, *common, "-o", library, *arguments, "-ldl"], check=True)


def write(repository: Path, name: str, config: str) -> None:
    (repository / name / "1").mkdir(parents=True)
    (repository / name / "config.pbtxt").write_text(config)


def write_probe(repository: Path, name: str, config: str = "") -> None:
    write(repository, name, _PROBE + config)


def write_all(repository: Path) -> Path:
    """Writes the examples' models and the probe's. Both servers can load them."""
    shutil.copytree(EXAMPLES / "models", repository)
    tensors = (
        f'{side} {{ name: "{side.upper()}{i}" data_type: TYPE_{datatype} dims: [-1] }}\n'
        for side in ("input", "output")
        for i, datatype in enumerate(DATA_TYPES)
    )
    write(repository, "every_type", 'backend: "identity"\nmax_batch_size: 4\n' + "".join(tensors))
    write(repository, "reshaped", _PROBE.replace("[-1]", "[4] reshape { shape: [2, 2] }", 1))
    write(repository, "pipeline", _PIPELINE)
    write(repository, "mistyped", _MISTYPED)
    write(repository, "integers", _MISTYPED.replace("FP32", "INT64"))
    write(repository, "mistyped_pipeline", _MISTYPED_PIPELINE)
    write(repository, "completed", 'backend: "probe"')
    for name, config in _PROBES.items():
        write_probe(repository, name, config)
    return repository
