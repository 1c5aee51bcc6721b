"""The OpenAI routes on the llamacpp backend, against transformers."""

import json

import jsonschema
import numpy as np
import openai
import pydantic
import pytest
import torch
import transformers

from e2e import llm_models
from e2e.test_openai import TEXT, connect, tensors, user, write

# The client's, about completions.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated$")

QUESTION = [
    {"role": "system", "content": "Answer briefly."},
    *user("What is the capital of France?"),
]
# Half precision against single, through 30 layers.
LOGPROB_TOLERANCE = 0.15

SHORT_QUEUE = 'parameters { key: "max_requests" value { string_value: "2" } }'
PASSED_ON = ["text_input", "sampling_parameters", "stream", "exclude_input_in_output"]
WRAPPER_CONFIG = f"""platform: "ensemble" {TEXT}
{tensors("input", "STRING", "sampling_parameters", "dims: 1")}
{tensors("input", "BOOL", "stream exclude_input_in_output", "dims: 1")}
ensemble_scheduling {{ step {{
  model_name: "tiny" model_version: -1
  {" ".join(f'input_map {{ key: "{name}" value: "{name}" }}' for name in PASSED_ON)}
  output_map {{ key: "text_output" value: "text_output" }}
}} }}"""


@pytest.fixture(scope="module")
def client(serve_module, tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    (repository / "chat").mkdir()
    (repository / "chat" / "1").symlink_to(llm_models.smollm2())
    llm_models.tiny_gguf(repository / "tiny" / "1")
    (repository / "tiny" / "config.pbtxt").write_text(SHORT_QUEUE)
    write(repository, "wrapper", WRAPPER_CONFIG, template="{{ messages[0].content }}")
    with connect(serve_module(repository, "--threads=1")) as client:
        yield client


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(llm_models.smollm2())


@pytest.fixture(scope="module")
def reference():
    torch.set_num_threads(1)
    folder = llm_models.smollm2()
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


@pytest.fixture(scope="module")
def greedy(tokenizer, reference):
    """The tokens of QUESTION and of its answer, and the logprobs at each step."""
    prompt = tokenizer.apply_chat_template(
        QUESTION, add_generation_prompt=True, return_dict=True, return_tensors="pt"
    )
    result = reference.generate(
        **prompt,
        do_sample=False,
        max_new_tokens=24,
        output_logits=True,
        return_dict_in_generate=True,
    )
    tokens, length = result.sequences[0].tolist(), prompt["input_ids"].shape[1]
    assert tokens[-1] == tokenizer.eos_token_id
    return tokens[:length], tokens[length:], torch.cat(result.logits).log_softmax(-1)


def chat(client, messages=QUESTION, **asked):
    asked = {"temperature": 0, "max_tokens": 64, **asked}
    return client.chat.completions.create(model="chat", messages=messages, **asked)


def test_greedy_chat_is_that_of_transformers(client, tokenizer, greedy):
    prompt, answer, logprobs = greedy
    reply = chat(client, logprobs=True, top_logprobs=2, max_tokens=None)
    type(reply).model_validate(reply.to_dict(), strict=True)
    (choice,) = reply.choices
    text = tokenizer.decode(answer, skip_special_tokens=True)
    assert (choice.message.content, choice.finish_reason) == (text, "stop")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(prompt), len(answer))

    steps = choice.logprobs.content[: len(answer) - 1]
    assert [step.token for step in steps] == [tokenizer.decode(t) for t in answer[:-1]]
    top = [[candidate.logprob for candidate in step.top_logprobs] for step in steps]
    np.testing.assert_allclose(top, logprobs[:-1].topk(2).values, atol=LOGPROB_TOLERANCE)

    *chunks, last = chat(client, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text
    assert last.usage.total_tokens == reply.usage.total_tokens
    assert last.usage.prompt_tokens_details.cached_tokens > len(prompt) / 2


def test_completions_of_text_and_of_tokens(client, tokenizer, greedy):
    prompt, answer, logprobs = greedy
    reply = client.completions.create(
        model="chat",
        prompt=[tokenizer.decode(prompt), prompt],
        temperature=0,
        max_tokens=4,
        logprobs=0,
    )
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (2 * len(prompt), 8)
    for choice in reply.choices:
        assert (choice.text, choice.finish_reason) == (tokenizer.decode(answer[:4]), "length")
        assert choice.logprobs.text_offset == [len(tokenizer.decode(answer[:i])) for i in range(4)]
        expected = logprobs[range(4), answer[:4]]
        np.testing.assert_allclose(choice.logprobs.token_logprobs, expected, atol=LOGPROB_TOLERANCE)


def test_sampling(client, tokenizer, greedy):
    text = tokenizer.decode(greedy[1])
    (stopped,) = chat(client, stop="al of Fr").choices
    assert (stopped.message.content, stopped.finish_reason) == (text.split("al of Fr")[0], "stop")

    (zebra,) = tokenizer.encode(" zebra")[:1]
    biased = chat(client, logit_bias={str(zebra): 100}, max_tokens=2)
    assert biased.choices[0].message.content == 2 * tokenizer.decode(zebra)

    def sample(seed):
        reply = chat(client, user("Name an animal."), temperature=2, seed=seed, n=3, max_tokens=4)
        return [choice.message.content for choice in reply.choices]

    sample(0)  # so that the others find the same prompt in the cache
    first = sample(1)
    assert len(set(first)) == 3
    assert first == sample(1) != sample(2)


def test_output_keeps_to_a_schema(client):
    schema = {
        "type": "object",
        "properties": {
            "city": {"type": "string", "maxLength": 12},
            "size": {"enum": ["small", "large"]},
            "visited": {"type": "array", "items": {"type": "boolean"}, "maxItems": 2},
        },
        "required": ["city", "size", "visited"],
        "additionalProperties": False,
    }
    response_format = {"type": "json_schema", "json_schema": {"name": "city", "schema": schema}}
    for choice in chat(client, response_format=response_format, temperature=1, seed=1, n=3).choices:
        jsonschema.validate(json.loads(choice.message.content), schema)

    with pytest.raises(openai.BadRequestError):
        chat(client, extra_body={"guided_regex": "("})


class Weather(pydantic.BaseModel):
    """Gives the weather in a city."""

    city: str = pydantic.Field(max_length=12)
    celsius: bool


def test_parse(client):
    reply = client.chat.completions.parse(
        model="chat", messages=QUESTION, response_format=Weather, temperature=0, max_tokens=64
    )
    assert isinstance(reply.choices[0].message.parsed, Weather)


def test_a_tool_call_and_its_result(client):
    messages = user("What is the weather in Paris?")
    tools = [openai.pydantic_function_tool(Weather)]
    with client.chat.completions.stream(
        model="chat",
        messages=messages,
        tools=tools,
        tool_choice="required",
        parallel_tool_calls=False,
        temperature=0,
        max_tokens=96,
    ) as stream:
        (choice,) = stream.get_final_completion().choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "Weather")
    assert isinstance(call.function.parsed_arguments, Weather)

    def prompt_tokens(result):
        said = [choice.message, {"role": "tool", "tool_call_id": call.id, "content": result}]
        return chat(client, messages + said, tools=tools, max_tokens=1).usage.prompt_tokens

    # Too small a model to be held to an answer, but the result must reach it.
    assert prompt_tokens("rain rain rain") == prompt_tokens("rain") + 2


@pytest.mark.parametrize("stream", [False, True])
def test_an_overlong_prompt(client, stream):
    limit = client.models.retrieve("chat").max_model_len
    with pytest.raises(openai.BadRequestError, match=rf"{limit + 1}.*{limit}") as caught:
        client.completions.create(model="chat", prompt=[5] * (limit + 1), stream=stream)
    assert (caught.value.param, caught.value.code) == ("prompt", "context_length_exceeded")


def test_embeddings_are_pooled_states(client, tokenizer, reference):
    texts = ["A man is eating bread.", "Share prices fell sharply on Monday."]
    tokens = [tokenizer.encode(text) for text in texts]
    with torch.no_grad():
        states = [reference.model(torch.tensor([ids])).last_hidden_state[0] for ids in tokens]
    pooled = torch.stack([state[-1] for state in states])

    for asked, width in [({"input": texts}, None), ({"input": tokens, "dimensions": 32}, 32)]:
        reply = client.embeddings.create(model="chat", **asked)
        expected = torch.nn.functional.normalize(pooled[:, :width])
        np.testing.assert_allclose([item.embedding for item in reply.data], expected, atol=0.01)
        assert reply.usage.prompt_tokens == sum(map(len, tokens))


def test_an_ensemble_around_a_model_streams(client):
    asked = {"temperature": 0, "max_tokens": 8}
    text = client.completions.create(model="tiny", prompt="Hello", **asked).choices[0].text
    asked |= {"model": "wrapper", "messages": user("Hello")}
    assert client.chat.completions.create(**asked).choices[0].message.content == text
    chunks = client.chat.completions.create(stream=True, **asked)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text


def test_a_list_is_longer_than_the_queue(client):
    reply = client.completions.create(model="tiny", prompt=list("abcdefgh"), max_tokens=40)
    assert [len(choice.text) for choice in reply.choices] == [40] * 8
