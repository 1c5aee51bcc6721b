"""The kernels that ONNX Runtime's optimizer chooses do not end the server either."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from tritonclient.utils import InferenceServerException

from e2e import models
from e2e.calls import infer
from e2e.test_onnx import ones


def node(operator, inputs, output="y", **attributes):
    return helper.make_node(operator, inputs.split(), [output], **attributes)


# By model: nodes, weights, declared shapes, a request that works, one that crashes the
# runtime, and what the server says to that one.
CASES = {
    "residual": (
        [node("Add", "a b", "sum"), node("LayerNormalization", "sum scale bias")],
        {"scale": ones(8), "bias": ones(8)},
        {"a": ("rows", "length", 8), "b": ("rows", "length", 8)},
        {"a": ones(2, 3, 8), "b": ones(2, 3, 8)},
        {"a": ones(2, 3, 8), "b": ones(0, 3, 8)},
        "INVALID_ARGUMENT.*'b' is empty",
    ),
    "product": (
        [node("Transpose", "a", "moved", perm=[1, 0, 2]), node("MatMul", "moved w")],
        {"w": ones(2, 8, 4)},
        {"a": ("length", 2, 8)},
        {"a": ones(3, 2, 8)},
        {"a": ones(0, 2, 8)},
        "INVALID_ARGUMENT.*'a' is empty",
    ),
    "padded": (
        [node("MaxPool", "a", kernel_shape=[3, 3], pads=[1] * 4)],
        {},
        {"a": ("rows", 16, "height", "width")},
        {"a": ones(1, 16, 6, 6)},
        {"a": ones(0, 16, 0, 6)},
        "INVALID_ARGUMENT.*'a' is empty",
    ),
    "pooling": (
        [node("Conv", "a w", "c"), node("MaxPool", "c", kernel_shape=[2, 2])],
        {"w": ones(16, 3, 3, 3)},
        {"a": (1, 3, "height", "width")},
        {"a": ones(1, 3, 7, 7)},
        {"a": ones(1, 3, 3, 7)},
        "INTERNAL.*divided by zero",
    ),
}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("fusions")
    for name, (nodes, weights, shapes, *_) in CASES.items():
        inputs = [
            helper.make_tensor_value_info(key, TensorProto.FLOAT, shape)
            for key, shape in shapes.items()
        ]
        output = models.value("y", "FP32", [-1] * len(shapes["a"]))
        models.write(root, name, models.build(nodes, inputs, [output], weights))
    return root


@pytest.mark.parametrize("name", CASES)
def test_a_request_that_crashes_a_fused_kernel_fails_alone(serve, repository, name):
    server = serve(repository, "--backend-config=default-max-batch-size=0")
    *_, sound, fatal, error = CASES[name]
    with pytest.raises(InferenceServerException, match=error):
        infer(server, name, **fatal)
    (want,) = models.reference(repository / name / "1/model.onnx").run(None, sound)
    np.testing.assert_allclose(infer(server, name, **sound).as_numpy("y"), want, rtol=1e-5)
