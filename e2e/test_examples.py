"""The examples work as their READMEs say."""

import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
from sentence_transformers import SentenceTransformer

from e2e import harness

EXAMPLE = harness.ROOT / "examples" / "embeddings"
SENTENCES = [
    "Hi",
    "",
    "A man is eating bread.",
    "Someone is having a slice of toast for his breakfast, and reading the paper too.",
    "Größe, naïveté, 東京 and 🙂",
    "This one is cut short, as it runs past the limit. " * 30,
]


def command(prefix):
    """Returns the words of the README's one command that begins so."""
    [line] = re.findall(rf"^{prefix}.*", (EXAMPLE / "README.md").read_text(), re.MULTILINE)
    return shlex.split(line)


def run_python(folder, words):
    return subprocess.check_output([sys.executable, *words[1:]], cwd=folder, text=True, timeout=300)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    copy = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("examples") / EXAMPLE.name)
    run_python(copy, command("python fetch.py"))
    return copy


@pytest.fixture(scope="module")
def server(serve_module, folder):
    flag, repository = command("neso serve")[2:]
    assert flag == "--model-repository"
    return serve_module(folder / repository)


@pytest.fixture(scope="module")
def reference():
    return SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")


def embed(client, sentences):
    text = grpcclient.InferInput("text", [len(sentences), 1], "BYTES")
    text.set_data_from_numpy(np.array([[s.encode()] for s in sentences], dtype=object))
    return client.infer("embed", [text]).as_numpy("embedding")


def test_the_client_prints_similarities(server, folder, reference):
    words = command("python client.py")
    lines = run_python(folder, [*words, "--url", server.http]).splitlines()
    scores, sentences = zip(*(line.split(maxsplit=1) for line in lines), strict=True)
    assert list(sentences) == words[2:]
    expected = reference.encode(words[2:])
    np.testing.assert_allclose(np.array(scores, float), expected @ expected[0], atol=1e-3)
    assert "level=WARN" not in server.log()


def test_embeddings_match_sentence_transformers(server, reference):
    expected = reference.encode(SENTENCES)
    with grpcclient.InferenceServerClient(server.grpc) as client, ThreadPoolExecutor(8) as pool:
        np.testing.assert_allclose(embed(client, SENTENCES), expected, atol=1e-5)

        random = np.random.default_rng(0)
        picks = [random.choice(len(SENTENCES) - 1, random.integers(1, 4)) for _ in range(40)]
        answers = pool.map(lambda pick: embed(client, [SENTENCES[i] for i in pick]), picks)
        for pick, answer in zip(picks, answers, strict=True):
            np.testing.assert_allclose(answer, expected[pick], atol=1e-5)
