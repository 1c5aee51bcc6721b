"""An async execute, which calls other models side by side."""

import asyncio

import numpy as np
from actions import call, chosen, operands, report, summary, text

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    async def execute(self, requests):
        return [report(await chosen(self, request)()) for request in requests]

    async def sleeps(self):
        return await asyncio.sleep(0.001, "awake")

    async def raises(self):
        raise ValueError("as asked")

    async def gathers(self):
        calls = [call("addsub", operands(a), ["SUM"]).async_exec() for a in range(3)]
        return [summary(response) for response in await asyncio.gather(*calls)]

    async def fills_a_batch(self):
        values = [pb_utils.Tensor("VALUE", np.int32([[value]])) for value in range(4)]
        calls = [call("batcher", [value], ["SAME", "REQUESTS"]).async_exec() for value in values]
        return [summary(response) for response in await asyncio.gather(*calls)]

    async def decoupled(self):
        inner = call("speaker", [text("text_input", "a b")], ["text_output"])
        return [summary(response) for response in await inner.async_exec(decoupled=True)]

    async def callee_error(self):
        return (await call("addsub", operands(np.nan), ["SUM"]).async_exec()).has_error()
