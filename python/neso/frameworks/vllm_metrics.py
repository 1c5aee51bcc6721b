"""vLLM's statistics as the language models' metrics."""

from __future__ import annotations

from typing import Any

from vllm.v1.metrics.loggers import StatLoggerBase

from neso.frameworks.llm_engine import Meter


def stat_logger(meter: Meter) -> type:
    """Returns a class that vLLM makes one of for each data-parallel engine."""
    states: dict[int, dict[str, int]] = {}

    class StatLogger(StatLoggerBase):  # type: ignore[misc]
        def __init__(self, vllm_config: Any, engine_index: int = 0) -> None:
            self._cache = vllm_config.cache_config
            self._index = engine_index

        def log_engine_initialized(self) -> None:
            self._set(0, 0, 0.0)

        def record(self, scheduler_stats: Any, iteration_stats: Any, **_: Any) -> None:
            if (work := iteration_stats) is not None:
                meter.add(
                    prompt_tokens=work.num_prompt_tokens,
                    cached_tokens=work.prompt_token_stats.cached_tokens,
                    generated_tokens=work.num_generation_tokens,
                    first_tokens=work.time_to_first_tokens_iter,
                    gaps=work.inter_token_latencies_iter,
                )
            if (state := scheduler_stats) is not None:
                waiting = state.num_waiting_reqs + state.num_skipped_waiting_reqs
                self._set(state.num_running_reqs, waiting, state.kv_cache_usage)

        def _set(self, running: int, waiting: int, usage: float) -> None:
            size = self._cache.kv_cache_size_tokens or 0
            states[self._index] = own = {
                "running": running,
                "waiting": waiting,
                "cache_used": round(usage * size),
                "cache_size": size,
                "cache_limit": size,
            }
            meter.set(**{name: sum(state[name] for state in states.values()) for name in own})

    return StatLogger
