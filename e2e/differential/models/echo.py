"""Returns each IN_X that it is given as OUT_X."""

import triton_python_backend_utils as pb_utils


def echoed(tensor):
    name = tensor.name().replace("IN_", "OUT_")
    if name == "OUT_BF16":  # NumPy has no such type
        return pb_utils.Tensor.from_dlpack(name, tensor.to_dlpack())
    return pb_utils.Tensor(name, tensor.as_numpy())


class TritonPythonModel:
    def execute(self, requests):
        return [pb_utils.InferenceResponse([echoed(t) for t in r.inputs()]) for r in requests]
