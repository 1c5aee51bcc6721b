"""What the stand-ins for vLLM and TensorRT-LLM share. They run no model: they repeat the prompt."""

import json
import os
import subprocess
import sys
import types


def record(event, **details):
    with open(os.environ["STAND_IN_LOG"], "a") as log:  # noqa: PTH123
        log.write(json.dumps({"event": event, **details}, default=repr) + "\n")


def start_core(arguments, command=("sleep", "600")):
    """Starts a child, as the real engines do."""
    core = subprocess.Popen(command)
    record("start", arguments=arguments, core=core.pid, worker=os.getpid(), env=dict(_settings()))
    return core


def _settings():
    prefixes = ("CUDA_VISIBLE_DEVICES", "VLLM_", "TRTLLM_")
    return ((key, value) for key, value in os.environ.items() if key.startswith(prefixes))


def pose_as(package, *submodules):
    """Has one file answer for a package's submodules."""
    module = sys.modules[package]
    for name in submodules:
        sys.modules[f"{package}.{name}"] = module
        setattr(module, name.partition(".")[0], module)


Thing = types.SimpleNamespace
