"""What neso.snapshot gives back. e2e/test_instant_python.py has it with a server."""

import gc
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge

import neso
from neso import _mapped

RANDOM = np.random.default_rng(0)


@pytest.fixture
def again(tmp_path):
    def dump_and_load(value):
        _mapped.dump(value, tmp_path)
        return _mapped.load(tmp_path)

    return dump_and_load


def file_behind(data):
    address = data.data_ptr() if isinstance(data, torch.Tensor) else data.ctypes.data
    for line in Path("/proc/self/maps").read_text().splitlines():
        low, high = (int(bound, 16) for bound in line.split()[0].split("-"))
        if low <= address < high:
            return Path(line.split()[-1]).name
    raise LookupError(address)


def grid():
    return np.arange(24.0).reshape(4, 6)


@pytest.mark.parametrize(
    "array",
    [
        grid(),
        grid().T,
        grid()[::-1, ::-2],
        grid()[:, 2],
        grid().astype(">i2"),
        np.broadcast_to(np.arange(3), (5, 3)),
        np.array(2.5),
        np.array(["a", "bcd"]),
        np.array(["2020-01-01"], "datetime64[D]"),
        np.rec.array([(1, 2.0)], dtype=[("a", "i1"), ("b", "f8")]),
    ],
)
def test_arrays_are_mapped(again, array):
    got = again(array)
    np.testing.assert_array_equal(got, array, strict=True)
    assert (type(got), got.flags.writeable) == (type(array), array.flags.writeable)
    assert file_behind(got) == "memory"


def test_arrays_that_cannot_be_mapped_are_copied(again):
    ragged = np.array([grid(), "text", None], dtype=object)
    got, empty, masked = again([ragged, np.empty((0, 3)), np.ma.masked_less(grid(), 5)])
    assert (file_behind(got[0]), got[1], got[2]) == ("memory", "text", None)
    assert empty.shape == (0, 3)
    assert masked.count() == 19


def test_a_thin_slice_does_not_keep_its_whole_array(again, tmp_path):
    column = RANDOM.random((1000, 1000))[:, 3]
    np.testing.assert_array_equal(again(column), column)
    assert (tmp_path / "memory").stat().st_size < 9000


def test_random_views_stay_views(again):
    bases = [RANDOM.random(200) for _ in range(3)]
    views = []
    for _ in range(40):
        low, high = sorted(RANDOM.choice(200, 2, replace=False))
        views.append(bases[RANDOM.integers(3)][low:high][:: RANDOM.choice([-3, -1, 1, 2])])
    got = again(views)
    for step, (view, twin) in enumerate(zip(views, got, strict=True)):
        view[:] += step
        twin[:] += step
    for view, twin in zip(views, got, strict=True):
        np.testing.assert_array_equal(twin, view)


def test_writes_are_private(again, tmp_path):
    array, tensor = again([np.zeros(5), torch.zeros(5)])
    array += 1
    tensor += 1
    assert [float(part.sum()) for part in _mapped.load(tmp_path)] == [0, 0]


def test_the_mapping_ends_with_its_last_array(again, tmp_path):
    gc.disable()
    try:
        array, tensor = again([np.ones(5), torch.ones(5)])
        del array
        assert tensor.sum() == 5
        del tensor
        assert str(tmp_path) not in Path("/proc/self/maps").read_text()
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.bool, torch.complex64, torch.uint16, torch.float8_e4m3fn]
)
def test_tensors_are_mapped(again, dtype):
    tensor = torch.arange(24).reshape(4, 6).to(dtype)[1:, ::2].T
    got = again(tensor)
    assert (got.dtype, got.stride(), got.tolist()) == (dtype, tensor.stride(), tensor.tolist())
    assert file_behind(got) == "memory"


def test_unusual_tensors(again):
    sparse, empty, meta = again(
        [torch.eye(3).to_sparse(), torch.empty(0, 2), torch.empty(2, device="meta")]
    )
    assert torch.equal(sparse.to_dense(), torch.eye(3))
    assert file_behind(sparse.values()) == "memory"
    assert (empty.shape, meta.is_meta) == ((0, 2), True)


def test_tensors_and_arrays_stay_tied(again):
    base = torch.zeros(8)
    whole, part, bits, array = again([base, base[2:4], base.view(torch.int32), base.numpy()[3:]])
    whole[3] = 1
    assert (part[1], bits[3], array[0]) == (1, 0x3F800000, 1)
    assert part.untyped_storage().data_ptr() == whole.untyped_storage().data_ptr()


def test_a_module(again):
    layers = [torch.nn.Embedding(9, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 9)]
    layers[2].weight = layers[0].weight
    module = torch.nn.Sequential(*layers).eval()
    got = again(module)
    assert torch.equal(got(torch.arange(9)), module(torch.arange(9)))
    assert got[2].weight is got[0].weight
    assert got[0].weight.requires_grad
    assert not got.training
    assert {file_behind(tensor) for tensor in got.state_dict().values()} == {"memory"}


@dataclass
class Estimators:
    linear: Ridge
    forest: RandomForestRegressor


def test_estimators(again):
    x, y = RANDOM.random((30, 4)), RANDOM.random(30)
    fitted = Estimators(Ridge().fit(x, y), RandomForestRegressor(3).fit(x, y))
    got = again(fitted)
    np.testing.assert_array_equal(got.linear.predict(x), fitted.linear.predict(x))
    np.testing.assert_array_equal(got.forest.predict(x), fitted.forest.predict(x))
    assert file_behind(got.linear.coef_) == "memory"


def test_torch_is_imported_only_for_tensors(tmp_path):
    _mapped.dump({"a": grid()}, tmp_path)
    code = (
        "import sys, pathlib; from neso import _mapped; folder = pathlib.Path(sys.argv[1]);"
        "_mapped.dump(_mapped.load(folder)['a'].copy(), folder); assert 'torch' not in sys.modules"
    )
    package = Path(neso.__file__).parent.parent
    subprocess.run([sys.executable, "-c", code, tmp_path], cwd=package, check=True)


def test_without_a_server_it_only_builds():
    value = [lambda: "cannot be pickled"]
    assert neso.snapshot("key", lambda: value) is value
    with pytest.raises(ZeroDivisionError):
        neso.snapshot("key", lambda: 1 / 0)
    with pytest.raises(TypeError, match="not str and list"):
        neso.snapshot("key", value)
