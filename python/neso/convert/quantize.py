"""What the two kinds of INT8 share."""

from __future__ import annotations

import platform
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnxruntime
from onnxruntime import quantization

from neso.convert import graphs
from neso.convert.job import InapplicableError, Job

_PER_CHANNEL_OPSET = 13


def quantize(job: Job, quantizer: Callable[..., None], layers: Sequence[str], **more: Any) -> None:
    """Runs one of ONNX Runtime's quantisers on the operators in layers."""
    onnxruntime.disable_telemetry_events()
    model = graphs.load(job.model.file)
    before = graphs.operators(model)
    if not before.intersection(layers):
        raise InapplicableError(f"the model has no {' or '.join(layers)} to quantise")
    opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    is_large = graphs.is_large(model)
    # The quantisers write beside their input, which therefore cannot be the user's file.
    source, result = job.scratch / "source.onnx", job.scratch / "quantized.onnx"
    graphs.save(model, source)
    del model
    quantizer(
        source if is_large else _folded(source),
        result,
        op_types_to_quantize=list(layers),
        weight_type=quantization.QuantType.QInt8,
        per_channel=opset >= _PER_CHANNEL_OPSET,
        reduce_range=_products_saturate(),
        use_external_data_format=is_large,
        **more,
    )
    model = graphs.load(result)
    if not any("QuantizeLinear" in name for name in graphs.operators(model) - before):
        raise InapplicableError("the quantiser found no layer with FP32 weights")
    graphs.save(model, job.output)


def _folded(source: Path) -> Path:
    """Folds constants and batch norms into the layers, whose weights can then be quantised."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folded := source.with_name("folded.onnx"))
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return folded


def _products_saturate() -> bool:
    """Without VNNI, x86 sums pairs of products in 16 bits, which only 7-bit weights fit."""
    return platform.machine() == "x86_64" and "vnni" not in Path("/proc/cpuinfo").read_text()
