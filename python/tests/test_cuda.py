"""DLPack for memory on a card. No test here reads it, so none needs a driver."""

import gc
import weakref

import pytest

import triton_python_backend_utils as pb
from neso import _cuda, _dlpack
from neso._datatypes import NUMBERS

ADDRESS = 0x1000  # unmapped, so that a read would crash


class Owner:
    pass


@pytest.mark.parametrize("datatype", ["FP32", "BF16", "BOOL", "INT64"])
def test_a_capsule_keeps_the_card_the_type_and_the_owner(datatype):
    owner = Owner()
    alive = weakref.ref(owner)
    capsule = _cuda.view(ADDRESS, 3, NUMBERS[datatype], (2, 5), owner).__dlpack__()
    header = _dlpack._header(capsule)
    assert (header.data, header.device_type, header.device_id) == (ADDRESS, 2, 3)

    tensor = pb.Tensor.from_dlpack("t", capsule)
    del owner, capsule
    assert (tensor.is_cpu(), tensor.__dlpack_device__()) == (False, (2, 3))
    assert (tensor.shape(), tensor.triton_dtype()) == ([2, 5], NUMBERS[datatype])
    assert "on GPU 3" in repr(tensor._data)
    with pytest.raises(pb.TritonModelException, match="stored in GPU"):
        tensor.as_numpy()
    assert alive() is not None
    del tensor
    gc.collect()
    assert alive() is None


def test_a_strided_tensor_on_a_card_is_refused():
    strided = _cuda.view(ADDRESS, 0, NUMBERS["FP32"], (2, 5), None)._unreadable.T
    with pytest.raises(pb.TritonModelException, match="not contiguous"):
        pb.Tensor.from_dlpack("t", _dlpack.to_capsule(strided, NUMBERS["FP32"], 0))
