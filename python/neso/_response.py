"""What a model answers, or is answered."""

import json
import math
from collections.abc import Iterable, Mapping

from neso._errors import ErrorCode, TritonError, TritonModelException
from neso._tensor import Tensor, checked_tensors

Parameters = Mapping[str, bool | int | float | str]


class InferenceResponse:
    """Outputs or an error. With an error, the outputs are not sent."""

    __slots__ = ("_error", "_outputs", "_parameters")

    def __init__(
        self,
        output_tensors: Iterable[Tensor] = (),
        error: TritonError | None = None,
        parameters: Parameters | None = None,
    ) -> None:
        if error is not None and not isinstance(error, TritonError):
            raise TypeError(f"error must be a TritonError, not {type(error).__name__}")
        self._outputs = checked_tensors(output_tensors, "output_tensors")
        self._error = error
        self._parameters = None if parameters is None else checked_parameters(parameters)

    def output_tensors(self) -> list[Tensor]:
        return self._outputs.copy()

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error

    def parameters(self) -> str:
        """Returns a JSON object, as text."""
        return json.dumps(self._parameters or {})

    def __repr__(self) -> str:
        return f"<InferenceResponse {self._error or self._outputs}>"


def failure(message: str, code: ErrorCode = ErrorCode.INTERNAL) -> InferenceResponse:
    return InferenceResponse(error=TritonError(message, code))


def checked_parameters(parameters: Parameters) -> Parameters:
    if not isinstance(parameters, Mapping):
        raise TypeError(f"parameters must be a dict, not {type(parameters).__name__}")
    for key, value in parameters.items():
        if not isinstance(key, str):
            raise TritonModelException(
                f"Expect parameters keys to have type str, found type {type(key)}"
            )
        if not isinstance(value, (int, float, str)):
            raise TritonModelException(
                f"Expect parameters values to have type bool/int/str, found type {type(value)}"
            )
        if isinstance(value, float) and not math.isfinite(value):
            raise TritonModelException(f"Parameter {key!r} is {value}; send it as a str.")
    return dict(parameters)


def get_output_tensor_by_name(inference_response: InferenceResponse, name: str) -> Tensor | None:
    for tensor in inference_response.output_tensors():
        if tensor.name() == name:
            return tensor
    return None
