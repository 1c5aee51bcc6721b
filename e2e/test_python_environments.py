"""Each kind of environment that a Python model can run in."""

import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
from tritonclient.utils import InferenceServerException

from e2e.python_probe import CONFIG, OWN_PYTHON, evaluate, write

EXPLICIT = "--model-control-mode=explicit"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("runtimes")


@pytest.fixture(scope="module")
def server(serve_module, repository, cache):
    return serve_module(repository, EXPLICIT, OWN_PYTHON, f"--runtime-dir={cache}")


@pytest.fixture(scope="module")
def client(server):
    with grpcclient.InferenceServerClient(server.grpc) as client:
        yield client


def refusal(client, model):
    with pytest.raises(InferenceServerException) as caught:
        client.load_model(model)
    return caught.value.message()


def virtualenv(path, with_numpy=True):
    """Makes one that borrows the tests' NumPy."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", path], check=True)
    if with_numpy:
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(path)}))
        (packages / "borrowed.pth").write_text(str(Path(np.__file__).parent.parent))
    return path


def packed(path):
    return CONFIG + f'parameters {{ key: "EXECUTION_ENV_PATH" value {{ string_value: "{path}" }} }}'


def test_environments_in_order_of_precedence(client, repository, tmp_path):
    def prefix():
        client.load_model("picky")
        return Path(evaluate(client, "picky", "sys.prefix"))

    model = write(repository, "picky")
    assert prefix() == Path(sys.prefix)
    (model / "requirements.txt").write_text("not a requirement")
    assert "Invalid requirement: 'not a requirement'" in refusal(client, "picky")
    assert virtualenv(model / ".venv") == prefix()
    assert virtualenv(model / "1/any name") == prefix()
    assert evaluate(client, "picky", "os.environ['PATH']").startswith(f"{model}/1/any name/bin:")
    write(repository, "picky", config=packed(tmp_path))
    assert virtualenv(tmp_path) == prefix()


def test_requirements_are_built_once(serve, server, client, repository, cache):
    for name in "old", "twin":
        model = write(repository, name)
        (model / "requirements.txt").write_text("numpy==1.26.4\n")
        client.load_model(name)
        assert evaluate(client, name, "np.__version__") == "1.26.4"
        assert {path.name for path in model.rglob("*") if "__pycache__" not in path.parts} == {
            *("1", "model.py", "config.pbtxt", "requirements.txt")
        }
    assert server.log().count("pip: Collecting numpy==1.26.4") == 1

    (write(repository, "new") / "requirements.txt").write_text("numpy==1.26.3\n")
    offline = serve(repository, EXPLICIT, OWN_PYTHON, f"--runtime-dir={cache}", "--offline")
    with grpcclient.InferenceServerClient(offline.grpc) as later:
        later.load_model("old")
        assert evaluate(later, "old", "sys.prefix") == evaluate(client, "twin", "sys.prefix")
        later.load_model("new")
        assert evaluate(later, "new", "sys.prefix") == sys.prefix
    assert offline.log().count("running on --python, as --offline forbids") == 1

    bare = serve(repository, EXPLICIT, "--offline", env={"NESO_PYTHON": ""})
    with grpcclient.InferenceServerClient(bare.grpc) as later:
        assert "--offline forbids fetching it; load the model once" in refusal(later, "new")


def test_requirements_can_be_ignored(serve, tmp_path):
    (write(tmp_path, "stray") / "requirements.txt").write_text("not a requirement")
    server = serve(tmp_path, OWN_PYTHON, "--python-requirements=false")
    with grpcclient.InferenceServerClient(server.grpc) as client:
        assert evaluate(client, "stray", "sys.prefix") == sys.prefix


def test_requirements_get_numpy_and_only_their_own_packages(client, repository):
    model = write(repository, "small")
    (model / "1/requirements.txt").write_text("-r ../base.txt\r\n")
    (model / "base.txt").write_text("six==1.17.0")
    client.load_model("small")
    found = "[bool(__import__('importlib.util').util.find_spec(m)) for m in ('six', 'pytest')]"
    assert evaluate(client, "small", found) == [True, False]


def test_an_archive_is_unpacked_once(server, client, repository, cache, tmp_path):
    env = virtualenv(tmp_path / "env")
    (env / "bin/conda-unpack").write_text("import sys; open(sys.prefix + '/fixed', 'a').write('x')")
    with tarfile.open(tmp_path / "env.tar.gz", "w:gz") as archive:
        archive.add(env, ".")
    shutil.rmtree(env)
    for name in "packed", "copied":
        model = write(repository, name, config=packed("$$TRITON_MODEL_DIRECTORY/env.tar.gz"))
        shutil.copy(tmp_path / "env.tar.gz", model)
        client.load_model(name)
        prefix = Path(evaluate(client, name, "sys.prefix"))
        assert prefix.is_relative_to(cache)
        assert (prefix / "fixed").read_text() == "x"
    assert server.log().count("unpacking an environment") == 1

    (model / "env.tar.gz").write_bytes((tmp_path / "env.tar.gz").read_bytes()[:500])
    assert "cannot unpack" in refusal(client, "copied")
    (model / "env.tar.gz").unlink()
    assert "EXECUTION_ENV_PATH: stat" in refusal(client, "copied")


def test_an_unfit_environment_is_explained(client, repository):
    model = write(repository, "unfit")
    python = virtualenv(model / "venv", with_numpy=False) / "bin/python"
    assert "has no NumPy" in refusal(client, "unfit")

    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(model / "venv")}))
    (packages / "old.pth").write_text("import sys; sys.version_info = (3, 8, 2)")
    assert "is Python 3.8.2, and models need 3.10 or later" in refusal(client, "unfit")

    for link in python.parent.glob("python*"):
        link.unlink()
    python.symlink_to(model / "elsewhere")
    assert "links to a Python that this machine lacks" in refusal(client, "unfit")


def test_the_default_environment_is_installed_on_first_need(serve, neso, tmp_path):
    write(tmp_path / "models", "plain")
    where = f"--runtime-dir={tmp_path / 'runtimes'}"
    unset = {"NESO_PYTHON": ""}
    refused = neso("runtime", "install", "python", where, "--offline", env=unset)
    assert "run 'neso runtime install python' with a network" in refused.stderr

    server = serve(tmp_path / "models", where, env=unset)
    with grpcclient.InferenceServerClient(server.grpc) as client:
        python, version = evaluate(client, "plain", "sys.executable, np.__version__")
    assert f"Installed NumPy {version} for Python 3." in server.log()
    assert (
        neso("runtime", "install", "python", where, "--offline", env=unset).stdout == python + "\n"
    )
    listed = neso("runtime", "list", where, env=unset).stdout.splitlines()
    rows = {name: rest for name, _, *rest in map(str.split, listed)}
    assert rows["python"] == ["installed", python]


def test_a_cache_that_cannot_be_written_is_not_needed(serve, tmp_path):
    write(tmp_path / "models", "plain")
    (tmp_path / "file").touch()
    server = serve(tmp_path / "models", OWN_PYTHON, f"--runtime-dir={tmp_path / 'file/below'}")
    with grpcclient.InferenceServerClient(server.grpc) as client:
        library = Path(evaluate(client, "plain", "pb_utils.__file__"))
    assert server.stop() == 0
    assert not library.exists()
