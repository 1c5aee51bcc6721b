"""Stands in for TensorRT's runtime, which cannot start without a card.

stand_in_plan.py writes its plans. To run one is to queue copies off the card, ONNX Runtime as a
host function, and copies back, so that a stream orders and records it as it would kernels. It
tests Neso's side only: tests marked gpu use TensorRT.

test_tensorrt_bindings.py holds every public name and signature here to NVIDIA's bindings. Each
call fails as theirs does, by a result or by an exception, with the reason in the log.
"""

import ctypes
import json
import sys
from collections.abc import Iterable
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
TensorFormat = Enum("TensorFormat", "LINEAR HWC8")
TensorLocation = Enum("TensorLocation", "DEVICE HOST")
TensorIOMode = Enum("TensorIOMode", "INPUT OUTPUT")
ExecutionContextAllocationStrategy = Enum("ExecutionContextAllocationStrategy", "USER_MANAGED")
EngineStat = Enum("EngineStat", "STRIPPED_WEIGHTS_SIZE")
_HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class ILogger:
    Severity = Enum("Severity", "INTERNAL_ERROR ERROR WARNING INFO VERBOSE")


class IOutputAllocator:
    pass


class Dims:
    """No tuple, so it cannot be added to one or used as a key."""

    __hash__ = None

    def __init__(self, sizes: Iterable[int]) -> None:
        self._sizes = tuple(sizes)

    def __len__(self) -> int:
        return len(self._sizes)

    def __getitem__(self, index: int) -> int:
        return self._sizes[index]


class IPluginRegistry:
    def load_library(self, plugin_path: str) -> object:
        creators = ctypes.CDLL(plugin_path).getCreators
        creators.restype = ctypes.c_char_p  # here, the name of one plugin
        _registered.add(creators().decode())
        return creators


_registered: set[str] = set()


def get_plugin_registry() -> IPluginRegistry:
    return IPluginRegistry()


def _has_plugin(name: str) -> bool:
    """A global symbol stands for a plugin that registered itself as its library loaded."""
    return name in _registered or hasattr(ctypes.CDLL(None), name)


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
    engine_host_code_allowed = False

    def __init__(self, logger: Any) -> None:
        self._logger = logger
        logger.log(ILogger.Severity.INFO, "[MemUsageChange] Init CUDA")

    def _fail(self, message: str) -> bool:
        self._logger.log(ILogger.Severity.ERROR, message)
        return False

    def deserialize_cuda_engine(self, serialized_engine: memoryview) -> "ICudaEngine | None":
        line, whole, model = bytes(serialized_engine[4:]).partition(b"\n")
        options = json.loads(line) if whole else {"size": -1}
        # These messages begin as the library's do.
        if options["size"] != len(model):
            self._fail("Serialization assertion plan.header.size == blobSize failed.")
        elif options.get("version_compatible") and not self.engine_host_code_allowed:
            self._fail("IRuntime::getEngineHostCodeAllowed() is false.")
        elif options.get("version", __version__) != __version__:
            self._fail("The engine plan file is not compatible with this version of TensorRT")
        elif options.get("capability", _capability()) != _capability():
            self._fail("The engine plan file is generated on an incompatible device")
        elif "plugin" in options and not _has_plugin(options["plugin"]):
            self._fail("Cannot deserialize plugin since its creator not found in Plugin Registry")
        else:
            return ICudaEngine(_Network(self, options, model))
        return None


class _Network:
    """What an engine and its contexts share."""

    def __init__(self, runtime: Runtime, options: dict[str, Any], model: bytes) -> None:
        graph = onnx.load_from_string(model).graph
        self.fail, self.options, self.profiles = runtime._fail, options, options["profiles"] or [{}]
        self.inputs, self.outputs = [v.name for v in graph.input], [v.name for v in graph.output]
        self.types = {v.name: v.type.tensor_type for v in (*graph.input, *graph.output)}
        self.shape_tensors = {node.input[1] for node in graph.node if node.op_type == "Reshape"}
        self.shape_tensors |= {node.output[0] for node in graph.node if node.op_type == "Shape"}
        self.late = {node.output[0] for node in graph.node if node.op_type == "NonZero"}
        self.contexts_left = options.get("contexts", sys.maxsize)
        # NumPy has no BF16 to give to ONNX Runtime.
        copies = [node.op_type for node in graph.node] == ["Identity"]
        self._session = None if copies else onnxruntime.InferenceSession(model)

    def compute(self, inputs: dict[str, Any]) -> dict[str, Any]:
        values = self._session.run(None, inputs) if self._session else inputs.values()
        return dict(zip(self.outputs, values, strict=True))

    def shape(self, name: str) -> list[int]:
        return [dim.dim_value or -1 for dim in self.types[name].shape.dim]

    def array_at(self, address: int, name: str, shape: tuple[int, ...]) -> Any:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(self.types[name].elem_type)
        memory = (ctypes.c_char * (int(np.prod(shape)) * dtype.itemsize)).from_address(address)
        return np.frombuffer(memory, dtype).reshape(shape)


class ICudaEngine:
    device_memory_size_v2 = 4096

    def __init__(self, network: _Network) -> None:
        self._network = network

    @property
    def num_io_tensors(self) -> int:
        return len(self._network.types)

    @property
    def num_optimization_profiles(self) -> int:
        return len(self._network.profiles)

    def get_tensor_name(self, index: int) -> str:
        return str(list(self._network.types)[index])

    def get_tensor_dtype(self, name: str) -> Any:
        return DataType(self._network.types[name].elem_type)

    def get_tensor_shape(self, name: str) -> Dims:
        return Dims(self._network.shape(name))

    def get_tensor_mode(self, name: str) -> Any:
        return TensorIOMode.INPUT if name in self._network.inputs else TensorIOMode.OUTPUT

    def get_tensor_format(self, name: str, profile_index: int) -> Any:
        return TensorFormat[self._network.options.get("formats", {}).get(name, "LINEAR")]

    def get_tensor_format_desc(self, name: str, profile_index: int) -> str:
        return f"{self.get_tensor_format(name, profile_index).name} format"

    def is_shape_inference_io(self, name: str) -> bool:
        return name in self._network.shape_tensors

    def get_tensor_location(self, name: str) -> Any:
        return TensorLocation.HOST if self.is_shape_inference_io(name) else TensorLocation.DEVICE

    def get_tensor_profile_shape(self, name: str, profile_index: int) -> list[Dims]:
        if -1 not in self._network.shape(name):  # a shape tensor too
            return [self.get_tensor_shape(name)] * 3
        return [Dims(sizes) for sizes in self._network.profiles[profile_index][name]]

    # The bindings have the names of these two the wrong way round.
    def get_tensor_profile_values(self, name: int, profile_index: str) -> Any:
        if not self.is_shape_inference_io(profile_index):
            raise RuntimeError("not an input shape tensor")
        return self._network.profiles[name][profile_index]

    def get_aliased_input_tensor(self, name: str) -> Any:
        return self._network.options.get("aliases", {}).get(name)

    def get_engine_stat(self, stat: Any) -> int:
        return 0 if self._network.options.get("stripped") else -1

    def create_execution_context(self, strategy: Any) -> "IExecutionContext":
        return IExecutionContext(self._network)


class IExecutionContext:
    active_optimization_profile = 0

    def __init__(self, network: _Network) -> None:
        self._network, self._scratch = network, 0
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._addresses: dict[str, int] = {}
        self._allocators: dict[str, Any] = {}
        self._staged: dict[tuple[str, tuple[int, ...]], Any] = {}
        self._functions: list[Any] = []  # a graph may call any of them

    def set_optimization_profile_async(self, profile_index: int, stream_handle: int) -> bool:
        assert profile_index < len(self._network.profiles)
        self._network.contexts_left -= 1
        if self._network.contexts_left < 0:
            self._network.fail("Error Code 2: OutOfMemory")
            raise RuntimeError("the profile was not set")
        self.active_optimization_profile = profile_index
        return True

    def set_device_memory(self, memory: int, size: int) -> None:
        assert memory % 256 == 0
        assert size >= ICudaEngine.device_memory_size_v2
        self._scratch = memory

    def set_input_shape(self, name: str, shape: tuple[int, ...]) -> bool:
        engine = ICudaEngine(self._network)
        least, _, most = engine.get_tensor_profile_shape(name, self.active_optimization_profile)
        if len(shape) != len(least) or any(
            not low <= size <= high for low, size, high in zip(least, shape, most, strict=True)
        ):
            return self._network.fail(f"{name} does not satisfy any optimization profiles")
        self._shapes[name] = shape
        return True

    def set_tensor_address(self, name: str, memory: int) -> bool:
        if name not in self._network.shape_tensors and memory % 256:
            return self._network.fail(f"{name} is not aligned")
        self._addresses[name] = memory
        return True

    def set_output_allocator(self, name: str, output_allocator: IOutputAllocator) -> bool:
        assert isinstance(output_allocator, IOutputAllocator)
        assert name not in self._allocators, "the bindings would hold one more reference"
        self._allocators[name] = output_allocator
        return True

    def get_tensor_shape(self, name: str) -> Dims:
        return Dims(self._network.shape(name) if name in self._network.late else self._shapes[name])

    def infer_shapes(self) -> list[str]:
        network = self._network
        try:
            outputs = network.compute({name: self._host(name) for name in network.inputs})
        except Exception as error:
            network.fail(str(error))
            raise RuntimeError("infer_shapes failed") from None
        self._shapes |= {name: value.shape for name, value in outputs.items()}
        for name in network.shape_tensors & outputs.keys() & self._addresses.keys():
            self._host(name)[...] = outputs[name]
        return []

    def _host(self, name: str) -> Any:
        """Returns a shape tensor, or the pinned memory that another passes through."""
        network, shape = self._network, self._shapes[name]
        if name in network.shape_tensors:
            return network.array_at(self._addresses[name], name, shape)
        if (name, shape) not in self._staged:
            address = _result(driver.cuMemHostAlloc(8 * int(np.prod(shape)) + 1, 0))
            self._staged[name, shape] = network.array_at(address, name, shape)
        return self._staged[name, shape]

    def execute_async_v3(self, stream_handle: int) -> bool:
        assert self._scratch
        network = self._network
        for name in network.types:
            if not self._addresses.get(name) and name not in self._allocators:
                return network.fail(f"{name} has neither an address nor an allocator")
        for output, source in network.options.get("aliases", {}).items():
            if self._addresses[output] != self._addresses[source]:
                return network.fail(f"{output} must have the address of {source}")
        inputs = {name: self._host(name) for name in network.inputs}
        for name, array in self._copied(inputs):
            source, size = self._addresses[name], array.nbytes
            _result(driver.cuMemcpyDtoHAsync(array.ctypes.data, source, size, stream_handle))
        if network.late and not self._allocate_late_outputs(inputs, stream_handle):
            return False
        outputs = dict(self._copied({name: self._host(name) for name in network.outputs}))

        def kernels(_: object) -> None:
            values = network.compute(inputs)
            for name, array in outputs.items():
                array[...] = values[name]

        self._functions.append(_HostFunction(kernels))
        function = driver.CUhostFn(ctypes.cast(self._functions[-1], ctypes.c_void_p).value)
        _result(driver.cuLaunchHostFunc(stream_handle, function, 0))
        for name, array in outputs.items():
            target, size = self._addresses[name], array.nbytes
            _result(driver.cuMemcpyHtoDAsync(target, array.ctypes.data, size, stream_handle))
        return True

    def _allocate_late_outputs(self, inputs: dict[str, Any], stream: int) -> bool:
        network = self._network
        if driver.cuStreamSynchronize(stream) != (driver.CUresult.CUDA_SUCCESS,):
            return network.fail("the stream is being captured")
        values = network.compute(inputs)
        for name in network.late:
            # TensorRT may ask for more than it fills, and never asks for nothing.
            size = max(values[name].nbytes * network.options.get("headroom", 1), 1)
            allocator, current = self._allocators[name], self._addresses.get(name, 0)
            try:
                address = allocator.reallocate_output_async(name, current, size, 256, stream)
            except Exception as error:  # it does not cross the library
                print(error, file=sys.stderr)
                address = 0
            if not address:
                return network.fail(f"the allocator of {name} returned null")
            self._addresses[name], self._shapes[name] = address, values[name].shape
            allocator.notify_shape(name, Dims(values[name].shape))
        return True

    def _copied(self, arrays: dict[str, Any]) -> list[tuple[str, Any]]:
        on_host = self._network.shape_tensors
        return [(name, a) for name, a in arrays.items() if a.size and name not in on_host]
