"""The tensorrtllm backend: TensorRT-LLM's LLM API, with the arguments in model.yaml."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator
from typing import Any

from neso._errors import ErrorCode
from neso._request import InferenceRequest
from neso.frameworks import llm_sampling, llm_setup
from neso.frameworks import tensorrt_llm_tensors as tensors
from neso.frameworks._base import BadModelError, BadRequestError, Description, Instance, Model
from neso.frameworks.llm_answer import Answer, Choice
from neso.frameworks.llm_engine import LanguageEngine
from neso.frameworks.llm_request import Ask, Inputs, check_tokens, read_ask
from neso.frameworks.llm_sampling import quote
from neso.frameworks.tensorrt_llm_arguments import Arguments
from neso.frameworks.tensorrt_llm_health import Health
from neso.frameworks.tensorrt_llm_reader import Reader

_SIZES = ("tensor_parallel_size", "pipeline_parallel_size", "context_parallel_size")
# Before release 1.3, the default sampler takes these and does nothing with them.
# Each is here with the value that asks for nothing.
_UNHEEDED: dict[str, Any] = {
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "repetition_penalty": 1,
    "min_p": 0,
    "bad_words": [],
    "seed": None,
}
# That sampler gives the chosen token's logprob only if it is among those asked for.
_LEAST_LISTED = 20
# Without top_p, TRTLLMSampler is greedy at any temperature.
_VLLMS_DEFAULTS: dict[str, Any] = {"max_tokens": 16, "temperature": 1.0, "top_p": 1.0}
# These are Neso's work, and not the engine's.
_KEPT_BACK = frozenset({"n", "best_of", "stop", "lora_name"})


class TritonPythonModel(LanguageEngine):
    NAME = "TensorRT-LLM"
    SAMPLING = llm_sampling.KEYS - {"logit_bias", "allowed_token_ids", "thinking_token_budget"}

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._arguments = Arguments(model)
        self._amended = self._arguments.amend_config()
        engine = self._arguments.engine
        self._adapters = llm_setup.Adapters(model, enabled=bool(engine.get("lora_config")))
        self._tokenizer, self._language = self._arguments.read_checkpoint()
        self._vocabulary_size = len(self._tokenizer)
        self.context_length = self._language.context_length
        self._sequences = 0

    def describe(self) -> Description:
        return Description(
            inputs=tensors.INPUTS,
            outputs=tensors.OUTPUTS,
            gpu=True,
            spans_gpus=True,
            self_batching=True,
            language=self._language,
            amended=self._amended,
        )

    def start(self, instance: Instance) -> None:
        arguments = self._arguments.engine
        llm_setup.take_cards(self.model, instance, arguments, _SIZES)
        try:  # only now that the cards are chosen, as the import starts CUDA
            import tensorrt_llm.llmapi
            from tensorrt_llm.executor import LoRARequest, RequestError
            from tensorrt_llm.llmapi.llm_utils import update_llm_args_with_extra_dict
        except (ImportError, RuntimeError) as error:
            needs = "it needs an NVIDIA GPU, its driver and Open MPI"
            raise BadModelError(f"TensorRT-LLM does not start: {error}; {needs}") from None
        self._api = tensorrt_llm.llmapi
        self._adapter_class, self._refusal = LoRARequest, RequestError
        self._processors = self._arguments.processors()
        try:
            self._engine = tensorrt_llm.LLM(**update_llm_args_with_extra_dict({}, arguments))
        except (ValueError, OSError) as error:
            problem = f"TensorRT-LLM cannot load what {self.model.file.name} asks for: {error}"
            raise BadModelError(problem) from None
        self._health = Health(self._engine)
        self._lean_sampler = self._arguments.has_lean_sampler(tensorrt_llm.__version__)
        self._unheeded = dict(_UNHEEDED) if self._lean_sampler else {}

    def read(self, request: InferenceRequest) -> Ask:
        inputs = Inputs(request)
        if inputs.one("stop", False):
            self._stop_others(request.request_id())
        values = tensors.translate(inputs)
        ask = read_ask(inputs, self.SAMPLING, decoupled=self.decoupled)
        if twice := values.keys() & ask.sampling.keys():
            raise BadRequestError(
                f"sampling parameter '{min(twice)}' was sent in two ways; use one"
            )
        # The engine's defaults differ from vLLM's: it is greedy, and writes 32 tokens.
        vllms = "sampling_parameters" in inputs.lists
        defaults = _VLLMS_DEFAULTS if vllms else {"max_tokens": 32}
        ask.sampling = defaults | ask.sampling | llm_sampling.read_sampling(values, self.SAMPLING)
        self._warn_of_unheeded(ask.sampling)
        return ask

    def _warn_of_unheeded(self, sampling: dict[str, Any]) -> None:
        for key in sampling.keys() & self._unheeded.keys():
            if sampling[key] != self._unheeded[key]:
                del self._unheeded[key]
                self.model.warn(
                    f"sampling parameter '{key}' has no effect with this release's default"
                    f" sampler; set sampler_type: TRTLLMSampler in {self.model.file.name}"
                )

    def _stop_others(self, request_id: str) -> None:
        """Triton's input stop cancels the requests that have this one's id, and this one too."""
        if not request_id:
            raise BadRequestError("'stop' needs the id of the request that is to be stopped")
        for task, request in self.running.items():
            if request.request_id() == request_id and task is not asyncio.current_task():
                task.cancel()
        raise asyncio.CancelledError

    async def generate(self, ask: Ask, answer: Answer) -> AsyncGenerator[None, None]:
        arrival = time.monotonic()
        prompt = await self._tokenize(ask)
        answer.prompt_tokens = len(prompt)
        name = ask.sampling.get("lora_name")
        adapter = self._adapter_class(*self._adapters.find(name)) if name else None
        n, best_of = len(answer.choices), ask.sampling.get("best_of", 1)
        if best_of > n and ask.stream:
            raise BadRequestError("the best of several is known only at the end; do not stream")
        # Each is a request of its own, as the engine cannot abort one sequence of several.
        answer.choices += [Choice(ask.prefix) for _ in range(best_of - n)]
        sequences = len(answer.choices)
        news: asyncio.Queue[asyncio.Task[None] | None] = asyncio.Queue()
        results: list[Any] = []
        followers = []

        async def follow(result: Any, choice: Choice) -> None:
            reader, last = Reader(choice, ask, self._tokenizer), arrival
            async for _ in result:
                kind = "gaps" if reader.tokens else "first_tokens"
                tokens, now = reader.read(result.outputs[0]), time.monotonic()
                self.meter.add(generated_tokens=tokens, **{kind: [now - last]})
                last = now
                if result is results[0]:
                    answer.cached_tokens = result.cached_tokens
                    if metrics := result.outputs[0].request_perf_metrics:
                        answer.extras = tensors.performance(metrics)
                if choice.finish_reason:
                    if not result.finished:  # at a stop string
                        result.abort()
                    return
                if news.empty():
                    news.put_nowait(None)
            raise RuntimeError("the engine ended the request before it had finished")

        try:
            self._count(sequences)
            for index, choice in enumerate(answer.choices):
                sampling = self._sampling_params(ask, len(prompt), index)
                result = self._engine.generate_async(
                    prompt, sampling, lora_request=adapter, streaming=True
                )
                results.append(result)
                followers.append(asyncio.create_task(follow(result, choice)))
                followers[-1].add_done_callback(news.put_nowait)
            while not answer.finished:
                if ended := await news.get():
                    ended.result()  # raises its error
                yield
            if best_of > n:
                answer.choices = sorted(answer.choices, key=lambda c: -c.cumulative_logprob)[:n]
        finally:
            for result, follower in zip(results, followers, strict=True):
                follower.cancel()
                if not result.finished and not result.aborted():
                    result.abort()
            self._count(-sequences)
            if results:
                self.meter.add(prompt_tokens=len(prompt), cached_tokens=answer.cached_tokens)

    def _count(self, change: int) -> None:
        self._sequences += change
        self.meter.set(running=self._sequences)

    async def _tokenize(self, ask: Ask) -> list[int]:
        if isinstance(ask.prompt, str):
            tokens: list[int] = await asyncio.to_thread(
                self._tokenizer.encode, ask.prompt, add_special_tokens=ask.add_special_tokens
            )
        elif (highest := max(tokens := ask.prompt, default=0)) >= self._vocabulary_size:
            raise BadRequestError(f"token {highest} is not among its {self._vocabulary_size}")
        check_tokens(ask, len(tokens), self.context_length)
        return tokens

    def _sampling_params(self, ask: Ask, prompt_tokens: int, index: int) -> Any:
        values = {key: value for key, value in ask.sampling.items() if key not in _KEPT_BACK}
        if ask.logprobs is not None or ask.sampling.get("best_of", 1) > ask.sampling.get("n", 1):
            # To release 1.2, a count of 0 means no logprobs at all.
            values["logprobs"] = max(ask.logprobs or 0, _LEAST_LISTED if self._lean_sampler else 1)
        room = self.context_length - prompt_tokens if self.context_length else None
        limits = [limit for limit in (values["max_tokens"], room) if limit is not None]
        values["max_tokens"] = min(limits, default=None)
        if values.get("top_k") == -1:
            values["top_k"] = 0
        if "seed" in values:
            values["seed"] = (values["seed"] + index) % (1 << 64)
        if "bad_words" in values:
            values["bad"] = values.pop("bad_words")
        if structure := values.pop("structured_outputs", None):
            if not self._arguments.engine.get("guided_decoding_backend"):
                fix = f"set guided_decoding_backend: xgrammar in {self.model.file.name}"
                raise BadRequestError(f"structured outputs are off; {fix}")
            if "choice" in structure:
                structure = {
                    "grammar": "root ::= " + " | ".join(map(_literal, structure["choice"]))
                }
            values["guided_decoding"] = self._api.GuidedDecodingParams(**structure)
        if name := ask.inputs.one(tensors.PROCESSOR):
            if name not in self._processors:
                known = ", ".join(self._processors) or "none"
                raise BadRequestError(f"there is no logits processor {quote(name)}; it has {known}")
            values["logits_processor"] = self._processors[name]
        values["return_perf_metrics"] = ask.inputs.one(tensors.WITH_PERFORMANCE, False)
        return self._api.SamplingParams(**values)

    def code_of(self, error: Exception) -> ErrorCode:
        refused = isinstance(error, ValueError | self._refusal)
        return ErrorCode.INVALID_ARG if refused else ErrorCode.INTERNAL

    def is_alive(self) -> bool:
        return self._health.is_good()

    def stop(self) -> None:
        self._engine.shutdown()


def _literal(text: str) -> str:
    return '"' + "".join(f"\\x{ord(c):02x}" if c < " " or c in '"\\' else c for c in text) + '"'
