"""Runs batches through an engine, on one stream."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorrt as trt

from neso import _cuda
from neso._datatypes import NUMBERS, STORAGE
from neso.frameworks import Array, BadModelError, BadRequestError, Instance, Model, tensorrt_config
from neso.frameworks.tensorrt_cuda import Buffer, CudaError, Graph, Stream
from neso.frameworks.tensorrt_engine import Engine
from neso.frameworks.tensorrt_signature import Port, Shape, best_profile

# Each graph has a context of its own, as changing a context's shapes spoils what it recorded.
MAX_GRAPHS = 32


def _dtype(port: Port) -> np.dtype[Any]:
    return STORAGE[NUMBERS[port.type]]


class _LateOutput(trt.IOutputAllocator):  # type: ignore[misc]
    """An output whose shape depends on the data, and so is known only as the engine runs."""

    def __init__(self) -> None:
        trt.IOutputAllocator.__init__(self)
        self.buffer = Buffer()
        self.shape: Shape = ()
        self.failure: CudaError | None = None

    def reallocate_output_async(
        self, _name: str, _memory: object, size: int, _alignment: int, _stream: object
    ) -> int:
        try:
            self.buffer.reserve(size)
        except CudaError as error:  # which the bindings would only print
            self.failure = error
            return 0
        return self.buffer.address

    def notify_shape(self, _name: str, shape: Sequence[int]) -> None:
        self.shape = tuple(shape)


class _Context:
    """An execution context, which keeps one profile, and the shapes that it was last given."""

    def __init__(self, native: Any) -> None:
        self.native = native
        self.extents: tuple[Shape, ...] | None = None
        self.outputs: dict[str, Shape] = {}  # all but the late ones
        self.late: set[str] = set()  # the outputs that have been given their allocators
        self.graph: Graph | None = None


class Runner:
    """Its contexts never run at once, so they share their scratch memory and their tensors'."""

    def __init__(self, model: Model, engine: Engine, instance: Instance) -> None:
        self._model, self._engine, self._signature = model, engine, engine.signature
        self._profiles = engine.signature.named(instance.group.get("profile", ()))
        self._graphs = tensorrt_config.graphs(model, instance.config, engine.signature)
        self._batches = instance.config["max_batch_size"] > 0
        unbatched = tensorrt_config.unbatched_inputs(instance.config)
        with_rows = (p for p in self._signature.inputs if not (p.is_shape or p.name in unbatched))
        self._counts_rows = next((port.name for port in with_rows), None)

        self._stream = Stream()
        self._scratch = Buffer()
        self._scratch.reserve(engine.native.device_memory_size_v2)
        self._buffers = {port.name: Buffer() for port in self._signature.ports}
        for port in self._signature.outputs:
            if source := engine.aliased_input(port.name):
                self._buffers[port.name] = self._buffers[source]
        self._staging = {port.name: Buffer(pinned=True) for port in self._signature.inputs}
        self._on_host: dict[str, Array] = {}  # TensorRT has their addresses
        self._late: dict[str, _LateOutput] = {}
        self._plain = {
            profile.index: self._new_context(profile.index) for profile in self._profiles
        }
        self._recorded: dict[tuple[Shape, ...], _Context] = {}

    def _new_context(self, profile: int) -> _Context:
        engine = self._engine.native
        native = engine.create_execution_context(
            trt.ExecutionContextAllocationStrategy.USER_MANAGED
        )
        try:
            ready = native and native.set_optimization_profile_async(profile, self._stream.handle)
        except RuntimeError:  # it is documented to return False, but raises
            ready = False
        if not ready:
            raise BadModelError(f"profile {profile} cannot be set up: {self._engine.log.reason()}")
        native.set_device_memory(self._scratch.address, engine.device_memory_size_v2)
        self._stream.wait()
        return _Context(native)

    def run(self, inputs: Mapping[str, Any], outputs: Sequence[str]) -> dict[str, Any]:
        rows = inputs[self._counts_rows].shape[0] if self._counts_rows else 1
        rows = rows if self._batches else 0
        inputs = {p.name: self._as_taken(p, inputs[p.name], rows) for p in self._signature.inputs}
        extents = tuple(
            tuple(inputs[p.name].ravel().tolist() if p.is_shape else inputs[p.name].shape)
            for p in self._signature.inputs
        )
        try:
            context = self._recorded.get(extents) or self._prepare(inputs, extents)
            self._upload(inputs)
            if context.graph is not None:
                context.graph.launch()
            else:
                self._enqueue(context)
        except CudaError as error:
            raise BadModelError(
                f"{self._engine.card} could not take the batch: {error}; if it is out of memory,"
                " lower max_batch_size, use fewer instances or unload a model"
            ) from None
        finally:
            self._stream.wait()
        results = {
            p.name: self._result(p, context) for p in self._signature.outputs if p.name in outputs
        }
        if context.graph is None and self._graphs is not None:
            self._record(context, rows, inputs)
        return results

    def _as_taken(self, port: Port, value: Any, rows: int) -> Any:
        if port.is_shape and rows:
            return np.concatenate([np.array([rows], value.dtype), value.ravel()])
        if port.on_host and not isinstance(value, np.ndarray):
            return value.to_host()
        return value

    def _prepare(self, inputs: Mapping[str, Any], extents: tuple[Shape, ...]) -> _Context:
        """Returns the context of the best profile, with shapes and addresses for these inputs."""
        profile = best_profile(self._profiles, dict(zip(inputs, extents, strict=True)))
        context = self._plain[profile.index]
        if context.extents == extents and not self._on_host:
            return context
        context.extents = None
        self._set_inputs(context, inputs)
        self._set_outputs(context)
        context.extents = extents
        return context

    def _set_inputs(self, context: _Context, inputs: Mapping[str, Any]) -> None:
        log = self._engine.log
        log.take()
        for port in self._signature.inputs:
            shape = tuple(inputs[port.name].shape)
            if not context.native.set_input_shape(port.name, shape):
                raise BadRequestError(
                    f"input {port.name!r} cannot be {list(shape)}: {log.reason()}"
                )
            self._place(context, port, shape)
            if port.on_host:
                self._on_host[port.name][...] = inputs[port.name]
        # Inferring shapes reads the inputs that are on the host, and writes such outputs.
        for port in self._signature.outputs:
            if port.on_host and -1 not in port.shape:
                self._place(context, port, port.shape)
        try:
            context.native.infer_shapes()
        except RuntimeError:
            raise BadRequestError(f"the inputs' shapes do not agree: {log.reason()}") from None

    def _set_outputs(self, context: _Context) -> None:
        for port in self._signature.outputs:
            shape = tuple(context.native.get_tensor_shape(port.name))
            if -1 in shape or port.name in self._late:
                if port.name not in context.late:  # the bindings keep a reference for each call
                    late = self._late.setdefault(port.name, _LateOutput())
                    context.native.set_output_allocator(port.name, late)
                    context.late.add(port.name)
                context.outputs.pop(port.name, None)
            else:
                self._place(context, port, shape)
                context.outputs[port.name] = shape

    def _place(self, context: _Context, port: Port, shape: Shape) -> None:
        if port.on_host:
            held = self._on_host.get(port.name)
            if held is None or held.shape != shape:
                self._forget_addresses()
                held = self._on_host[port.name] = np.empty(shape, _dtype(port))
            address = held.ctypes.data
        else:
            buffer, size = self._buffers[port.name], math.prod(shape) * _dtype(port).itemsize
            if not buffer.holds(size):
                self._forget_addresses()
                buffer.reserve(size)
            address = buffer.address
        if not context.native.set_tensor_address(port.name, address):
            raise BadModelError(
                f"tensor {port.name!r} cannot be bound: {self._engine.log.reason()}"
            )

    def _forget_addresses(self) -> None:
        """Comes before any tensor moves."""
        for context in self._plain.values():
            context.extents = None
        for context in self._recorded.values():
            assert context.graph is not None
            context.graph.close()
        self._recorded.clear()

    def _upload(self, inputs: Mapping[str, Any]) -> None:
        for port in self._signature.inputs:
            value, target = inputs[port.name], self._buffers[port.name].address
            if port.on_host:
                continue
            if isinstance(value, np.ndarray):
                self._stream.upload(target, value, self._staging[port.name])
            else:  # copied, as it may be aligned less strictly than TensorRT requires
                self._stream.copy(target, value.pointer, value.nbytes)

    def _enqueue(self, context: _Context) -> None:
        enqueued = context.native.execute_async_v3(self._stream.handle)
        if self._late:
            self._check_late_outputs()
        if not enqueued:
            raise BadModelError(f"TensorRT could not run the batch: {self._engine.log.reason()}")

    def _check_late_outputs(self) -> None:
        failure = None
        for late in self._late.values():
            failure, late.failure = failure or late.failure, None
        if failure:
            raise failure

    def _record(self, context: _Context, rows: int, inputs: Mapping[str, Any]) -> None:
        """Sets a context that has just run aside with its graph, and gives its profile another."""
        assert self._graphs is not None
        assert context.extents is not None
        shapes = {name: tuple(value.shape) for name, value in inputs.items()}
        if len(self._recorded) >= MAX_GRAPHS or not self._graphs.wants(rows, shapes):
            return
        profile = context.native.active_optimization_profile
        try:
            replacement = self._new_context(profile)
            if not self._late and not self._on_host:
                handle = self._stream.handle
                context.graph = self._stream.record(lambda: context.native.execute_async_v3(handle))
            why = "the plan waits for the card as it runs, for a loop, a branch or a shape"
        except (BadModelError, CudaError) as error:
            why = str(error)
        if context.graph is None:
            self._model.warn(f"no more CUDA graphs are recorded: {why}")
            self._engine.log.take()
            self._graphs = None
            return
        self._recorded[context.extents] = context
        self._plain[profile] = replacement

    def _result(self, port: Port, context: _Context) -> Any:
        """Returns a view that lasts until the next run."""
        shape, buffer = context.outputs.get(port.name), self._buffers[port.name]
        if shape is None:
            shape, buffer = self._late[port.name].shape, self._late[port.name].buffer
        elif port.on_host:
            values = self._on_host[port.name]
            return values[1:] if port.is_shape and self._batches else values
        if 0 in shape:
            return np.empty(shape, _dtype(port))
        card = self._engine.card.ordinal
        view = _cuda.view(buffer.address, card, NUMBERS[port.type], shape, self)
        return view.to_host()[1:] if port.is_shape and self._batches else view
