"""ONNX to INT8, with the scales of the activations fixed from the samples."""

from __future__ import annotations

from onnxruntime import quantization

from neso._datatypes import Array
from neso.convert.job import Job
from neso.convert.quantize import quantize


class _Calibration:
    def __init__(self, job: Job) -> None:
        self._samples = job.samples()

    def get_next(self) -> dict[str, Array] | None:
        return next(self._samples, None)


def convert(job: Job) -> None:
    quantize(
        job,
        quantization.quantize_static,
        ["Conv", "Gemm", "MatMul"],
        calibration_data_reader=_Calibration(job),
        activation_type=quantization.QuantType.QUInt8,
        # A product can leave its integer kernel as floats, so it is neither rounded nor clipped.
        extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"]},
    )
