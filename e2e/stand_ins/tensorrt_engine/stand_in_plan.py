"""Writes the plans that the stand-in for TensorRT reads."""

import json
from collections.abc import Sequence
from typing import Any

import onnx


def stand_in_plan(model: onnx.ModelProto, profiles: Sequence[Any] = (), **options: Any) -> bytes:
    """A plan is "ftrt", a line of JSON and the model. It has tensorrt_builder.py's options, and:

    version, capability  the TensorRT and the card that built it
    plugin               the name of one that it needs
    formats              a TensorFormat's name, by tensor
    aliases              the input that an output is written over, by output
    contexts             how many the card has memory for
    headroom             how many times its size is asked for an output that depends on the data
    """
    data = model.SerializeToString()
    header = json.dumps({"profiles": profiles, "size": len(data), **options})
    return b"ftrt" + header.encode() + b"\n" + data
