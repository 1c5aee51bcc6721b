"""Converted checkpoints give the tokens and the logits that transformers does."""

import json
import shutil

import openai
import pytest
import sentencepiece
import torch
import transformers

from e2e import llm_models, llm_tokenizers
from e2e.calls import reasons
from e2e.test_generate import post

# The openai package has deprecated /v1/completions, the only route that takes token ids.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 50_000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}

# By a model's name: its family, its tokenizer, and what else is special about it.
CHECKPOINTS = {
    "llama2": ("llama", "llama2", {"num_key_value_heads": 4, "dtype": "float16"}),
    "llama3": ("llama", "llama3", {"rope_parameters": LLAMA3, "tie_word_embeddings": True}),
    "biased": ("llama", "gpt2", {"attention_bias": True, "mlp_bias": True, "head_dim": 32}),
    "linear": ("llama", "llama2.model", {"rope_parameters": {"type": "linear", "factor": 4.0}}),
    "yarn": ("llama", "smollm", {"rope_parameters": YARN | {"attention_factor": 1.4}}),
    "mistral": ("mistral", "mistral", {"sliding_window": None, "sharded": True}),
    "windowed": ("mistral", "mistral.model", {"sliding_window": 300}),
    "nemo": ("mistral", "tekken", {"sliding_window": None, "head_dim": 32}),
    "qwen2": ("qwen2", "qwen2", {"rope_parameters": YARN}),
    "qwen3": ("qwen3", "qwen2", {"dtype": "bfloat16", "head_dim": 32}),
}

TEXTS = [
    *llm_tokenizers.TEXTS,
    "<|im_start|>user\nhi <|im_end|>\n<s> a</s>b<tool_call> x<tool_call",
    "Decomposed: cafe\u0301, and unseen: \U0001f9ec \u0e01\u0e33 \u00a0\u3000",
]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    for name, (family, tokenizer, settings) in CHECKPOINTS.items():
        llm_models.checkpoint(repository / name / "1", family, tokenizer, **settings)

    older = shutil.copytree(repository / "llama3", repository / "version4") / "1/config.json"
    config = json.loads(older.read_text())
    scaling = config.pop("rope_parameters")
    config |= {"rope_theta": scaling.pop("rope_theta"), "rope_scaling": scaling}
    older.write_text(json.dumps(config))

    cut = shutil.copytree(repository / "mistral", repository / "truncated")
    shard = max(cut.glob("1/*.safetensors"))
    shard.write_bytes(shard.read_bytes()[:-1])

    (repository / "smollm2").mkdir()
    (repository / "smollm2/1").symlink_to(llm_models.smollm2())
    return repository


@pytest.fixture(scope="module")
def server(serve_module, repository):
    return serve_module(repository, "--threads=1", "--exit-on-error=false")


@pytest.fixture(scope="module")
def client(server):
    with openai.OpenAI(base_url=f"http://{server.http}/v1", api_key="-", max_retries=0) as client:
        yield client


def reference_tokenizer(folder):
    """Follows tokenizer.json. AutoTokenizer may pick a class that puts its own steps in."""
    return transformers.PreTrainedTokenizerFast.from_pretrained(folder)


def reference_model(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def assert_tokens(client, model, text, ids):
    """No route gives a prompt's tokens, but the KV cache serves only the very same ones."""
    counted = client.completions.create(model=model, prompt=text, max_tokens=1).usage
    again = client.completions.create(model=model, prompt=[*ids, 0], max_tokens=1).usage
    found = again.prompt_tokens_details.cached_tokens
    assert (counted.prompt_tokens, found) == (len(ids), len(ids)), text


def logprob_error(server, model, text, ids, reference):
    """The largest difference among the 20 likeliest tokens to follow text."""
    sampling = json.dumps({"max_tokens": 1, "logprobs": 20, "temperature": 0})
    request = {"text_input": text, "sampling_parameters": sampling, "return_logprobs": True}
    with post(server, f"{model}/generate", **request) as response:
        [step] = json.loads(json.load(response)["logprobs"])
    assert len(step) == 20
    with torch.no_grad():
        want = reference(torch.tensor([ids])).logits[0, -1].log_softmax(-1)
    return max(abs(entry["logprob"] - want[int(token)].item()) for token, entry in step.items())


@pytest.mark.parametrize("name", [*CHECKPOINTS, "version4"])
def test_tokens_and_logits(server, client, repository, tmp_path, name):
    _, kind, settings = CHECKPOINTS.get(name, CHECKPOINTS["llama3"])
    # A tokenizer.model should act as the tokenizer.json that is made of it.
    llm_tokenizers.write(tmp_path, kind.removesuffix(".model"))
    tokenizer = reference_tokenizer(tmp_path)
    reference = reference_model(repository / name / "1")
    # Logits have a spread of 1.3. llama.cpp rounds the KV cache, and with BF16 all activations.
    tolerance = 0.1 if settings.get("dtype") == "bfloat16" else 0.02
    for text in TEXTS:
        assert_tokens(client, name, text, tokenizer.encode(text))
    for text in [*TEXTS, " ".join(TEXTS[:5])]:
        assert logprob_error(server, name, text, tokenizer.encode(text), reference) < tolerance


def test_tokens_are_sentencepieces_own(client, repository):
    file = repository / "linear/1/tokenizer.model"
    tokenizer = sentencepiece.SentencePieceProcessor(model_file=str(file))
    for text in llm_tokenizers.TEXTS:
        assert_tokens(client, "linear", text[::-1], tokenizer.encode(text[::-1], add_bos=True))


@pytest.mark.parametrize("name", ["llama2", "mistral", "qwen3"])
def test_tokens_decode_to_their_text(client, repository, name):
    tokenizer = reference_tokenizer(repository / name / "1")
    for token in ["<tool_call>", *tokenizer.tokenize("the world\n\t12")]:
        forced = tokenizer.convert_tokens_to_ids(token)
        answer = client.completions.create(
            model=name, prompt="x", max_tokens=1, logit_bias={forced: 100}
        )
        assert answer.choices[0].text == tokenizer.decode([forced])


def test_a_sliding_window_bounds_the_context(server, client):
    with pytest.raises(openai.BadRequestError, match="300"):
        client.completions.create(model="windowed", prompt=[5] * 301)
    assert "the context is 300 tokens, not 512" in server.log()


def test_a_truncated_shard_fails_only_its_model(server):
    failed = {name: reason for name, reason in reasons(server).items() if reason}
    assert list(failed) == ["truncated"]
    assert '.safetensors" is truncated' in failed["truncated"]


def test_smollm2(server, client):
    tokenizer = reference_tokenizer(llm_models.smollm2())
    reference = reference_model(llm_models.smollm2())
    for text in TEXTS:
        assert_tokens(client, "smollm2", text, tokenizer.encode(text))
    errors = [
        logprob_error(server, "smollm2", t, tokenizer.encode(t), reference) for t in TEXTS[:3]
    ]
    assert max(errors) < 0.25

    messages = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    want = reference.generate(torch.tensor([prompt]), max_new_tokens=20)[0, len(prompt) :]
    answer = client.chat.completions.create(
        model="smollm2", messages=messages, temperature=0, max_tokens=20
    )
    assert answer.usage.prompt_tokens == len(prompt)
    assert answer.choices[0].message.content == tokenizer.decode(want, skip_special_tokens=True)
    assert answer.choices[0].finish_reason == "stop"
