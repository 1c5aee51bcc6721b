"""How a configuration's tensors and parameters reach TorchScript."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from tritonclient.grpc import InferRequestedOutput

from e2e import pytorch_models as saved
from e2e import pytorch_rig
from e2e.pytorch_rig import ONE, TYPES, close, declare, parameters

rig = pytorch_rig.rig


@pytest.mark.parametrize(
    ("inputs", "outputs", "a", "b", "total", "difference"),
    [
        ("b a", "S D", "a", "b", "S", "D"),
        ("x__1 y__0", "D__1 S__0", "y__0", "x__1", "S__0", "D__1"),
        ("z__1 y", "S__1 D", "z__1", "y", "S__1", "D"),
    ],
    ids=["names", "ordinals", "order"],
)
def test_tensors_bind_by_tritons_rules(rig, inputs, outputs, a, b, total, difference):
    name = rig.add(saved.add_sub(), 'platform: "pytorch_libtorch"\n' + declare(inputs, outputs))
    close(rig.infer(name, {a: 5 * ONE, b: 2 * ONE}), {total: 7 * ONE, difference: 3 * ONE})
    assert ("by its place in the configuration" in rig.log(name)) == (a == "z__1")


def test_a_dict_argument_takes_inputs_by_key_and_nested_results_are_flattened(rig):
    source = """def forward(self, given: Dict[str, Tensor]):
                    return [given["p"] * 2, given["q"]], (given["p"] - given["q"],)"""
    name = rig.add(saved.from_source(source), declare("q p", "LAST__2 FIRST__0"))
    close(rig.infer(name, {"p": 5 * ONE, "q": ONE}), {"FIRST__0": 10 * ONE, "LAST__2": 4 * ONE})


def test_strings_are_lists(rig):
    source = """def forward(self, words: List[str]):
                    return [w + "!" for w in words], torch.tensor([[w == "b"] for w in words])"""
    name = rig.add(
        saved.from_source(source), declare("words:STRING", "LOUD:STRING B:BOOL", dims="1")
    )
    answer = rig.infer(name, {"words": np.array([["né".encode()], [b"b"]], object)})
    assert answer["LOUD"].tolist() == [["né!".encode()], [b"b!"]]
    assert answer["B"].tolist() == [[False], [True]]
    assert "utf-8" in rig.rejection(name, {"words": np.array([[b"\xff"]], object)})


def test_an_optional_input_falls_back_on_its_default(rig):
    source = """def forward(self, x, bias: Optional[Tensor] = None, scale: float = 3.0):
                    return x * scale if bias is None else x + bias"""
    optional = 'input { name: "bias" data_type: TYPE_FP32 dims: -1 optional: true }'
    name = rig.add(saved.from_source(source), declare("x", "y", optional))
    close(rig.infer(name, {"x": ONE})["y"], 3 * ONE)
    close(rig.infer(name, {"x": ONE, "bias": ONE})["y"], 2 * ONE)


def test_every_type_crosses_unchanged_and_so_does_a_strided_result(rig):
    source = """def forward(self, given: Dict[str, Tensor]):
                    for key in given.keys():
                        given[key] = (given[key] * given[key]).transpose(1, 2)
                    return given"""
    tensors = " ".join(f"{kind}:{kind}" for kind in TYPES)
    name = rig.add(saved.from_source(source), declare(tensors, tensors, dims="-1,-1"))
    inputs = {kind: (torch.rand(2, 3, 5) * 9).to(dtype) for kind, dtype in TYPES.items()}
    want = {kind: (value * value).transpose(1, 2) for kind, value in inputs.items()}
    torch.testing.assert_close(rig.infer(name, inputs), want, atol=0, rtol=0)


def test_a_sequence_gets_its_controls_and_state(rig):
    source = """def forward(self, x, total, start, id):
                    total = torch.where(start.view(-1, 1) > 0, x, total + x)
                    return total + id.view(-1, 1), total"""
    sequences = """sequence_batching {
      control_input { name: "ID__3" control { kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_INT32 } }
      control_input { name: "START__2" control { kind: CONTROL_SEQUENCE_START int32_false_true: [0, 1] } }
      state { input_name: "IN__1" output_name: "OUT__1" data_type: TYPE_FP32 dims: 1 }
    }"""  # noqa: E501
    name = rig.add(saved.from_source(source), declare("X__0", "Y__0", sequences, dims="1"))
    steps = [(100, 1, True), (200, 5, True), (100, 2, False), (200, 5, False), (100, 4, True)]
    answers = [
        rig.infer(name, {"X__0": x * ONE}, sequence_id=sequence, sequence_start=starts)[
            "Y__0"
        ].item()
        for sequence, x, starts in steps
    ]
    assert answers == [101, 205, 103, 210, 104]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (None, 'declare them in config.pbtxt, as in: input { name: "a" data_type'),
        (declare("a", "S"), "no input is declared for forward()'s argument b: Tensor"),
        (declare("a b c", "S"), "input 'c' stands for the model's input 2, counting from 0"),
        (declare("x__0 y__0", "S"), "inputs 'x__0' and 'y__0' both stand for a"),
        (declare("a b:STRING", "S"), "input 'b' does not fit forward()'s argument b: Tensor"),
        (declare("a b", "S__2"), "output 'S__2' stands for the model's output 2"),
        (declare("a b", "S", parameters(INFERENCE_MODE="maybe")), "write true or false"),
    ],
    ids=["none", "too few", "too many", "twice", "strings", "no such output", "parameter"],
)
def test_a_config_that_does_not_fit_is_refused(rig, config, message):
    assert message in rig.refusal(saved.add_sub(), config)


def test_an_output_of_another_type_is_not_the_callers_fault(rig):
    name = rig.add(saved.add_sub(), declare("a b", "S:INT64"))
    message = rig.rejection(name, {"a": ONE, "b": ONE}, "INTERNAL")
    assert "output 'S' is declared INT64, but the model returned torch.float32" in message


def test_torchscript_takes_its_own_parameters_and_kind_model_and_warns_of_training(rig):
    switches = ("ENABLE_JIT_EXECUTOR", "ENABLE_JIT_PROFILING", "ENABLE_TENSOR_FUSER")
    more = parameters(DISABLE_OPTIMIZED_EXECUTION="true", **dict.fromkeys(switches, "false"))
    more += parameters(ENABLE_CACHE_CLEANING="true") + "instance_group { kind: KIND_MODEL }"
    name = rig.add(saved.scripted(nn.Dropout(1.0)), declare("x", "y", more))
    close(rig.infer(name, {"x": ONE})["y"], 0 * ONE)
    (warning,) = re.findall("WARN.*", rig.log(name))
    assert "saved in training mode" in warning


# It registers through torch's C interface, and so needs no headers.
OPERATOR = """
#include <stdint.h>
typedef void Kernel(uint64_t *stack, uint64_t arguments, uint64_t results);
int32_t aoti_torch_library_init_def(const char *, const char *, uint32_t, void **);
int32_t aoti_torch_library_def(void *, const char *);
int32_t aoti_torch_library_impl(void *, const char *, Kernel *);

static void next(uint64_t *stack, uint64_t arguments, uint64_t results) { stack[0] += 1; }

__attribute__((constructor)) static void add(void) {
  void *library;
  aoti_torch_library_init_def("example", __FILE__, __LINE__, &library);
  aoti_torch_library_def(library, "next(int n) -> int");
  aoti_torch_library_impl(library, "next", next);
}
"""


def test_a_library_of_custom_operators_is_loaded(rig, tmp_path):
    library, torch_lib = tmp_path / "libnext.so", Path(torch.__file__).parent / "lib"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", f"-L{torch_lib}", "-ltorch_cpu", "-o", library]
    subprocess.run(command, input=OPERATOR, text=True, check=True)
    torch.ops.load_library(library)
    content = saved.from_source("""def forward(self, x):
                                       return x * torch.ops.example.next(x.size(1))""")
    assert "op_library_filename" in rig.refusal(content, declare("x", "y"))
    config = declare("x", "y", 'model_operations { op_library_filename: "libnext.so" }')
    assert "cannot load the operator library 'libnext.so'" in rig.refusal(content, config)
    name = rig.add(content, config, name=rig.write(library.read_bytes(), file=library.name))
    close(rig.infer(name, {"x": torch.ones(1, 6)})["y"], torch.full((1, 6), 7.0))


def test_a_list_of_numbers_or_of_lists_is_one_result(rig):
    source = """def forward(self, texts: List[str]):
                    return [len(t) for t in texts], [t.split(" ") for t in texts], 0.5"""
    config = declare("texts:STRING:1", "LENGTH:INT32:1 WORDS:STRING HALF:INT32:1")
    name = rig.add(saved.from_source(source), config)

    def request(*texts):
        return {"texts": np.array([[text] for text in texts], object)}

    def ask(output, *texts):
        wanted = [InferRequestedOutput(output)]
        return rig.infer(name, request(*texts), outputs=wanted)[output].tolist()

    assert ask("LENGTH", b"a b", b"cd ef") == [[3], [5]]
    assert ask("WORDS", b"a b", b"cd ef") == [[b"a", b"b"], [b"cd", b"ef"]]
    assert "different lengths" in rig.rejection(name, request(b"a b", b"c"), "INTERNAL")
    assert "INT32, but the model returned float" in rig.rejection(name, request(b"a"), "INTERNAL")


def test_a_list_of_numbers_may_have_an_output_for_each(rig):
    source = "def forward(self, x: Tensor): return [float(x.min()), float(x.max())]"
    name = rig.add(saved.from_source(source), declare("x", "LOW:FP32:1 HIGH:FP32:1"))
    answer = rig.infer(name, {"x": torch.arange(2.0, 8.0)[None]})
    assert (answer["LOW"].item(), answer["HIGH"].item()) == (2, 7)


def test_strings_do_not_fit_a_dict_of_tensors(rig):
    content = saved.from_source("def forward(self, given: Dict[str, Tensor]): return given")
    assert "input 'p' does not fit" in rig.refusal(content, declare("p:STRING", "p"))


def test_a_named_tuple_binds_by_order_with_a_warning(rig):
    name = rig.add(saved.scripted(saved.Positives()), declare("x", "doubled kept", batch=0))
    close(rig.infer(name, {"x": ONE[0]}), {"doubled": ONE[0], "kept": 2 * ONE[0]})
    assert "output 'doubled' is bound to the model's output 0" in rig.log(name)
