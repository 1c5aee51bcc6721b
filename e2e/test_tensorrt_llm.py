"""Neso's side of the tensorrtllm backend, over a stand-in that repeats its prompt.

Only the last test runs the real TensorRT-LLM.
"""

import json
import os
import signal

import openai
import pytest
import tritonclient.grpc as grpcclient
from tokenizers import Tokenizer

from e2e import harness, llm_models, llm_tokenizers
from e2e.calls import reasons
from e2e.harness import is_running
from e2e.llm_engines import FLAGS, StandIns, write
from e2e.test_generate import events, post
from e2e.test_llm import ask, body, complete, generate, stream, streamed, tensors

BACKEND = 'backend: "tensorrtllm" '
ENDLESS = {"max_tokens": None}
TRITONS_ARGUMENTS = """
model: ../../../checkpoint
backend: "pytorch"
tensor_parallel_size: 1
max_seq_len: 64
sampler_type: TRTLLMSampler
lora_config: {max_lora_rank: 8}
logits_post_processors:
  pretty: pprint:pformat
triton_config:
  max_batch_size: 0
  decoupled: False
"""
TRITONS_CONFIG = """
instance_group [{ count: 1 kind: KIND_CPU }]
input [
  { name: "text_input" data_type: TYPE_STRING dims: [ -1 ] },
  { name: "sampling_param_stop" data_type: TYPE_STRING dims: [ -1 ] optional: true },
  { name: "sampling_param_seed" data_type: TYPE_UINT64 dims: [ 1 ] optional: true }
]
output [
  { name: "text_output" data_type: TYPE_STRING dims: [ -1 ] },
  { name: "arrival_time_ns" data_type: TYPE_INT64 dims: [ 1 ] }
]
"""
BROKEN = {
    "tabs": ("model: .\n\tmax_seq_len: 1", "cannot read model.yaml: while scanning"),
    "twice": ("model: .\nmodel: other", "the key 'model' is there twice"),
    "comment": ("# model: .", "model.yaml must map names to values"),
    "batched": ("model: .\ntriton_config: {max_batch_size: 8}", "write 0: the engine batches"),
}


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    return StandIns(tmp_path_factory.mktemp("stand-in") / "log")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("root") / "checkpoint"
    folder.mkdir()
    config = llm_tokenizers.write(folder, "qwen2") | {"max_position_embeddings": 1_000_000}
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "llama"}))
    return folder


@pytest.fixture(scope="module")
def server(serve_module, engine, checkpoint):
    models = checkpoint.parent / "models"
    write(models / "echo", "model.yaml", f"model: {checkpoint}\nguided_decoding_backend: xgrammar")
    write(models / "tritons", "model.yaml", TRITONS_ARGUMENTS, BACKEND + TRITONS_CONFIG)
    write(models / "tritons", "multi_lora.json", {"doll": "."})
    write(models / "legacy", "rank0.engine", "", BACKEND)
    for name, (content, _) in BROKEN.items():
        write(models / name, "model.yaml", content, BACKEND)
    return serve_module(models, *FLAGS, env=engine.env)


@pytest.fixture(scope="module")
def count(checkpoint):
    tokenizer = Tokenizer.from_file(str(checkpoint / "tokenizer.json"))
    return lambda text: len(tokenizer.encode(text))


@pytest.mark.parametrize("name", BROKEN)
def test_a_wrong_file_gets_the_fix(server, name):
    assert BROKEN[name][1] in reasons(server)[name]


def test_the_legacy_layout_gets_the_fix(server):
    assert "put a model.yaml with the line 'model: CHECKPOINT'" in reasons(server)["legacy"]


def test_tritons_layout_and_tensors(server, engine, checkpoint):
    (start,) = (e for e in engine.events("start") if "backend" in e["arguments"])
    assert start["arguments"]["model"] == str(checkpoint)
    assert "triton_config" not in start["arguments"]
    assert start["env"]["TRTLLM_NO_USAGE_STATS"] == "1"
    status, answer = ask(
        server,
        "tritons",
        text_input="one two",
        sampling_param_stop=["two"],
        sampling_param_seed=5,
        sampling_param_return_perf_metrics=True,
        sampling_param_logits_post_processor_name="pretty",
        lora_name="doll",
        return_stop_reason=True,
    )
    assert status == 200, answer
    assert (answer["text_output"], answer["stop_reason"]) == ("one twoone ", "two")
    assert (answer["arrival_time_ns"], answer["kv_cache_reused_block"]) == (7000, 3)
    made = engine.wait_for("generate", prompt="one two")
    assert (made["params"]["seed"], made["params"]["max_tokens"]) == (5, 32)
    assert made["params"]["temperature"] is None
    assert "pformat" in made["params"]["logits_processor"]
    assert made["lora"][:2] == ["doll", 1]
    engine.wait_for("abort", prompt="one two")


def test_a_stream_has_whole_characters_and_no_part_of_a_stop(server, count):
    text = "a🙂b日本"
    assert count(text) > len(text)
    assert streamed(server, "echo", text, max_tokens=count(text)) == text
    assert streamed(server, "echo", "x z q z qq y", stop=[" z qq"], max_tokens=99) == "x z q"
    request = {"streaming": True, "sampling_param_max_tokens": count(text)}
    with post(server, "echo/generate_stream", text_input=text, **request) as response:
        assert "".join(piece["text_output"] for piece in events(response)) == text


@pytest.mark.parametrize(
    ("sampling", "text", "reason"),
    [
        ({"stop": " two three"}, "one", " two three"),
        ({"stop": " two three", "include_stop_str_in_output": True}, "one two three", " two three"),
        ({"stop": ["o three", "ne t"]}, "o", "ne t"),
        ({"stop": "one", "min_tokens": 3}, "one two three four", "one"),
    ],
)
def test_a_stop_of_several_tokens(server, sampling, text, reason):
    sampling |= {"max_tokens": 99}
    answer = generate(server, "echo", "one two three four", sampling, return_stop_reason=True)
    assert (answer["text_output"], answer["stop_reason"]) == (text, reason)
    assert streamed(server, "echo", "one two three four", **sampling) == text


def test_each_choice_is_a_request_of_its_own(server, engine, count):
    sampling = {"n": 2, "seed": 7, "max_tokens": count("pair"), "logprobs": 0}
    answer = generate(server, "echo", "pair", sampling, return_logprobs=True)
    assert answer["text_output"] == ["pair", "pair"]
    texts = [
        c["decoded_token"] for step in json.loads(answer["logprobs"][1]) for c in step.values()
    ]
    assert "".join(texts) == "pair"
    assert [e["params"]["seed"] for e in engine.events("generate", prompt="pair")] == [7, 8]


@pytest.mark.parametrize(
    ("rank", "likeliest", "logprobs"),
    [(3, 0, [-3]), (3, 2, [-3, -1, -2]), (2, 2, [-2, -1]), (21, 1, [-9999, -1])],
)
def test_logprobs_begin_with_the_chosen_tokens(server, rank, likeliest, logprobs):
    sampling = {"top_k": rank, "logprobs": likeliest, "max_tokens": 2}
    returns = {"return_logprobs": True, "return_cumulative_logprob": True}
    answer = generate(server, "echo", "a", sampling, **returns)
    steps = json.loads(answer["logprobs"])
    assert [[c["logprob"] for c in step.values()] for step in steps] == [logprobs] * 2
    assert answer["cumulative_logprob"] == 2 * logprobs[0]


def test_the_best_choices_are_the_likeliest(server):
    sampling = {"n": 2, "best_of": 4, "seed": 1, "max_tokens": 2}  # ranks 2, 3, 4 and 1
    answer = generate(server, "tritons", "best", sampling, return_cumulative_logprob=True)
    assert answer["cumulative_logprob"] == [-2, -4]


def test_what_the_default_sampler_ignores_draws_a_warning(server):
    complete(server, "tritons", "hi", min_p=0.5)
    for _ in range(2):
        complete(server, "echo", "hi", frequency_penalty=1, repetition_penalty=1)
    harness.wait_until(lambda: "'frequency_penalty' has no" in server.log(), "the warning")
    keys = ("frequency_penalty", "repetition_penalty", "min_p")
    assert [server.log().count(f"'{key}' has no effect") for key in keys] == [1, 0, 0]


def test_openai_routes(server, engine, count):
    client = openai.OpenAI(base_url=f"http://{server.http}/v1", api_key="-", max_retries=0)
    messages = [{"role": "user", "content": "Hello"}]
    reply = client.chat.completions.create(model="tritons", messages=messages)
    assert (reply.usage.total_tokens, reply.choices[0].finish_reason) == (64, "length")
    chunks = client.completions.create(model="echo", prompt="up down", stop="down", stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == "up "
    client.completions.create(model="echo", prompt="pick", extra_body={"guided_choice": ['"', "b"]})
    params = engine.wait_for("generate", prompt="pick")["params"]
    assert params["guided_decoding"] == {"grammar": r'root ::= "\x22" | "b"'}
    assert (params["temperature"], params["max_tokens"]) == (1, 16)
    assert params["top_p"] == 1
    with pytest.raises(openai.BadRequestError, match=f"has {count('x ' * 99)} tokens") as error:
        client.completions.create(model="tritons", prompt="x " * 99)
    assert error.value.code == "context_length_exceeded"


@pytest.mark.parametrize(
    ("model", "sampling", "inputs", "words"),
    [
        ("echo", {"logit_bias": {"1": 1}}, {}, "'logit_bias' is not supported"),
        ("echo", {}, {"text_input": "x " * 9000}, "TensorRT-LLM: the prompt is above max_num"),
        ("echo", {"structured_outputs": {"regex": "("}}, {}, "TensorRT-LLM: the regex does not"),
        ("echo", {"best_of": 2}, {"stream": True}, "do not stream"),
        ("echo", {}, {"sampling_param_temperature": 1}, "sent in two ways"),
        ("echo", {}, {"stream": True, "streaming": False}, "they differ"),
        ("echo", {}, {"text_input": ["a", "b"]}, "has 2 elements"),
        ("echo", {}, {"text_input": "", "input_ids": [10**8]}, "token 100000000 is not among"),
        ("echo", {}, {"stop": True}, "needs the id"),
        ("tritons", {}, {"streaming": True}, "not decoupled"),
        ("tritons", {"structured_outputs": {"regex": "a"}}, {}, "set guided_decoding_backend"),
    ],
)
def test_a_mistake_is_a_400(server, model, sampling, inputs, words):
    status, answer = ask(server, model, **body("hi", sampling) | inputs)
    assert status == 400, answer
    assert words in answer["error"]


def test_a_hang_up_aborts_in_the_engine(server, engine):
    def running():
        return server.metric("neso_llm_running_sequences", model="echo")

    with stream(server, "echo", "gone", ENDLESS | {"n": 2}) as pieces:
        next(pieces)
        harness.wait_until(lambda: running() == 2, "the sequences to show")
    harness.wait_until(lambda: running() == 0, "the sequences to end")
    assert len(engine.events("abort", prompt="gone")) == 2


def test_the_input_stop_cancels_by_id(server, engine):
    sampling = json.dumps(ENDLESS)
    with grpcclient.InferenceServerClient(server.grpc) as client:
        errors = []
        client.start_stream(lambda result, error: errors.append(error))
        for values in ({"sampling_parameters": sampling}, {"stop": True}):
            inputs = tensors(grpcclient, text_input="by id", **values)
            client.async_stream_infer("echo", inputs, request_id="42")
            engine.wait_for("generate", prompt="by id")
        harness.wait_until(lambda: len(errors) == 2, "both requests to end")
    assert all("cancelled" in str(error) for error in errors)
    engine.wait_for("abort", prompt="by id")


def test_a_killed_rank_fails_its_requests_and_is_replaced(server, engine):
    (start,) = (e for e in engine.events("start") if "backend" not in e["arguments"])
    with stream(server, "echo", "doomed", ENDLESS) as pieces:
        next(pieces)
        os.kill(start["core"], signal.SIGKILL)
        assert "error" in list(pieces)[-1]
    harness.wait_until(lambda: not is_running(start["worker"]), "the worker to end")
    harness.wait_until(lambda: ask(server, "echo", **body("hi"))[0] == 200, "a new worker", 120)


@pytest.mark.gpu
def test_the_real_engine_agrees_with_transformers(serve, tmp_path, monkeypatch):
    from transformers import pipeline

    prompt, weights = "The capital of France is", llm_models.smollm2()
    arguments = {"model": str(weights), "max_seq_len": 256, "guided_decoding_backend": "xgrammar"}
    arguments["kv_cache_config"] = {"free_gpu_memory_fraction": 0.1}
    config = BACKEND + "instance_group { kind: KIND_GPU gpus: 0 }"
    write(tmp_path / "smol", "model.yaml", arguments, config)
    monkeypatch.setattr(harness, "START_TIMEOUT", 1800)
    server = serve(tmp_path)
    (made,) = pipeline("text-generation", weights)(prompt, max_new_tokens=4, do_sample=False)
    assert prompt + complete(server, "smol", prompt, max_tokens=4) == made["generated_text"]
    assert prompt + streamed(server, "smol", prompt, max_tokens=4) == made["generated_text"]
    assert streamed(server, "smol", prompt, structured_outputs={"choice": ["日本"]}) == "日本"
