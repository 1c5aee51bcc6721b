"""The llamacpp backend, through the generate routes and gRPC streams."""

import json
import math
import os
import queue
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
import tritonclient.http as httpclient

from e2e import harness, llm_models
from e2e.calls import reasons
from e2e.harness import workers
from e2e.test_generate import events, post

LONG = 32768
ENDLESS = {"max_tokens": LONG - 100, "ignore_eos": True}

CONFIGS = {
    "single": {"max_sequences": 1, "max_requests": 2},
    "cramped": {"kv_cache_tokens": 256, "prefill_chunk": 16},
    "tuned": {"context_length": 64, "kv_cache_type": "q8_0", "repack": "first", "threads": 1},
    "misspelt": {"max_sequence": 2, "threads": 999},
}


def configure(model, parameters=None, text=""):
    for key, value in (parameters or {}).items():
        text += f'\nparameters {{ key: "{key}" value {{ string_value: "{value}" }} }}'
    (model / "config.pbtxt").write_text(text)


def serve_in_place(serve, repository, *flags):
    """No model is opened again from a snapshot in mid-test, and one thread is quickest."""
    return serve(repository, "--snapshots=false", "--threads=1", *flags)


@pytest.fixture(scope="module")
def server(serve_module, tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    llm_models.tiny_gguf(repository / "tiny/1")
    llm_models.tiny_gguf(repository / "split/1", parts=3)
    llm_models.tiny_gguf(repository / "noise/1", any_token=True)
    for name, parameters in CONFIGS.items():
        llm_models.tiny_gguf(
            repository / name / "1", context_length=LONG if name == "single" else 512
        )
        configure(repository / name, parameters)
    named = llm_models.tiny_gguf(repository / "unary/1")
    named.rename(named.with_name("f32.gguf"))
    configure(
        repository / "unary",
        text='default_model_filename: "f32.gguf" model_transaction_policy { decoupled: false }',
    )
    return serve_in_place(serve_module, repository)


def body(prompt, sampling=None, **inputs):
    sampling = {"temperature": 0} | (sampling or {})
    return {"text_input": prompt, "sampling_parameters": json.dumps(sampling), **inputs}


def ask(server, model, **request):
    with post(server, f"{model}/generate", **request) as response:
        return response.status, json.load(response)


def generate(server, model, prompt, sampling=None, **inputs):
    inputs = {"exclude_input_in_output": True} | inputs
    status, answer = ask(server, model, **body(prompt, sampling, **inputs))
    assert status == 200, answer
    return answer


def complete(server, model, prompt, **sampling):
    return generate(server, model, prompt, sampling)["text_output"]


@contextmanager
def stream(server, model, prompt, sampling=None, **inputs):
    request = body(prompt, sampling, stream=True, **inputs)
    with post(server, f"{model}/generate_stream", **request) as response:
        assert response.status == 200, response.read()
        yield events(response)


def streamed(server, model, prompt, **sampling):
    with stream(server, model, prompt, sampling) as pieces:
        return "".join(piece["text_output"] for piece in pieces)


def tensors(client, **values):
    made = []
    for name, value in values.items():
        kind, dtype = ("BOOL", bool) if isinstance(value, bool) else ("BYTES", object)
        made.append(client.InferInput(name, [1], kind))
        made[-1].set_data_from_numpy(np.array([value], dtype=dtype))
    return made


@contextmanager
def grpc_stream(server, model, parameters=None, **values):
    """Yields the results up to the final one. Leaving early cancels the request."""
    arrived = queue.Queue()

    def results():
        while True:
            result, error = arrived.get(timeout=30)
            if error:
                raise error
            yield result
            if result.get_response().parameters["triton_final_response"].bool_param:
                return

    with grpcclient.InferenceServerClient(server.grpc) as client:
        client.start_stream(lambda result, error: arrived.put((result, error)))
        client.async_stream_infer(model, tensors(grpcclient, **values), parameters=parameters)
        yield results()
        client.stop_stream(cancel_requests=True)


def wait_for(server, model, gauge, value):
    def reached():
        return server.metric(f"neso_llm_{gauge}", model=model) == value

    harness.wait_until(reached, f"{gauge} to be {value}")


def test_the_config_is_that_of_tritons_vllm_backend(server):
    with httpclient.InferenceServerClient(server.http) as client:
        config = client.get_model_config("tiny")
    assert (config["backend"], config["max_batch_size"]) == ("llamacpp", 0)
    assert config["model_transaction_policy"] == {"decoupled": True}
    assert [group["count"] for group in config["instance_group"]] == [1]
    assert "dynamic_batching" not in config
    assert [tensor["name"] for tensor in config["input"] if not tensor["optional"]] == [
        "text_input"
    ]
    outputs = {t["name"]: (t["data_type"], t["dims"]) for t in config["output"]}
    assert outputs == {
        "text_output": ("TYPE_STRING", [-1]),
        "finish_reason": ("TYPE_STRING", [-1]),
        "cumulative_logprob": ("TYPE_FP32", [-1]),
        "logprobs": ("TYPE_STRING", [-1]),
        "num_input_tokens": ("TYPE_UINT32", [1]),
        "num_output_tokens": ("TYPE_UINT32", [-1]),
        "num_cached_tokens": ("TYPE_UINT32", [1]),
    }


def test_the_server_has_neither_the_library_nor_the_weights(server):
    assert not re.search(
        r"libllama|libggml|\.gguf", Path(f"/proc/{server.process.pid}/maps").read_text()
    )
    for worker in workers(server):
        assert re.search(r"\.gguf", Path(f"/proc/{worker}/maps").read_text())


def test_every_way_in_gives_the_same_text(server):
    text = complete(server, "tiny", "Hello")
    assert len(text) == 16
    assert text != complete(server, "tiny", "Goodbye")
    assert streamed(server, "tiny", "Hello") == text
    assert complete(server, "split", "Hello") == text

    # As Triton's quick start asks: the sampling among the parameters, and the prompt comes back.
    request = {"id": "r1", "text_input": "Hello", "parameters": {"stream": False, "temperature": 0}}
    want = {"id": "r1", "model_name": "tiny", "model_version": "1", "text_output": "Hello" + text}
    assert ask(server, "tiny", **request) == (200, want)

    ids = [llm_models.BOS, *b"Hello"]
    assert generate(server, "tiny", "", input_ids=ids)["text_output"] == text
    assert generate(server, "tiny", "<s>Hello", add_special_tokens=False)["text_output"] == text

    with grpc_stream(
        server, "tiny", {"temperature": 0}, text_input="Hello", stream=True
    ) as results:
        assert b"".join(r.as_numpy("text_output")[0] for r in results).decode() == text


def test_a_model_that_is_not_decoupled_answers_infer(server):
    with httpclient.InferenceServerClient(server.http) as client:
        result = client.infer("unary", tensors(httpclient, **body("Hello")))
    assert result.as_numpy("text_output")[0].decode() == "Hello" + complete(server, "tiny", "Hello")
    status, answer = ask(server, "unary", **body("Hello", stream=True))
    assert status == 400
    assert "decoupled: true" in answer["error"]


def test_the_additional_outputs(server):
    names = [
        "finish_reason",
        "cumulative_logprob",
        "logprobs",
        "num_input_tokens",
        "num_output_tokens",
    ]
    flags = {f"return_{name}": True for name in names}
    sampling = {"max_tokens": 5, "logprobs": 2}
    whole = generate(server, "tiny", "Hello", sampling, **flags)
    assert (whole["finish_reason"], whole["num_input_tokens"], whole["num_output_tokens"]) == (
        "length",
        6,
        5,
    )
    steps = json.loads(whole["logprobs"])
    chosen = [next(iter(step.items())) for step in steps]
    assert [int(token) for token, _ in chosen] == list(whole["text_output"].encode())
    assert [[c["rank"] for c in step.values()] for step in steps] == [[1, 2]] * 5
    assert whole["cumulative_logprob"] == pytest.approx(
        sum(c["logprob"] for _, c in chosen), abs=1e-4
    )

    with stream(server, "tiny", "Hello", sampling, **flags) as arriving:
        pieces = list(arriving)
    assert [p["finish_reason"] for p in pieces] == ["None"] * (len(pieces) - 1) + ["length"]
    assert sum(p["num_output_tokens"] for p in pieces) == 5
    assert sum(len(json.loads(p["logprobs"])) for p in pieces) == 5
    assert pieces[-1]["cumulative_logprob"] == pytest.approx(whole["cumulative_logprob"], abs=0.05)

    unasked = generate(server, "tiny", "Hello", {"max_tokens": 5}, **flags)
    assert unasked["logprobs"] == "null"
    assert unasked["cumulative_logprob"] == pytest.approx(whole["cumulative_logprob"], abs=0.05)


def test_choices_are_distinct_and_a_seed_repeats_them(server):
    sampling = {"n": 3, "temperature": 1, "seed": 7}
    choices = complete(server, "tiny", "Hello", **sampling)
    assert len(set(choices)) == 3
    with stream(server, "tiny", "Hello", sampling) as pieces:
        assert [
            "".join(c) for c in zip(*(p["text_output"] for p in pieces), strict=True)
        ] == choices


def test_a_stop_string_spans_tokens(server):
    text = complete(server, "tiny", "Hello")
    stop = text[8:11]
    assert streamed(server, "tiny", "Hello", stop=[stop]) == text[: text.index(stop)]
    answer = generate(server, "tiny", "Hello", {"stop": stop}, return_finish_reason=True)
    assert answer["finish_reason"] == "stop"


def test_no_response_splits_a_character(server):
    def pieces(sampling):
        with grpc_stream(server, "noise", **body("Hello", sampling, stream=True)) as results:
            return [result.as_numpy("text_output")[0].decode() for result in results]

    # A token is a byte here, so each of these characters takes several.
    text = "é世界🙂" * 20
    assert "".join(pieces({"structured_outputs": {"choice": [text]}, "max_tokens": 300})) == text
    noise = {"temperature": 5, "seed": 1, "max_tokens": 200, "ignore_eos": True}
    assert "".join(pieces(noise)) == complete(server, "noise", "Hello", **noise)


def test_embeddings(server):
    def embed(value, **pooling):
        request = json.dumps({"input": value, "pooling_params": pooling})
        answer = generate(
            server, "tiny", "", embedding_request=request, return_num_input_tokens=True
        )
        assert answer["num_input_tokens"] == 6
        return json.loads(answer["text_output"])

    vector = embed("Hello")
    assert (len(vector), math.hypot(*vector)) == (64, pytest.approx(1, abs=1e-4))
    assert embed([llm_models.BOS, *b"Hello"]) == pytest.approx(vector, abs=1e-3)
    assert embed("Jello") != pytest.approx(vector, abs=1e-2)
    short = np.array(vector[:8]) / math.hypot(*vector[:8])
    assert embed("Hello", dimensions=[8]) == pytest.approx(short, abs=1e-3)


@pytest.mark.parametrize(
    ("request_body", "message"),
    [
        (body("x" * 600), r"601 tokens.*512|512.*601 tokens"),
        (body("x" * 2_000_000), r"2000000 bytes.*context length of 512"),
        (body("a", {"temprature": 1}), r"did you mean 'temperature'"),
        (body("a", {"top_p": 2}), r"'top_p' is 2"),
        (body("a", {"logit_bias": {"9999": 1}}), r"9999"),
        (body("a", {"structured_outputs": {"grammar": "root ::= ("}}), r"grammar"),
        ({"text_input": "a", "best_of": 4}, r"'best_of' is not supported"),
        (body("a", stream=True, exclude_input_in_output=False), r"is not allowed"),
        (body("", input_ids=[1, 8888]), r"8888"),
        (body("", input_ids=[-1], exclude_input_in_output=True), r"-1"),
        (body("a", input_ids=[1]), r"both text_input and input_ids"),
        (body("", add_special_tokens=False), r"empty|no tokens"),
        (body("", embedding_request='{"input": {}}'), r"neither a text nor a list"),
        (
            body("", embedding_request='{"input": "a", "pooling_params": {"dimensions": [65]}}'),
            r"65",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_a_400_that_says_why(server, request_body, message):
    status, answer = ask(server, "tiny", **request_body)
    assert status == 400
    assert re.search(rf"^model 'tiny': .*({message})", answer["error"])


def test_a_prompt_must_be_utf8(server):
    with (
        grpc_stream(server, "tiny", text_input=b"caf\xe9") as results,
        pytest.raises(grpcclient.InferenceServerException, match="not valid UTF-8"),
    ):
        next(results)


def test_parameters_are_honoured_or_warned_of(server):
    answer = generate(server, "tuned", "x" * 53, {"max_tokens": None}, return_finish_reason=True)
    assert (len(answer["text_output"]), answer["finish_reason"]) == (10, "length")
    assert server.log().count("did you mean max_sequences?") == 1
    assert server.log().count("threads is above the server's budget") == 1


@pytest.mark.parametrize("model", ["tiny", "cramped"])
def test_concurrent_streams_equal_lone_ones(server, model):
    """Together they need several times the cache of the cramped model, which makes them queue."""
    prompts = [f"{i} " + "tell me more. " * (1 + i % 5) for i in range(20)]

    def steps(prompt):
        with stream(
            server, model, prompt, {"max_tokens": 60, "logprobs": 2}, return_logprobs=True
        ) as pieces:
            return [step for piece in pieces for step in json.loads(piece["logprobs"])]

    alone = [steps(prompt) for prompt in prompts]
    with ThreadPoolExecutor(len(prompts)) as pool:
        together = list(pool.map(steps, prompts))
    compared = 0
    for one, other in zip(alone, together, strict=True):
        assert len(one) == len(other) == 60
        for step, other_step in zip(one, other, strict=True):
            if next(iter(step)) != next(iter(other_step)):
                # A batch rounds otherwise, which may only turn a near tie.
                best, second = (c["logprob"] for c in step.values())
                assert best - second < 0.05
                break
            compared += 1
    assert compared > 60 * len(prompts) / 2
    if model == "cramped":
        assert server.metric("neso_llm_kv_cache_size_tokens", model=model) <= 256


def test_a_shared_prefix_comes_from_the_cache(server):
    def cached(prompt):
        answer = generate(server, "split", prompt, {"max_tokens": 4}, return_num_cached_tokens=True)
        return answer["num_cached_tokens"], answer["text_output"]

    prefix = "You answer in one word. " * 10
    assert cached(prefix + "Why?")[0] <= 1
    assert cached(prefix + "How?") == (
        1 + len(prefix),
        complete(server, "tiny", prefix + "How?", max_tokens=4),
    )


def test_a_hang_up_frees_the_only_slot(server):
    text = complete(server, "single", "Hello")
    with ThreadPoolExecutor(1) as pool:
        with stream(server, "single", "Go on", ENDLESS) as pieces:
            next(pieces)
            waiting = pool.submit(complete, server, "single", "Hello")
            harness.wait_until(
                lambda: waiting.done() or server.metric("neso_llm_waiting_sequences"), "it to queue"
            )
        assert waiting.result() == text

    with grpc_stream(server, "single", **body("Go on", ENDLESS, stream=True)) as results:
        next(results)
    assert complete(server, "single", "Hello") == text
    wait_for(server, "single", "running_sequences", 0)
    assert server.metric("neso_llm_generated_tokens_total", model="single") < ENDLESS["max_tokens"]


def test_a_request_beyond_max_requests_is_refused(server):
    # A stream whose reader is behind lends its slot, so only endless ones are sure to stay.
    endless = body("Go on", ENDLESS, stream=True)
    with grpc_stream(server, "single", **endless) as first:
        next(first)
        with grpc_stream(server, "single", **endless):
            wait_for(server, "single", "waiting_sequences", 1)

            def refusal():
                # With room it is a 400, which waits for no slot.
                status, answer = ask(server, "single", **body("Hello", {"n": 0}))
                return status == 503 and answer["error"]

            error = harness.wait_until(refusal, "a 503")
    assert re.match("Exceeds maximum queue size: .*max_requests", error)
    wait_for(server, "single", "running_sequences", 0)


def test_bad_files_harm_no_other_model(serve, tmp_path):
    whole = llm_models.tiny_gguf(tmp_path / "good/1").read_bytes()
    files = {
        "truncated": (whole[: len(whole) // 2], "is truncated"),
        "corrupt": (whole[:8] + b"\xff" * 16 + whole[24:], "is corrupt"),
        "page": (b"<!DOCTYPE html>" * 10, "is not a GGUF file"),
        "pointer": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        "unsupported": (whole.replace(b"llama", b"zebra"), "zebra"),
        "incomplete": (whole.replace(b"blk.1.attn_q", b"blk.1.attn_x"), "blk.1.attn_q"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name / "1").mkdir(parents=True)
        (tmp_path / name / "1/model.gguf").write_bytes(content)
    llm_models.tiny_gguf(tmp_path / "partial/1", parts=2).unlink()
    llm_models.tiny_gguf(tmp_path / "batched/1")
    configure(tmp_path / "batched", text="max_batch_size: 8")

    server = serve_in_place(serve, tmp_path, "--exit-on-error=false")
    found = reasons(server)
    for name, (_, cause) in files.items():
        assert "model.gguf" in found[name]
        assert cause in found[name]
        assert "/proc/" not in found[name]
    assert "model-00001-of-00002.gguf' is missing" in found["partial"]
    assert "should read: max_batch_size: 0" in found["batched"]
    assert len(complete(server, "good", "Hello")) == 16
    assert len(workers(server)) == 1


def answers_again(server, model):
    def text():
        return ask(server, model, **body("Hello", exclude_input_in_output=True))[1].get(
            "text_output"
        )

    return harness.wait_until(text, "the model to answer again", 30)


def test_an_encoder_only_embeds(serve, tmp_path):
    llm_models.tiny_encoder(tmp_path / "m/1")
    server = serve_in_place(serve, tmp_path)

    def embed(text):
        answer = generate(server, "m", "", embedding_request=json.dumps({"input": text}))
        return np.array(json.loads(answer["text_output"]))

    texts = ["a b c", "c b a", "d", "e " * 62]
    alone = [embed(text) for text in texts]
    assert not np.allclose(alone[0], alone[1], atol=1e-3)
    np.testing.assert_allclose(np.linalg.norm(alone, axis=1), 1, atol=1e-5)
    with ThreadPoolExecutor(8) as callers:
        np.testing.assert_allclose(list(callers.map(embed, texts * 4)), alone * 4, atol=1e-3)
    status, answer = ask(server, "m", **body("a"))
    assert status == 400
    assert "encoder" in answer["error"]


def test_a_library_of_another_version_is_refused(serve, server, tmp_path):
    maps = Path(f"/proc/{workers(server)[0]}/maps").read_text()
    installed = Path(re.search(r"/\S+/libllama\.so\S*", maps)[0])
    other = shutil.copytree(installed.parent, tmp_path / "other") / installed.name
    other.write_bytes(installed.read_bytes().replace(b"1.0.0", b"2.3.0"))
    llm_models.tiny_gguf(tmp_path / "models/m/1")
    flags = ["--exit-on-error=false", f"--runtime-library=llamacpp={other}"]
    refused = serve_in_place(serve, tmp_path / "models", *flags)
    assert re.search(r"it is version 2\.3\.0.*, and Neso needs 1\.0\.x", reasons(refused)["m"])


def test_a_killed_worker_fails_only_its_streams(serve, tmp_path):
    llm_models.tiny_gguf(tmp_path / "m/1", context_length=LONG)
    server = serve_in_place(serve, tmp_path)
    text = complete(server, "m", "Hello")
    with stream(server, "m", "Go on", ENDLESS) as pieces:
        next(pieces)
        os.kill(*workers(server), signal.SIGKILL)
        assert "worker process ended" in list(pieces)[-1]["error"]
    assert complete(server, "m", "Hello") == text


@pytest.mark.parametrize("truncate", [False, True], ids=["overwritten", "truncated"])
def test_a_change_to_a_mapped_file_never_gives_a_wrong_token(serve, tmp_path, truncate):
    path = llm_models.tiny_gguf(tmp_path / "m/1", context_length=LONG)
    other = llm_models.tiny_gguf(tmp_path / "other/1", context_length=LONG, seed=1).read_bytes()
    llm_models.tiny_gguf(tmp_path / "same/1", context_length=LONG)
    server = serve_in_place(serve, tmp_path)
    with stream(server, "m", "Go on", ENDLESS) as pieces:
        first = next(pieces)
        with path.open("wb" if truncate else "r+b") as file:
            if not truncate:
                file.write(other)
                file.flush()
            *rest, last = pieces
            if truncate:
                file.write(other)
    assert re.search(r"changed while it was in use|cut short", last["error"])
    text = "".join(piece["text_output"] for piece in [first, *rest])
    assert text == complete(server, "same", "Go on", max_tokens=len(text))
    assert answers_again(server, "m") == complete(server, "other", "Hello")


@pytest.mark.parametrize("snapshots", [True, False], ids=["snapshot", "no store"])
def test_a_real_checkpoint_is_quantized(serve, tmp_path, snapshots):
    model = tmp_path / "models/smol"
    model.mkdir(parents=True)
    (model / "1").symlink_to(llm_models.smollm2())
    configure(model, {"quantization": "q8_0"})
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    flags = [f"--snapshots={snapshots}", f"--snapshot-dir={tmp_path / 'store'}", "--threads=1"]
    server = serve(model.parent, *flags, env={"TMPDIR": str(scratch)})
    prompt = "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"
    assert "Paris" in complete(server, "smol", prompt, max_tokens=12)

    held = Path(f"/proc/{workers(server)[0]}/fd").iterdir()
    (weights,) = (fd for fd in held if str(fd.readlink()).startswith(str(tmp_path)))
    # Q8_0 keeps 32 of the 135 million weights in 34 bytes, and the vocabulary takes 2 MB.
    assert weights.stat().st_size == pytest.approx(134.5e6 * 34 / 32 + 2e6, rel=0.01)
    assert list(tmp_path.rglob("*.gguf")) == ([weights.readlink()] if snapshots else [])
    assert not list(scratch.iterdir())
