"""An ONNX model for MLServer, which has no runtime for them. MLServer's own Python imports it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import onnxruntime
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse


class Model(MLModel):  # type: ignore[misc]
    async def load(self) -> bool:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            self.settings.parameters.uri, options, providers=["CPUExecutionProvider"]
        )
        self._names = [output.name for output in self._session.get_outputs()]
        # One batch at a time, as with one instance, while the event loop prepares the next.
        self._instance = ThreadPoolExecutor(max_workers=1)
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        inputs = {tensor.name: NumpyCodec.decode_input(tensor) for tensor in payload.inputs}
        arrays = await asyncio.get_running_loop().run_in_executor(
            self._instance, self._session.run, self._names, inputs
        )
        outputs = list(map(NumpyCodec.encode_output, self._names, arrays))
        return InferenceResponse(model_name=self.name, outputs=outputs)
