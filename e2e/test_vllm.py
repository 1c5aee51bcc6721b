"""Neso's side of the vllm backend, over a stand-in for vLLM that repeats its prompt."""

import json
import os
import signal

import openai
import pytest

from e2e import harness
from e2e.calls import reasons
from e2e.harness import is_running
from e2e.llm_engines import FLAGS, StandIns, write
from e2e.models import parameter
from e2e.test_llm import ask, body, complete, generate, grpc_stream, stream, streamed

VLLM = 'backend: "vllm" '
ENDLESS = {"max_tokens": None}
BROKEN = {
    "misspelt": ({"model": ".", "max_model_length": 8}, "did you mean 'max_model_len'?"),
    "mistyped": ({"model": ".", "max_model_len": 1.5}, "is '1.5'; write a whole number"),
    "starved": ({"model": ".", "gpu_memory_utilization": 0}, "the server's log says why"),
    "nameless": ({}, "model.json names no model"),
    "lost": ({"model": "./weights"}, "lost/1/weights does not exist"),
    "comma": ('{"model": ".",}', "cannot read model.json: Expecting property name"),
    "twice": ('{"model": ".", "model": "x"}', "the key 'model' is there twice"),
    "refused": ({"model": ".", "runner": "fast"}, "asks for: no runner is named fast"),
}


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    return StandIns(tmp_path_factory.mktemp("stand-in") / "log")


@pytest.fixture(scope="module")
def server(serve_module, tmp_path_factory, engine):
    models = tmp_path_factory.mktemp("models")
    write(models / "echo", "model.json", {"model": ".", "max_model_len": None})
    sample = {"model": ".", "disable_log_requests": True, "enable_lora": "true"}
    sample |= {"enforce-eager": "false", "gpu_memory_utilization": "0.5", "max_model_len": 32}
    write(models / "sample", "model.json", sample, VLLM + "instance_group { kind: KIND_MODEL }")
    write(models / "sample", "multi_lora.json", {"doll": "org/doll", "sheep": "."})
    write(models / "encoder", "model.json", {"model": ".", "runner": "pooling"})
    unary = VLLM + "model_transaction_policy { decoupled: false }"
    write(models / "unary", "model.json", {"model": "."}, unary)
    write(models / "single", "model.json", {"model": "."}, VLLM + parameter("max_requests", 1))
    for name, (content, _) in BROKEN.items():
        write(models / name, "model.json", content, VLLM)
    return serve_module(models, *FLAGS, env=engine.env)


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=f"http://{server.http}/v1", api_key="-", max_retries=0)


def test_tritons_sample_arguments_reach_the_engine(server, engine):
    (start,) = engine.starts("sample")
    wanted = {"enable_lora": True, "enforce_eager": False, "gpu_memory_utilization": 0.5}
    assert wanted.items() <= start["arguments"].items()
    assert start["env"]["VLLM_NO_USAGE_STATS"] == "1"
    assert "'disable_log_requests' in model.json has no effect" in server.log()


@pytest.mark.parametrize("name", BROKEN)
def test_a_wrong_file_gets_the_fix(server, name):
    assert BROKEN[name][1] in reasons(server)[name]


@pytest.mark.parametrize("model", ["echo", "unary"])
def test_an_answer_begins_with_the_prompt_unless_told_not_to(server, model):
    status, answer = ask(server, model, text_input="ab", max_tokens="4", id="7")
    assert (status, answer["text_output"]) == (200, "ab^ab^")
    assert complete(server, model, "ab", max_tokens=4) == "^ab^"


def test_the_outputs_that_are_asked_for(server):
    names = ("finish_reason", "cumulative_logprob", "logprobs", "num_input_tokens")
    names += ("num_output_tokens", "num_cached_tokens")
    returns = {f"return_{name}": True for name in names}
    answer = generate(server, "echo", "", {"max_tokens": 2}, input_ids=[97, 98, 99], **returns)
    assert [answer[name] for name in names] == ["length", -1, "null", 3, 2, 1]
    answer = generate(server, "echo", "a", {"max_tokens": 1, "logprobs": 1}, **returns)
    (step,) = json.loads(answer["logprobs"])
    assert [(token, c["logprob"]) for token, c in step.items()] == [("94", -0.5), ("0", -9999)]


def test_streams(server):
    assert streamed(server, "echo", "é🙂", max_tokens=5) == "^é🙂^é"
    with grpc_stream(server, "echo", {"n": 2, "max_tokens": 3}, text_input="a", stream=True) as got:
        deltas = [result.as_numpy("text_output") for result in got]
    assert [b"".join(choice) for choice in zip(*deltas, strict=True)] == [b"^a^", b"_b_"]


def test_openai_routes(client, engine):
    reply = client.chat.completions.create(
        model="sample",
        messages=[{"role": "user", "content": "hi"}],
        response_format={"type": "json_object"},
        logit_bias={"5": 1},
        stop="x",
    )
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (5, 27)
    params = engine.wait_for("generate", prompt="^[hi]")["params"]
    assert params["structured_outputs"] == {"json_object": True}
    assert (params["stop"], params["logit_bias"]) == (["x"], {"5": 1})
    assert client.models.retrieve("sample").max_model_len == 32
    vectors = client.embeddings.create(model="encoder", input=["ab", "c"], dimensions=2)
    assert [row.embedding for row in vectors.data] == [[94, 97], [94, 99]]
    with pytest.raises(openai.BadRequestError, match=r"has 32 tokens.* is 32 tokens") as error:
        client.completions.create(model="sample", prompt="x" * 31)
    assert error.value.code == "context_length_exceeded"


def test_an_adapter_is_chosen_by_name(server, engine):
    complete(server, "sample", "lora", lora_name="sheep")
    name, number, path = engine.wait_for("generate", prompt="^lora")["lora"]
    assert (name, number, path.endswith("sample/1")) == ("sheep", 2, True)


@pytest.mark.parametrize(
    ("model", "sampling", "inputs", "words"),
    [
        ("echo", {"max_token": 1}, {}, "did you mean 'max_tokens'?"),
        ("echo", {"n": 1.5}, {}, "'n' is '1.5'; expected a whole number from 1 to 128"),
        ("echo", {"seed": 1 << 64}, {}, "expected a whole number"),
        ("echo", {"temperature": float("nan")}, {}, "expected a number"),
        ("echo", {"stop": ["\ud800"]}, {}, "expected text"),
        ("echo", {"best_of": 2}, {}, "'best_of' is not supported"),
        ("echo", {"guided_decoding": {"regex": "a", "choice": ["b"]}}, {}, "with one of json"),
        ("echo", {"top_p": 0}, {}, "vLLM: top_p must be"),
        ("echo", {}, {"input_ids": [1]}, "send that empty"),
        ("echo", {}, {"text_input": "", "input_ids": [-1]}, "must hold token ids"),
        ("echo", {}, {"text_input": "", "add_special_tokens": False}, "has no tokens"),
        ("echo", {}, {"sampling_parameters": "[1]"}, "must be a JSON object"),
        ("echo", {}, {"stream": True, "exclude_input_in_output": False}, "is not allowed"),
        ("echo", {}, {"image": "aGk="}, "takes no images"),
        ("echo", {}, {"embedding_request": '{"input": "a"}'}, '"runner": "pooling"'),
        ("encoder", {}, {}, "only embeds"),
        ("encoder", {}, {"embedding_request": '{"text": "a"}'}, "must have the form"),
        ("unary", {}, {"stream": True}, "not decoupled"),
        ("sample", {"lora_name": "cat"}, {}, "the model has doll, sheep"),
        ("sample", {}, {"text_input": "x" * 5000}, "context length of 32"),
    ],
)
def test_a_mistake_is_a_400(server, model, sampling, inputs, words):
    status, answer = ask(server, model, **body("hi", sampling) | inputs)
    assert status == 400, answer
    assert words in answer["error"]
    assert f"model '{model}'" in answer["error"]


def test_a_failure_that_may_pass_is_a_503(server):
    status, answer = ask(server, "echo", **body("hi", {"top_k": 503}))
    assert (status, "could not be fetched" in answer["error"]) == (503, True)


def test_a_hang_up_aborts_in_the_engine_and_frees_its_place(server, engine):
    with stream(server, "single", "gone", ENDLESS) as pieces:
        next(pieces)
        status, answer = ask(server, "single", **body("next"))
        assert (status, "raise max_requests" in answer["error"]) == (503, True)
    engine.wait_for("abort", prompt="^gone")
    harness.wait_until(lambda: ask(server, "single", **body("next"))[0] == 200, "a free place")
    assert server.metric("neso_llm_generated_tokens_total", model="single") > 0
    assert server.metric("neso_llm_kv_cache_size_tokens", model="single") == 1000


def test_a_cancelled_request_that_does_not_stream_aborts(server, engine):
    sampling = json.dumps(ENDLESS)
    with grpc_stream(server, "echo", text_input="quiet", sampling_parameters=sampling):
        engine.wait_for("generate", prompt="^quiet")
    engine.wait_for("abort", prompt="^quiet")


def test_a_reader_that_stalls_holds_back_no_other(server, engine):
    def is_held_back():
        before = len(engine.events("flood"))
        assert complete(server, "echo", "ab", max_tokens=300) == "^ab" * 100
        return len(engine.events("flood")) == before

    with stream(server, "echo", "\0stalled", ENDLESS) as pieces:
        next(pieces)
        harness.wait_until(is_held_back, "the stream to be held back", 60)
    engine.wait_for("abort", prompt="^\0stalled")


def test_a_dead_engine_is_replaced_and_a_dead_worker_takes_it_along(serve, tmp_path):
    engine = StandIns(tmp_path / "log")
    write(tmp_path / "models/echo", "model.json", {"model": "."})
    server = serve(tmp_path / "models", *FLAGS, env=engine.env)
    for deaths, victim in enumerate(("core", "worker"), 1):
        start = engine.events("start")[-1]
        with stream(server, "echo", "doomed", ENDLESS) as pieces:
            next(pieces)
            os.kill(start[victim], signal.SIGKILL)
            assert "error" in list(pieces)[-1]
        harness.wait_until(
            lambda s=start: not is_running(s["core"]) and not is_running(s["worker"]), "ends"
        )
        harness.wait_until(lambda: ask(server, "echo", **body("hi"))[0] == 200, "a new worker", 60)
        assert len(engine.events("start")) == deaths + 1
    assert server.stop() == 0
    assert not is_running(engine.wait_for("shutdown")["core"])


def test_cards_come_from_the_instance_group(serve, tmp_path, simulated_gpus):
    engine, models = StandIns(tmp_path / "log"), tmp_path / "models"
    cases = {
        "plain": ({}, ""),
        "listed": ({}, "instance_group { kind: KIND_GPU gpus: [2, 1] }"),
        "sized": ({"tensor_parallel_size": 2}, "instance_group { kind: KIND_GPU }"),
        "own": ({"tensor_parallel_size": 2}, "instance_group { kind: KIND_MODEL }"),
        "context": ({"prefill_context_parallel_size": 2}, ""),
        "picked": ({"device_ids": [2]}, ""),
        "short": ({"tensor_parallel_size": 2}, "instance_group { kind: KIND_GPU gpus: 1 }"),
    }
    for name, (arguments, group) in cases.items():
        write(models / name, "model.json", {"model": ".", **arguments}, VLLM + group)
    cards = simulated_gpus("9.0,9.0,9.0,9.0").env | {"CUDA_VISIBLE_DEVICES": "3,0,2"}
    server = serve(models, *FLAGS, env=engine.env | cards | {"STAND_IN_DEVICE": "cuda"})
    placed = {
        name: (start["env"]["CUDA_VISIBLE_DEVICES"], start["arguments"]["tensor_parallel_size"])
        for name in cases
        for start in engine.starts(name)
    }
    assert placed == {
        "plain": ("3", 1),
        "listed": ("2,0", 2),
        "sized": ("3,0", 2),
        "own": ("3,0,2", 2),
        "context": ("3,0", 1),
        "picked": ("3,0,2", 1),
    }
    assert "over 2 GPUs, but its instance group has only [1]" in reasons(server)["short"]


def test_a_build_for_cards_without_one(serve, tmp_path):
    write(tmp_path / "models/echo", "model.json", {"model": "."})
    env = StandIns(tmp_path / "log").env | {"STAND_IN_DEVICE": ""}
    assert 'use backend "llamacpp"' in reasons(serve(tmp_path / "models", *FLAGS, env=env))["echo"]
