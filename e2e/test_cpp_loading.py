"""Where a C++ backend is found, what is said of one that cannot load, and its page in the docs."""

import ctypes
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from e2e import cpp_backends, harness, models
from e2e.calls import reasons

PORTS = """
input { name: "INPUT0" data_type: TYPE_FP32 dims: [ 4 ] }
output { name: "OUTPUT0" data_type: TYPE_FP32 dims: [ 4 ] }
"""
HOOK = "void* TRITONBACKEND_ModelInstanceExecute(void*, void*, unsigned) { return 0; }"
UNSUPPORTED = 5
REFUSES = f"""
void* TRITONSERVER_ErrorNew(int, const char*);
void* TRITONBACKEND_Initialize(void*) {{ return TRITONSERVER_ErrorNew({UNSUPPORTED}, "%s"); }}
"""
FAULTS = {
    "missing": ("this server has no backend 'mine'", "'libtriton_mine.so' in", "backends/mine'"),
    "foreign": ("is built for riscv", "use a build for this one"),
    "no_hook": ("does not export TRITONBACKEND_ModelInstanceExecute",),
    "newer_function": ("calls TRITONBACKEND_FromTheFuture", "a newer Neso"),
    "newer_version": ("API version does not support", "a newer Neso"),
    "no_dependency": ("libgone.so", "LD_LIBRARY_PATH"),
    "no_symbol": ("undefined symbol: nowhere", "link the backend against"),
}


def build(library, source, *flags):
    library.parent.mkdir(parents=True, exist_ok=True)
    command = [cpp_backends.COMPILER, "-shared", "-fPIC", "-o", library, "-xc++", "-", *flags]
    subprocess.run(command, input=f'extern "C" {{ {source} }}', text=True, check=True)
    return library


def check(binary, root, *flags):
    command = [
        binary,
        "check",
        "--json",
        "--model-repository=models",
        "--backend-directory=backends",
    ]
    done = subprocess.run([*command, *flags], cwd=root, capture_output=True, text=True, check=False)
    return {model["name"]: model for model in json.loads(done.stdout)["models"]}


@pytest.fixture(scope="module")
def host(binary):
    return Path(subprocess.check_output([binary, "runtime", "install", "cpp"], text=True).strip())


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    root = tmp_path_factory.mktemp("faulty")
    for name in FAULTS:
        cpp_backends.write(root / "models", name, 'backend: "mine"' + PORTS)

    def library(name, source, *flags):
        return build(root / "models" / name / "1/libtriton_mine.so", source, *flags)

    def calling(function):
        return f"{HOOK} void {function}(); void use() {{ {function}(); }}"

    with library("foreign", HOOK).open("r+b") as file:
        file.seek(18)  # e_machine
        file.write((243).to_bytes(2, "little"))
    library("no_hook", "")
    library("newer_function", calling("TRITONBACKEND_FromTheFuture"))
    library("newer_version", HOOK + REFUSES % "backend API version does not support this backend")
    gone = build(root / "libgone.so", "void gone() {}")
    library("no_dependency", calling("gone"), f"-L{root}", "-lgone")
    gone.unlink()
    library("no_symbol", calling("nowhere"))
    return root


def test_serve_and_check_give_the_cause_and_the_fix(binary, serve, host, faulty):
    flags = "--exit-on-error=false", f"--backend-directory={faulty / 'backends'}"
    served = reasons(serve(faulty / "models", *flags))
    checked = check(binary, faulty)
    for name, phrases in FAULTS.items():
        assert checked[name]["verdict"] == "fails"
        for message in served[name], checked[name]["findings"][0]["message"]:
            assert [phrase for phrase in phrases if phrase not in message] == [], message


def test_a_check_judges_the_file_without_the_host(binary, faulty, tmp_path):
    checked = check(binary, faulty, f"--runtime-dir={tmp_path}", "foreign", "no_symbol")
    assert (checked["foreign"]["verdict"], checked["no_symbol"]["verdict"]) == (
        "fails",
        "unchecked",
    )
    assert list(tmp_path.iterdir()) == []


def test_each_version_gets_the_nearest_library(binary, host, tmp_path):
    places = {"version": "models/version/1", "model": "models/model", "shared": "backends/mine"}
    for name, place in places.items():
        cpp_backends.write(tmp_path / "models", name, 'backend: "mine"' + PORTS)
        build(tmp_path / place / "libtriton_mine.so", HOOK + REFUSES % f"I am the {name} one")
    shutil.copy(tmp_path / "models/model/libtriton_mine.so", tmp_path / "models/version")
    cpp_backends.write(tmp_path / "models", "named", 'backend: "mine" runtime: "a/b.so"' + PORTS)
    build(tmp_path / "backends/mine/a/b.so", HOOK + REFUSES % "I am the named one")
    checked = check(binary, tmp_path)
    for name in *places, "named":
        assert f"I am the {name} one" in checked[name]["findings"][0]["message"]


def test_a_library_takes_over_only_when_asked(binary, host, tmp_path):
    for name in "with", "without":
        models.write(tmp_path / "models", name, models.identity(shape=(4,)), PORTS)
    build(tmp_path / "models/with/libtriton_onnxruntime.so", HOOK)

    def topics(*flags):
        checked = check(binary, tmp_path, "--install", *flags)
        return {n: [f.get("topic", f["kind"]) for f in m["findings"]] for n, m in checked.items()}

    assert topics() == {"with": ["library-unused"], "without": []}
    taken = topics("--backend-libraries=onnxruntime")
    assert taken == {"with": ["library-worker"], "without": ["warning"]}


ASKS_IN_VAIN = """
void* TRITONBACKEND_ModelBatchIncludeRequest(void*, void*, bool*) { return 0; }
void* TRITONBACKEND_BackendAttributeSetParallelModelInstanceLoading(void*, bool);
void* TRITONBACKEND_GetBackendAttribute(void*, void* attributes) {
  return TRITONBACKEND_BackendAttributeSetParallelModelInstanceLoading(attributes, true);
}
void* TRITONSERVER_ResponseAllocatorNew(void**, void*, void*, void*);
void* TRITONSERVER_ResponseAllocatorSetQueryFunction(void*, void* (*)());
void* TRITONBACKEND_MemoryManagerAllocate(void*, void**, int, long, unsigned long);
void* TRITONBACKEND_ModelInstanceInitialize(void*) {
  void *allocator, *pinned;
  if (void* error = TRITONBACKEND_MemoryManagerAllocate(0, &pinned, 1, 0, 8)) return error;
  TRITONSERVER_ResponseAllocatorNew(&allocator, 0, 0, 0);
  return TRITONSERVER_ResponseAllocatorSetQueryFunction(allocator, []() -> void* { return 0; });
}
"""


def test_what_has_no_effect_draws_one_warning(serve, simulated_gpus, host, tmp_path):
    build(tmp_path / "backends/mine/libtriton_mine.so", HOOK + ASKS_IN_VAIN)
    for name, group in ("lone", "kind: KIND_CPU"), ("three", "kind: KIND_GPU gpus: 0 count: 3"):
        config = f'backend: "mine" instance_group {{ {group} }}' + PORTS
        cpp_backends.write(tmp_path / "models", name, config)
    flag = f"--backend-directory={tmp_path / 'backends'}"
    server = serve(tmp_path / "models", flag, env=simulated_gpus().env)
    assert server.stop() == 0

    def warned(words):
        lines = (line for line in server.log().splitlines() if "WARN" in line and words in line)
        return sorted(re.search(r"model=(\w+)", line)[1] for line in lines)

    assert warned("batching strategy") == warned("SetQueryFunction") == ["lone", "three"]
    assert warned("SetParallelModelInstanceLoading") == warned("CPU_PINNED") == ["three"]


def documented(heading):
    page = (harness.ROOT / "docs/cpp-backends.md").read_text()
    section = page.split(f"### Functions that {heading}\n")[1].split("\n#")[0]
    rows = re.findall(r"^\| `(TRITON\w+)` \| (.*) \|$", section, re.MULTILINE)
    return {prefix + rest for prefix, entries in rows for rest in entries.split(", ")}


def test_the_docs_list_every_function(host):
    working, unsupported = documented("work"), documented("return `UNSUPPORTED`")
    symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", host], text=True)
    exported = set(re.findall(r" (TRITON\w+)", symbols))
    stubs = (harness.ROOT / "cpp/host/unsupported.cc").read_text()
    assert unsupported == set(re.findall(r"^UNSUPPORTED\((\w+)\)", stubs, re.MULTILINE))
    assert working == exported - unsupported

    library = ctypes.CDLL(host)
    library.TRITONSERVER_ErrorMessage.restype = ctypes.c_char_p
    for name in unsupported:
        function = getattr(library, name)
        function.restype = ctypes.c_void_p
        error = ctypes.c_void_p(function())
        assert library.TRITONSERVER_ErrorCode(error) == UNSUPPORTED
        assert name in library.TRITONSERVER_ErrorMessage(error).decode()
        library.TRITONSERVER_ErrorDelete(error)
