"""Language models on cards, and what a build without CUDA does where there is one."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import pytest

from e2e import llm_models
from e2e.harness import wait_until

LENIENT = "--exit-on-error=false"
ON_GPU = "instance_group { kind: KIND_GPU gpus: 0 }"
ON_CPU = "instance_group { kind: KIND_CPU }"


def parameter(key, value):
    return f' parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}'


def write(repository, configs, **shape):
    for name, config in configs.items():
        llm_models.tiny_gguf(repository / name / "1", **shape)
        (repository / name / "config.pbtxt").write_text(config)


def call(server, path, body=None):
    data = body and json.dumps(body).encode()
    with urlopen(f"http://{server.http}/v2/models/{path}", data, timeout=60) as response:
        return json.load(response)


def generate(server, name, tokens=4):
    parameters = {"temperature": 0, "max_tokens": tokens}
    body = {"text_input": "Once upon a time", "parameters": parameters}
    return call(server, f"{name}/generate", body)["text_output"]


def kinds(server, name):
    return [group["kind"] for group in call(server, f"{name}/config")["instance_group"]]


def test_a_build_without_cuda_keeps_auto_on_the_cpu(serve, neso, simulated_gpus, tmp_path):
    library = neso("runtime", "install", "llamacpp").stdout.strip()
    idle = parameter("gpu_layers", 1)
    write(tmp_path, {"cpu": ON_CPU, "auto": idle, "gpu": ON_GPU, "both": f"{ON_CPU} {ON_GPU}"})
    own = f"--runtime-library=llamacpp-gpu={library}"
    server = serve(tmp_path, LENIENT, own, env=simulated_gpus().env)

    assert kinds(server, "auto") == ["KIND_CPU"]
    assert generate(server, "auto") == generate(server, "cpu")
    log = server.log()
    assert "has kind KIND_GPU, but this build of llama.cpp has no CUDA" in log
    assert "neso runtime install --gpu llamacpp" in log
    assert "cannot have groups of both KIND_CPU and KIND_GPU" in log
    assert "parameter=gpu_layers" in log


@pytest.fixture(scope="module")
def cuda_build(binary):
    subprocess.run([binary, "runtime", "install", "--gpu", "llamacpp"], check=True)


@pytest.mark.gpu
def test_a_card_says_what_the_cpu_does(cuda_build, serve, tmp_path):
    configs = {
        "auto": "",
        "gpu": ON_GPU,
        "partly": ON_GPU + parameter("gpu_layers", 2),
        "copies": parameter("split_mode", "none"),
    }
    write(tmp_path, {"cpu": ON_CPU, **configs}, width=256, layers=4)
    server = serve(tmp_path)
    want = generate(server, "cpu")
    for name in configs:
        assert kinds(server, name) == ["KIND_GPU"]
        with ThreadPoolExecutor(8) as pool:
            assert set(pool.map(generate, [server] * 16, [name] * 16)) == {want}
    assert "level=WARN" not in server.log()


def mebibytes_in_use():
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, subprocess.check_output(query).split()))


@pytest.mark.gpu
def test_a_sleeping_model_frees_the_card(cuda_build, serve, tmp_path):
    write(tmp_path, {"m": ON_GPU}, width=1024, layers=8)
    weights = (tmp_path / "m" / "1" / "model.gguf").stat().st_size >> 20
    flags = ["--model-control-mode=on-demand", "--model-idle-timeout=2s", "--snapshots=false"]
    server = serve(tmp_path, *flags)
    said = generate(server, "m", 32)
    awake = mebibytes_in_use()

    wait_until(lambda: server.metric("neso_models_loaded") == 0, "it to sleep")
    wait_until(lambda: mebibytes_in_use() <= awake - 0.95 * weights, "the card to be freed")
    print(f"{weights} MiB of weights; {awake} MiB in use awake, {mebibytes_in_use()} parked")
    assert server.metric("neso_model_parked_bytes", model="m") > 0
    assert generate(server, "m", 32) == said
