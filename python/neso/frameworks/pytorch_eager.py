"""Triton's runtime "model.py": a torch.nn.Module in model.py, with its state_dict in model.pt."""

from __future__ import annotations

import importlib.util
import inspect
import json
import pickle
import sys
import zipfile
from pathlib import Path
from typing import Any

import torch

from neso.frameworks import BadModelError, Description, Instance
from neso.frameworks.pytorch_archive import Format, identify, open_copy
from neso.frameworks.pytorch_binding import bind_in_order
from neso.frameworks.pytorch_program import Call, Program, needs_declaring, pick_results

COMPILE_OPTIONS = "TORCH_COMPILE_OPTIONAL_PARAMETERS"


class Eager(Program):
    def describe(self) -> Description:
        reason = "a torch.nn.Module does not record the types and shapes of its tensors"
        needs_declaring(self.model, reason, ["INPUT__0"])
        return Description()

    def load(self, instance: Instance, device: torch.device | None) -> tuple[Call, torch.device]:
        module = self._class()()
        self._load_weights(module)
        device = device or next((p.device for p in module.parameters()), torch.device("cpu"))
        forward = self._compile(module.to(device).eval())
        arguments = inspect.signature(module.forward).parameters
        indexes = bind_in_order("input", instance.inputs, list(arguments), self.model.warn)
        results = bind_in_order("output", instance.outputs, (), self.model.warn)
        defaults = dict.fromkeys(indexes) | {
            name: argument.default
            for name, argument in zip(indexes, arguments.values(), strict=False)
            if argument.default is not argument.empty
        }
        return lambda inputs: pick_results(forward(*(defaults | inputs).values()), results), device

    def _class(self) -> Any:
        file = self.model.file
        sys.path[:0] = [str(file.parent), str(self.model.dir)]
        spec = importlib.util.spec_from_file_location(file.stem, file)
        assert spec is not None  # the name ends in .py
        assert spec.loader is not None
        code = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(code)
        classes = {
            name: value
            for name, value in sorted(vars(code).items())
            if isinstance(value, type)
            and issubclass(value, torch.nn.Module)
            and not value.__module__.startswith("torch.")
        }
        if not classes:
            raise BadModelError(
                f"{file.name} has no subclass of torch.nn.Module; define one, or for a"
                ' TritonPythonModel set backend: "python" and remove runtime'
            )
        first = next(iter(classes))
        if len(classes) > 1:
            self.model.warn(
                f"{file.name} has the modules {', '.join(classes)}, and {first} is served, as the"
                " first by name; move the others to a file of their own, and import that file"
            )
        return classes[first]

    def _load_weights(self, module: torch.nn.Module) -> None:
        file = self.model.file.with_suffix(".pt")
        if not file.exists():
            return  # the class may load its own
        fix = f"write it with torch.save(module.state_dict(), {file.name!r})"
        if (found := identify(file)) is not Format.PICKLE:
            raise BadModelError(f"{file.name} is {found.value}, not a state_dict; {fix}")
        try:
            saved = open_copy(self.model, file, _read_state_dict)
        except pickle.UnpicklingError:
            raise BadModelError(
                f"{file.name} holds pickled objects, which could run any code; {fix}"
            ) from None
        try:
            # Assigning keeps the mapping, but would also take on the file's types.
            for name, own in module.state_dict().items():
                if isinstance(saved.get(name), torch.Tensor):
                    saved[name] = saved[name].to(own.device, own.dtype)
            module.load_state_dict(saved, assign=True)
        except (RuntimeError, TypeError, AttributeError) as error:
            cause = " ".join(str(error).split())[:400]
            raise BadModelError(
                f"{file.name} does not fit {type(module).__name__}: {cause}; {fix}"
            ) from None

    def _compile(self, module: torch.nn.Module) -> Any:
        try:
            return torch.compile(
                module, **json.loads(self.model.parameters.get(COMPILE_OPTIONS, "{}"))
            )
        except (ValueError, TypeError, RuntimeError) as error:
            raise BadModelError(
                f"the parameter {COMPILE_OPTIONS} is wrong: {error}; write a JSON object of"
                " torch.compile's keyword arguments"
            ) from None


def _read_state_dict(file: Path) -> Any:
    return torch.load(file, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
