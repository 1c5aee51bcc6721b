"""Single gRPC calls, each on a connection of its own."""

from typing import Any

import tritonclient.grpc as grpcclient
from numpy.typing import NDArray
from tritonclient.utils import np_to_triton_dtype

from e2e.harness import Server


def infer(server: Server, model: str, outputs: Any = None, **arrays: NDArray[Any]) -> Any:
    inputs = [
        grpcclient.InferInput(name, a.shape, np_to_triton_dtype(a.dtype)).set_data_from_numpy(a)
        for name, a in arrays.items()
    ]
    with grpcclient.InferenceServerClient(server.grpc) as client:
        return client.infer(model, inputs, outputs=outputs)


def config_of(server: Server, model: str) -> Any:
    with grpcclient.InferenceServerClient(server.grpc) as client:
        return client.get_model_config(model).config


def reasons(server: Server) -> dict[str, str]:
    """Returns what the repository index says of each model."""
    with grpcclient.InferenceServerClient(server.grpc) as client:
        return {row.name: row.reason for row in client.get_model_repository_index().models}
