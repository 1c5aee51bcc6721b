"""A stand-in, NOT vLLM. A token is a character. test_vllm_real.py tests the real one."""

import asyncio
import itertools
import os
from dataclasses import dataclass

from stand_in import Thing, pose_as, record, start_core

__version__ = "0.0.stand-in"
current_platform = Thing(device_type=os.environ.get("STAND_IN_DEVICE", "cpu"))
RequestOutputKind = Thing(DELTA="delta", FINAL_ONLY="final")
SamplingParams = StructuredOutputsParams = PoolingParams = dict
StatLoggerBase = object


def LoRARequest(*fields):  # noqa: N802
    return fields


class VLLMClientError(Exception):
    pass


class GracefulHTTPError(Exception):
    pass


class RetryableRequestError(Exception):
    pass


@dataclass
class AsyncEngineArgs:
    model: str
    runner: str = "generate"
    max_model_len: int = 100_000_000
    gpu_memory_utilization: float = 0.9
    tensor_parallel_size: int = 1
    prefill_context_parallel_size: int = 1
    device_ids: list | None = None
    enforce_eager: bool = False
    enable_lora: bool = False
    disable_log_stats: bool = False
    use_tqdm_on_load: bool = True

    def create_model_config(self):
        if self.runner not in ("generate", "pooling"):
            raise ValueError(f"no runner is named {self.runner}")
        length = self.max_model_len
        return Thing(max_model_len=length, runner_type=self.runner, is_multimodal_model=False)


def cached_tokenizer_from_config(_):
    template = "{{ bos_token }}{% for m in messages %}[{{ m.content }}]{% endfor %}"
    return Thing(chat_template=template, bos_token="^", eos_token="$")


@dataclass
class TokenizeParams:
    max_total_tokens: int | None = 1
    add_special_tokens: bool = True


class Renderer:
    default_cmpl_tok_params = TokenizeParams()

    async def render_cmpl_async(self, prompts, params):
        (prompt,) = prompts
        if "prompt" in prompt:
            text = "^" * params.add_special_tokens + prompt["prompt"]
            prompt = {"prompt_token_ids": [ord(character) for character in text]}
        return [prompt]


def _flood():
    """The text of token 0, which soon fills a reader's buffers."""
    record("flood")
    return "x" * (1 << 20)


class AsyncLLM:
    renderer = Renderer()

    @classmethod
    def from_engine_args(cls, arguments, stat_loggers):
        if arguments.gpu_memory_utilization < 0.01:
            raise RuntimeError("Engine core initialization failed. See root cause above.")
        self = cls()
        self.model_config = arguments.create_model_config()
        self.core = start_core(vars(arguments))
        self.logger = stat_loggers[0](Thing(cache_config=Thing(kv_cache_size_tokens=1000)))
        self.logger.log_engine_initialized()
        return self

    @property
    def errored(self):
        return self.core.poll() is not None

    def shutdown(self):
        record("shutdown", core=self.core.pid)

    async def encode(self, prompt, params, _):
        import numpy as np

        yield Thing(
            outputs=Thing(data=np.array(prompt["prompt_token_ids"][: params["dimensions"]]))
        )

    async def generate(self, prompt, params, _, lora_request):
        ids = prompt["prompt_token_ids"]
        record("generate", params=params, lora=lora_request, prompt="".join(map(chr, ids)))
        if params.get("top_p") == 0:
            raise VLLMClientError("top_p must be in (0, 1]")
        if params.get("top_k") == 503:
            raise RetryableRequestError("the cache could not be fetched")
        count = params.get("max_tokens", 16) or self.model_config.max_model_len - len(ids)
        try:
            for position, token in enumerate(itertools.islice(itertools.cycle(ids), count), 1):
                # Later choices come first, and each by itself.
                for index in reversed(range(params.get("n", 1))):
                    await asyncio.sleep(0.001)
                    chosen = self._completion(index, token, position, count, params["logprobs"])
                    yield Thing(outputs=[chosen], num_cached_tokens=1)
        except (asyncio.CancelledError, GeneratorExit):
            record("abort", prompt="".join(map(chr, ids)))
            raise

    def _completion(self, index, token, position, count, logprobs):
        work = Thing(
            num_prompt_tokens=0,
            prompt_token_stats=Thing(cached_tokens=0),
            num_generation_tokens=1,
            time_to_first_tokens_iter=[],
            inter_token_latencies_iter=[0.001],
        )
        self.logger.record(None, work, engine_idx=0)
        candidates = {
            0: Thing(logprob=float("-inf"), rank=2, decoded_token="never"),
            token: Thing(logprob=-0.5, rank=1, decoded_token=chr(token)),
        }
        return Thing(
            index=index,
            text=chr(token + index) if token else _flood(),
            token_ids=[token],
            logprobs=None if logprobs is None else [candidates],
            cumulative_logprob=None if logprobs is None else -0.5 * position,
            finish_reason="length" if position == count else None,
        )


pose_as(
    __name__,
    *("exceptions", "lora.request", "platforms", "sampling_params", "tokenizers"),
    *("v1.engine.async_llm", "v1.metrics.loggers"),
)
