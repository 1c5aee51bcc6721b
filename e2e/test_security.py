"""API keys and TLS, through real clients and Neso's own, with certificates from openssl."""

import http.client
import json
import queue
import re
import ssl
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import openai
import pytest
import tritonclient.grpc as grpcclient
import tritonclient.http as httpclient
from tritonclient.utils import InferenceServerException

from e2e import harness, llm_models, models, python_probe
from e2e.differential.client import encoded

KEYS = {right: f"a-secret-key-to-{right}" for right in ("infer", "read", "control", "do-all")}
INPUTS = {"INPUT0": np.array([[1, 2]], np.float32)}
LIVE = "/v2/health/live"
CAP_SYS_PTRACE = 19


def bearer(right):
    return {"authorization": f"Bearer {KEYS[right]}"}


def certify(folder, name, authority=None):
    """Writes NAME.crt and NAME.key, which the named authority signs, or else itself."""
    command = f"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1
        -subj /CN={name} -keyout {name}.key -out {name}.crt"""
    if authority:
        command += f""" -CA {authority}.crt -CAkey {authority}.key
            -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"""
    else:
        command += " -addext keyUsage=keyCertSign"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secrets")
    for name, authority in ("ca", None), ("server", "ca"), ("client", "ca"), ("stranger", None):
        certify(folder, name, authority)
    (folder / "keys").write_text("".join(f"{KEYS[r]} {r}\n" for r in ("infer", "read", "control")))
    return folder


@pytest.fixture(scope="module")
def server(serve_module, tmp_path_factory, files):
    repository = tmp_path_factory.mktemp("models")
    models.write(repository, "identity", models.identity())
    llm_models.tiny_gguf(repository / "chat/1", context_length=256)
    python_probe.write(repository, "probe")
    server = serve_module(
        repository,
        *("--model-control-mode=explicit", "--load-model=*", "--threads=1", "--log-verbose=1"),
        python_probe.OWN_PYTHON,
        f"--api-keys-file={files / 'keys'}",
        f"--tls-cert={files / 'server.crt'}",
        f"--tls-key={files / 'server.key'}",
        f"--tls-client-ca={files / 'ca.crt'}",
        env={
            "NESO_API_KEYS": f"{KEYS['do-all']} infer,read,control",
            "NESO_API_KEY": KEYS["do-all"],
            "NESO_HTTP_RESTRICTED_API": "logging:admin=a-secret-header",
            "TRITONCACHE_REDIS_PASSWORD": "a-secret-password",
            "FOR_THE_MODEL": "plain",
        },
    )
    yield server
    assert "a-secret" not in server.log()


def context(files, identity="client"):
    made = ssl.create_default_context(cafile=files / "ca.crt")
    if identity:
        made.load_cert_chain(files / f"{identity}.crt", files / f"{identity}.key")
    return made


def status(address, path, tls, headers=None):
    with closing(http.client.HTTPSConnection(address, context=tls, timeout=30)) as connection:
        connection.request("GET", path, headers=headers or {})
        return connection.getresponse().status


def grpc_client(server, files, identity="client"):
    return grpcclient.InferenceServerClient(
        server.grpc,
        ssl=True,
        root_certificates=files / "ca.crt",
        private_key=identity and files / f"{identity}.key",
        certificate_chain=identity and files / f"{identity}.crt",
    )


@pytest.mark.parametrize(
    ("via", "no_key", "no_right"),
    [("binary", "401", "403"), ("grpc", "UNAUTHENTICATED", "PERMISSION_DENIED")],
)
def test_each_right_opens_its_calls(server, files, via, no_key, no_right):
    if via == "grpc":
        client = grpc_client(server, files)
    else:
        client = httpclient.InferenceServerClient(
            server.http, ssl=True, ssl_context_factory=lambda **_: context(files)
        )
    calls = {
        "infer": lambda headers: client.infer("identity", encoded(INPUTS, via), headers=headers),
        "read": lambda headers: client.get_model_metadata("identity", headers=headers),
        "control": lambda headers: client.load_model("identity", headers=headers),
    }
    with client:
        assert client.is_server_ready()
        assert client.is_model_ready("identity")
        assert calls["infer"](bearer("do-all")).as_numpy("OUTPUT0").tolist() == [[1, 2]]
        for right, call in calls.items():
            call(bearer(right))
            refusals = [(bearer(other), no_right) for other in calls if other != right]
            for headers, expected in [(None, no_key), *refusals]:
                with pytest.raises(InferenceServerException, match=expected):
                    call(headers)


def test_a_stream_needs_a_key(server, files):
    answers = queue.Queue()
    with grpc_client(server, files) as client:
        client.start_stream(lambda result, error: answers.put(result or error))
        assert "UNAUTHENTICATED" in str(answers.get(timeout=30))
        client.stop_stream()
        client.start_stream(
            lambda result, error: answers.put(result or error), headers=bearer("infer")
        )
        client.async_stream_infer("identity", encoded(INPUTS, "grpc"))
        assert answers.get(timeout=30).as_numpy("OUTPUT0").tolist() == [[1, 2]]


def test_metrics_need_the_right_to_read(server, files):
    sent = None, bearer("infer"), bearer("read")
    assert [status(server.metrics, "/metrics", context(files), h) for h in sent] == [401, 403, 200]


def test_openais_client(server, files):
    def chat(key):
        transport = openai.DefaultHttpxClient(verify=context(files), trust_env=False)
        url = f"https://{server.http}/v1"
        with openai.OpenAI(base_url=url, api_key=key, http_client=transport) as client:
            assert [model.id for model in client.models.list()] == ["chat"]
            hello = [{"role": "user", "content": "Hi"}]
            return list(
                client.chat.completions.create(
                    model="chat", messages=hello, max_tokens=4, stream=True
                )
            )

    assert chat(KEYS["infer"])[-1].choices[0].finish_reason in {"stop", "length"}
    with pytest.raises(openai.AuthenticationError) as refused:
        chat("a-secret-that-is-no-key")
    assert refused.value.code == "invalid_api_key"
    with pytest.raises(openai.PermissionDeniedError, match="the right 'infer'"):
        chat(KEYS["read"])


@pytest.mark.parametrize("identity", [None, "stranger"])
def test_a_client_needs_a_certificate_from_the_authority(server, files, identity):
    for address in server.http, server.metrics:
        with pytest.raises((ssl.SSLError, ConnectionError)):
            status(address, LIVE, context(files, identity))
    with (
        grpc_client(server, files, identity) as client,
        pytest.raises(InferenceServerException, match="UNAVAILABLE"),
    ):
        client.is_server_live()


def test_nesos_own_clients(server, files, neso, binary, tmp_path):
    url, trust = f"--url=https://{server.http}", f"--ssl-https-ca-certificates-file={files}/ca.crt"
    https = [url, trust, f"--ssl-https-client-certificate-file={files}/client.crt"]
    https.append(f"--ssl-https-private-key-file={files}/client.key")
    grpc = ["-i", "grpc", f"--url=https://{server.grpc}"]
    grpc += [f"--ssl-grpc-root-certifications-file={files}/ca.crt"]
    grpc += [f"--ssl-grpc-certificate-chain-file={files}/client.crt"]
    grpc += [f"--ssl-grpc-private-key-file={files}/client.key"]
    perf = ["perf", "-m", "identity", "--shape=INPUT0:1,2", "--request-count=5"]
    pushed = models.write(tmp_path, "identity", models.identity())

    for right, words in [
        ("control", ["model", "list", *https]),
        ("control", ["model", "push", "identity", pushed, *https]),
        ("do-all", [*perf, *https]),
        ("do-all", [*perf, *grpc]),
    ]:
        done = neso(*words, env={"NESO_API_KEY": KEYS[right]})
        assert done.returncode == 0, done.stderr
        assert "a-secret" not in done.stdout + done.stderr
    chat = [binary, "chat", "chat", "--max-tokens=4", *https]
    env = harness.environment(tmp_path, {"NESO_API_KEY": KEYS["infer"]})
    subprocess.run(chat, input=b"Hi", env=env, timeout=60, check=True)

    for key, words, advice in [
        ("", ["model", "list", *https], "put one in NESO_API_KEY"),
        ("", ["chat", "chat", *https], "put one in NESO_API_KEY"),
        (KEYS["infer"], ["model", "load", "identity", *https], "the right 'control'"),
        (KEYS["infer"], [*perf, *https], "the right 'read'"),
        ("", ["model", "list", url], "--ssl-https-ca-certificates-file"),
        ("", ["model", "list", f"--url={server.http}"], "begin the address with https://"),
    ]:
        done = neso(*words, env={"NESO_API_KEY": key})
        assert done.returncode == 1
        assert advice in done.stderr


def test_no_child_has_a_secret(server, files):
    def evaluate(expression):
        code = encoded({"CODE": np.array([expression], object)}, "grpc")
        with grpc_client(server, files) as client:
            answer = client.infer("probe", code, headers=bearer("infer"))
        return json.loads(answer.as_numpy("VALUE")[0])

    assert evaluate("os.environ['FOR_THE_MODEL']") == "plain"
    children = harness.descendants(server.process.pid)
    assert len(children) >= 2  # Python's and the language model's
    for child in children:
        for listing in "environ", "cmdline":
            try:
                assert b"a-secret" not in Path(f"/proc/{child}/{listing}").read_bytes()
            except (FileNotFoundError, ProcessLookupError):
                continue

    capabilities = re.search(r"CapEff:\s+(\w+)", Path("/proc/self/status").read_text())[1]
    if not int(capabilities, 16) >> CAP_SYS_PTRACE & 1:
        with pytest.raises(PermissionError):
            Path(f"/proc/{server.process.pid}/environ").read_bytes()


def test_keys_and_certificates_change_while_it_serves(serve, tmp_path):
    certify(tmp_path, "ca")
    certify(tmp_path, "server", "ca")
    (keys := tmp_path / "keys").write_text(f"{KEYS['read']} read")
    (repository := tmp_path / "models").mkdir()
    flags = f"--tls-cert={tmp_path}/server.crt", f"--tls-key={tmp_path}/server.key"
    server = serve(repository, f"--api-keys-file={keys}", "--tls-except=metrics", *flags)
    old = context(tmp_path, None)
    assert status(server.http, "/v2", old, bearer("read")) == 200

    certify(tmp_path, "ca")
    certify(tmp_path, "server", "ca")
    keys.write_text(f"{KEYS['do-all']} read")
    for what in "TLS files", "API keys":
        harness.wait_until(lambda what=what: f"reloaded the {what}" in server.log(), what, 60)

    new = context(tmp_path, None)
    assert [status(server.http, "/v2", new, bearer(r)) for r in ("read", "do-all")] == [401, 200]
    with grpc_client(server, tmp_path, None) as client:
        assert client.is_server_live()
    with pytest.raises(ssl.SSLCertVerificationError):
        status(server.http, LIVE, old)
    with pytest.raises(OSError, match="401"):
        harness.urlopen(f"http://{server.metrics}/metrics", timeout=30)
