"""The OpenAI routes, with the real client, on Python models that have the text tensors."""

import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import openai
import pydantic
import pytest

from e2e import harness, models

# The client's, about completions and about its own parsed messages.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated$", "ignore:Pydantic serializer")


def tensors(kind, datatype, names, extra=""):
    return "".join(
        f'{kind} {{ name: "{name}" data_type: TYPE_{datatype} {extra} }}\n'
        for name in names.split()
    )


TEXT = tensors("input", "STRING", "text_input", "dims: 1") + tensors(
    "output", "STRING", "text_output", "dims: -1"
)
OPTIONAL = "dims: 1 optional: true"
PARROT_CONFIG = (
    'backend: "python" model_transaction_policy { decoupled: true }\n'
    + TEXT
    + tensors("input", "STRING", "sampling_parameters embedding_request", OPTIONAL)
    + tensors("input", "BOOL", "stream exclude_input_in_output", OPTIONAL)
    + tensors("output", "STRING", "finish_reason", "dims: -1")
    + tensors("output", "UINT32", "num_input_tokens num_output_tokens", "dims: -1")
)

# Says what follows the prompt's last "say ", a byte a token. "wait PATH" makes it pause
# until it is cancelled or PATH.go exists, and "fail" makes it fail after a token.
PARROT = """
import json
import threading
import time
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb_utils

FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL


def response(prompt, texts, reason, count):
    return pb_utils.InferenceResponse([
        pb_utils.Tensor("text_output", np.array(texts, object)),
        pb_utils.Tensor("finish_reason", np.array([reason] * len(texts), object)),
        pb_utils.Tensor("num_input_tokens", np.array([len(prompt)], np.uint32)),
        pb_utils.Tensor("num_output_tokens", np.array([count] * len(texts), np.uint32)),
    ])


class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            threading.Thread(target=self.answer, args=(request,)).start()

    def answer(self, request):
        sender = request.get_response_sender()
        given = {tensor.name(): tensor.as_numpy()[0] for tensor in request.inputs()}
        if "embedding_request" in given:
            asked = json.loads(given["embedding_request"])
            tokens = [ord(t) if isinstance(t, str) else t for t in asked["input"]]
            vector = [t / 4 for t in tokens][: asked["pooling_params"].get("dimensions", [99])[0]]
            return sender.send(response(tokens, [json.dumps(vector)], "None", 0), flags=FINAL)

        prompt, sampling = given["text_input"], json.loads(given["sampling_parameters"])
        whole = prompt.rpartition(b"say ")[2]
        text, n = whole[: int(sampling.get("max_tokens", 999))], sampling.get("n", 1)
        for byte in text if given["stream"] else []:
            sender.send(response(prompt, [bytes([byte])] * n, "None", 1))
            if whole == b"fail":
                failure = pb_utils.InferenceResponse(error=pb_utils.TritonError("lost my voice"))
                return sender.send(failure, flags=FINAL)
        if whole.startswith(b"wait "):
            mark = Path(whole[5:].decode())
            mark.write_text("waiting")
            while not sender.is_cancelled() and not mark.with_suffix(".go").exists():
                time.sleep(0.005)
            mark.write_text("cancelled" if sender.is_cancelled() else "released")
        rest, reason = b"" if given["stream"] else text, "stop" if text == whole else "length"
        sender.send(response(prompt, [rest] * n, reason, len(rest)), flags=FINAL)
"""

# Not decoupled, batched, and with nothing but text. It too can be made to wait.
SHOUTER = """
import time
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb_utils


def shout(request):
    text = request.inputs()[0].as_numpy()[0, 0]
    if text.startswith(b"wait "):
        mark = Path(text[5:].decode())
        mark.write_text("waiting")
        while not mark.with_suffix(".go").exists():
            time.sleep(0.005)
    output = pb_utils.Tensor("text_output", np.array([[text.upper()]], object))
    return pb_utils.InferenceResponse([output])


class TritonPythonModel:
    def execute(self, requests):
        return [shout(request) for request in requests]
"""
SHOUTER_CONFIG = f"""backend: "python" max_batch_size: 4 {TEXT}
dynamic_batching {{ default_queue_policy {{ max_queue_size: 1 }} }}"""

PIPELINE_CONFIG = f"""platform: "ensemble" max_batch_size: 4 {TEXT}
ensemble_scheduling {{ step {{
  model_name: "shouter" model_version: -1
  input_map {{ key: "text_input" value: "text_input" }}
  output_map {{ key: "text_output" value: "text_output" }}
}} }}"""

TEMPLATE = (
    '{% if tools %}{{ tools | tojson }} Write <tool_call>{"name": ...}</tool_call>.{% endif %}'
    "{% for m in messages %}"
    "{% if m.content == 'rude' %}{{ raise_exception('mind your manners') }}{% endif %}"
    "[{{ m.role }}]{{ m.content }}{% if m.tool_calls %}{{ m.tool_calls | tojson }}{% endif %}"
    "{% endfor %}"
)


def write(repository, name, config, code=None, template=TEMPLATE, version=1):
    folder = repository / name / str(version)
    folder.mkdir(parents=True)
    (repository / name / "config.pbtxt").write_text(config)
    if template:
        (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    if code:
        (folder / "model.py").write_text(code)


def connect(server, kind=openai.OpenAI, http=openai.DefaultHttpxClient):
    # Proxy settings in the environment must not apply to loopback.
    url = f"http://{server.http}/v1"
    return kind(base_url=url, api_key="-", max_retries=0, http_client=http(trust_env=False))


def user(text):
    return [{"role": "user", "content": text}]


def await_mark(mark, state):
    harness.wait_until(lambda: mark.exists() and mark.read_text() == state, f"a model {state}", 30)


@pytest.fixture(scope="module")
def server(serve_module, tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    write(repository, "parrot", PARROT_CONFIG, PARROT)
    write(repository, "shouter", SHOUTER_CONFIG, SHOUTER)
    write(repository, "pipeline", PIPELINE_CONFIG, template="({{ messages[0].content }})")
    write(repository, "bare", SHOUTER_CONFIG, SHOUTER, template=None)
    models.write(repository, "ranker", models.identity())
    return serve_module(repository, f"--python={sys.executable}")


@pytest.fixture(scope="module")
def client(server):
    with connect(server) as client:
        yield client


def test_only_language_models_are_listed(client):
    assert [model.id for model in client.models.list()] == ["bare", "parrot", "pipeline", "shouter"]
    assert client.models.retrieve("parrot:1").owned_by == "neso"
    with pytest.raises(openai.NotFoundError, match="no language model 'ranker'"):
        client.models.retrieve("ranker")


def test_chat(client):
    parts = [{"type": "text", "text": "Be brief."}, {"type": "text", "text": "Be kind."}]
    messages = [{"role": "developer", "content": parts}, *user("Grüß dich")]
    reply = client.chat.completions.create(model="parrot", messages=messages, n=2, user="me")
    type(reply).model_validate(reply.to_dict(), strict=True)
    prompt = "[system]Be brief.\nBe kind.[user]Grüß dich"
    assert [(c.message.content, c.finish_reason) for c in reply.choices] == [(prompt, "stop")] * 2
    tokens = len(prompt.encode())
    assert (reply.usage.prompt_tokens, reply.usage.total_tokens) == (tokens, 3 * tokens)


def test_chat_stream(client):
    stream = client.chat.completions.create(
        model="parrot",
        messages=user("say é🙂 and more"),
        max_completion_tokens=7,
        stream=True,
        stream_options={"include_usage": True},
    )
    *chunks, last = [type(c).model_validate(c.to_dict(), strict=True) for c in stream]
    choices = [chunk.choices[0] for chunk in chunks]
    assert [(c.delta.role, c.delta.content, c.finish_reason) for c in choices] == [
        ("assistant", "", None),
        *[(None, text, None) for text in "é🙂 "],
        (None, None, "length"),
    ]
    assert (last.choices, last.usage.completion_tokens) == ([], 7)


def test_async_streams_do_not_mix(server):
    async def ask(client, text):
        async with client.chat.completions.stream(model="parrot", messages=user(text)) as stream:
            return (await stream.get_final_completion()).choices[0].message.content

    async def ask_all(texts):
        async with connect(server, openai.AsyncOpenAI, openai.DefaultAsyncHttpxClient) as client:
            return await asyncio.gather(*[ask(client, f"say {text}") for text in texts])

    texts = [f"number {i}" for i in range(12)]
    assert asyncio.run(ask_all(texts)) == texts


class Add(pydantic.BaseModel):
    a: int
    b: int


def test_parse(client):
    messages = user('say {"a": 1, "b": 2}')
    reply = client.chat.completions.parse(model="parrot", messages=messages, response_format=Add)
    assert reply.choices[0].message.parsed == Add(a=1, b=2)
    again = [*messages, reply.choices[0].message, *user("say ok")]
    assert client.chat.completions.create(model="parrot", messages=again).choices[0].message.content


def test_tool_calls_through_the_stream_helper(client):
    call = '<tool_call>\n{"name": "Add", "arguments": {"a": %d, "b": 2}}\n</tool_call>'
    messages, tools = user(f"say Sure.{call % 1}\n{call % 3}"), [openai.pydantic_function_tool(Add)]
    with client.chat.completions.stream(model="parrot", messages=messages, tools=tools) as stream:
        choice = stream.get_final_completion().choices[0]
    calls = choice.message.tool_calls
    assert (choice.message.content, choice.finish_reason) == ("Sure.", "tool_calls")
    assert [c.function.parsed_arguments for c in calls] == [Add(a=1, b=2), Add(a=3, b=2)]
    assert calls[0].id != calls[1].id

    results = [{"role": "tool", "tool_call_id": c.id, "content": "say done"} for c in calls]
    messages += [choice.message, *results]
    reply = client.chat.completions.create(model="parrot", messages=messages, tools=tools)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("done", "stop")


def test_completions(client):
    asked = {"model": "parrot", "prompt": ["say a", "say " + 20 * "b"], "echo": True}
    expected = [("say aa", "stop"), ("say " + 36 * "b", "length")]
    reply = client.completions.create(**asked)
    type(reply).model_validate(reply.to_dict(), strict=True)
    assert [(c.text, c.finish_reason) for c in reply.choices] == expected

    streamed = [("", None), ("", None)]
    for chunk in client.completions.create(**asked, stream=True):
        (c,) = chunk.choices
        streamed[c.index] = (streamed[c.index][0] + c.text, c.finish_reason)
    assert streamed == expected


@pytest.mark.parametrize("encoding", [openai.omit, "float"])
def test_embeddings(client, encoding):
    def embed(**asked):
        reply = client.embeddings.create(model="parrot", encoding_format=encoding, **asked)
        return [item.embedding for item in reply.data], reply.usage.total_tokens

    assert embed(input="AB") == ([[16.25, 16.5]], 2)
    assert embed(input=[1, 2, 3], dimensions=2) == ([[0.25, 0.5]], 3)
    assert embed(input=[[i] for i in range(100)]) == ([[i / 4] for i in range(100)], 100)


@pytest.mark.parametrize(("model", "expected"), [("shouter", "[USER]HI"), ("pipeline", "(HI)")])
def test_models_with_only_text(client, model, expected):
    reply = client.chat.completions.create(model=model, messages=user("hi"), temperature=1)
    assert (reply.choices[0].message.content, reply.usage) == (expected, None)
    with client.chat.completions.stream(model=model, messages=user("hi")) as stream:
        choice = stream.get_final_completion().choices[0]
    assert (choice.message.content, choice.finish_reason) == (expected, "stop")


def test_a_model_without_a_template_gets_chatml(client):
    reply = client.chat.completions.create(model="bare", messages=user("hi"))
    expected = "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n"
    assert reply.choices[0].message.content == expected.upper()


def test_a_list_fits_through_a_short_queue(client):
    reply = client.completions.create(model="shouter", prompt=list("abcdefgh"))
    assert "".join(choice.text for choice in reply.choices) == "ABCDEFGH"


IMAGE = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("asked", "status", "param", "code", "words"),
    [
        ({"model": "absent"}, 404, "model", "model_not_found", "'absent'"),
        ({"model": "parrot:2"}, 404, "model", "model_not_found", "version 2"),
        ({"model": "ranker"}, 400, "model", "invalid_value", "not a language model"),
        ({"model": "shouter", "seed": 1}, 400, "seed", "unsupported_parameter", "'shouter'"),
        ({"logprobs": True}, 400, "logprobs", "unsupported_parameter", "'parrot'"),
        ({"extra_body": {"topk": 1}}, 400, "topk", "unknown_parameter", "'top_k'"),
        ({"messages": user(IMAGE)}, 400, "messages[0].content[0].type", None, "image_url"),
        ({"messages": user("rude")}, 400, None, None, "mind your manners"),
    ],
)
def test_errors(client, stream, asked, status, param, code, words):
    asked = {"model": "parrot", "messages": user("hi"), **asked}
    with pytest.raises(openai.APIStatusError) as caught:
        client.chat.completions.create(stream=stream, **asked)
    error = caught.value
    assert (error.status_code, error.type, error.param) == (status, "invalid_request_error", param)
    assert code in (None, error.code)
    assert words in error.body["message"]


def test_a_failure_ends_a_stream(client):
    stream = client.completions.create(model="parrot", prompt="say fail", stream=True)
    assert next(stream).choices[0].text == "f"
    with pytest.raises(openai.APIError, match="lost my voice"):
        next(stream)


def test_a_full_queue(server, client, tmp_path):
    mark = tmp_path / "mark"
    with ThreadPoolExecutor() as pool:
        try:
            pool.submit(client.completions.create, model="shouter", prompt=f"wait {mark}")
            await_mark(mark, "waiting")
            queued = pool.submit(client.completions.create, model="shouter", prompt="next")
            harness.wait_until(
                lambda: server.metric("nv_inference_pending_request_count", model="shouter"),
                "a request in the queue",
            )
            with pytest.raises(openai.InternalServerError) as caught:
                client.completions.create(model="shouter", prompt="too many", stream=True)
        finally:
            mark.with_suffix(".go").touch()
    assert (caught.value.status_code, caught.value.code) == (503, "queue_full")
    assert queued.result().choices[0].text == "NEXT"


@pytest.mark.parametrize("stream", [False, True])
def test_a_hang_up_cancels(server, tmp_path, stream):
    mark = tmp_path / "mark"

    async def ask():
        async with connect(server, openai.AsyncOpenAI, openai.DefaultAsyncHttpxClient) as client:
            messages = user(f"say wait {mark}")
            reply = await client.chat.completions.create(
                model="parrot", messages=messages, stream=stream
            )
            return [chunk async for chunk in reply]

    async def give_up():
        task = asyncio.create_task(ask())
        await asyncio.to_thread(await_mark, mark, "waiting")
        task.cancel()

    asyncio.run(give_up())
    await_mark(mark, "cancelled")


def test_sleep_versions_and_a_swap(serve, tmp_path):
    repository, mark = tmp_path / "models", tmp_path / "mark"
    write(repository, "parrot", PARROT_CONFIG, PARROT)
    server = serve(repository, f"--python={sys.executable}", "--model-control-mode=on-demand")
    with connect(server) as client:
        assert [model.id for model in client.models.list()] == ["parrot"]
        assert "msg=loaded" not in server.log()

        text = f"wait {mark}"
        old = client.chat.completions.create(
            model="parrot", messages=user(f"say {text}"), stream=True
        )
        write(repository, "parrot", PARROT_CONFIG, PARROT, template="say two", version=2)
        harness.urlopen(f"http://{server.http}/v2/repository/models/parrot/load", b"").close()
        new = client.chat.completions.create(model="parrot", messages=user("say one"))
        assert (new.choices[0].message.content, new.system_fingerprint) == ("two", "version-2")

        mark.with_suffix(".go").touch()
        chunks = list(old)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text
    assert {chunk.system_fingerprint for chunk in chunks} == {"version-1"}
