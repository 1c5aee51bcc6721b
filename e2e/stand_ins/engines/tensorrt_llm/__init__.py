"""A stand-in, NOT TensorRT-LLM. It has the habits of release 1.2 that a caller must mind.

- An output holds all of its sequence so far.
- A stop that it knows by its tokens leaves all but the last of them in the text.
- logprobs=0 gives none. The default sampler lists only the likeliest tokens, and sums the first.
- It stays healthy, and its requests wait for ever, when a rank is killed.

The chosen token's logprob is minus its rank, which is top_k or else comes from the seed.
"""

import asyncio
import dataclasses
import itertools
import re
from concurrent.futures import Future
from datetime import timedelta

from stand_in import Thing, pose_as, record, start_core
from transformers import AutoTokenizer

__version__ = "1.2.1"


def _record_type(name, optional, **defaults):
    """Like the real ones, these refuse a field that they lack."""
    fields = dict.fromkeys(optional.split()) | defaults
    return dataclasses.make_dataclass(name, [(key, object, v) for key, v in fields.items()])


SamplingParams = _record_type(
    "SamplingParams",
    "bad stop stop_token_ids include_stop_str_in_output logits_processor best_of top_k top_p seed"
    " temperature min_tokens repetition_penalty presence_penalty frequency_penalty min_p logprobs"
    " return_perf_metrics guided_decoding ignore_eos",
    max_tokens=32,
    n=1,
    skip_special_tokens=True,
    spaces_between_special_tokens=True,
)


def GuidedDecodingParams(**kinds):  # noqa: N802
    (kind,) = kinds
    assert kind in ("json", "regex", "grammar", "json_object", "structural_tag")
    return kinds


def LoRARequest(*fields):  # noqa: N802
    return fields


class RequestError(RuntimeError):
    pass


def update_llm_args_with_extra_dict(arguments, extra):
    return arguments | extra


class LLM:
    def __init__(self, **arguments):
        self.tokenizer = AutoTokenizer.from_pretrained(arguments["model"])
        self.lists_chosen = arguments.get("sampler_type") == "TRTLLMSampler"
        self.core = start_core(arguments, ["sh", "-c", "sleep 600; :", "mpi4py.futures.server"])
        self._executor = Thing(mpi_futures=[Future()])

    def generate_async(self, ids, params, lora_request, streaming):
        if len(ids) > 8192:
            raise ValueError("the prompt is above max_num_tokens")
        assert (streaming, params.n, params.best_of) == (True, 1, None), "not simulated"
        prompt = self.tokenizer.decode(ids)
        record("generate", params=vars(params), lora=lora_request, prompt=prompt)
        return Result(self, ids, params)

    def _check_health(self):
        return True

    def shutdown(self):
        record("shutdown", core=self.core.pid)


class Result:
    finished, cached_tokens, _aborted = False, 1, False

    def __init__(self, engine, ids, params):
        self.engine, self.tokenizer, self.ids, self.params = engine, engine.tokenizer, ids, params
        output = Thing(text="", token_ids=[], logprobs=[], cumulative_logprob=None)
        output.finish_reason = output.stop_reason = output.request_perf_metrics = None
        if params.return_perf_metrics:
            timing, counts = Constant(timedelta(microseconds=7)), Constant(3)
            output.request_perf_metrics = Thing(
                timing_metrics=timing, kv_cache_metrics=counts, speculative_decoding=counts
            )
        self.outputs = [output]

    async def __aiter__(self):
        try:  # an error from a rank comes in place of an output
            re.compile((self.params.guided_decoding or {}).get("regex", ""))
        except re.error:
            raise RequestError("the regex does not compile") from None
        for token in itertools.cycle(self.ids):
            await asyncio.sleep(0.001)
            if self.engine.core.poll() is not None:
                await asyncio.Event().wait()
            self._extend(self.outputs[0], token)
            yield self
            if self.finished:
                return

    def _extend(self, output, token):
        output.token_ids.append(token)
        if self.params.logprobs:
            output.logprobs.append(listed := self._logprobs(token))
            first = next(iter(listed.values()))
            output.cumulative_logprob = (output.cumulative_logprob or 0) + first.logprob
        for stop in self.params.stop or ():
            ids = self.tokenizer.encode(stop, add_special_tokens=False)
            if output.token_ids[-len(ids) :] == ids:
                del output.token_ids[-len(ids) :]
                self.finished, output.finish_reason, output.stop_reason = True, "stop", stop
                return
        output.text = self.tokenizer.decode(output.token_ids)
        if len(output.token_ids) == self.params.max_tokens:
            self.finished, output.finish_reason = True, "length"

    def _logprobs(self, token):
        chosen = self.params.top_k or 1 + (self.params.seed or 0) % 4
        if self.engine.lists_chosen:
            return {token: Thing(logprob=-chosen, rank=1)}
        others = (other for other in itertools.count() if other != token)
        return {
            token if rank == chosen else next(others): Thing(logprob=-rank, rank=rank)
            for rank in range(1, self.params.logprobs + 1)
        }

    def abort(self):
        self._aborted = True
        record("abort", prompt=self.tokenizer.decode(self.ids))

    def aborted(self):
        return self._aborted


class Constant:
    def __init__(self, value):
        self.value = value

    def __getattr__(self, _):
        return self.value


pose_as(__name__, "executor", "llmapi", "llmapi.llm_utils")
