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
from neso.frameworks.llm_answer import Answer, Choice, step
from neso.frameworks.llm_engine import LanguageEngine
from neso.frameworks.llm_request import Ask, Inputs, check_tokens, read_ask
from neso.frameworks.llm_sampling import quote
from neso.frameworks.tensorrt_llm_arguments import Arguments

_SIZES = ("tensor_parallel_size", "pipeline_parallel_size", "context_parallel_size")


class _Reader:
    """Follows one choice. The engine gives all its text so far, and cuts a stop off only later."""

    def __init__(self, choice: Choice, ask: Ask, tokenizer: Any) -> None:
        self._choice, self._tokenizer = choice, tokenizer
        self._stops: list[str] = ask.sampling.get("stop", [])
        self._characters = self._steps = self.tokens = 0

    def read(self, output: Any) -> int:
        """Returns the number of new tokens."""
        if output.finish_reason not in (None, "stop", "length"):
            raise RuntimeError(f"the engine ended the request with '{output.finish_reason}'")
        choice, text = self._choice, output.text
        end = len(text) if output.finish_reason else self._settled(text)
        choice.text += text[self._characters : end]
        self._characters = max(self._characters, end)
        new = max(len(output.token_ids) - self.tokens, 0)
        choice.tokens, self.tokens = choice.tokens + new, self.tokens + new
        steps = (output.logprobs or [])[self._steps :]
        for token, candidates in zip(output.token_ids[self._steps :], steps, strict=False):
            choice.steps.append(step(token, candidates, lambda t: self._tokenizer.decode([t])))
            self._steps += 1
        choice.cumulative_logprob = output.cumulative_logprob or 0.0
        choice.finish_reason, choice.stop_reason = output.finish_reason, output.stop_reason
        return new

    def _settled(self, text: str) -> int:
        """Leaves out part of a character, and what may become a stop."""
        text = text.rstrip("\ufffd")
        first = max(self._characters, len(text) - max(map(len, self._stops), default=0))
        for start in range(first, len(text)):
            if any(stop.startswith(text[start:]) for stop in self._stops):
                return start
        return len(text)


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
        defaults = {"max_tokens": 16, "temperature": 1.0} if vllms else {"max_tokens": 32}
        ask.sampling = defaults | ask.sampling | llm_sampling.read_sampling(values, self.SAMPLING)
        return ask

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
        # In the engine, one choice's stop string ends all the choices of its request.
        groups = [answer.choices] if best_of > n else [[choice] for choice in answer.choices]
        news: asyncio.Queue[asyncio.Task[None] | None] = asyncio.Queue()
        results, followers = [], []

        async def follow(result: Any, choices: list[Choice]) -> None:
            readers = [_Reader(choice, ask, self._tokenizer) for choice in choices]
            last = arrival
            async for _ in result:
                kind = "gaps" if readers[0].tokens else "first_tokens"
                tokens = sum(r.read(o) for r, o in zip(readers, result.outputs, strict=True))
                now = time.monotonic()
                self.meter.add(generated_tokens=tokens, **{kind: [now - last]})
                last = now
                # A stop string is found outside the engine, which would run on.
                if result.finished and isinstance(result.outputs[0].stop_reason, str):
                    result.abort()
                if news.empty():
                    news.put_nowait(None)

        try:
            self._count(n)
            for index, choices in enumerate(groups):
                sampling = self._sampling_params(ask, len(prompt), index, len(choices))
                result = self._engine.generate_async(
                    prompt, sampling, lora_request=adapter, streaming=best_of <= n
                )
                results.append(result)
                followers.append(asyncio.create_task(follow(result, choices)))
                followers[-1].add_done_callback(news.put_nowait)
            while not answer.finished:
                if ended := await news.get():
                    ended.result()  # raises its error
                if news.empty() and all(f.done() for f in followers) and not answer.finished:
                    raise RuntimeError("the engine ended the request before it had finished")
                answer.cached_tokens = results[0].cached_tokens
                if metrics := results[0].outputs[0].request_perf_metrics:
                    answer.extras = tensors.performance(metrics)
                yield
        finally:
            for result, follower in zip(results, followers, strict=True):
                follower.cancel()
                if not result.finished:
                    result.abort()
            self._count(-n)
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

    def _sampling_params(self, ask: Ask, prompt_tokens: int, index: int, n: int) -> Any:
        values: dict[str, Any] = ask.sampling | {"n": n, "logprobs": ask.logprobs}
        values.pop("lora_name", None)
        if values.get("best_of", 1) <= ask.sampling.get("n", 1):
            values.pop("best_of", None)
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
        return bool(self._engine._check_health())  # what its own server's /health asks

    def stop(self) -> None:
        self._engine.shutdown()


def _literal(text: str) -> str:
    return '"' + "".join(f"\\x{ord(c):02x}" if c < " " or c in '"\\' else c for c in text) + '"'
