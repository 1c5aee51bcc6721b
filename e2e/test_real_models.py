"""A published model, served as the hub left it, answers Triton's own client."""

from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tritonclient.utils import InferenceServerException

from e2e import models

MINILM = "Xenova/all-MiniLM-L6-v2"
CLIENTS = {"http": tritonclient.http, "grpc": tritonclient.grpc}

# Each pair means about the same, and no two pairs share a topic.
PARAPHRASES = [
    ("A man is eating bread.", "Someone is having a slice of toast for his breakfast."),
    ("Share prices fell.", "The stock market dropped sharply when trading opened on Monday."),
    ("How do I reset my password?", "I forgot my login and cannot get into my account."),
    ("Heavy rain is expected tomorrow.", "The forecast says that a storm is coming."),
]
SENTENCES = [sentence for pair in PARAPHRASES for sentence in pair]

# The last bucket is past the 512 positions that the model has.
PADDED = """
max_batch_size: 16
dynamic_batching { max_queue_delay_microseconds: 200000 }
parameters { key: "neso.length_buckets" value { string_value: "10, 32, 600" } }
"""


@pytest.fixture(scope="module")
def model_file():
    return Path(hf_hub_download(MINILM, "onnx/model.onnx"))


@pytest.fixture(scope="module")
def reference(model_file):
    return models.reference(model_file)


@pytest.fixture(scope="module")
def tokenize():
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_padding()

    def tokenize(sentences):
        encodings = tokenizer.encode_batch(sentences)
        return {
            "input_ids": np.array([e.ids for e in encodings], np.int64),
            "attention_mask": np.array([e.attention_mask for e in encodings], np.int64),
            "token_type_ids": np.array([e.type_ids for e in encodings], np.int64),
        }

    return tokenize


@pytest.fixture(scope="module")
def server(serve_module, model_file, tmp_path_factory):
    # The version is the hub cache's own folder, whose files are links to blobs. There is no config.
    repository = tmp_path_factory.mktemp("models")
    for name in "minilm", "padded":
        (repository / name).mkdir()
        (repository / name / "1").symlink_to(model_file.parent)
    (repository / "padded" / "config.pbtxt").write_text(PADDED)
    return serve_module(repository)


def infer(server, protocol, tokens, model="minilm"):
    triton = CLIENTS[protocol]
    inputs = [
        triton.InferInput(name, array.shape, "INT64").set_data_from_numpy(array)
        for name, array in tokens.items()
    ]
    with triton.InferenceServerClient(server.addresses[protocol]) as client:
        return client.infer(model, inputs).as_numpy("last_hidden_state")


def test_config_is_completed_from_the_model_file(server):
    with tritonclient.http.InferenceServerClient(server.http) as client:
        metadata = client.get_model_metadata("minilm")
        config = client.get_model_config("minilm")
    assert {t["name"]: (t["datatype"], t["shape"]) for t in metadata["inputs"]} == {
        "input_ids": ("INT64", [-1, -1]),
        "attention_mask": ("INT64", [-1, -1]),
        "token_type_ids": ("INT64", [-1, -1]),
    }
    assert metadata["outputs"] == [
        {"name": "last_hidden_state", "datatype": "FP32", "shape": [-1, -1, 384]}
    ]
    assert config["max_batch_size"] > 1
    assert "dynamic_batching" in config


def test_concurrent_callers_of_different_lengths_get_their_own_answers(server, tokenize, reference):
    requests = [tokenize([sentence]) for sentence in SENTENCES]
    assert len({tokens["input_ids"].shape for tokens in requests}) >= 4
    expected = [reference.run(None, tokens)[0] for tokens in requests]
    calls = [(protocol, i) for i in range(len(requests)) for protocol in CLIENTS] * 4

    with ThreadPoolExecutor(16) as pool:
        answers = [pool.submit(infer, server, protocol, requests[i]) for protocol, i in calls]

    for (_, i), answer in zip(calls, answers, strict=True):
        np.testing.assert_allclose(answer.result(), expected[i], atol=1e-4, strict=True)


@pytest.mark.parametrize("protocol", CLIENTS)
def test_paraphrases_are_nearest_neighbours(server, protocol, tokenize, reference):
    embeddings = []
    for pair in PARAPHRASES:
        tokens = tokenize(list(pair))
        hidden = infer(server, protocol, tokens)
        np.testing.assert_allclose(hidden, reference.run(None, tokens)[0], atol=1e-4, strict=True)
        pooled = (hidden * tokens["attention_mask"][..., None]).sum(axis=1)
        embeddings.extend(pooled / np.linalg.norm(pooled, axis=1, keepdims=True))

    similarity = np.inner(embeddings, embeddings)
    np.fill_diagonal(similarity, -1)
    assert similarity.argmax(axis=1).tolist() == [1, 0, 3, 2, 5, 4, 7, 6]


def test_length_buckets_share_batches_and_change_no_answer(server, tokenize, reference):
    requests = [tokenize([sentence]) for sentence in SENTENCES] + [tokenize(SENTENCES[2:5])]
    lengths = {tokens["input_ids"].shape[1] for tokens in requests}
    assert min(lengths) < 10 < max(lengths) < 32
    for sentence in SENTENCES[:2]:  # padding starts once outputs have followed two lengths
        infer(server, "grpc", tokenize([sentence]), "padded")
    before = server.metric("nv_inference_exec_count", model="padded")

    with ThreadPoolExecutor(len(requests)) as pool:
        answers = [
            pool.submit(infer, server, protocol, tokens, "padded")
            for protocol, tokens in zip(cycle(CLIENTS), requests)
        ]

    for tokens, answer in zip(requests, answers, strict=True):
        expected = reference.run(None, tokens)[0]
        np.testing.assert_allclose(answer.result(), expected, atol=1e-4, strict=True)
    assert server.metric("nv_inference_exec_count", model="padded") - before < len(lengths)


def test_text_too_long_for_the_model_fails_alone_in_its_bucket(server, tokenize, reference):
    names = tokenize(SENTENCES[:1])
    fits, too_long = ({name: np.ones((1, n), np.int64) for name in names} for n in (40, 513))

    with ThreadPoolExecutor(2) as pool:
        answer, refusal = (
            pool.submit(infer, server, "grpc", tokens, "padded") for tokens in (fits, too_long)
        )

    expected = reference.run(None, fits)[0]
    np.testing.assert_allclose(answer.result(), expected, atol=1e-4, strict=True)
    with pytest.raises(InferenceServerException, match="513"):
        refusal.result()
