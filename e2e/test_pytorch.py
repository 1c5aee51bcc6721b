"""The pytorch backend, on files that torch saved and against torch's own predictions."""

import functools
import itertools
import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import torch
import tritonclient.grpc as grpcclient
from torch import nn
from torch.export import Dim
from tritonclient.utils import InferenceServerException

from e2e import harness, models, python_probe
from e2e import pytorch_models as saved

TYPES = {
    "BOOL": torch.bool,
    "UINT8": torch.uint8,
    "INT32": torch.int32,
    "INT64": torch.int64,
    "FP16": torch.float16,
    "BF16": torch.bfloat16,
    "FP32": torch.float32,
    "FP64": torch.float64,
}
ONE = torch.ones(1, 1)
NO_CARDS = {"CUDA_VISIBLE_DEVICES": ""}
# Full batches form, or nothing runs for a second.
BATCH_OF_4 = "dynamic_batching { preferred_batch_size: 4 max_queue_delay_microseconds: 1000000 }"


def declare(inputs, outputs, more="", kind="FP32", dims="-1"):
    """Writes a config. A tensor is NAME, or NAME:TYPE, or NAME:TYPE:DIMS."""
    lines = ["max_batch_size: 8", more]
    for side, tensors in (("input", inputs), ("output", outputs)):
        for tensor in tensors.split():
            parts = tensor.split(":")
            name, own_kind, own_dims = *parts, *(kind, dims)[len(parts) - 1 :]
            lines.append(
                f'{side} {{ name: "{name}" data_type: TYPE_{own_kind} dims: [{own_dims}] }}'
            )
    return "\n".join(lines)


def parameters(**values):
    return "\n".join(
        f'parameters {{ key: "{key}" value {{ string_value: {json.dumps(value)} }} }}'
        for key, value in values.items()
    )


class Rig:
    """A running server that models are added to."""

    def __init__(self, server, repository):
        self.server, self.repository = server, repository
        self.client = grpcclient.InferenceServerClient(server.grpc)
        self.names = (f"m{number}" for number in itertools.count())
        self.loaded = []

    def write(self, content, config=None, file="model.pt", name=None):
        name = name or next(self.names)
        (self.repository / name / "1").mkdir(parents=True, exist_ok=True)
        (self.repository / name / "1" / file).write_bytes(content)
        if config is not None:
            (self.repository / name / "config.pbtxt").write_text(config)
        return name

    def load(self, name):
        self.client.load_model(name, client_timeout=180)
        self.loaded.append(name)
        return name

    def add(self, *args, **options):
        return self.load(self.write(*args, **options))

    def refusal(self, *args, **options):
        with pytest.raises(InferenceServerException) as caught:
            self.add(*args, **options)
        assert "Traceback" not in caught.value.message()
        return caught.value.message()

    def config(self, name):
        return self.client.get_model_config(name, as_json=True)["config"]

    def infer(self, name, inputs, **options):
        tensors = []
        for key, value in inputs.items():
            if isinstance(value, np.ndarray):
                tensor = grpcclient.InferInput(key, value.shape, "BYTES").set_data_from_numpy(value)
            else:
                kind = next(kind for kind, dtype in TYPES.items() if dtype == value.dtype)
                tensor = grpcclient.InferInput(key, list(value.shape), kind)
                tensor._raw_content = value.flatten().view(torch.uint8).numpy().tobytes()
            tensors.append(tensor)
        result = self.client.infer(name, tensors, client_timeout=120, **options)
        response = result.get_response()
        return {
            output.name: result.as_numpy(output.name)
            if output.datatype == "BYTES"
            else torch.frombuffer(bytearray(raw), dtype=TYPES[output.datatype]).view(
                tuple(output.shape)
            )
            for output, raw in zip(response.outputs, response.raw_output_contents, strict=True)
        }

    def outcome(self, name, inputs):
        try:
            return self.infer(name, inputs)
        except InferenceServerException as error:
            return error

    def rejection(self, name, inputs, status="INVALID_ARGUMENT"):
        error = self.outcome(name, inputs)
        assert isinstance(error, InferenceServerException), error
        assert status in error.status(), error
        return error.message()

    def together(self, name, requests):
        with ThreadPoolExecutor(len(requests)) as pool:
            return list(pool.map(lambda inputs: self.outcome(name, inputs), requests))

    def log(self, name):
        lines = self.server.log().splitlines()
        return "\n".join(line for line in lines if re.search(rf"\bmodel={name}\b", line))

    def mappings(self, size):
        """Returns the fields of each mapping of a snapshot of at least size, by process."""
        found = {}
        for pid in descendants(self.server.process.pid):
            text = Path(f"/proc/{pid}/smaps").read_text()
            for mapping in re.split(r"\n(?=[0-9a-f]+-)", text):
                fields = {k: int(v) << 10 for k, v in re.findall(r"(\w+): +(\d+) kB", mapping)}
                if "/snapshots/" in mapping.partition("\n")[0] and fields["Size"] >= size:
                    found[pid] = fields
        return found


def descendants(pid):
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in map(int, children.read_text().split()):
            yield child
            yield from descendants(child)


@pytest.fixture(scope="module")
def shared_rig(serve_module, tmp_path_factory):
    """shared_rig(has_cards) is one of two servers, each started when it is first needed."""

    @functools.cache
    def start(has_cards):
        repository = tmp_path_factory.mktemp("models")
        flags = (python_probe.OWN_PYTHON, "--model-control-mode=explicit")
        server = serve_module(repository, *flags, env=None if has_cards else NO_CARDS)
        rig = Rig(server, repository)
        clients.enter_context(rig.client)
        return rig

    with ExitStack() as clients:
        yield start


@pytest.fixture
def rig(shared_rig, request):
    rig = shared_rig(request.node.get_closest_marker("gpu") is not None)
    torch.manual_seed(0)
    with torch.no_grad():
        yield rig
    while rig.loaded:
        rig.client.unload_model(rig.loaded.pop())


def close(got, want):
    torch.testing.assert_close(got, want, atol=1e-4, rtol=1e-4)


def rows(count=1, **options):
    return [{0: Dim("rows", **options)}] * count


# Whole models

RESNET_CONFIG = declare("image:FP32:3,32,32", "OUTPUT__0:FP32:10")
RESNET_FORMS = {
    "scripted": lambda net, x: (saved.scripted(net), RESNET_CONFIG),
    "frozen": lambda net, x: (saved.scripted(net, freeze=True), RESNET_CONFIG),
    "traced": lambda net, x: (saved.traced(net, x), RESNET_CONFIG),
    "exported": lambda net, x: (
        saved.exported(net, x, dynamic_shapes=rows(max=8)),
        None,
        "model.pt2",
    ),
}


@pytest.mark.parametrize("form", RESNET_FORMS)
def test_a_resnet_answers_as_torch_does(rig, form):
    net, images = saved.ResNet().eval(), torch.randn(4, 3, 32, 32)
    name = rig.add(*RESNET_FORMS[form](net, images))
    for count in (1, 4, 3):
        close(rig.infer(name, {"image": images[:count]})["OUTPUT__0"], net(images[:count]))
    assert "WARN" not in rig.log(name)


def sentences(count, length):
    return {"tokens": torch.randint(50, (count, length)), "mask": torch.rand(count, length) < 0.9}


def test_a_bad_token_fails_only_its_own_request(rig):
    net = saved.Transformer().eval()
    config = declare("mask:BOOL tokens:INT64", "pooled logits:FP32:-1,50", BATCH_OF_4)
    name = rig.add(saved.scripted(net), config)
    requests = [sentences(1, 6) for _ in range(4)]
    requests[2]["tokens"][0, 3] = 50
    answers = rig.together(name, requests)
    error = answers.pop(2)
    assert "INVALID_ARGUMENT" in error.status()
    assert error.message().endswith("index out of range in self")
    assert "def forward" not in error.message()
    for request, answer in zip(requests[:2] + requests[3:], answers, strict=True):
        close(answer, net(**request))


def test_an_exported_transformer_completes_its_config_and_keeps_to_its_bounds(rig):
    net, sizes = saved.Transformer().eval(), {0: Dim("rows", max=16), 1: Dim("length", max=12)}
    content = saved.exported(net, *sentences(2, 5).values(), dynamic_shapes=[sizes, sizes])
    name = rig.add(content, file="model.pt2")
    config = rig.config(name)
    assert (config["platform"], config["max_batch_size"]) == ("torch_aoti", 16)
    assert "dynamic_batching" in config
    assert [(t["name"], t["data_type"], t["dims"]) for t in config["input"] + config["output"]] == [
        ("tokens", "TYPE_INT64", ["-1"]),
        ("mask", "TYPE_BOOL", ["-1"]),
        ("logits", "TYPE_FP32", ["-1", "50"]),
        ("pooled", "TYPE_FP32", ["32"]),
    ]
    for request in (sentences(1, 3), sentences(16, 12)):
        close(rig.infer(name, request), net(**request))
    assert "tokens.size()[1] <= 12" in rig.rejection(name, sentences(1, 13))
    uneven = {**sentences(1, 4), "mask": torch.ones(1, 1, dtype=torch.bool)}  # would broadcast
    assert "mask.size()[1]" in rig.rejection(name, uneven)
    assert "set max_batch_size: 16" in rig.refusal(content, "max_batch_size: 17", "model.pt2")


# TorchScript's tensors


@pytest.fixture(scope="module")
def add_sub():
    return saved.scripted(saved.AddSub())


@pytest.mark.parametrize(
    ("inputs", "outputs", "a", "b", "total", "difference"),
    [
        ("b a", "S D", "a", "b", "S", "D"),
        ("x__1 y__0", "D__1 S__0", "y__0", "x__1", "S__0", "D__1"),
        ("z__1 y", "S__1 D", "z__1", "y", "S__1", "D"),
    ],
    ids=["names", "ordinals", "order"],
)
def test_tensors_bind_by_tritons_rules(rig, add_sub, inputs, outputs, a, b, total, difference):
    name = rig.add(add_sub, 'platform: "pytorch_libtorch"\n' + declare(inputs, outputs))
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
def test_a_config_that_does_not_fit_is_refused(rig, add_sub, config, message):
    assert message in rig.refusal(add_sub, config)


def test_an_output_of_another_type_is_not_the_callers_fault(rig, add_sub):
    name = rig.add(add_sub, declare("a b", "S:INT64"))
    message = rig.rejection(name, {"a": ONE, "b": ONE}, "INTERNAL")
    assert "output 'S' is declared INT64, but the model returned torch.float32" in message


# PT2's tensors


@pytest.fixture(scope="module")
def keyworded():
    """The same function in both forms, each with torch's own runner for it."""
    net, examples = saved.Keyworded(), {"kwargs": {"k": torch.ones(2, 512)}}
    shapes = dict(zip("xk", rows(2), strict=True))
    content = saved.exported(net, torch.ones(2, 512), dynamic_shapes=shapes, **examples)
    loader = torch._C._aoti.AOTIModelPackageLoader(str(saved.compiled()), "model", False, 1, -1)
    return {
        "exported": (content, lambda x, k: torch.utils._pytree.tree_leaves(net(x, k=k))),
        "compiled": (saved.compiled().read_bytes(), lambda x, k: loader.run([x, k])),
    }


@pytest.mark.parametrize("form", ["exported", "compiled"])
@pytest.mark.parametrize(
    "names",
    [("ARGS[0]", "KWARGS[k]", "RESULT[a]", "RESULT[b][0]"), ("X__0", "K__1", "A__0", "B__1")],
    ids=["paths", "ordinals"],
)
def test_pt2_binds_by_path_or_ordinal(rig, keyworded, form, names):
    content, run = keyworded[form]
    x, k, a, b = names
    total = f'output {{ name: "{b}" data_type: TYPE_FP32 dims: 1 reshape {{ shape: [] }} }}'
    name = rig.add(content, declare(f"{k} {x}", a, total, dims="512"), "model.pt2")
    for count in (1, 5):
        inputs = torch.randn(2, count, 512)
        first, second = run(*inputs)
        close(rig.infer(name, {x: inputs[0], k: inputs[1]}), {a: first, b: second[:, None]})


def test_a_package_completes_its_config_and_maps_its_library(rig, keyworded):
    content, run = keyworded["compiled"]
    # Buffers are watched for changes during the trial runs, and these are read-only.
    content = saved.edited(content, "wrapper.cpp", lambda t: t.replace(b"::Parameter", b"::Buffer"))
    name = rig.add(content, "instance_group { count: 2 }", "model.pt2")
    config = rig.config(name)
    assert config["max_batch_size"] == 4
    assert [(t["name"], t["dims"]) for t in config["input"] + config["output"]] == [
        *(("INPUT__0", ["512"]), ("k", ["512"])),
        *(("a", ["512"]), ("OUTPUT__1", ["1"])),
    ]
    x, k = torch.randn(2, 3, 512)
    close(rig.infer(name, {"INPUT__0": x, "k": k})["a"], run(x, k)[0])
    mappings = rig.mappings(512 * 512 * 4)
    assert len(mappings) == 2
    assert all(fields["Anonymous"] < 64 << 10 for fields in mappings.values())


def test_a_package_never_runs_on_sizes_that_its_kernels_would_overrun(rig, keyworded):
    bounded = saved.edited(
        keyworded["compiled"][0],
        "wrapper.cpp",
        lambda source: re.sub(rb"(if \(\w+_size\[0\]) < 2\)", rb"\1 > 9)", source),
    )
    config = declare("x k", "a", dims="-1,512").replace("max_batch_size: 8", "")
    name = rig.add(bounded, config, "model.pt2")
    x = torch.ones(10, 512)
    assert "must be 5, to match 'x'" in rig.rejection(name, {"x": x[:5], "k": x[:1]})
    assert "must be from 1 to 9" in rig.rejection(name, {"x": x, "k": x})
    assert rig.infer(name, {"x": x[:9], "k": x[:9]})["a"].shape == (9, 512)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (declare("ARGS[0] KWARGS[z]", "a"), "no input 'KWARGS[z]'; use one of ARGS[0], KWARGS[k]"),
        (declare("x:FP16 k", "a", dims="512"), "is declared TYPE_FP16, but is TYPE_FP32"),
    ],
    ids=["path", "type"],
)
def test_a_config_that_does_not_fit_the_signature_is_refused(rig, keyworded, config, message):
    assert message in rig.refusal(keyworded["exported"][0], config, "model.pt2")


def test_an_export_keeps_its_fixed_arguments_branches_and_state(rig):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros((), dtype=torch.bfloat16))

        def forward(self, scale, pair):
            self.calls.add_(1)
            x = torch.cond(pair[0].sum() > 0, torch.sin, torch.cos, (pair[0],))
            return x * scale + pair[1], self.calls.clone()

    pair = list(torch.randn(2, 3, dtype=torch.bfloat16))
    name = rig.add(saved.exported(Counting(), 3, [p.clone() for p in pair]), file="model.pt2")
    for calls, sign in enumerate((1, -1), 1):
        answer = rig.infer(name, {"INPUT__0": sign * pair[0], "INPUT__1": pair[1]})
        close(answer["OUTPUT__0"], Counting()(3, [sign * pair[0], pair[1]])[0])
        assert answer["OUTPUT__1"].item() == calls


def test_an_export_runs_without_its_card_or_its_result_class(rig):
    net, images = saved.ResNet().eval(), torch.randn(2, 3, 32, 32)
    content = saved.exported(net, images)
    for record in ("models/model.json", "_config.json"):
        content = saved.edited(
            content,
            record,
            lambda text: text.replace(b'"cpu", "index": null', b'"cuda", "index": 3'),
        )

    def with_foreign_result(text):
        program = json.loads(text)
        call = program["graph_module"]["module_call_graph"][0]["signature"]
        leaf = json.loads(call["out_spec"])[1]
        result = {"type": "absent.Output", "context": '["logits"]', "children_spec": [leaf]}
        call["out_spec"] = json.dumps([1, result])
        return json.dumps(program).encode()

    # The content decides the form, whatever the file's name.
    name = rig.add(saved.edited(content, "models/model.json", with_foreign_result), file="model.pt")
    close(rig.infer(name, {"image": images}), {"logits": net(images)})


# Triton's Python runtime

MODULE = b"""
import torch
from torch.nn import Linear

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.dropout = Linear(4, 2), torch.nn.Dropout()

    def forward(self, x, y):
        settings = [torch.get_num_threads(), torch.is_inference_mode_enabled()]
        settings += [torch.get_num_interop_threads(), torch.backends.cudnn.enabled]
        return self.dropout(self.linear(x - y)), x.new_tensor(settings).expand(len(x), 4)
"""


def python_runtime(**values):
    more = 'backend: "pytorch"\nruntime: "model.py"\n' + parameters(**values)
    return declare("y x", "OUT SETTINGS", more)


def test_the_python_runtime_compiles_a_module_with_its_state_dict(rig):
    linear = nn.Linear(4, 2).double()
    weights = saved.pickled({f"linear.{key}": value for key, value in linear.state_dict().items()})
    config = python_runtime(TORCH_COMPILE_OPTIONAL_PARAMETERS='{"backend": "eager"}')
    name = rig.add(MODULE, config, "model.py", name=rig.write(weights))
    first, second = torch.randn(2, 3, 4)
    close(rig.infer(name, {"y": first, "x": second})["OUT"], linear.float()(first - second))
    misfit = rig.write(saved.pickled(linear.state_dict()))
    assert "model.pt does not fit Net" in rig.refusal(MODULE, config, "model.py", name=misfit)


def test_parameters_are_honoured_or_warned_of(rig):
    config = python_runtime(
        TORCH_COMPILE_OPTIONAL_PARAMETERS='{"disable": true}',
        INTRA_OP_THREAD_COUNT="3",
        INTER_OP_THREAD_COUNT="5",
        INFERENCE_MODE="false",
        DISABLE_CUDNN="true",
        ENABLE_WEIGHT_SHARING="true",
        ENABLE_JIT_PROFILING="false",
        ENABLE_NVFUSER="true",
    )
    name = rig.add(MODULE, config, "model.py")
    x = torch.ones(1, 4)
    assert rig.infer(name, {"x": x, "y": x})["SETTINGS"].tolist() == [[3, 0, 5, 0]]
    warned = re.findall(r"WARN.*?(ENABLE_\w+)", rig.log(name))
    assert sorted(warned) == ["ENABLE_JIT_PROFILING", "ENABLE_NVFUSER"]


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


# Files


class Trap:
    """Makes a folder if it is ever unpickled."""

    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.mkdir, (self.folder,)


def flipped(content):
    at = len(content) // 2
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


WRONG_FILES = {
    "state_dict": (lambda: saved.pickled(nn.Linear(1, 1).state_dict()), "torch.export.save"),
    "module": (lambda: saved.pickled(nn.Linear(1, 1)), "a state_dict or a pickled module"),
    "old": (lambda: saved.pickled({}, _use_new_zipfile_serialization=False), "as torch.save"),
    "lfs": (lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
    "truncated": (lambda: saved.scripted(saved.AddSub())[:-99], "truncated or damaged"),
    "flipped": (lambda: flipped(saved.scripted(nn.Linear(99, 99))), "checksum of 'data/0'"),
    "onnx": (lambda: models.tiny().SerializeToString(), "not a file that torch wrote"),
}


@pytest.mark.parametrize("case", WRONG_FILES)
def test_a_wrong_file_is_refused_with_the_fix(rig, case):
    make, fix = WRONG_FILES[case]
    message = rig.refusal(make(), declare("x", "y"))
    assert "model.pt" in message
    assert fix in message


@pytest.mark.parametrize(
    ("form", "record", "old", "new", "message"),
    [
        ("compiled", "metadata.json", b'"cpu"', b'"cuda"', "declare each in config.pbtxt"),
        ("compiled", "metadata.json", b'"cpu"', b'"mps"', "compiled for the device mps"),
        ("compiled", "metadata.json", b'"linux"', b'"darwin"', "compiled for darwin on"),
        ("compiled", ".so", b"aoti_torch_empty_strided", b"aoti_torch_later_strided", "--python"),
        ("exported", "model.json", b'"major": ', b'"major": 9', "saved it in schema 9"),
    ],
    ids=["cuda", "device", "system", "newer torch", "schema"],
)
def test_a_pt2_for_elsewhere_is_refused(rig, keyworded, form, record, old, new, message):
    content = saved.edited(keyworded[form][0], record, lambda text: text.replace(old, new))
    assert message in rig.refusal(content, file="model.pt2")
    if new == b'"cuda"':
        config = declare("x k", "a", "instance_group { kind: KIND_CPU }", dims="512")
        assert "compiled for cuda, and this instance" in rig.refusal(content, config, "model.pt2")


def test_no_pickle_is_run(rig, keyworded, tmp_path):
    trap, content = saved.pickled(Trap(tmp_path / "sprung")), keyworded["exported"][0]
    rig.add(saved.edited(content, "sample_inputs/model.pt", lambda _: trap), file="model.pt2")
    content = saved.edited(content, "weight_0", lambda _: trap)
    content = saved.edited(
        content, "weights_config.json", lambda t: t.replace(b'pickle": false', b'pickle": true', 1)
    )
    assert "a pickled Python object" in rig.refusal(content, file="model.pt2")
    assert "a pickled module" in rig.refusal(trap, declare("x", "y"))
    message = rig.refusal(MODULE, python_runtime(), "model.py", name=rig.write(trap))
    assert "model.pt holds pickled objects" in message
    assert not (tmp_path / "sprung").exists()


HEAVY_FORMS = {
    "scripted": lambda mark: saved.scripted(saved.Heavy(mark)),
    "exported": lambda mark: saved.exported(saved.Heavy(mark), ONE),
}
HEAVY_CONFIG = declare("x", "y", dims="1,1").replace("max_batch_size: 8", "")


@pytest.mark.parametrize("form", HEAVY_FORMS)
def test_weights_are_mapped_and_shared_and_outlive_their_file(rig, form):
    size = saved.Heavy.BYTES
    name = rig.add(HEAVY_FORMS[form](1.0), HEAVY_CONFIG + "\ninstance_group { count: 2 }")

    def shared_by_both():
        rig.together(name, [{"x": ONE}] * 4)
        mappings = rig.mappings(size).values()
        resident = [f for f in mappings if f["Rss"] >= size and f["Pss"] < 0.6 * size]
        return len(resident) == 2 and resident

    assert [f["Anonymous"] for f in harness.wait_until(shared_by_both, "both to run")] == [0, 0]
    harness.wait_until(
        lambda: rig.server.metric("neso_model_memory_bytes", model=name, kind="mapped") >= size,
        "the weights to be counted as mapped",
    )
    file = rig.repository / name / "1" / "model.pt"
    for content in (b"", HEAVY_FORMS[form](2.0)):
        file.write_bytes(content)  # in place
        close(rig.infer(name, {"x": ONE})["y"], ONE)
    rig.load(name)
    close(rig.infer(name, {"x": ONE})["y"], 2 * ONE)


def test_a_crash_costs_only_its_batch(rig):
    source = MODULE.replace(
        b"        settings = ", b"        x.min() >= 0 or os.abort()\n        settings = "
    )
    config = python_runtime(TORCH_COMPILE_OPTIONAL_PARAMETERS='{"disable": true}')
    weights = saved.pickled({"linear.weight": torch.zeros(2, 4), "linear.bias": torch.ones(2)})
    name = rig.add(b"import os" + source, config, "model.py", name=rig.write(weights))
    x = torch.ones(1, 4)
    assert "signal: aborted" in str(rig.outcome(name, {"x": x, "y": -x}))
    close(rig.infer(name, {"x": x, "y": x})["OUT"], torch.ones(1, 2))


def test_a_reload_forks_from_the_parked_torch_and_reuses_the_copy(rig):
    name = rig.add(HEAVY_FORMS["scripted"](1.0), HEAVY_CONFIG)

    def origin():
        (pid,) = rig.mappings(saved.Heavy.BYTES)
        maps = Path(f"/proc/{pid}/maps").read_text().splitlines()
        # Addresses are random in each new interpreter, and inherited by a fork.
        torch_address = next(line for line in maps if "libtorch_cpu" in line).split()[0]
        return torch_address, next(line for line in maps if "/snapshots/" in line).split()[4:]

    first = origin()
    rig.client.unload_model(name)
    harness.wait_until(lambda: not rig.mappings(saved.Heavy.BYTES), "the worker to end")
    rig.load(name)
    assert origin() == first


# With other frameworks

NEGATE = """
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        return [
            pb_utils.InferenceResponse([pb_utils.Tensor("y", -request.inputs()[0].as_numpy())])
            for request in requests
        ]
"""


def test_pytorch_joins_onnx_and_python_on_a_running_server(serve, tmp_path):
    onnx_file = models.write(tmp_path, "middle", models.tiny(), "max_batch_size: 8")
    python_probe.write(tmp_path, "last", NEGATE, declare("x", "y"))
    flags = ("--model-control-mode=poll", "--repository-poll-secs=1", "--snapshots=false")
    rig = Rig(serve(tmp_path, python_probe.OWN_PYTHON, *flags, env=NO_CARDS), tmp_path)
    steps = [("first", "input", "IN", "y", "a"), ("middle", "INPUT0", "a", "OUTPUT0", "b")]
    scheduling = " ".join(
        f'step {{ model_name: "{model}" model_version: -1'
        f' input_map {{ key: "{x}" value: "{source}" }}'
        f' output_map {{ key: "{y}" value: "{target}" }} }}'
        for model, x, source, y, target in [*steps, ("last", "x", "b", "y", "OUT")]
    )
    net, x = nn.Linear(4, 16).requires_grad_(False), torch.randn(3, 4)
    with rig.client:
        rig.write(saved.scripted(net), declare("input", "y:FP32:16"), name="first")
        ensemble = f'platform: "ensemble" ensemble_scheduling {{ {scheduling} }}'
        rig.write(b"", declare("IN", "OUT", ensemble), "empty", name="all")
        harness.wait_until(lambda: rig.client.is_model_ready("all"), "the new models", 120)
        (middle,) = models.reference(onnx_file).run(None, {"INPUT0": net(x).numpy()})
        close(rig.infer("all", {"IN": x})["OUT"], -torch.from_numpy(middle))


# On a card

ON_A_CARD = "\ninstance_group { kind: KIND_GPU }"


@pytest.mark.gpu
@pytest.mark.parametrize("form", RESNET_FORMS)
def test_a_resnet_runs_on_a_card(rig, form):
    net, images = saved.ResNet().eval(), torch.randn(4, 3, 32, 32)
    content, config, *file = RESNET_FORMS[form](net.cuda(), images.cuda())
    name = rig.add(content, (config or "") + ON_A_CARD, *file)
    got = rig.infer(name, {"image": images})["OUTPUT__0"]
    torch.testing.assert_close(got, net.cpu()(images), atol=1e-2, rtol=1e-2)  # TF32


@pytest.mark.gpu
def test_tensors_stay_on_the_card_between_steps(rig, add_sub):
    step = rig.add(add_sub, declare("a b", "S D", ON_A_CARD, kind="BF16"))
    scheduling = " ".join(
        f'step {{ model_name: "{step}" model_version: -1'
        f' input_map [{{ key: "a" value: "{a}" }}, {{ key: "b" value: "{b}" }}]'
        f' output_map [{{ key: "S" value: "{s}" }}, {{ key: "D" value: "{d}" }}] }}'
        for a, b, s, d in ("ABsd", "sdSD")
    )
    ensemble = f'platform: "ensemble" ensemble_scheduling {{ {scheduling} }}'
    name = rig.add(b"", declare("A B", "S D", ensemble, kind="BF16"), "empty")
    a, b = torch.randn(2, 3, 1000).bfloat16()
    want = dict(zip("SD", saved.AddSub()(a + b, a - b), strict=True))
    close(rig.infer(name, {"A": a, "B": b}), want)


@pytest.mark.gpu
def test_an_export_for_the_cpu_moves_to_a_card_and_survives_a_kernel_fault(rig):
    net, request = saved.Transformer().eval(), sentences(2, 5)
    name = rig.add(saved.exported(net, *request.values()), ON_A_CARD, "model.pt2")
    close(rig.infer(name, request), net(**request))
    rig.rejection(name, {**request, "tokens": request["tokens"] + 50}, "INTERNAL")
    close(rig.infer(name, request), net(**request))


@pytest.mark.gpu
def test_a_package_runs_on_a_card(rig, tmp_path):
    saved.compile_package(path := tmp_path / "model.pt2", "cuda")
    name = rig.add(path.read_bytes(), declare("x k", "a", ON_A_CARD, dims="512"), path.name)
    x, k = torch.randn(2, 3, 512)
    want = torch._inductor.aoti_load_package(str(path))(x.cuda(), k=k.cuda())["a"]
    close(rig.infer(name, {"x": x, "k": k})["a"], want.cpu())
