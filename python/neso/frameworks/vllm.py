"""The vllm backend: vLLM's AsyncLLM, with the arguments in model.json."""

from __future__ import annotations

import asyncio
import base64
import dataclasses
import io
import json
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from vllm import PoolingParams, SamplingParams
from vllm.exceptions import GracefulHTTPError, RetryableRequestError, VLLMClientError
from vllm.lora.request import LoRARequest
from vllm.platforms import current_platform
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.engine.async_llm import AsyncLLM

from neso._errors import ErrorCode
from neso.frameworks import llm_sampling, llm_setup, vllm_arguments
from neso.frameworks._base import BadRequestError, Description, Instance, Model, TensorSpec
from neso.frameworks.llm_answer import Answer, Choice, step
from neso.frameworks.llm_engine import LanguageEngine
from neso.frameworks.llm_request import OPTIONAL_INPUTS, OUTPUTS, Ask, check_tokens, optional
from neso.frameworks.vllm_metrics import stat_logger

_INPUTS = (
    TensorSpec("text_input", "BYTES", [1]),
    optional("image", "BYTES", -1),
    *OPTIONAL_INPUTS,
    optional("embedding_request", "BYTES"),
)
_SIZES = (
    "tensor_parallel_size",
    "pipeline_parallel_size",
    "data_parallel_size",
    "prefill_context_parallel_size",
)
# Pillow would hand some other formats to outside programs.
_IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")


class TritonPythonModel(LanguageEngine):
    NAME = "vLLM"
    SAMPLING = llm_sampling.KEYS - {"best_of"}
    PARAMETERS = LanguageEngine.PARAMETERS | {"ENABLE_VLLM_HEALTH_CHECK", "REPORT_CUSTOM_METRICS"}

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._arguments = vllm_arguments.read(model)
        self._adapters = llm_setup.Adapters(
            model, enabled=self._arguments.get("enable_lora", False)
        )
        if not model.flag("ENABLE_VLLM_HEALTH_CHECK", default=True):
            model.warn("ENABLE_VLLM_HEALTH_CHECK has no effect: a dead engine is always replaced")
        if model.flag("REPORT_CUSTOM_METRICS", default=False):
            model.warn("REPORT_CUSTOM_METRICS adds no vllm: metrics; read those named neso_llm_")

    def describe(self) -> Description:
        with vllm_arguments.blaming(self.model):
            config = vllm_arguments.build(self._arguments).create_model_config()
            tokenizer = cached_tokenizer_from_config(config)
        # vLLM fits a length of -1 to the memory that it finds as it starts.
        length = 0 if self._arguments.get("max_model_len") == -1 else config.max_model_len
        return Description(
            inputs=_INPUTS,
            outputs=OUTPUTS,
            gpu=current_platform.device_type == "cuda",
            why_no_gpu=f"this vLLM is built for {current_platform.device_type}, and not for CUDA",
            spans_gpus=True,
            self_batching=True,
            language=llm_setup.language_of(
                tokenizer, length, embeds_only=config.runner_type == "pooling"
            ),
        )

    def start(self, instance: Instance) -> None:
        llm_setup.take_cards(self.model, instance, self._arguments, _SIZES)
        if instance.kind == "CPU" and current_platform.device_type != "cpu":
            self.model.warn("KIND_CPU has no effect: this build of vLLM runs on GPUs")
        with vllm_arguments.blaming(self.model):
            self._engine = AsyncLLM.from_engine_args(
                vllm_arguments.build(self._arguments), stat_loggers=[stat_logger(self.meter)]
            )
        self.context_length = self._engine.model_config.max_model_len

    async def generate(self, ask: Ask, answer: Answer) -> AsyncGenerator[None, None]:
        if ask.embeds != (self._engine.model_config.runner_type == "pooling"):
            raise BadRequestError(
                'it only generates; to embed, serve it again with "runner": "pooling" in model.json'
                if ask.embeds
                else "it only embeds, and generates no text; send embedding_request"
            )
        prompt = await self._render(ask)
        answer.prompt_tokens = len(prompt.get("decoder_prompt", prompt)["prompt_token_ids"])
        check_tokens(ask, answer.prompt_tokens, self.context_length)
        if ask.embeds:
            pooling = PoolingParams(task="embed", dimensions=ask.dimensions)
            outputs = self._engine.encode(prompt, pooling, uuid.uuid4().hex)
        else:
            name = ask.sampling.get("lora_name")
            adapter = LoRARequest(*self._adapters.find(name)) if name else None
            sampling = _sampling_params(ask)
            outputs = self._engine.generate(
                prompt, sampling, uuid.uuid4().hex, lora_request=adapter
            )
        async with aclosing(outputs):  # vLLM aborts a request whose generator is closed
            async for output in outputs:
                if ask.embeds:
                    answer.choices[0].text = json.dumps(output.outputs.data.tolist())
                    answer.choices[0].finish_reason = "stop"
                else:
                    answer.cached_tokens = output.num_cached_tokens or 0
                    for completion in output.outputs:
                        _extend(answer.choices[completion.index], completion)
                yield

    async def _render(self, ask: Ask) -> Any:
        renderer = self._engine.renderer
        key = "prompt" if isinstance(ask.prompt, str) else "prompt_token_ids"
        prompt: dict[str, Any] = {key: ask.prompt}
        if images := ask.inputs.lists.get("image"):
            if not self._engine.model_config.is_multimodal_model:
                raise BadRequestError("it takes no images; leave the input 'image' out")
            prompt["multi_modal_data"] = {"image": await asyncio.to_thread(_decode_images, images)}
        usual = renderer.default_cmpl_tok_params
        # With a limit, vLLM stops counting at the first token too many.
        tokenizing = dataclasses.replace(
            usual,
            max_total_tokens=None,
            add_special_tokens=usual.add_special_tokens and ask.add_special_tokens,
        )
        (rendered,) = await renderer.render_cmpl_async([prompt], tokenizing)
        return rendered

    def code_of(self, error: Exception) -> ErrorCode:
        if isinstance(error, GracefulHTTPError | RetryableRequestError):  # such as a full queue
            return ErrorCode.UNAVAILABLE
        # vLLM wraps what a request's checks raise, unless it is one of its own errors.
        refused = isinstance(error.__cause__ or error, ValueError)
        if refused or isinstance(error, VLLMClientError):
            return ErrorCode.INVALID_ARG
        return ErrorCode.INTERNAL

    def is_alive(self) -> bool:
        return not self._engine.errored

    def stop(self) -> None:
        self._engine.shutdown()


def _sampling_params(ask: Ask) -> Any:
    values: dict[str, Any] = ask.sampling | {"logprobs": ask.logprobs}
    values.pop("lora_name", None)
    if "structured_outputs" in values:
        values["structured_outputs"] = StructuredOutputsParams(**values["structured_outputs"])
    kind = RequestOutputKind.DELTA if ask.stream else RequestOutputKind.FINAL_ONLY
    return SamplingParams(**values, output_kind=kind)


def _extend(choice: Choice, completion: Any) -> None:
    """vLLM's deltas are whole characters, and hold back what may become a stop."""
    if completion.finish_reason in ("abort", "error"):
        raise RuntimeError(f"the engine ended the request with '{completion.finish_reason}'")
    choice.text += completion.text
    choice.tokens += len(completion.token_ids)
    for token, candidates in zip(completion.token_ids, completion.logprobs or (), strict=False):
        choice.steps.append(step(token, candidates, lambda _: ""))
    choice.cumulative_logprob = completion.cumulative_logprob or 0.0
    choice.finish_reason = completion.finish_reason


def _decode_images(encoded: list[bytes]) -> list[Any]:
    from PIL import Image

    images = []
    for index, text in enumerate(encoded):
        try:
            file = io.BytesIO(base64.b64decode(text))
            images.append(Image.open(file, formats=_IMAGE_FORMATS).convert("RGB"))
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            formats = ", ".join(_IMAGE_FORMATS)
            problem = f"image {index} cannot be read; send the base64 of a file in one of {formats}"
            raise BadRequestError(problem) from None
    return images
