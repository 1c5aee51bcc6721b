"""The API that a model.py is written against, under the name that Triton gives it."""

from neso import _request, _sender
from neso._config import (
    ModelConfig,
    get_input_config_by_name,
    get_output_config_by_name,
    using_decoupled_model_transaction_policy,
)
from neso._datatypes import (
    TRITON_STRING_TO_NUMPY,
    deserialize_bytes_tensor,
    numpy_to_triton_type,
    serialize_byte_tensor,
    triton_string_to_numpy,
    triton_to_numpy_type,
)
from neso._errors import TritonError, TritonModelException
from neso._repository import get_model_dir, is_model_ready, load_model, unload_model
from neso._request import InferenceRequest, PreferredMemory, get_input_tensor_by_name
from neso._response import InferenceResponse, get_output_tensor_by_name
from neso._telemetry import Logger, MetricFamily
from neso._tensor import Tensor

TRITONSERVER_MEMORY_CPU = _request.MemoryType.TRITONSERVER_MEMORY_CPU
TRITONSERVER_MEMORY_GPU = _request.MemoryType.TRITONSERVER_MEMORY_GPU
TRITONSERVER_REQUEST_FLAG_SEQUENCE_END = _request.SEQUENCE_END
TRITONSERVER_REQUEST_FLAG_SEQUENCE_START = _request.SEQUENCE_START
TRITONSERVER_REQUEST_RELEASE_ALL = _request.RELEASE_ALL
TRITONSERVER_REQUEST_RELEASE_RESCHEDULE = _request.RELEASE_RESCHEDULE
TRITONSERVER_RESPONSE_COMPLETE_FINAL = _sender.FINAL

__all__ = [
    "TRITONSERVER_MEMORY_CPU",
    "TRITONSERVER_MEMORY_GPU",
    "TRITONSERVER_REQUEST_FLAG_SEQUENCE_END",
    "TRITONSERVER_REQUEST_FLAG_SEQUENCE_START",
    "TRITONSERVER_REQUEST_RELEASE_ALL",
    "TRITONSERVER_REQUEST_RELEASE_RESCHEDULE",
    "TRITONSERVER_RESPONSE_COMPLETE_FINAL",
    "TRITON_STRING_TO_NUMPY",
    "InferenceRequest",
    "InferenceResponse",
    "Logger",
    "MetricFamily",
    "ModelConfig",
    "PreferredMemory",
    "Tensor",
    "TritonError",
    "TritonModelException",
    "deserialize_bytes_tensor",
    "get_input_config_by_name",
    "get_input_tensor_by_name",
    "get_model_dir",
    "get_output_config_by_name",
    "get_output_tensor_by_name",
    "is_model_ready",
    "load_model",
    "numpy_to_triton_type",
    "serialize_byte_tensor",
    "triton_string_to_numpy",
    "triton_to_numpy_type",
    "unload_model",
    "using_decoupled_model_transaction_policy",
]
