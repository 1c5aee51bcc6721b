"""Holds the stand-in for TensorRT to NVIDIA's own bindings, so that it cannot share a mistake.

The bindings load over empty libraries. Nothing in them can be run that way, but each function
states its signatures.
"""

import ctypes
import enum
import importlib
import importlib.util
import inspect
import re
import subprocess
from pathlib import Path

import pytest

from e2e import harness
from e2e.stand_ins.tensorrt_engine import tensorrt as stand_in


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    module = Path(importlib.util.find_spec("tensorrt_bindings").origin).with_name("tensorrt.so")
    listing = subprocess.check_output(
        ["readelf", "--dynamic", "--dyn-syms", "-W", module], text=True
    )
    wanted = re.findall(r"UND ((?:create|get|init)[A-Z]\w+)", listing)
    source = "".join(f"void {name}(void) {{}}" for name in wanted).encode()
    folder = tmp_path_factory.mktemp("libraries")
    for name in re.findall(r"\[(libnv[\w.]+)\]", listing):
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-xc", "-", "-o", folder / name]
        subprocess.run(command, input=source, check=True)
        ctypes.CDLL(folder / name)
    return importlib.import_module("tensorrt_bindings")


def public(owner, path=()):
    """Yields the path and the value of all that the stand-in defines."""
    if isinstance(owner, enum.EnumType):
        yield from (((*path, member.name), member) for member in owner)
        return
    for name, value in vars(owner).items():
        if name.startswith("_"):
            continue
        if path or getattr(value, "__module__", None) == stand_in.__name__:
            yield (*path, name), value
            if inspect.isclass(value):
                yield from public(value, (*path, name))


def overloads(function):
    """Lists the parameters of each, as names, and whether the type is a string or a number."""
    for parameters in re.findall(
        rf"(?m)^(?:\d+\. )?{function.__name__}\((.*)\) ->", function.__doc__
    ):
        named = re.findall(r"(?:^|, )(\w+): ([\w.]+)", parameters)
        yield [(name, plain(kind)) for name, kind in named if name != "self"]


def plain(kind):
    return {"str": str, "int": int, "typing.SupportsInt": int}.get(kind)


def test_the_bindings_are_those_of_the_runtime(real):
    pins = (harness.ROOT / "internal" / "runtimes" / "pins" / "tensorrt.in").read_text()
    assert f"tensorrt-cu13=={real.__version__}" in pins
    assert stand_in.__version__ == real.__version__


def test_the_stand_in_has_only_what_the_bindings_have(real):
    compared = []
    for path, ours in public(stand_in):
        theirs = real
        for name in path:
            theirs = getattr(theirs, name)
        if inspect.isfunction(ours):
            parameters = [
                (p.name, plain(p.annotation.__name__))
                for p in inspect.signature(ours).parameters.values()
                if p.name != "self"
            ]
            assert parameters in list(overloads(theirs)), path
        else:
            assert not inspect.isroutine(theirs), path
        compared.append(".".join(path))
    assert {"IExecutionContext.execute_async_v3", "ILogger.Severity.ERROR"} <= set(compared)
