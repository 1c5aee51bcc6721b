"""Opens a plan on the current card, and reads its tensors and profiles."""

from __future__ import annotations

import ctypes
from collections import deque
from typing import Any

import tensorrt as trt

from neso.frameworks import BadModelError, Model, tensorrt_plan
from neso.frameworks.tensorrt_cuda import Card
from neso.frameworks.tensorrt_signature import Port, Profile, Range, Signature

# The others have the protocol's names, or are not in it.
_WIRE_TYPES = {"FLOAT": "FP32", "HALF": "FP16"}


class Log(trt.ILogger):  # type: ignore[misc]
    """TensorRT fails by returning None or False, and gives the reason only here."""

    def __init__(self, model: Model) -> None:
        trt.ILogger.__init__(self)
        self._model = model
        self._errors: deque[str] = deque(maxlen=8)

    def log(self, severity: Any, message: str) -> None:
        if severity == trt.ILogger.Severity.WARNING:
            self._model.warn(message)
        elif severity in (trt.ILogger.Severity.ERROR, trt.ILogger.Severity.INTERNAL_ERROR):
            self._errors.append(message.strip())

    def take(self) -> list[str]:
        """Returns the errors since the last call."""
        return [self._errors.popleft() for _ in range(len(self._errors))]

    def reason(self) -> str:
        return " ".join(self.take()) or "TensorRT gave no reason"


class Loader:
    """One for the process: TensorRT keeps the first logger that it is given, and all plugins."""

    def __init__(self, model: Model) -> None:
        tensorrt_plan.check_version(trt.__version__)
        self._model = model
        self.log = Log(model)
        trt.init_libnvinfer_plugins(self.log, "")
        for path in tensorrt_plan.plugins(model):
            _load_plugins(path)

    def open(self, card: Card) -> Engine:
        path = tensorrt_plan.choose(self._model, card.capability)
        trusted = self._model.flag("version-compatible", default=False, setting=True)
        with tensorrt_plan.mapped(path) as plan:
            runtime = self._start(card)
            runtime.engine_host_code_allowed = trusted
            native = runtime.deserialize_cuda_engine(plan)
        if native is None:
            errors = self.log.take()
            raise BadModelError(tensorrt_plan.explain(path, errors, trt.__version__, str(card)))
        engine = Engine(native, runtime, card, self.log)
        if engine.is_stripped():
            raise BadModelError(
                f"{path} was built without its weights, and would give wrong answers;"
                " build it without --stripWeights, or refit it and save it with them"
            )
        return engine

    def _start(self, card: Card) -> Any:
        # A runtime that fails to start says so only in the log, and crashes if used or freed.
        self.log.take()
        runtime = trt.Runtime(self.log)
        if errors := self.log.take():
            self._never_freed = runtime
            raise BadModelError(
                f"TensorRT {trt.__version__} does not start on {card}. Update NVIDIA's driver,"
                " or name a Python whose TensorRT suits the driver and the card with --python."
                f" TensorRT said: {' '.join(errors)}"
            )
        return runtime


def _load_plugins(path: str) -> None:
    try:
        # Most libraries register their plugins as they load, and the rest wait to be asked.
        library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    except OSError as error:
        raise BadModelError(
            f"the plugin library {path} does not load: {error}. Check its path, and that it was"
            f" built for TensorRT {trt.__version__}"
        ) from None
    if hasattr(library, "getCreators") or hasattr(library, "getPluginCreators"):
        trt.get_plugin_registry().load_library(path)


class Engine:
    def __init__(self, native: Any, runtime: Any, card: Card, log: Log) -> None:
        self.native = native
        self._runtime = runtime  # which has to outlive it
        self.card = card
        self.log = log
        self.signature = _signature(native)

    def is_stripped(self) -> bool:
        """Such an engine runs without complaint. Most releases of TensorRT 10 cannot tell."""
        if not hasattr(self.native, "get_engine_stat"):
            return False
        self.log.take()
        size = self.native.get_engine_stat(trt.EngineStat.STRIPPED_WEIGHTS_SIZE)
        # The runtime within a version-compatible plan may be too old for the question.
        return not self.log.take() and size >= 0

    def aliased_input(self, output: str) -> str | None:
        """Names the input that an output is written over, as a key-value cache is."""
        ask = getattr(self.native, "get_aliased_input_tensor", None)  # absent from early 10.x
        return ask(output) if ask else None


def _signature(engine: Any) -> Signature:
    inputs: list[Port] = []
    outputs: list[Port] = []
    indices = range(engine.num_optimization_profiles)
    for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
        for index in indices:
            if engine.get_tensor_format(name, index) != trt.TensorFormat.LINEAR:
                raise BadModelError(
                    f"tensor {name!r} is not row-major in the plan"
                    f" ({engine.get_tensor_format_desc(name, index)}); build the plan without"
                    " --inputIOFormats and --outputIOFormats, or with chw"
                )
        kind = engine.get_tensor_dtype(name).name
        port = Port(
            name,
            _WIRE_TYPES.get(kind, kind),
            tuple(engine.get_tensor_shape(name)),
            is_shape=engine.is_shape_inference_io(name),
            on_host=engine.get_tensor_location(name) == trt.TensorLocation.HOST,
        )
        is_input = engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
        (inputs if is_input else outputs).append(port)
    profiles = [
        Profile(i, {port.name: _range(engine, port, i) for port in inputs}) for i in indices
    ]
    return Signature(inputs, outputs, profiles)


def _range(engine: Any, port: Port, profile: int) -> Range:
    if port.is_shape:
        # The bindings take the profile first here, whatever they call the arguments.
        return Range(*map(tuple, engine.get_tensor_profile_values(profile, port.name)))
    if -1 not in port.shape:
        return Range(port.shape, port.shape, port.shape)
    return Range(*map(tuple, engine.get_tensor_profile_shape(port.name, profile)))
