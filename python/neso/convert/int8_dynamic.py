"""ONNX to INT8, with the scales of the activations taken from each batch."""

from onnxruntime import quantization

from neso.convert.job import Job
from neso.convert.quantize import quantize


def convert(job: Job) -> None:
    # Convolutions stay in FP32, which is faster than their dynamic INT8 kernel.
    quantize(job, quantization.quantize_dynamic, ["Gemm", "MatMul", "LSTM"])
