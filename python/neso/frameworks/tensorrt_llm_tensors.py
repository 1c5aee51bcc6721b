"""The tensors of Triton's LLM API model, which the tensorrtllm backend has beside vLLM's."""

from __future__ import annotations

from datetime import timedelta
from operator import attrgetter
from typing import Any

import numpy as np

from neso._tensor import Tensor
from neso.frameworks import llm_request
from neso.frameworks._base import BadRequestError, TensorSpec
from neso.frameworks.llm_request import Inputs, optional

_SAMPLING = {
    "best_of": "INT32",
    "temperature": "FP32",
    "top_k": "INT32",
    "top_p": "FP32",
    "frequency_penalty": "FP32",
    "presence_penalty": "FP32",
    "max_tokens": "INT32",
    "seed": "UINT64",
}
_SYNONYMS = {
    "streaming": "stream",
    "sampling_param_exclude_input_from_output": "exclude_input_in_output",
}
# Each with its type, and its place in a RequestPerfMetrics.
_PERFORMANCE = {
    "kv_cache_reused_block": ("INT32", "kv_cache_metrics.num_reused_blocks"),
    "kv_cache_missed_block": ("INT32", "kv_cache_metrics.num_missed_blocks"),
    "kv_cache_alloc_new_blocks": ("INT32", "kv_cache_metrics.num_new_allocated_blocks"),
    "kv_cache_alloc_total_blocks": ("INT32", "kv_cache_metrics.num_total_allocated_blocks"),
    "kv_cache_hit_rate": ("FP32", "kv_cache_metrics.kv_cache_hit_rate"),
    "arrival_time_ns": ("INT64", "timing_metrics.arrival_time"),
    "first_scheduled_time_ns": ("INT64", "timing_metrics.first_scheduled_time"),
    "first_token_time_ns": ("INT64", "timing_metrics.first_token_time"),
    "last_token_time_ns": ("INT64", "timing_metrics.last_token_time"),
    "acceptance_rate": ("FP32", "speculative_decoding.acceptance_rate"),
    "total_accepted_draft_tokens": ("INT32", "speculative_decoding.total_accepted_draft_tokens"),
    "total_draft_tokens": ("INT32", "speculative_decoding.total_draft_tokens"),
}
_NUMPY = {"INT32": np.int32, "INT64": np.int64, "FP32": np.float32}

PROCESSOR = "sampling_param_logits_post_processor_name"
WITH_PERFORMANCE = "sampling_param_return_perf_metrics"

INPUTS = (
    TensorSpec("text_input", "BYTES", [-1]),
    *llm_request.OPTIONAL_INPUTS,
    *(optional(name, "BOOL") for name in (*_SYNONYMS, WITH_PERFORMANCE)),
    *(optional(f"sampling_param_{key}", kind) for key, kind in _SAMPLING.items()),
    optional("sampling_param_stop", "BYTES", -1),
    optional(PROCESSOR, "BYTES"),
    optional("return_stop_reason", "BOOL"),
    optional("stop", "BOOL"),
    optional("lora_name", "BYTES"),
)
OUTPUTS = (
    *llm_request.OUTPUTS,
    TensorSpec("stop_reason", "BYTES", [-1]),
    *(TensorSpec(name, kind, [-1]) for name, (kind, _) in _PERFORMANCE.items()),
)


def translate(inputs: Inputs) -> dict[str, Any]:
    """Gives the flags vLLM's names, and returns the sampling parameters that came as tensors."""
    for own, common in _SYNONYMS.items():
        if own in inputs.lists and inputs.lists.setdefault(common, inputs.all(own)) != inputs.all(
            own
        ):
            raise BadRequestError(f"'{own}' is another name for '{common}', but they differ")
    if inputs.one("stream", False) and "streaming" in inputs.lists:
        inputs.lists.pop("exclude_input_in_output", None)  # Triton's streams never have the prompt
    values = {key: inputs.one(f"sampling_param_{key}") for key in _SAMPLING}
    if values["seed"] is not None:
        values["seed"] %= 1 << 63
    values["stop"] = inputs.all("sampling_param_stop") or None
    values["lora_name"] = inputs.one("lora_name")
    return {key: value for key, value in values.items() if value is not None}


def performance(metrics: Any) -> list[Tensor]:
    tensors = []
    for name, (kind, place) in _PERFORMANCE.items():
        if isinstance(value := attrgetter(place)(metrics), timedelta):
            value = value // timedelta(microseconds=1) * 1000
        tensors.append(Tensor(name, np.array([value], _NUMPY[kind])))
    return tensors
