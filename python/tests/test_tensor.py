"""Tensors and the conversions around them."""

import gc

import numpy as np
import pytest

import triton_python_backend_utils as pb

NUMERIC = [
    "bool",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
]


@pytest.mark.parametrize(("number", "name"), list(enumerate(NUMERIC, start=1)))
def test_numeric_types(number, name):
    array = np.arange(6).reshape(2, 3).astype(name)
    tensor = pb.Tensor("t", array)
    assert (tensor.triton_dtype(), tensor.shape(), tensor.is_cpu()) == (number, [2, 3], True)
    assert pb.numpy_to_triton_type(array.dtype.type) == number
    assert pb.triton_to_numpy_type(number) is array.dtype.type
    configured = "TYPE_" + name.upper().replace("FLOAT", "FP")
    assert pb.triton_string_to_numpy(configured) == array.dtype

    back = pb.Tensor.from_dlpack("u", tensor.to_dlpack()).as_numpy()
    assert (back.dtype, back.tolist()) == (array.dtype, array.tolist())
    assert np.shares_memory(back, array)
    assert back.flags.writeable


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.array([[1, 2], [3, 4]], "<i2").T, b"\1\0\3\0\2\0\4\0"),
        (np.array([1, 2], ">i2"), b"\1\0\2\0"),
        (np.array([1, 2, 3], "u1")[::-2], b"\3\1"),
        (np.broadcast_to(np.uint8(7), 2), b"\7\7"),
        (np.longlong(1), b"\1" + bytes(7)),
    ],
)
def test_elements_are_put_in_the_order_of_the_wire(array, expected):
    tensor = pb.Tensor("t", array)
    assert tensor.shape() == list(array.shape)
    assert tensor.as_numpy().flags.c_contiguous
    assert tensor.as_numpy().tobytes() == expected


def test_strings():
    array = np.array([[b"a\0", "é"], [7, b""]], object).T
    encoded = b"\2\0\0\0a\0" + b"\1\0\0\x007" + b"\2\0\0\0\xc3\xa9" + b"\0\0\0\0"
    assert pb.serialize_byte_tensor(array) == encoded
    assert pb.deserialize_bytes_tensor(encoded).tolist() == [b"a\0", b"7", "é".encode(), b""]
    assert pb.Tensor("t", array).triton_dtype() == pb.numpy_to_triton_type(np.bytes_) == 13
    with pytest.raises(ValueError, match="longer than the buffer"):
        pb.deserialize_bytes_tensor(encoded[:5])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: pb.Tensor("", np.zeros(1)), "cannot be an empty string"),
        (lambda: pb.Tensor("t", [1]), "needs a NumPy array, not list"),
        (lambda: pb.Tensor("t", np.zeros(1, complex)), "dtype is not supported.*complex128"),
        (lambda: pb.Tensor("t", np.array([b"a"])).to_dlpack(), "string tensors"),
        (lambda: pb.Tensor.from_dlpack("t", 3), "must be an unused DLPack capsule"),
        (lambda: pb.InferenceResponse([np.zeros(1)]), "only Tensor objects, not ndarray"),
        (lambda: pb.InferenceResponse(error="no"), "must be a TritonError"),
        (lambda: pb.InferenceResponse(parameters={"a": []}), "bool/int/str"),
    ],
)
def test_misuse(misuse, message):
    with pytest.raises((TypeError, pb.TritonModelException), match=message):
        misuse()


def test_a_read_only_array_is_exported_as_a_copy():
    array = np.frombuffer(b"\1\2", np.uint8)
    exported = np.from_dlpack(pb.Tensor("t", array))
    assert exported.tolist() == [1, 2]
    assert not np.shares_memory(exported, array)


@pytest.mark.parametrize(("name", "number"), [("bfloat16", 14), ("bool", 1), ("float16", 10)])
def test_torch_both_ways(name, number):
    import torch

    def make():
        return torch.tensor([[1.5, 0], [-2, 0], [0, 8]]).to(getattr(torch, name)).T

    for tensor in (
        pb.Tensor.from_dlpack("t", make()),
        pb.Tensor.from_dlpack("t", torch.to_dlpack(make().contiguous())),
    ):
        gc.collect()
        assert tensor.triton_dtype() == number
        torch.testing.assert_close(torch.from_dlpack(tensor.to_dlpack()), make())
        torch.testing.assert_close(torch.from_dlpack(tensor), make())
        if name == "bfloat16":
            with pytest.raises(pb.TritonModelException, match="BF16"):
                tensor.as_numpy()
