"""The tensors of Triton's vLLM backend, with Neso's additions: internal/llm/tensors.go."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from neso._request import InferenceRequest
from neso.frameworks._base import BadRequestError, TensorSpec
from neso.frameworks.llm_sampling import read_object, read_sampling, token_ids


def optional(name: str, kind: str, size: int = 1) -> TensorSpec:
    return TensorSpec(name, kind, [size], optional=True)


OUTPUTS = (
    TensorSpec("text_output", "BYTES", [-1]),
    TensorSpec("finish_reason", "BYTES", [-1]),
    TensorSpec("cumulative_logprob", "FP32", [-1]),
    TensorSpec("logprobs", "BYTES", [-1]),
    TensorSpec("num_input_tokens", "UINT32", [1]),
    TensorSpec("num_output_tokens", "UINT32", [-1]),
    TensorSpec("num_cached_tokens", "UINT32", [1]),
)
OPTIONAL_INPUTS = (
    optional("stream", "BOOL"),
    optional("sampling_parameters", "BYTES"),
    optional("exclude_input_in_output", "BOOL"),
    *(optional(f"return_{output.name}", "BOOL") for output in OUTPUTS[1:]),
    optional("input_ids", "INT32", -1),
    optional("add_special_tokens", "BOOL"),
)


class Inputs:
    """A request's tensors as Python's values."""

    def __init__(self, request: InferenceRequest) -> None:
        self.lists: dict[str, list[Any]] = {
            tensor.name(): tensor.as_numpy().ravel().tolist() for tensor in request.inputs()
        }
        self.parameters = request.parameters()

    def all(self, name: str) -> list[Any]:
        try:
            return [v.decode() if isinstance(v, bytes) else v for v in self.lists.get(name, ())]
        except UnicodeDecodeError as error:
            raise BadRequestError(f"input '{name}' is not UTF-8 at byte {error.start}") from None

    def one(self, name: str, default: Any = None) -> Any:
        if name not in self.lists:
            return default
        if len(values := self.all(name)) != 1:
            raise BadRequestError(f"input '{name}' has {len(values)} elements; send one a request")
        return values[0]


@dataclass
class Ask:
    """What one request wants."""

    inputs: Inputs
    prompt: str | list[int]
    returns: frozenset[str]  # the outputs besides text_output
    add_special_tokens: bool
    sampling: dict[str, Any] = field(default_factory=dict)
    stream: bool = False
    prefix: str = ""  # begins each choice's text
    embeds: bool = False
    dimensions: int | None = None

    @property
    def logprobs(self) -> int | None:
        """For the engine, which sums only the logprobs that it is asked for."""
        return self.sampling.get("logprobs", 0 if "cumulative_logprob" in self.returns else None)


def read_ask(inputs: Inputs, known: Collection[str], *, decoupled: bool) -> Ask:
    flags = (name for name in inputs.lists if name.startswith("return_") and inputs.one(name))
    returns = frozenset(name.removeprefix("return_") for name in flags)
    special = inputs.one("add_special_tokens", True)
    if "embedding_request" in inputs.lists:
        prompt, dimensions = _read_embedding(inputs.one("embedding_request"))
        return Ask(inputs, prompt, returns, special, embeds=True, dimensions=dimensions)

    prompt = text = inputs.one("text_input", "")
    if "input_ids" in inputs.lists:
        if text:
            raise BadRequestError("input_ids stands in for text_input, so send that empty")
        prompt = _read_tokens("input_ids", inputs.all("input_ids"))
    stream = inputs.one("stream", False)
    if stream and not decoupled:
        raise BadRequestError("the model is not decoupled, so it cannot stream")
    exclude = inputs.one("exclude_input_in_output", stream)
    if stream and not exclude:
        raise BadRequestError("When streaming, `exclude_input_in_output` = False is not allowed.")
    if "sampling_parameters" in inputs.lists:
        values = read_object("sampling_parameters", inputs.one("sampling_parameters"))
    else:
        values = read_object("the request's parameters", inputs.parameters)
        values.pop("id", None)  # the generate routes pass the request's on
    sampling = read_sampling(values, known)
    return Ask(inputs, prompt, returns, special, sampling, stream, "" if exclude else text)


def _read_tokens(name: str, value: Any) -> list[int]:
    try:
        return list(token_ids(value))
    except ValueError as expected:
        raise BadRequestError(f"{name} must hold token ids; expected {expected}") from None


def _read_embedding(text: str) -> tuple[str | list[int], int | None]:
    match read_object("embedding_request", text):
        case {"input": prompt, **rest} if rest.keys() <= {"pooling_params"}:
            if isinstance(prompt, str):
                prompt = prompt.encode(errors="replace").decode()
            else:
                prompt = _read_tokens("the input of embedding_request", prompt)
            match rest.get("pooling_params") or None:
                case None:
                    return prompt, None
                case {"dimensions": [int(size)], **other} if size > 0 and not other:
                    return prompt, size
    form = '{"input": TEXT or [TOKEN, ...], "pooling_params": {"dimensions": [N]}}'
    raise BadRequestError(f"embedding_request must have the form {form}")


def check_text(ask: Ask, context_length: int) -> None:
    """Spares the tokenizer a text that could not fit, even in very long tokens."""
    if context_length and isinstance(ask.prompt, str) and len(ask.prompt) > 128 * context_length:
        raise BadRequestError(
            f"the text has {len(ask.prompt)} characters, which is far more than fits in the"
            f" model's context length of {context_length} tokens; shorten it"
        )


def check_tokens(ask: Ask, count: int, context_length: int) -> None:
    """The OpenAI routes know these errors by the words "context length"."""
    if count == 0:
        raise BadRequestError("the prompt has no tokens; send some text")
    if context_length and count + (not ask.embeds) > context_length:
        room = "" if ask.embeds else ", which must also hold the answer"
        raise BadRequestError(
            f"the prompt has {count} tokens, and the model's context length is"
            f" {context_length} tokens{room}; shorten the prompt"
        )
