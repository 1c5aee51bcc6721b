"""neso.snapshot and parked processes, as a model's author and a server's operator meet them."""

import contextlib
import gzip
import json
import os
import signal
import sys
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from e2e import harness
from e2e.harness import is_running

CONFIG = """
backend: "python"
input { name: "CODE" data_type: TYPE_STRING dims: 1 }
output { name: "RESULT" data_type: TYPE_STRING dims: 1 }
"""

# It evaluates what it is sent, so that tests can look around in a worker.
MODEL = """
{imports}
import json, os, random, sys, threading
import numpy as np
import neso
import triton_python_backend_utils as pb_utils

def note(event):
    with open({notes!r}, "a") as notes:
        print(event, file=notes)
    return open({notes!r}).read().split().count(event)

note("import")

class Weights:
    def __init__(self, count):
        self.values = np.arange(count, dtype=np.float64)

def build():
    builds = note("build")
    {build}

class TritonPythonModel:
    def initialize(self, args):
        self.built = neso.snapshot("weights", build)

    def execute(self, requests):
        code = pb_utils.get_input_tensor_by_name(requests[0], "CODE").as_numpy()[0]
        result = np.array([json.dumps(eval(code, globals(), {{"built": self.built}}))], object)
        return [pb_utils.InferenceResponse([pb_utils.Tensor("RESULT", result)])]
"""

TORCH_BUILD = """torch.default_generator.set_state(torch.Generator().manual_seed(1).get_state())
    net = torch.nn.Sequential(torch.nn.Embedding(64, 512), torch.nn.Linear(512, 64, bias=False))
    net[1].weight = net[0].weight
    return net.to(torch.bfloat16)"""


class Model:
    def __init__(self, root, name="m", build="return Weights(1000)", imports="", config=""):
        self.name, self.repository, self.store = name, root / "models", root / "store"
        self.folder, self.notes = self.repository / name, root / f"{name}.notes"
        (self.folder / "1").mkdir(parents=True)
        (self.folder / "config.pbtxt").write_text(CONFIG + config)
        code = MODEL.format(imports=imports, notes=str(self.notes), build=build)
        (self.folder / "1/model.py").write_text(code)

    def serve(self, serve, *flags):
        python, store = f"--python={sys.executable}", f"--snapshot-dir={self.store}"
        return serve(self.repository, python, store, "--model-control-mode=explicit", *flags)

    def post(self, server, path, body):
        url = f"http://{server.http}/v2/{path.format(self.name)}"
        with harness.urlopen(url, json.dumps(body).encode(), timeout=120) as response:
            return response.read()

    def load(self, server):
        self.post(server, "repository/models/{}/load", {})
        return self

    def reload(self, server):
        self.post(server, "repository/models/{}/unload", {})
        self.load(server)

    def ask(self, server, code):
        inputs = [{"name": "CODE", "datatype": "BYTES", "shape": [1], "data": [code]}]
        answer = json.loads(self.post(server, "models/{}/infer", {"inputs": inputs}))
        return json.loads(answer["outputs"][0]["data"][0])

    def crash(self, server):
        with pytest.raises(urllib.error.HTTPError) as failure:
            self.ask(server, "os._exit(7)")
        assert b"exit status 7" in failure.value.read()

    def count(self, event):
        return self.notes.read_text().split().count(event)

    def check(self, server, *, mapped=True, count=1000):
        assert self.ask(server, "float(built.values.sum())") == count * (count - 1) / 2
        file, _ = self.mapping(server, "built.values.ctypes.data")
        assert file.startswith(f"{self.store}/v1/entries/") == mapped
        return Path(file)

    def mapping(self, server, address):
        """Returns the file at an address of a worker, and the kB that it has copied from it."""
        pid, address = self.ask(server, f"os.getpid(), {address}")
        file = None
        for line in Path(f"/proc/{pid}/smaps").read_text().splitlines():
            first, *rest = line.split()
            if not first.endswith(":"):
                low, high = (int(bound, 16) for bound in first.split("-"))
                file = rest[-1] if low <= address < high else None
            elif file and first == "Anonymous:":
                return file, int(rest[0])
        raise LookupError(address)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("instant")


@pytest.fixture(scope="module")
def server(root, serve_module):
    return Model(root, "unused").serve(serve_module)


def test_a_torch_model_is_mapped_and_forked(root, server):
    imports = "import numpy.random, torch"
    model = Model(root, "net", TORCH_BUILD, imports).load(server)
    answer = "built(torch.arange(64)).float().sum().item()"
    want = model.ask(server, answer.replace("built", "build()"))
    parent = model.ask(server, "os.getppid()")
    assert parent != server.process.pid
    assert "libtorch_cpu" in Path(f"/proc/{parent}/maps").read_text()

    draws = []
    for comeback in (model.crash, model.reload, model.crash):
        comeback(server)
        draws += model.ask(server, "random.random(), np.random.rand(), torch.rand(()).item()")
        assert model.ask(server, "os.getppid(), os.getpgrp() == os.getpid()") == [parent, True]
        assert model.ask(server, answer) == want
        file, copied = model.mapping(server, "built[0].weight.data_ptr()")
        assert (Path(file).is_relative_to(model.store), copied) == (True, 0)
        # The next worker must not see this.
        assert model.ask(server, "built[0].weight.data.zero_().shape and " + answer) == 0
    assert len(set(draws)) == len(draws)
    assert model.count("build") == 2  # one of them for want
    assert model.count("import") >= 4  # its own code runs in each worker

    # Pools of threads start afresh.
    twin = Model(root, "twin", imports=imports).load(server)
    sums = "(torch.ones(500, 500) @ torch.ones(500, 500)).mean().item()"
    sums += ", (np.ones((500, 500)) @ np.ones((500, 500))).mean(), os.getppid()"
    assert twin.ask(server, sums) == [500, 500, parent]


def test_a_model_that_sets_variables_first_starts_plainly(root, server):
    imports = "import os; os.environ['OMP_NUM_THREADS'] = '1'; import yaml"
    model = Model(root, "careful", imports=imports).load(server)
    assert model.ask(server, "os.getppid()") == server.process.pid
    assert "line 2 of model.py runs before its imports" in server.log()
    model.check(server)


def test_changes_rebuild(root, server, neso):
    model = Model(root, "changing").load(server)
    entry = model.check(server).parent.parent
    listed = json.loads(neso("snapshot", "list", "--json", f"--snapshot-dir={model.store}").stdout)
    assert [e["models"] for e in listed if e["path"] == str(entry)] == [
        [{"name": "changing", "version": 1}]
    ]
    neso("snapshot", "prune", "--all", f"--snapshot-dir={model.store}")
    assert entry.exists()

    for name, text, builds in [
        ("1/__pycache__/model.pyc", "", 1),
        ("1/vocabulary.txt", "a", 2),
        ("config.pbtxt", CONFIG + "parameters { key: 'a' value { string_value: 'b' } }", 3),
    ]:
        (model.folder / name).parent.mkdir(exist_ok=True)
        (model.folder / name).write_text(text)
        model.reload(server)
        model.check(server)
        assert model.count("build") == builds
    assert model.ask(server, "neso.snapshot('another', lambda: [5])") == [5]
    assert model.ask(server, "neso.snapshot('another', lambda: [6])") == [5]
    assert model.ask(server, "neso.snapshot('n', lambda: neso.snapshot('n', lambda: 7))") == 7


@pytest.mark.parametrize(
    ("name", "failure", "tries", "message"),
    [
        ("raises", "1 / 0", 1, b"ZeroDivisionError"),
        ("dies", "os.kill(os.getpid(), 9)", 4, b"killed"),  # a killed load gets three more
    ],
)
def test_a_failed_build_is_tried_again(root, server, name, failure, tries, message):
    before = server.warnings()
    model = Model(root, name, f"return {failure} if builds <= {tries} else Weights(1000)")
    with pytest.raises(urllib.error.HTTPError) as error:
        model.load(server)
    assert message in error.value.read()
    model.load(server).check(server)
    assert not [line for line in server.warnings()[len(before) :] if "snapshot" in line]
    assert not list((model.store / "v1/building").iterdir())


@pytest.mark.parametrize(
    ("name", "build", "config", "warned"),
    [
        ("unpicklable", "w = Weights(1000); w.lock = threading.Lock(); return w", "", 1),
        (
            "full",
            "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))\n"
            "    return Weights(1000)",
            "",
            1,
        ),
        (
            "opted_out",
            "return Weights(1000)",
            "parameters { key: 'neso.snapshot' value { string_value: 'false' } }",
            0,
        ),
    ],
)
def test_what_is_not_stored_is_still_served(root, server, name, build, config, warned):
    before = len(server.warnings())
    model = Model(root, name, build, config=config + " instance_group { count: 2 }").load(server)
    model.reload(server)
    model.check(server, mapped=False)
    assert (model.count("build"), len(server.warnings()) - before) == (4, warned)


@pytest.mark.parametrize("inside", [False, True])
def test_a_change_to_shared_code_rebuilds(root, server, inside):
    name = f"sharing_{inside}"
    shared = root / "models" / f"{name}_common"
    (shared / "prep").mkdir(parents=True)
    found = f"import sys; sys.path.append({str(shared)!r}); import prep.sizes"
    build = f"{found if inside else 'pass'}; return Weights(prep.sizes.COUNT)"
    model = Model(root, name, build, "" if inside else found)
    for count, builds in (1000, 1), (1000, 1), (2000, 2), (2000, 2), (3000, 3), (1000, 3):
        (shared / "prep/sizes.py").write_text(f"COUNT = {count}")
        model.reload(server)
        model.check(server, count=count)
        assert model.count("build") == builds
    assert not list(shared.rglob("__pycache__"))

    if not inside:  # the worker's code is now older than the file
        (shared / "prep/sizes.py").write_text("COUNT = 4000")
        late = "neso.snapshot('late', lambda: prep.sizes.COUNT)"
        assert model.ask(server, late) == 1000
        model.reload(server)
        assert model.ask(server, late) == 4000


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    return tmp_path_factory.mktemp("libraries")


@pytest.fixture(scope="module")
def library_server(root, libraries, serve_module):
    """Has libraries on its PYTHONPATH, and a working directory that must not be imported from."""
    (root / "models").mkdir(exist_ok=True)
    (root / "cwd").mkdir()
    for name in "json", "tokenize", "numpy":
        (root / f"cwd/{name}.py").write_text("raise SystemExit('the working directory was used')")
    flags = f"--python={sys.executable}", f"--snapshot-dir={root / 'store'}"
    with contextlib.chdir(root / "cwd"):
        env = {"PYTHONPATH": str(libraries)}
        return serve_module(root / "models", *flags, "--model-control-mode=explicit", env=env)


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("counts", "pb.MetricFamily('team_total', 'd', pb.MetricFamily.COUNTER).Metric({})"),
        ("looks", "pb.get_model_dir()"),
        ("keeps", "neso.snapshot('k', list)"),
    ],
)
def test_a_library_that_uses_the_server_starts_plainly(root, libraries, library_server, name, use):
    code = "import neso, c_python_backend_utils as pb\n"
    (libraries / f"{name}.py").write_text(f"{code}try: got = {use}\nexcept Exception: pass")
    model = Model(root, name, imports=f"import {name}").load(library_server)
    state = model.ask(library_server, f"os.getppid(), hasattr({name}, 'got')")
    assert state == [library_server.process.pid, True]
    assert f"importing {name} uses the server" in library_server.log()
    if name == "counts":
        model.ask(library_server, "counts.got.increment(3) or counts.got.value()")
        assert library_server.metric("team_total") == 3


UNTIDY = """
import atexit, gzip, tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import shared_memory

def litter(out):
    global kept
    os.chdir(out)  # the tracker of shared memory is a new interpreter, which imports from here
    pool = ProcessPoolExecutor(1)
    pool.submit(int).result()
    folder, memory = tempfile.TemporaryDirectory(dir=out), shared_memory.SharedMemory(None, True, 8)
    files = open(f"{out}/plain", "w"), gzip.open(f"{out}/packed", "wt")
    for file in files:
        file.write("row")
    atexit.register(os.mkdir, f"{out}/hook")
    kept = pool, folder, memory, files
    return memory.name, os.getppid()
"""


@pytest.mark.parametrize("forked", [False, True])
def test_an_unload_runs_exit_handling(root, libraries, library_server, tmp_path, forked):
    name = f"untidy_{forked}"
    (libraries / f"{name}.py").write_text(
        "import atexit, multiprocessing.util, os, tempfile\n"
        f"folder = tempfile.TemporaryDirectory(prefix='library', dir={str(tmp_path)!r})\n"
        f"atexit.register(os.mkdir, {str(tmp_path / 'library_hook')!r})"
    )
    imports = f"{'' if forked else 'id(0); '}import {name}{UNTIDY}"
    model = Model(root, name, imports=imports).load(library_server)
    memory, parent = model.ask(library_server, f"litter({str(tmp_path)!r})")
    assert (parent != library_server.process.pid) == forked
    worker, folder = model.ask(library_server, f"os.getpid(), {name}.folder.name")
    model.post(library_server, "repository/models/{}/unload", {})
    harness.wait_until(lambda: not is_running(worker), "the worker's end")

    library = Path(folder).name if forked else "library_hook"
    assert {path.name for path in tmp_path.iterdir()} == {"plain", "packed", "hook", library}
    assert (tmp_path / "plain").read_text() == "row"
    assert gzip.decompress((tmp_path / "packed").read_bytes()) == b"row"
    assert not Path("/dev/shm", memory).exists()
    assert "cut short" not in library_server.log()


def test_exit_handling_that_hangs_is_cut_short(root, server):
    model = Model(root, "lingering", imports="import atexit").load(server)
    model.ask(server, "bool(atexit.register(threading.Event().wait))")
    model.post(server, "repository/models/{}/unload", {})
    harness.wait_until(lambda: "exit handling was cut short" in server.log(), "the warning")


def test_snapshots_off(tmp_path, serve):
    model = Model(tmp_path)
    server = model.serve(serve, "--snapshots=false")
    model.load(server).check(server, mapped=False)
    assert (server.warnings(), model.store.exists()) == ([], False)


@pytest.mark.parametrize("verify", ["background", "before"])
def test_servers_build_once_and_recover_from_damage(tmp_path, serve, neso, verify):
    count = 2 << 20  # enough to be verified in the background
    build = f"import time; time.sleep(0.3); return Weights({count})"
    model = Model(tmp_path, build=build, config="instance_group { count: 2 }")
    servers = [model.serve(serve) for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(model.load, servers))
    (file,) = {model.check(server, count=count) for server in servers}
    assert model.count("build") == 1
    assert sum(s.metric("neso_snapshot_builds_total", result="built") for s in servers) == 1
    assert sum(s.metric("neso_snapshot_hits_total") for s in servers) == 3
    assert [server.stop() for server in servers] == [0, 0]
    where = f"--snapshot-dir={model.store}", f"--model-repository={model.repository}"
    assert "deleted 0 snapshots" in neso("snapshot", "prune", *where).stdout

    file.chmod(0o600)
    with file.open("r+b") as damaged:
        damaged.seek(4096)
        damaged.write(bytes(4096))
    server = model.serve(serve, f"--snapshot-verify={verify}")
    model.load(server)
    assert verify == "background" or model.count("build") == 2
    intact = "bool((built.values == np.arange(len(built.values))).all())"
    harness.wait_until(lambda: model.ask(server, intact), "a rebuild", 30)
    assert model.check(server, count=count) != file
    assert model.count("build") == 2
    assert len([line for line in server.warnings() if "snapshot" in line]) == 1


def test_a_parked_process_outlives_a_sleep_but_not_the_server(tmp_path, serve):
    model = Model(tmp_path, imports="import yaml")
    flags = f"--python={sys.executable}", f"--snapshot-dir={model.store}"
    sleepy = "--model-control-mode=on-demand", "--model-idle-timeout=500ms"
    server = serve(model.repository, *flags, *sleepy)
    worker, parent = model.ask(server, "os.getpid(), os.getppid()")
    harness.wait_until(lambda: not is_running(worker), "the model to sleep")
    assert model.ask(server, "os.getppid()") == parent != server.process.pid

    os.kill(parent, signal.SIGKILL)
    harness.wait_until(lambda: "a parked process died" in server.log(), "the server to notice")
    with pytest.raises(urllib.error.HTTPError):
        model.ask(server, "os._exit(1)")
    worker, replacement = model.ask(server, "os.getpid(), os.getppid()")
    assert replacement not in (parent, server.process.pid)
    assert model.count("build") == 1

    server.stop(signal.SIGKILL)
    harness.wait_until(lambda: not is_running(worker) and not is_running(replacement), "their end")
