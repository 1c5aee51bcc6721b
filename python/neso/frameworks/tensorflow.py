"""The TensorFlow backend.

Every model runs in a session, through a callable: that is the way of TensorFlow's C++ servers,
it takes each format alike, and a call passes through almost no Python.
"""

from __future__ import annotations

import ctypes
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions

from neso.frameworks import (
    Array,
    BadModelError,
    BadRequestError,
    BrokenError,
    Description,
    Framework,
    Instance,
    Model,
)
from neso.frameworks import tensorflow_options as options
from neso.frameworks.tensorflow_graphs import GraphDef, SavedModel, brief

# Each is optimized on its own, and may hold its own copy of the constants.
_MAX_CALLABLES = 8
_BFLOAT16 = tf.bfloat16.as_numpy_dtype


class Backend(Framework):
    PARAMETERS = options.PARAMETERS
    SETTINGS = options.SETTINGS
    FIELDS = options.FIELDS

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        tf.get_logger().setLevel(logging.ERROR)  # or it calls sessions deprecated
        for library in options.op_libraries(model):
            try:
                tf.load_op_library(str(library))
            except tf.errors.OpError as error:
                raise BadModelError(
                    f"cannot load the op library '{library}': {brief(error)};"
                    f" build it against TensorFlow {tf.__version__}"
                ) from error
        is_graphdef = model.config.get("platform") == "tensorflow_graphdef"
        self._source = GraphDef(model) if is_graphdef else SavedModel(model)
        self._callable = lru_cache(_MAX_CALLABLES)(self._make_callable)

    def describe(self) -> Description:
        return Description(
            inputs=[port.spec for port in self._source.inputs.values()],
            outputs=[port.spec for port in self._source.outputs.values()],
            gpu=tf.test.is_built_with_cuda(),
            why_no_gpu="this TensorFlow was built without CUDA; install tensorflow[and-cuda]"
            " in its place, or leave the environment to Neso",
        )

    def load(self, instance: Instance) -> None:
        if instance.kind == "CPU":
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # or it takes memory on every card
        elif instance.kind == "GPU" and not tf.config.list_physical_devices("GPU"):
            raise BadModelError(
                "TensorFlow finds no GPU; install its CUDA libraries with"
                " tensorflow[and-cuda], or use KIND_CPU"
            )
        self._session = self._source.start(options.session_config(self.model, instance))
        for name in options.init_ops(self.model):
            try:
                self._session.run(name)
            except (tf.errors.OpError, ValueError, TypeError) as error:
                raise BadModelError(f"TF_INIT_OPS_FILE: {name!r}: {brief(error)}") from error
        self._bf16_inputs = [name for name, kind in instance.inputs.items() if kind == "BF16"]
        ports = self._source.inputs.items()
        self._defaults = {name: port.default for name, port in ports if port.default is not None}
        try:
            self._callable(tuple({**self._defaults, **instance.inputs}), tuple(instance.outputs))
        except tf.errors.OpError as error:
            raise BadModelError(f"'{self.model.file}' cannot be run: {brief(error)}") from error
        with suppress(AttributeError):  # loading has left copies of the graph in glibc's heap
            ctypes.CDLL(None).malloc_trim(0)

    def _make_callable(
        self, inputs: tuple[str, ...], outputs: tuple[str, ...]
    ) -> tuple[Callable[..., list[Any]], list[int]]:
        """Returns a function of the inputs, and each output's place among those and its results."""
        feeds = [self._source.inputs[name].tensor for name in inputs]
        wanted = [self._source.outputs[name].tensor for name in outputs]
        # A session refuses to fetch what it is fed.
        fetches = [tensor for tensor in dict.fromkeys(wanted) if tensor not in feeds]
        places = [[*feeds, *fetches].index(tensor) for tensor in wanted]
        if not fetches:
            return lambda *_: [], places
        request = CallableOptions(feed=feeds, fetch=fetches)
        return self._session._make_callable_from_options(request), places

    def run(self, inputs: dict[str, Array], outputs: Sequence[str]) -> dict[str, Array]:
        for name in self._bf16_inputs:
            if name in inputs:
                inputs[name] = inputs[name].view(_BFLOAT16)
        if self._defaults:
            inputs = self._defaults | inputs
        call, places = self._callable(tuple(inputs), tuple(outputs))
        values = list(inputs.values())
        try:
            values += call(*values)
        except (tf.errors.InvalidArgumentError, tf.errors.OutOfRangeError) as error:
            raise BadRequestError(brief(error)) from None
        except UnicodeDecodeError as error:  # TensorFlow's message quotes the caller's bytes
            quoted = ValueError(error.object.decode(errors="backslashreplace"))
            raise BadRequestError(brief(quoted)) from None
        except tf.errors.OpError as error:
            if "CUDA_ERROR_ILLEGAL" in error.message or "CUDA_ERROR_LAUNCH_FAILED" in error.message:
                raise BrokenError(error.message) from None
            raise BadModelError(brief(error)) from None
        return {name: _portable(values[at]) for name, at in zip(outputs, places, strict=True)}


def _portable(value: Any) -> Array:
    if isinstance(value, bytes):  # a scalar string
        return np.array(value, np.object_)
    return np.asarray(value).view(np.uint16) if value.dtype == _BFLOAT16 else np.asarray(value)
