"""The real vLLM on SmolLM2, against transformers: `make test-vllm`, and `make test-gpu`.

Without a card, stand_ins/vllm_kernels takes the place of its compiled kernels.
"""

import base64
import json
import os
import signal
import struct
from pathlib import Path

import jsonschema
import numpy as np
import openai
import pytest

from e2e import harness, llm_models
from e2e.harness import is_running
from e2e.llm_engines import STAND_INS, write
from e2e.test_llm import ask, body, complete, generate, stream, streamed

PROMPT = "The capital of France is"
CONTEXT = 256
IMAGE = "<repo_name>"  # a special token that has no other use here
ARGUMENTS = {"model": "weights", "dtype": "float32", "enforce_eager": "true", "max_num_seqs": 8}
ARGUMENTS |= {"max_model_len": CONTEXT, "kv_cache_memory_bytes": 1 << 27}


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("cpu", marks=pytest.mark.vllm),
        pytest.param("gpu", marks=pytest.mark.gpu),
    ],
)
def start(request, serve_module, tmp_path_factory):
    env = {"HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo"}
    if request.param == "cpu":
        plugin = tmp_path_factory.mktemp("plugin") / "stand_in_kernels-0.dist-info"
        plugin.mkdir()
        (plugin / "METADATA").write_text("Name: stand_in_kernels\nVersion: 0\n")
        entry = "[vllm.general_plugins]\nstand_in_kernels = stand_in_kernels:register\n"
        (plugin / "entry_points.txt").write_text(entry)
        env["PYTHONPATH"] = f"{plugin.parent}:{STAND_INS / 'vllm_kernels'}"
        env |= {"VLLM_TARGET_DEVICE": "cpu", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "-1"}
        env |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}  # one process fewer
    kind = {"cpu": "KIND_MODEL", "gpu": "KIND_GPU"}[request.param]
    flags = [f"--python={python}"] if (python := os.environ.get("VLLM_PYTHON")) else []

    def start(weights=None, **arguments):
        model = tmp_path_factory.mktemp("models") / "smol"
        config = f'backend: "vllm" instance_group {{ kind: {kind} }}'
        write(model, "model.json", ARGUMENTS | {"gpu_memory_utilization": 0.2} | arguments, config)
        (model / "1/weights").symlink_to(weights or llm_models.smollm2())
        if arguments.get("enable_lora"):
            write_adapter(model / "1/adapter")
            write(model, "multi_lora.json", {"tuned": "adapter"})
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(harness, "START_TIMEOUT", 900)
            return serve_module(model.parent, *flags, env=env)

    return start


@pytest.fixture(scope="module")
def server(start):
    return start(enable_lora="true", max_lora_rank=8)


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=f"http://{server.http}/v1", api_key="-", max_retries=0)


@pytest.fixture(scope="module")
def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(llm_models.smollm2())


def load_reference():
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(llm_models.smollm2(), dtype="float32")
    return model.requires_grad_(False)


reference = pytest.fixture(load_reference, scope="module", name="reference")
ADAPTED = "model.layers.29.self_attn.o_proj"


def adapter_weights():
    import torch

    random = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=random) / 4 for shape in ((8, 576), (576, 8))]


def write_adapter(folder):
    from safetensors.torch import save_file

    folder.mkdir()
    names = [f"base_model.model.{ADAPTED}.lora_{side}.weight" for side in "AB"]
    save_file(
        dict(zip(names, adapter_weights(), strict=True)), folder / "adapter_model.safetensors"
    )
    config = {"peft_type": "LORA", "r": 8, "lora_alpha": 8, "target_modules": ["o_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))


def greedy(reference, ids, count):
    """Returns the tokens, and the logprobs of all tokens at each position."""
    import torch

    made = reference.generate(
        torch.tensor([ids]),
        max_new_tokens=count,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return made.sequences[0, len(ids) :].tolist(), torch.cat(made.logits).log_softmax(-1).numpy()


def test_text_and_logprobs_are_those_of_transformers(server, tokenizer, reference):
    ids = tokenizer.encode(PROMPT)
    tokens, logprobs = greedy(reference, ids, 8)
    names = ("logprobs", "cumulative_logprob", "num_input_tokens", "num_output_tokens")
    returns = {f"return_{name}": True for name in names}
    answer = generate(server, "smol", PROMPT, {"max_tokens": 8, "logprobs": 3}, **returns)
    assert answer["text_output"] == tokenizer.decode(tokens)
    assert (answer["num_input_tokens"], answer["num_output_tokens"]) == (len(ids), 8)
    for step, row in zip(json.loads(answer["logprobs"]), logprobs, strict=True):
        assert [int(token) for token in step] == list(np.argsort(-row)[:3])
        got = [candidate["logprob"] for candidate in step.values()]
        np.testing.assert_allclose(got, np.sort(row)[::-1][:3], atol=0.02)
    assert answer["cumulative_logprob"] == pytest.approx(logprobs.max(axis=1).sum(), abs=0.05)
    by_ids = generate(server, "smol", "", {"max_tokens": 8}, input_ids=ids)
    assert by_ids["text_output"] == streamed(server, "smol", PROMPT, max_tokens=8)
    assert by_ids["text_output"] == tokenizer.decode(tokens)


def test_a_chat_follows_the_template(client, tokenizer, reference):
    messages = [{"role": "user", "content": "Name a colour."}]
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    tokens, _ = greedy(reference, ids, 6)
    reply = client.chat.completions.create(
        model="smol", messages=messages, temperature=0, max_tokens=6
    )
    assert reply.choices[0].message.content == tokenizer.decode(tokens, skip_special_tokens=True)
    assert reply.usage.prompt_tokens == len(ids)
    assert client.models.retrieve("smol").max_model_len == CONTEXT


def test_streamed_choices_equal_whole_ones(client):
    request = {"model": "smol", "prompt": PROMPT, "n": 3, "seed": 1, "max_tokens": 5, "top_p": 0.99}
    whole = [choice.text for choice in client.completions.create(**request).choices]
    pieces = ["", "", ""]
    for chunk in client.completions.create(**request, stream=True):
        for choice in chunk.choices:
            pieces[choice.index] += choice.text
    assert pieces == whole
    assert len(set(whole)) > 1


def test_a_stream_has_whole_characters_and_no_stop(server):
    assert streamed(server, "smol", PROMPT, stop=". Paris") == " Paris"
    sampling = {"structured_outputs": {"choice": ["日本🙂"]}}
    assert streamed(server, "smol", PROMPT, **sampling) == "日本🙂"


def test_a_schema_is_kept(client):
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    schema["additionalProperties"] = False
    reply = client.chat.completions.create(
        model="smol",
        messages=[{"role": "user", "content": "Answer in JSON."}],
        response_format={"type": "json_schema", "json_schema": {"name": "x", "schema": schema}},
        temperature=0,
    )
    jsonschema.validate(json.loads(reply.choices[0].message.content), schema)


def test_an_adapter_is_applied(server, tokenizer):
    adapted, (down, up) = load_reference(), adapter_weights()
    adapted.get_submodule(ADAPTED).weight += up @ down
    tokens, _ = greedy(adapted, tokenizer.encode(PROMPT), 3)
    tuned = complete(server, "smol", PROMPT, max_tokens=3, lora_name="tuned")
    assert tuned == tokenizer.decode(tokens, skip_special_tokens=True)
    assert tuned != complete(server, "smol", PROMPT, max_tokens=3)


def test_an_overlong_prompt(client, tokenizer):
    count = len(tokenizer.encode(PROMPT * 99))
    with pytest.raises(openai.BadRequestError, match=f"has {count} tokens.* is {CONTEXT}") as error:
        client.completions.create(model="smol", prompt=PROMPT * 99)
    assert error.value.code == "context_length_exceeded"


@pytest.mark.parametrize(
    "sampling",
    [
        {"top_p": 0},
        {"logprobs": 5000},
        {"n": 2},  # at temperature 0
        {"logit_bias": {"99999999": 1}},
        {"allowed_token_ids": [99999999]},
        {"stop_token_ids": [99999999], "min_tokens": 2},
        {"structured_outputs": {"regex": "("}},
        {"structured_outputs": {"json": {"type": "nothing"}}},
        {"structured_outputs": {"grammar": "root ::= missing"}},
    ],
    ids=json.dumps,
)
def test_what_vllm_refuses_is_a_400(server, sampling):
    status, answer = ask(server, "smol", **body(PROMPT, sampling))
    assert status == 400, answer
    assert complete(server, "smol", PROMPT, max_tokens=1) == " Paris"


def test_a_hang_up_aborts_and_the_metrics_follow(server):
    def metric(name):
        return server.metric(f"neso_llm_{name}", model="smol")

    before = metric("generated_tokens_total")
    with stream(server, "smol", PROMPT, {"max_tokens": None, "ignore_eos": True}) as pieces:
        next(pieces)
        harness.wait_until(lambda: metric("running_sequences") == 1, "the sequence to show")
    harness.wait_until(lambda: metric("running_sequences") == 0, "the abort", 120)
    assert 0 < metric("generated_tokens_total") - before < CONTEXT - 20
    assert metric("kv_cache_size_tokens") >= CONTEXT
    assert metric("time_to_first_token_seconds_count") > 0


def tiny_llava(folder, tokenizer):
    """Saves a random model that takes images of 8 by 8 pixels as 4 tokens, and returns it."""
    import torch
    import transformers
    from safetensors.torch import load_file, save_file

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    sizes |= {"num_hidden_layers": 2, "initializer_range": 0.3, "hidden_act": "silu"}
    config = transformers.LlavaConfig(
        vision_config={"model_type": "clip_vision_model", "image_size": 8, "patch_size": 4} | sizes,
        text_config={"model_type": "llama", "vocab_size": len(tokenizer)} | sizes,
        image_token_index=tokenizer.convert_tokens_to_ids(IMAGE),
    )
    model = transformers.LlavaForConditionalGeneration(config).eval()
    model.save_pretrained(folder)
    # vLLM reads the names of the published checkpoints.
    saved = load_file(folder / "model.safetensors")
    named = {k.replace("vision_tower.", "vision_tower.vision_model."): v for k, v in saved.items()}
    (folder / "model.safetensors").unlink()
    save_file(named, folder / "model.safetensors")
    tokenizer.save_pretrained(folder)
    images = {"image_processor_type": "CLIPImageProcessor", "do_normalize": False}
    images |= {"size": {"shortest_edge": 8}, "crop_size": 8}
    processor = {"processor_class": "LlavaProcessor", "image_token": IMAGE, "patch_size": 4}
    processor |= {"vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    (folder / "preprocessor_config.json").write_text(json.dumps(images))
    (folder / "processor_config.json").write_text(json.dumps(processor))
    return model


def test_an_image(start, tokenizer, tmp_path):
    import torch

    model = tiny_llava(tmp_path, tokenizer)
    server = start(tmp_path)
    pixels = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    header = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + pixels.size, 54, 40, 8, -8, 1, 24)
    image = base64.b64encode(header + pixels[..., ::-1].tobytes()).decode()
    ids = torch.tensor([tokenizer.encode(IMAGE * 4 + PROMPT)])
    values = torch.tensor(pixels).permute(2, 0, 1)[None] / 255
    best = model(input_ids=ids, pixel_values=values).logits[0, -1].log_softmax(-1).max(-1)
    returns = {"return_logprobs": True, "return_num_input_tokens": True}
    sampling = {"max_tokens": 1, "logprobs": 0}
    answer = generate(server, "smol", IMAGE + PROMPT, sampling, image=image, **returns)
    (step,) = json.loads(answer["logprobs"])
    assert step[str(best.indices.item())]["logprob"] == pytest.approx(best.values.item(), abs=0.02)
    assert answer["num_input_tokens"] == ids.shape[1]
    for prompt, wrong in (IMAGE, "aGk="), (IMAGE, "é"), (PROMPT, image):
        status, answer = ask(server, "smol", **body(prompt, image=wrong))
        assert status == 400, answer


def descendants(pid):
    files = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for file in files for child in file.read_text().split()]
    return children + [below for child in children for below in descendants(child)]


def test_embeddings_and_a_dead_engine(start, tokenizer, reference):
    import torch

    server = start(runner="pooling")
    client = openai.OpenAI(base_url=f"http://{server.http}/v1", api_key="-", max_retries=0)
    last = reference.model(torch.tensor([tokenizer.encode(PROMPT)])).last_hidden_state[0, -1]
    vector = client.embeddings.create(model="smol", input=PROMPT).data[0].embedding
    np.testing.assert_allclose(vector, last / last.norm(), atol=2e-3)

    family = descendants(server.process.pid)
    (core,) = (p for p in family if b"EngineCore" in Path(f"/proc/{p}/cmdline").read_bytes())
    group = [pid for pid in family if os.getpgid(pid) == os.getpgid(core)]
    os.kill(core, signal.SIGKILL)
    harness.wait_until(lambda: not any(map(is_running, group)), "the worker's processes to end", 60)

    def embed():
        try:
            return client.embeddings.create(model="smol", input=PROMPT).data[0].embedding
        except openai.InternalServerError:
            return None

    np.testing.assert_allclose(harness.wait_until(embed, "a new engine", 900), vector, atol=1e-4)
