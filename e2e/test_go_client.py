"""The Go client and neso infer, against Neso and a real Triton."""

import json
import os
import pty
import re
import subprocess
import sys

import numpy as np
import pytest

from e2e import harness, models, triton
from e2e.differential import repository
from e2e.test_security import certify

LOADED = "addsub", "direct", "echo", "faulty", "named", "probe", "speaker"
FLAGS = (
    "--model-control-mode=explicit",
    "--http-header-forward-pattern=x-note",
    "--grpc-header-forward-pattern=x-note",
    *(f"--load-model={name}" for name in LOADED),
)
PEERS = [
    "neso",
    pytest.param("triton", marks=pytest.mark.skipif(not triton.SUPPORTED, reason="x86-64 only")),
]
PROTOCOLS = "http", "grpc"


def go(*args, cwd=harness.ROOT, **env):
    env = {**os.environ, "CGO_ENABLED": "0", **env}
    done = subprocess.run(args, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def server_neso(serve_module, tmp_path_factory):
    folder = repository.write(tmp_path_factory.mktemp("models"))
    models.write(folder, "cube", models.identity(shape=(-1, -1, -1)))
    return serve_module(folder, *FLAGS, "--load-model=cube", f"--python={sys.executable}")


@pytest.fixture(scope="module")
def server_triton(tmp_path_factory):
    folder = repository.write(tmp_path_factory.mktemp("models"))
    with triton.serve(tmp_path_factory.mktemp("triton"), folder, *FLAGS) as server:
        yield server


@pytest.fixture
def infer(binary, server_neso, tmp_path):
    """infer(*args) returns what it printed, or with fails=True its error."""

    def run(*args, protocol="http", server=server_neso, stdin=b"", fails=False, env=None):
        done = subprocess.run(
            [binary, "infer", "-i", protocol, "-u", server.addresses[protocol], *args],
            cwd=tmp_path,
            env=harness.environment(tmp_path, env),
            input=stdin,
            capture_output=True,
            timeout=60,
            check=False,
        )
        assert done.returncode == int(fails), done.stderr
        return (done.stdout + done.stderr).decode(errors="surrogateescape")

    return run


@pytest.fixture(scope="module")
def go_tests(tmp_path_factory):
    path = tmp_path_factory.mktemp("go") / "client.test"
    go("go", "test", "-c", "-vet=off", "-ldflags=-s", "-o", path, "./client")
    return path


@pytest.mark.parametrize("peer", PEERS)
def test_the_clients_examples_and_live_tests(peer, go_tests, request):
    server = request.getfixturevalue(f"server_{peer}")
    report = go(
        *(go_tests, "-test.v", "-test.timeout=3m", "-test.run=^(Example|TestLive)"),
        f"-live={peer}",
        cwd=harness.ROOT / "client",
        NESO_URL=server.http,
        NESO_GRPC_URL=f"grpc://{server.grpc}",
    )
    assert "--- PASS: ExampleClient_OpenStream" in report
    cancelled = 2 if peer == "neso" else 1
    harness.wait_until(lambda: server.log().count("speaker: cancelled") >= cancelled, "a cancel")


def test_the_manuals_program_builds_in_a_module_of_its_own(binary, tmp_path):
    manual = (harness.ROOT / "docs/go-client.md").read_text()
    commands, program = (re.search(f"```{k}\n(.*?)```", manual, re.DOTALL)[1] for k in ("sh", "go"))
    (tmp_path / "neso").symlink_to(harness.ROOT)
    (app := tmp_path / "app").mkdir()
    (app / "main.go").write_text(program)
    go("go", "mod", "init", "app", cwd=app)
    go("sh", "-ec", commands, cwd=app)
    ports = (f"--{name}-port=0" for name in (*PROTOCOLS, "metrics"))
    server = harness.Server.start(binary, "demo", *ports, scratch=tmp_path / "demo")
    try:
        assert go("go", "run", ".", cwd=app, NESO_URL=server.http) == "[orange navy]\n"
    finally:
        server.close()


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("peer", PEERS)
def test_infer_calls_streams_and_steps(peer, protocol, infer, request):
    to = {"protocol": protocol, "server": request.getfixturevalue(f"server_{peer}")}
    rows = "A=1,2,3,4,5,6,7,8", "B=[[0.5,0,0,0],[0,0,0,-9]]"
    assert infer("addsub", *rows, "-o", "SUM", **to) == "SUM FP32 [2,4]\n  1.5 2 3 4\n  5 6 7 -1\n"
    words = "speaker", "a = b", "ending=plain", "-o", "text_output"
    assert infer(*words, "--raw", **to) == "a=b"
    lines = infer(*words, "--json", **to).splitlines()
    assert [json.loads(line)["outputs"][0]["data"] for line in lines] == [["a"], ["="], ["b"]]
    failed = infer("speaker", "a", "ending=error", "-o", "position", fails=True, **to)
    assert re.match(r"position INT32 \[1\]  0\nneso: .*lost for words", failed)
    step = "direct", "4", "-o", "TOTAL", "--sequence-id=9", "--raw"
    assert infer(*step, "--sequence-start", **to) + infer(*step, "--sequence-end", **to) == "4\n8\n"


def test_infer_reads_and_writes_what_numpy_does(infer, tmp_path):
    kinds = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64"
    arrays = {k.upper().replace("FLOAT", "FP"): np.array([0, 1, 100], k) for k in kinds.split()}
    arrays |= {"BYTES": np.array(["é", "", "abc"]), "BF16": np.array([0.5, -np.inf])}
    np.savez_compressed(tmp_path / "in.npz", **{f"IN_{k}": v for k, v in arrays.items()})
    infer("echo", "--input", "in.npz", "--save", "out.npz")
    arrays |= {"BYTES": np.char.encode(arrays["BYTES"]), "BF16": arrays["BF16"].astype("f4")}
    with np.load(tmp_path / "out.npz") as saved:
        for name, array in arrays.items():
            np.testing.assert_array_equal(saved[f"OUT_{name}"], array, strict=True)

    cube = np.arange(24).reshape(2, 3, 4)
    for array in cube.astype("f4"), cube.astype(">f4").T, cube / 7, cube[0]:
        np.save(tmp_path / "x.npy", array)
        printed = infer("cube", "@-", "--json", stdin=(tmp_path / "x.npy").read_bytes())
        (output,) = json.loads(printed)["outputs"]
        got = np.float32(output["data"]).reshape(output["shape"])
        np.testing.assert_array_equal(got, np.array(array, "f4", ndmin=3), strict=True)

    for array, problem in (
        (np.array([300]), "converting its INT64 to INT8"),
        (np.array([0.5]), "converting its FP64 to INT8"),
        (np.array([None]), "convert it with astype"),
    ):
        np.save(tmp_path / "x.npy", array)
        assert problem in infer("echo", "IN_INT8@x.npy", fails=True)


def test_infer_keeps_bytes_and_text_as_they_are(infer):
    data, echo = b"\xff\x1b[2J\0", ("echo", "IN_BYTES@-", "-o", "OUT_BYTES")
    assert infer(*echo, "--raw", stdin=data).encode(errors="surrogateescape") == data
    assert infer(*echo, stdin=data) == 'OUT_BYTES BYTES [1]  "\\xff\\x1b[2J\\x00"\n'
    assert json.loads(infer(*echo, "--json", stdin=data))["outputs"][0]["data_base64"] == [
        "/xtbMkoA"
    ]
    parameters = "-p", "n=1", "-p", "x=0.5", "-p", 'q="1"', "-p", "t=a=b", "-H", "X-Note: hi"
    seen = json.loads(infer("probe", "parameters", "-o", "REPORT", "--raw", *parameters))
    assert dict(seen) == {"n": 1, "x": 0.5, "q": "1", "t": "a=b", "X-Note": "hi"}


def test_infer_lets_no_model_steer_a_terminal(binary, server_neso, tmp_path):
    def shown(form):
        screen, terminal = pty.openpty()
        with os.fdopen(screen, "rb", 0) as reader, os.fdopen(terminal, "wb") as writer:
            echo = "echo", "IN_BYTES=a\tb\x1b[2J\x9b2J", "-o", "OUT_BYTES", form
            command = binary, "infer", "-u", server_neso.http, *echo
            env = harness.environment(tmp_path, None)
            subprocess.run(command, env=env, stdout=writer, timeout=60, check=True)
            return reader.readline().decode()

    assert shown("--raw") == "a\tb\\u001b[2J\\u009b2J\r\n"
    assert r'"data":["a\tb\u001b[2J\u009b2J"]' in shown("--json")


def test_infer_saves_over_an_earlier_file_though_no_response_came(infer, tmp_path):
    np.savez(tmp_path / "out.npz", earlier=[1])
    infer("speaker", "", "ending=raise", "--save", "out.npz", fails=True)
    with np.load(tmp_path / "out.npz") as saved:
        assert saved.files == ["earlier"]
    infer("speaker", "", "ending=plain", "--save", "out.npz")
    with np.load(tmp_path / "out.npz") as saved:
        assert saved.files == []


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["addsub"], "input 'A' is missing.*\n  A FP32 \\[-1,4\\]\n  B FP32"),
        (["absent"], "absent"),
        (["addsub", "--raw"], "choose it with --output, from SUM, DIFFERENCE"),
        (["direct", "1"], "needs --sequence-id"),
        (["addsub", "--classes=1"], "--classes needs"),
        (["speaker", "", "ending=cancelled", "--timeout=200ms"], "raise --timeout"),
    ],
)
def test_infer_says_what_is_wrong(infer, args, message):
    assert re.search(message, infer(*args, fails=True))


def test_infer_with_a_key_and_certificates(infer, serve, tmp_path):
    for name, authority in ("ca", None), ("server", "ca"), ("client", "ca"):
        certify(tmp_path, name, authority)
    models.write(tmp_path / "models", "identity", models.identity())
    good, weak = "a-key-that-may-infer", "a-key-that-only-reads"
    server = serve(
        tmp_path / "models",
        *(f"--tls-{flag}={tmp_path / name}" for flag, name in (
            ("cert", "server.crt"), ("key", "server.key"), ("client-ca", "ca.crt")
        )),
        env={"NESO_API_KEYS": f"{good} infer,read;{weak} read"},
    )  # fmt: skip
    for protocol, *flags in (
        (
            "http",
            f"--url=https://{server.http}",
            "--ssl-https-client-certificate-file=client.crt",
            "--ssl-https-private-key-file=client.key",
            "--ssl-https-ca-certificates-file=ca.crt",
        ),
        (
            "grpc",
            "--ssl-grpc-use-ssl",
            "--ssl-grpc-certificate-chain-file=client.crt",
            "--ssl-grpc-private-key-file=client.key",
            "--ssl-grpc-root-certifications-file=ca.crt",
        ),
    ):
        call, to = ("identity", "1,2", "--raw", *flags), {"protocol": protocol, "server": server}
        assert infer(*call, env={"NESO_API_KEY": good}, **to) == "1 2\n"
        assert "put one in NESO_API_KEY" in infer(*call, fails=True, **to)
        assert "rights infer and read" in infer(*call, f"--api-key={weak}", fails=True, **to)
        assert "unknown authority" in infer(*call[:-1], fails=True, **to)
