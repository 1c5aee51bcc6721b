"""The parts of the pytorch backend that depend on hardware or on a compiler's output."""

import json
import math
from types import SimpleNamespace

import pytest
import torch

from neso.frameworks import BadModelError, BadRequestError, BrokenError
from neso.frameworks.pytorch import blame, placement
from neso.frameworks.pytorch_compiled import mismatch
from neso.frameworks.pytorch_exported import Relocation
from neso.frameworks.pytorch_signature import Dynamic
from neso.frameworks.pytorch_wrapper import Wrapper


@pytest.mark.parametrize(("kind", "want"), [("CPU", "cpu"), ("GPU", "cuda:2"), ("MODEL", "None")])
def test_an_instance_is_placed_by_its_kind(kind, want):
    assert str(placement(SimpleNamespace(kind=kind, device=2))) == want


@pytest.mark.parametrize(
    ("saved", "target", "want"),
    [
        ("cpu cpu", "cuda:1", "cuda:1 cuda:1"),
        ("cuda:0 cpu", "cuda:1", "cuda:1 cpu"),
        ("cuda:0 cuda:1", "cpu", "cpu cpu"),
        ("cuda:0 cuda:1", None, "cuda:0 cuda:1"),
    ],
)
def test_a_program_moves_but_what_it_keeps_off_its_card_stays(saved, target, want):
    def devices(names):
        return [{"type": d.type, "index": d.index} for d in map(torch.device, names.split())]

    graph = json.dumps(devices(saved)).encode()
    relocate = Relocation(graph, target and torch.device(target))
    assert json.loads(graph, object_hook=relocate) == devices(want)


@pytest.mark.parametrize(
    ("error", "want"),
    [
        (IndexError("index out of range in self"), BadRequestError),
        (RuntimeError("CUDA error: device-side assert triggered"), BrokenError),
        (RuntimeError("Expected all tensors to be on the same device"), BadModelError),
        (RuntimeError("CUDA error: out of memory"), MemoryError),
        (torch.OutOfMemoryError("Tried to allocate 2 GiB"), MemoryError),
    ],
)
def test_only_a_refusal_is_the_callers_fault(error, want):
    assert type(blame(error)) is want


def test_a_package_needs_the_instructions_that_it_was_compiled_for():
    metadata = {"AOTI_CPU_ISA": "AVX512 AMX_TILE"}
    assert mismatch(metadata, ["avx2", "avx512f", "amx_tile"]) == ""
    assert "AMX_TILE" in mismatch(metadata, ["avx2", "avx512f"])


CHANNELS_LAST = """
in_spec_ = R"([])";
out_spec_ = R"([])";
static void check_input_0(
    ConstantHandle x = ConstantHandle(input_handles[0]);
    aoti_torch_dtype_float16();
    if (x_size[0] < 2) {}
    if (3 != x_size[1]) {}
    if (x_size[2] < 8) {}
    if (x_size[2] > 64) {}
    if (5 != x_size[3]) {}
    if (1 != x_stride[1]) {}
    if (15 != x_stride[2]) {}
    if (3 != x_stride[3]) {}
}
assert_size_stride(x, {s0, 3L, s1, 5L}, {15L*s1, 1L, 15L, 3L}, "input");
"""


def test_a_package_gets_its_inputs_in_the_layout_that_it_was_compiled_for():
    wrapper = Wrapper(CHANNELS_LAST)
    assert wrapper.inputs[0].shape == [Dynamic("s0", 2, math.inf), 3, Dynamic("s1", 8, 64), 5]
    (sample,) = wrapper.samples(2)
    assert (sample.dtype, sample.shape) == (torch.float16, (4, 3, 16, 5))
    assert sample.is_contiguous(memory_format=torch.channels_last)
    assert not wrapper.varies_only_by_rows()
