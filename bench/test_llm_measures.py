import gguf
import numpy as np
import pytest

from bench import llama_file, streams
from bench.compare import BenchError
from bench.streams import Answer

HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def test_an_event_has_the_time_of_its_last_byte():
    second = chunk(b'"n": 2}\n\ndata: [DONE]\n\n')
    received = [
        (1, HEAD),
        (2, chunk(b'data: {"n": 1}\n\ndata: {')),
        (3, second[:6]),
        (4, second[6:]),
        (5, chunk(b"")),
    ]
    assert streams.events(received) == [(2, {"n": 1}), (4, {"n": 2})]


@pytest.mark.parametrize(
    "response",
    [
        b"",
        b"HTTP/1.1 400 Bad Request\r\nContent-Length: 2\r\n\r\n{}",
        HEAD + chunk(b'{"n": 1}\n'),
        HEAD + chunk(b'{"error": "no"}\n') + chunk(b""),
    ],
)
def test_a_failed_stream_is_refused(response):
    with pytest.raises(BenchError):
        streams.events([(1, response)])


def timed(*times):
    return Answer.of([(seconds, " word") for seconds in times], prompt=1)


def test_the_rate_leaves_out_the_time_in_which_a_stream_runs_alone():
    early, late = timed(0, 0.1, 5, 5.5, 6, 6.5), timed(5.01, 5.51, 6.01, 6.51, 6.6, 6.7)
    assert streams.rate([early, late]) == pytest.approx(4)


def test_streams_that_take_turns_have_no_rate():
    with pytest.raises(BenchError):
        streams.rate([timed(1, 2, 3), timed(4, 5, 6)])


@pytest.mark.parametrize(("pack", "kind"), [(llama_file.q4_k, "Q4_K"), (llama_file.q6_k, "Q6_K")])
def test_blocks_hold_their_levels(pack, kind):
    levels = np.random.default_rng(0).integers(0, 16, (3, 2, 256), np.uint8)
    got = gguf.dequantize(pack(levels, 0.02), gguf.GGMLQuantizationType[kind])
    want = (levels.reshape(3, 512) - 7.5) * 0.02 / np.arange(16).std()
    np.testing.assert_allclose(got, want, atol=1e-4)


@pytest.mark.parametrize("bpe", [False, True])
def test_the_vocabulary_has_its_size_and_ends_in_the_words(tmp_path, bpe):
    llama = llama_file.Llama(1024, bpe, layers=1, width=256, hidden=256)
    tokens = gguf.GGUFReader(llama.cached_in(tmp_path)).fields["tokenizer.ggml.tokens"].contents()
    assert len(set(tokens)) == len(tokens) == 1024
    assert [token[1:] for token in tokens[-len(llama.words) :]] == llama.words
