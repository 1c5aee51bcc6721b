"""Reports what the backend shows a model, and what its utilities do."""

import json
from pathlib import Path

import numpy as np
from actions import CODES, attempt, chosen, report, summary, text

import triton_python_backend_utils as pb_utils

NUMBERS = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64"


def described(tensor):
    array = tensor.as_numpy()
    values = [array.dtype.str, repr(array.tolist())]
    return [tensor.name(), list(tensor.shape()), tensor.is_cpu(), values]


class TritonPythonModel:
    def initialize(self, args):
        self.args = args
        self.families = []
        self.metrics = []

    def execute(self, requests):
        return [report(chosen(self, request)(request)) for request in requests]

    def relative(self, path):
        return str(Path(path).relative_to(Path(__file__).parents[2]))

    def arguments(self, request):
        shown = {**self.args, "model_repository": self.relative(self.args["model_repository"])}
        shown["model_config"] = type(shown["model_config"]).__name__
        return shown

    def config(self, request):
        return json.loads(self.args["model_config"])

    def model_dir(self, request):
        return self.relative(pb_utils.get_model_dir())

    def request(self, request):
        return {
            "id": request.request_id(),
            "correlation_id": request.correlation_id(),
            "flags": request.flags(),
            "timeout": request.timeout(),
            "parameters": json.loads(request.parameters()),
            "outputs": sorted(request.requested_output_names()),
            "inputs": sorted(described(tensor) for tensor in request.inputs()),
            "cancelled": request.is_cancelled(),
            "absent": pb_utils.get_input_tensor_by_name(request, "ABSENT"),
            "trace": request.trace().get_context(),
        }

    def parameters(self, request):
        return sorted(json.loads(request.parameters()).items())

    def constants(self, request):
        names = [
            "RESPONSE_COMPLETE_FINAL",
            "REQUEST_FLAG_SEQUENCE_START",
            "REQUEST_FLAG_SEQUENCE_END",
            "REQUEST_RELEASE_ALL",
            "REQUEST_RELEASE_RESCHEDULE",
            "MEMORY_CPU",
            "MEMORY_GPU",
        ]
        return {name: int(getattr(pb_utils, f"TRITONSERVER_{name}")) for name in names}

    def errors(self, request):
        plain = pb_utils.TritonError("why")
        response = pb_utils.InferenceResponse(error=plain)
        return {
            "codes": {name: int(getattr(pb_utils.TritonError, name)) for name in CODES},
            "default": [plain.message(), plain.code() == pb_utils.TritonError.INTERNAL],
            "response": [response.has_error(), response.error().message()],
            "none": pb_utils.InferenceResponse([]).error(),
            "exception": str(pb_utils.TritonModelException("why")),
        }

    def type_names(self, request):
        types = [np.dtype(name).type for name in [*NUMBERS.split(), "object"]]
        numbers = [pb_utils.numpy_to_triton_type(each) for each in types]
        return {
            "numbers": numbers,
            "back": [np.dtype(pb_utils.triton_to_numpy_type(n)).str for n in numbers],
            "strings": {
                name: np.dtype(pb_utils.triton_string_to_numpy(name)).str
                for name in ("TYPE_BOOL", "TYPE_UINT16", "TYPE_FP16", "TYPE_FP64", "TYPE_STRING")
            },
        }

    def config_helpers(self, request):
        config = self.config(request)
        return [
            pb_utils.get_input_config_by_name(config, "ACTION"),
            pb_utils.get_output_config_by_name(config, "REPORT"),
            pb_utils.get_input_config_by_name(config, "ABSENT"),
            pb_utils.using_decoupled_model_transaction_policy(config),
        ]

    def serialization(self, request):
        arrays = [
            np.array([[b"a\0", "é"], [b"", 12]], dtype=object),
            np.array([b"ab", b"c"]),
        ]
        packed = [pb_utils.serialize_byte_tensor(array) for array in arrays]
        packed = [each if isinstance(each, bytes) else each.item() for each in packed]
        return [[p.hex(), repr(pb_utils.deserialize_bytes_tensor(p).tolist())] for p in packed]

    def tensors(self, request):
        grid = np.arange(6, dtype=np.int16).reshape(2, 3)
        arrays = [grid, grid.T, grid[:, ::2], grid[:0], np.array([b"a", b"bc"], dtype=object)]
        return [described(pb_utils.Tensor("T", array)) for array in arrays]

    def triton_dtype(self, request):
        return attempt(lambda: int(pb_utils.Tensor("T", np.zeros(1, np.float32)).triton_dtype()))

    def bad_tensors(self, request):
        return [
            attempt(lambda: pb_utils.Tensor("", np.zeros(1)).name()),
            attempt(lambda: pb_utils.Tensor("T", np.zeros(1, np.complex64)).name()),
            attempt(lambda: bool(text("T", "a").to_dlpack())),
            attempt(lambda: bool(pb_utils.InferenceResponse([None]))),
        ]

    def dlpack(self, request):
        """Triton 2.51's stub hangs or dies if from_dlpack is given a NumPy array itself."""
        seen = []
        for name in NUMBERS.split():
            source = np.arange(6).reshape(2, 3).astype(name)
            tensor = pb_utils.Tensor("T", source)
            again = pb_utils.Tensor.from_dlpack("U", tensor.to_dlpack())
            out = np.from_dlpack(again)
            device = [int(part) for part in tensor.__dlpack_device__()]
            seen.append([described(again), out.tolist(), np.shares_memory(out, source), device])
        return seen

    def response(self, request):
        response = pb_utils.InferenceResponse([text("T", b"a")])
        return [summary(response), pb_utils.get_output_tensor_by_name(response, "ABSENT")]

    def logging(self, request):
        logger = pb_utils.Logger
        logger.log("probe: plain")
        logger.log("probe: levelled", logger.WARNING)
        for level in "info", "warn", "error", "verbose":
            getattr(logger, f"log_{level}")(f"probe: {level}")

    def metric(self, name, kind, **options):
        """No action misuses a metric, as Triton 2.51 often aborts while it reports that."""
        family = pb_utils.MetricFamily(name=name, description=f"About {name}", kind=kind)
        metric = family.Metric(labels={"colour": "red"}, **options)
        # Triton drops a metric with its last reference.
        self.families.append(family)
        self.metrics.append(metric)
        return metric

    def counter(self, request):
        counter = self.metric("probe_counter", pb_utils.MetricFamily.COUNTER)
        counter.increment(2)
        counter.increment(0.5)
        return counter.value()

    def gauge(self, request):
        gauge = self.metric("probe_gauge", pb_utils.MetricFamily.GAUGE)
        gauge.set(10)
        gauge.increment(-3)
        return gauge.value()

    def histogram(self, request):
        histogram = self.metric("probe_histogram", pb_utils.MetricFamily.HISTOGRAM, buckets=[1, 5])
        for value in 0.5, 1, 3, 100:
            histogram.observe(value)
