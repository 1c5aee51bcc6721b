"""PyTorch modules, and the ways in which torch saves them."""

import fcntl
import functools
import hashlib
import inspect
import io
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

# torch 2.16 keeps TorchScript's front end only under private names.
_jit: Any = torch.jit

# A model.py that also reports the settings that it runs under.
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


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)),
            nn.ReLU(inplace=True),
            *(nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)),
        )
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.body(x) + self.shortcut(x))


class ResNet(nn.Module):
    """Images [-1, 3, 32, 32] to ten logits."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 8, 7, 2, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
            *(Residual(8, 8, 1), Residual(8, 16, 2)),
            *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10)),
        )
        self.layers(torch.randn(8, 3, 32, 32))  # gives the batch norms statistics

    def forward(self, image: Tensor) -> Tensor:
        # A trace makes a constant of this, which is stored apart from the weights.
        mean = torch.tensor([0.48, 0.45, 0.40], device=image.device).view(1, 3, 1, 1)
        logits: Tensor = self.layers(image - mean)
        return logits


class Transformer(nn.Module):
    """Tokens below 50 and their mask to logits, through one block and a tied head."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(50, 32), nn.Linear(32, 50, bias=False)
        self.head.weight = self.embed.weight
        self.qkv, self.norm = nn.Linear(32, 96), nn.LayerNorm(32)
        self.mlp = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Dropout(), nn.Linear(64, 32))

    def forward(self, tokens: Tensor, mask: Tensor) -> dict[str, Tensor]:
        x = self.embed(tokens)
        q, k, v = self.qkv(x).unflatten(2, (3, 4, 8)).permute(2, 0, 3, 1, 4).unbind()
        attended = nn.functional.scaled_dot_product_attention(q, k, v, mask[:, None, None])
        x = self.norm(x + attended.transpose(1, 2).flatten(2))
        x = x + self.mlp(x)
        return {"logits": self.head(x), "pooled": x.mean(1)}


class AddSub(nn.Module):
    def forward(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return a + b, a - b


class Found(NamedTuple):
    kept: Tensor
    doubled: Tensor


class Positives(nn.Module):
    """How many rows it returns depends on the data."""

    def forward(self, x: Tensor) -> Found:
        kept = x[x > 0]
        return Found(kept, 2 * kept)


# An export can be saved only with a name for the class of its result.
torch.utils._pytree._register_namedtuple(Found, serialized_type_name="Found")


class Heavy(nn.Module):
    """Returns mark, having read all of 16 MiB of weights."""

    BYTES = 16 << 20

    def __init__(self, mark: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((self.BYTES // 4,), mark))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weight.max()


class Keyworded(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.l = nn.Linear(512, 512)

    def forward(self, x: Tensor, *, k: Tensor) -> dict[str, Any]:
        return {"a": self.l(x) + k, "b": (x.sum(1),)}


def _bytes_of(save: Callable[[io.BytesIO], object]) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # that TorchScript is deprecated
        save(file)
    return file.getvalue()


def scripted(module: nn.Module, *, freeze: bool = False) -> bytes:
    def save(file: io.BytesIO) -> None:
        script = _jit._script.script(module)
        _jit._serialization.save(_jit._freeze.freeze(script.eval()) if freeze else script, file)

    return _bytes_of(save)


def traced(module: nn.Module, *examples: Tensor) -> bytes:
    return _bytes_of(
        lambda file: _jit._serialization.save(
            _jit._trace.trace(module, examples, strict=False, check_trace=False), file
        )
    )


def from_source(source: str) -> bytes:
    """Returns TorchScript whose methods are source."""

    def save(file: io.BytesIO) -> None:
        script = _jit._script.script(type("Defined", (nn.Module,), {})())
        script.define(source + "\n")
        _jit._serialization.save(script, file)

    return _bytes_of(save)


def exported(module: nn.Module, *examples: Any, **options: Any) -> bytes:
    program = torch.export.export(module, examples, **options)
    return _bytes_of(lambda file: torch.export.save(program, file))


def pickled(value: object, **options: Any) -> bytes:
    return _bytes_of(lambda file: torch.save(value, file, **options))


def compiled_path(cache: Path) -> Path:
    key = hashlib.sha256(f"{torch.__version__}{inspect.getsource(Keyworded)}".encode())
    return cache / f"keyworded-{torch.backends.cpu.get_cpu_capability()}-{key.hexdigest()[:16]}.pt2"


def compile_package(path: Path, device: str = "cpu") -> None:
    """Compiles Keyworded with AOTInductor, for any number of rows. It takes about half a minute."""
    rows = {0: torch.export.Dim.DYNAMIC}
    x, k = torch.ones(2, 2, 512, device=device)
    program = torch.export.export(
        Keyworded().to(device),
        (x.clone(),),
        {"k": k.clone()},
        dynamic_shapes={"x": rows, "k": rows},
    )
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        whole = torch._inductor.aoti_compile_and_package(program, package_path=f"{scratch}/a.pt2")
        Path(whole).replace(path)


def compiled() -> Path:
    """Returns the package for the CPU, which is kept in the tests' environment between runs."""
    cache = Path(sys.prefix) / "neso-test-models"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:  # or tests that run side by side each compile it
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (path := compiled_path(cache)).exists():
            compile_package(path)
    return path


@functools.cache
def add_sub() -> bytes:
    return scripted(AddSub())


@functools.cache
def keyworded(form: str) -> tuple[bytes, Callable[[Tensor, Tensor], Any]]:
    """Returns Keyworded as "exported" or "compiled", with torch's own runner for it."""
    if form == "compiled":
        loader = torch._C._aoti.AOTIModelPackageLoader(str(compiled()), "model", False, 1, -1)
        return compiled().read_bytes(), lambda x, k: loader.run([x, k])
    net, rows = Keyworded(), {0: torch.export.Dim("rows")}
    content = exported(
        net,
        torch.ones(2, 512),
        kwargs={"k": torch.ones(2, 512)},
        dynamic_shapes={"x": rows, "k": rows},
    )
    return content, lambda x, k: torch.utils._pytree.tree_leaves(net(x, k=k))


def edited(archive: bytes, ending: str, edit: Callable[[bytes], bytes]) -> bytes:
    """Packs an archive again, unaligned, with the records whose names have that ending changed."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            if name.endswith(ending):
                before, content = content, edit(content)
                assert content != before, f"the edit left {name} as it was"
            new.writestr(name, content)
    return file.getvalue()
