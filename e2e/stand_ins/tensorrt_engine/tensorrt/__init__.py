"""Stands in for TensorRT's runtime, which cannot start without a card.

A plan is "ftrt", a line of JSON with build's options, and an ONNX model. To run it is to queue
copies off the card, ONNX Runtime as a host function, and copies back, so that a stream orders
and records it as it would kernels. It tests Neso's side only: tests marked gpu use TensorRT.
"""

import ctypes
import json
from enum import Enum
from typing import Any

import numpy as np
import onnx
import onnxruntime
from cuda.bindings import driver

__version__ = "11.4.0.106"

DataType = Enum(  # by ONNX's numbers
    "DataType",
    {"FLOAT": 1, "UINT8": 2, "INT8": 3, "INT32": 6, "INT64": 7, "BOOL": 9, "HALF": 10, "BF16": 16},
)
TensorFormat = Enum("TensorFormat", "LINEAR")
TensorLocation = Enum("TensorLocation", "DEVICE HOST")
TensorIOMode = Enum("TensorIOMode", "INPUT OUTPUT")
ExecutionContextAllocationStrategy = Enum("ExecutionContextAllocationStrategy", "USER_MANAGED")
_HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class ILogger:
    Severity = Enum("Severity", "INTERNAL_ERROR ERROR WARNING")


class IOutputAllocator:
    pass


def init_libnvinfer_plugins(logger: Any, namespace: str) -> bool:
    return True


def _result(returned: tuple[Any, ...]) -> Any:
    status, *results = returned
    assert status == driver.CUresult.CUDA_SUCCESS, status
    return results[0] if results else None


def _capability() -> str:
    card, names = _result(driver.cuCtxGetDevice()), driver.CUdevice_attribute
    parts = (
        getattr(names, f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{p}") for p in ("MAJOR", "MINOR")
    )
    return ".".join(str(_result(driver.cuDeviceGetAttribute(part, card))) for part in parts)


class Runtime:
    def __init__(self, logger: Any) -> None:
        self._logger = logger
        self.engine_host_code_allowed = False

    def fail(self, message: str) -> bool:
        self._logger.log(ILogger.Severity.ERROR, message)
        return False

    def deserialize_cuda_engine(self, plan: memoryview) -> "Engine | None":
        line, _, model = bytes(plan[4:]).partition(b"\n")
        options = json.loads(line)
        # These messages begin as the library's do.
        if options["size"] != len(model):
            self.fail("Serialization assertion plan.header.size == blobSize failed.")
        elif options.get("version_compatible") and not self.engine_host_code_allowed:
            self.fail("IRuntime::getEngineHostCodeAllowed() is false.")
        elif options.get("version", __version__) != __version__:
            self.fail("The engine plan file is not compatible with this version of TensorRT")
        elif options.get("capability", _capability()) != _capability():
            self.fail("The engine plan file is generated on an incompatible device")
        elif "plugin" in options and not hasattr(ctypes.CDLL(None), options["plugin"]):
            self.fail("Cannot deserialize plugin since its creator not found in Plugin Registry")
        else:
            return Engine(self, options["profiles"], model)
        return None


class Engine:
    device_memory_size_v2 = 4096

    def __init__(self, runtime: Runtime, profiles: list[dict[str, Any]], model: bytes) -> None:
        graph = onnx.load_from_string(model).graph
        self.fail, self.profiles = runtime.fail, profiles or [{}]
        self.inputs, self.outputs = [v.name for v in graph.input], [v.name for v in graph.output]
        self._types = {v.name: v.type.tensor_type for v in (*graph.input, *graph.output)}
        self.num_io_tensors, self.num_optimization_profiles = len(self._types), len(self.profiles)
        self._shapes = {node.input[1] for node in graph.node if node.op_type == "Reshape"}
        self._shapes |= {node.output[0] for node in graph.node if node.op_type == "Shape"}
        self.late = {node.output[0] for node in graph.node if node.op_type == "NonZero"}
        # NumPy has no BF16 to give to ONNX Runtime.
        copies = [node.op_type for node in graph.node] == ["Identity"]
        self._session = None if copies else onnxruntime.InferenceSession(model)

    def compute(self, inputs: dict[str, Any]) -> dict[str, Any]:
        values = self._session.run(None, inputs) if self._session else inputs.values()
        return dict(zip(self.outputs, values, strict=True))

    def array_at(self, address: int, name: str, shape: tuple[int, ...]) -> Any:
        dtype = self.dtype(name)
        memory = (ctypes.c_char * (int(np.prod(shape)) * dtype.itemsize)).from_address(address)
        return np.frombuffer(memory, dtype).reshape(shape)

    def dtype(self, name: str) -> Any:
        return onnx.helper.tensor_dtype_to_np_dtype(self._types[name].elem_type)

    def get_tensor_name(self, index: int) -> str:
        return str(list(self._types)[index])

    def get_tensor_dtype(self, name: str) -> Any:
        return DataType(self._types[name].elem_type)

    def get_tensor_shape(self, name: str) -> list[int]:
        return [dim.dim_value or -1 for dim in self._types[name].shape.dim]

    def get_tensor_mode(self, name: str) -> Any:
        return TensorIOMode.INPUT if name in self.inputs else TensorIOMode.OUTPUT

    def get_tensor_format(self, name: str, profile_index: int) -> Any:
        return TensorFormat.LINEAR

    def is_shape_inference_io(self, name: str) -> bool:
        return name in self._shapes

    def get_tensor_location(self, name: str) -> Any:
        return TensorLocation.HOST if name in self._shapes else TensorLocation.DEVICE

    def get_tensor_profile_shape(self, name: str, profile_index: int) -> Any:
        return self.profiles[profile_index][name]

    def get_tensor_profile_values(self, profile_index: int, name: str) -> Any:
        return self.profiles[profile_index][name]

    def get_aliased_input_tensor(self, name: str) -> None:
        return None

    def create_execution_context(self, strategy: Any) -> "Context":
        return Context(self)


class Context:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._scratch = engine, 0
        self.active_optimization_profile = 0
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._addresses: dict[str, int] = {}
        self._allocators: dict[str, Any] = {}
        self._staged: dict[tuple[str, tuple[int, ...]], Any] = {}
        self._functions: list[Any] = []  # a graph may call any of them

    def set_optimization_profile_async(self, profile_index: int, stream_handle: int) -> bool:
        self.active_optimization_profile = profile_index
        return profile_index < len(self._engine.profiles)

    def set_device_memory(self, memory: int, size: int) -> None:
        self._scratch = memory

    def set_input_shape(self, name: str, shape: tuple[int, ...]) -> bool:
        bounds = self._engine.profiles[self.active_optimization_profile].get(name)
        if bounds and not self._engine.is_shape_inference_io(name):
            assert np.all((np.array(bounds[0]) <= shape) & (np.array(bounds[2]) >= shape))
        self._shapes[name] = shape
        return True

    def set_tensor_address(self, name: str, memory: int) -> bool:
        self._addresses[name] = memory
        return memory != 0

    def set_output_allocator(self, name: str, output_allocator: Any) -> bool:
        self._allocators[name] = output_allocator
        return True

    def get_tensor_shape(self, name: str) -> Any:
        late = name in self._engine.late
        return self._engine.get_tensor_shape(name) if late else self._shapes[name]

    def infer_shapes(self) -> list[str]:
        try:
            outputs = self._engine.compute({name: self._host(name) for name in self._engine.inputs})
        except Exception as error:
            self._engine.fail(str(error))
            raise RuntimeError("infer_shapes failed") from None
        self._shapes |= {name: value.shape for name, value in outputs.items()}
        return []

    def _host(self, name: str) -> Any:
        """Returns a shape tensor, or the pinned memory that another passes through."""
        engine, shape = self._engine, self._shapes[name]
        if engine.is_shape_inference_io(name):
            return engine.array_at(self._addresses[name], name, shape)
        if (name, shape) not in self._staged:
            address = _result(driver.cuMemHostAlloc(8 * int(np.prod(shape)) + 1, 0))
            self._staged[name, shape] = engine.array_at(address, name, shape)
        return self._staged[name, shape]

    def execute_async_v3(self, stream_handle: int) -> bool:
        assert self._scratch
        engine = self._engine
        inputs = {name: self._host(name) for name in engine.inputs}
        for name, array in self._copied(inputs):
            source, size = self._addresses[name], array.nbytes
            _result(driver.cuMemcpyDtoHAsync(array.ctypes.data, source, size, stream_handle))
        if engine.late:
            if driver.cuStreamSynchronize(stream_handle) != (driver.CUresult.CUDA_SUCCESS,):
                return engine.fail("the stream is being captured")
            for name, value in engine.compute(inputs).items():
                if name in engine.late:
                    allocate = self._allocators[name].reallocate_output_async
                    self._addresses[name] = allocate(name, 0, value.nbytes, 256, stream_handle)
                    self._shapes[name] = value.shape
                    self._allocators[name].notify_shape(name, value.shape)
        outputs = {name: self._host(name) for name in engine.outputs}

        def kernels(_: object) -> None:
            for name, value in engine.compute(inputs).items():
                outputs[name][...] = value

        self._functions.append(_HostFunction(kernels))
        function = driver.CUhostFn(ctypes.cast(self._functions[-1], ctypes.c_void_p).value)
        _result(driver.cuLaunchHostFunc(stream_handle, function, 0))
        for name, array in self._copied(outputs):
            target, size = self._addresses[name], array.nbytes
            _result(driver.cuMemcpyHtoDAsync(target, array.ctypes.data, size, stream_handle))
        return True

    def _copied(self, arrays: dict[str, Any]) -> list[tuple[str, Any]]:
        is_shape = self._engine.is_shape_inference_io
        return [(name, a) for name, a in arrays.items() if a.size and not is_shape(name)]
