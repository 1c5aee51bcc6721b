"""Builds a plan with the real TensorRT, in a Python that has it.

Usage: python tensorrt_builder.py OPTIONS PLAN < MODEL.onnx

OPTIONS is JSON, with version_compatible, stripped, and profiles: for each, the least, best and
most of each input's shape, or of a shape tensor's values.
"""

import json
import sys
from pathlib import Path
from typing import Any

import tensorrt as trt


def build(model: bytes, options: dict[str, Any]) -> Any:
    logger = trt.Logger(trt.Logger.WARNING)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(model):
        sys.exit(str(parser.get_error(0)))
    config = builder.create_builder_config()
    config.builder_optimization_level = 0
    config.clear_flag(trt.BuilderFlag.TF32)  # so that answers can be compared closely
    if options.get("version_compatible"):
        config.set_flag(trt.BuilderFlag.VERSION_COMPATIBLE)
    if options.get("stripped"):
        config.set_flag(trt.BuilderFlag.STRIP_PLAN)
    inputs = {tensor.name: tensor for tensor in map(network.get_input, range(network.num_inputs))}
    for ranges in options["profiles"]:
        profile = builder.create_optimization_profile()
        for name, bounds in ranges.items():
            bound = profile.set_shape_input if inputs[name].is_shape_tensor else profile.set_shape
            bound(name, *bounds)
        config.add_optimization_profile(profile)
    return builder.build_serialized_network(network, config) or sys.exit("the build failed")


if __name__ == "__main__":
    Path(sys.argv[2]).write_bytes(build(sys.stdin.buffer.read(), json.loads(sys.argv[1])))
