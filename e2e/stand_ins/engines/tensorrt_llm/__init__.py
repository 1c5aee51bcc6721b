"""A stand-in, NOT TensorRT-LLM. Like that, it gives all its text each time, and stops late."""

import asyncio
import itertools
from datetime import timedelta

from stand_in import Thing, pose_as, record, start_core
from tokenizers import Tokenizer

SamplingParams = GuidedDecodingParams = dict


def LoRARequest(*fields):  # noqa: N802
    return fields


class RequestError(RuntimeError):
    pass


def update_llm_args_with_extra_dict(arguments, extra):
    return arguments | extra


class LLM:
    def __init__(self, **arguments):
        if "max_beams" in arguments:
            raise ValueError("LLM got invalid argument: max_beams")
        self.tokenizer = Tokenizer.from_file(f"{arguments['model']}/tokenizer.json")
        self.core = start_core(arguments)

    def generate_async(self, ids, params, lora_request, streaming):
        prompt = self.tokenizer.decode(ids)
        record("generate", params=params, lora=lora_request, prompt=prompt, streaming=streaming)
        if params.get("top_p") == 0:
            raise RequestError("top_p is out of range")
        return Result(self.tokenizer, ids, params)

    def _check_health(self):
        return self.core.poll() is None

    def shutdown(self):
        record("shutdown", core=self.core.pid)


class Result:
    finished, cached_tokens = False, 1

    def __init__(self, tokenizer, ids, params):
        self.tokenizer, self.ids, self.params = tokenizer, ids, params
        self.outputs = [self._blank() for _ in range(params["n"])]

    def _blank(self):
        output = Thing(text="", token_ids=[], logprobs=[], cumulative_logprob=None)
        output.finish_reason = output.stop_reason = output.request_perf_metrics = None
        if self.params["return_perf_metrics"]:
            timing, counts = Constant(timedelta(microseconds=7)), Constant(3)
            output.request_perf_metrics = Thing(
                timing_metrics=timing, kv_cache_metrics=counts, speculative_decoding=counts
            )
        return output

    async def __aiter__(self):
        for token in itertools.cycle(self.ids):
            await asyncio.sleep(0.001)
            for output in self.outputs:
                self._extend(output, token)
            yield self
            if self.finished:
                return

    def _extend(self, output, token):
        output.token_ids.append(token)
        output.text = self.tokenizer.decode(output.token_ids)
        if self.params["logprobs"] is not None:
            output.logprobs.append({token: Thing(logprob=-0.5, rank=1)})
            output.cumulative_logprob = -0.5 * len(output.token_ids)
        if len(output.token_ids) == self.params["max_tokens"]:
            self.finished, output.finish_reason = True, "length"
        for stop in self.params.get("stop", ()):
            if stop in output.text:
                output.text = output.text.partition(stop)[0]
                self.finished, output.finish_reason, output.stop_reason = True, "stop", stop

    def abort(self):
        record("abort", prompt=self.tokenizer.decode(self.ids))


class Constant:
    def __init__(self, value):
        self.value = value

    def __getattr__(self, _):
        return self.value


pose_as(__name__, "executor", "llmapi", "llmapi.llm_utils")
