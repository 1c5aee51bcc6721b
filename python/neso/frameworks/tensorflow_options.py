"""Triton's settings for TensorFlow, as a session takes them."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from tensorflow.core.protobuf.config_pb2 import ConfigProto, OptimizerOptions
from tensorflow.core.protobuf.rewriter_config_pb2 import RewriterConfig

from neso.frameworks import BadModelError, Instance, Model

PARAMETERS = frozenset(
    {
        *("TF_GRAPH_TAG", "TF_SIGNATURE_DEF", "TF_INIT_OPS_FILE", "MAX_SESSION_SHARE_COUNT"),
        *("TF_NUM_INTRA_THREADS", "TF_NUM_INTER_THREADS", "TF_USE_PER_SESSION_THREADS"),
    }
)
SETTINGS = frozenset({"allow-soft-placement", "gpu-memory-fraction", "version"})
FIELDS = frozenset(
    {"optimization.graph", "optimization.execution_accelerators", "model_operations"}
)

_ON_THE_CALLERS_THREAD = -1


def session_config(model: Model, instance: Instance) -> Any:
    if model.count("version", default=2, setting=True) != 2:
        model.warn("the --backend-config key version has no effect: TensorFlow 2 runs every model")
    if model.count("MAX_SESSION_SHARE_COUNT", default=1) > 1:
        model.warn("MAX_SESSION_SHARE_COUNT has no effect: each instance has its own process")
    config = ConfigProto(
        allow_soft_placement=model.flag("allow-soft-placement", default=True, setting=True),
        intra_op_parallelism_threads=model.count("TF_NUM_INTRA_THREADS", default=0)
        or instance.threads,
        # A pool would cost each batch two wake-ups, and threads beyond the budget. A graph that
        # spans devices runs on one whatever this says.
        inter_op_parallelism_threads=model.count("TF_NUM_INTER_THREADS", default=0)
        or (_ON_THE_CALLERS_THREAD if instance.kind == "CPU" else 2),
        use_per_session_threads=model.flag("TF_USE_PER_SESSION_THREADS", default=False),
    )
    if config.use_per_session_threads and config.inter_op_parallelism_threads < 0:
        config.inter_op_parallelism_threads = instance.threads
    _place(config, model, instance)
    _optimize(config, model, instance)
    return config


def _place(config: Any, model: Model, instance: Instance) -> None:
    text = model.settings.get("gpu-memory-fraction", "0")
    try:
        fraction = float(text)
    except ValueError:
        fraction = -1
    if not 0 <= fraction <= 1:
        raise BadModelError(
            f"the --backend-config key gpu-memory-fraction is {text!r}; write a number from 0 to 1"
        )
    if instance.kind == "CPU":
        config.device_count["GPU"] = 0
        return
    config.gpu_options.allow_growth = fraction == 0
    config.gpu_options.per_process_gpu_memory_fraction = fraction
    if instance.kind == "GPU":
        config.gpu_options.visible_device_list = str(instance.device)


def _optimize(config: Any, model: Model, instance: Instance) -> None:
    optimization = model.config.get("optimization", {})
    if level := optimization.get("graph", {}).get("level", 0):
        jit = {1: OptimizerOptions.ON_1}.get(level, OptimizerOptions.ON_2)
        optimizer = config.graph_options.optimizer_options
        optimizer.global_jit_level = jit if level > 0 else OptimizerOptions.OFF
        if level > 0 and instance.kind == "CPU":
            model.warn(
                "optimization.graph.level has no effect on the CPU; to use XLA there, save the"
                " model with tf.function(jit_compile=True)"
            )
    accelerators = optimization.get("execution_accelerators", {})
    for side in ("cpu", "gpu"):
        for accelerator in accelerators.get(f"{side}_execution_accelerator", ()):
            name = accelerator.get("name", "")
            if (side, name) != ("gpu", "auto_mixed_precision"):
                model.warn(
                    f"the {side.upper()} accelerator {name!r} has no effect:"
                    " TensorFlow has only auto_mixed_precision, on a GPU"
                )
            elif instance.kind == "CPU":
                model.warn("the GPU accelerator 'auto_mixed_precision' has no effect on the CPU")
            else:
                config.graph_options.rewrite_options.auto_mixed_precision = RewriterConfig.ON


def op_libraries(model: Model) -> list[Path]:
    names = model.config.get("model_operations", {}).get("op_library_filename", ())
    return [_find(model, name, "the op library") for name in names]


def init_ops(model: Model) -> list[str]:
    if not (name := model.parameters.get("TF_INIT_OPS_FILE")):
        return []
    if Path(name).is_absolute() or ".." in Path(name).parts:  # a load call may set it
        raise BadModelError(
            f"TF_INIT_OPS_FILE {name!r} is not a path within the model's folder; put the file there"
        )
    path = _find(model, name, "TF_INIT_OPS_FILE")
    try:
        names = json.loads(path.read_bytes())["init_ops"]
    except (ValueError, KeyError, TypeError):
        names = None
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise BadModelError(f"""'{path}' should read like {{"init_ops": ["init_all_tables"]}}""")
    return names


def _find(model: Model, name: str, what: str) -> Path:
    for folder in (model.version_dir, model.dir):
        if (folder / name).is_file():
            return folder / name
    raise BadModelError(
        f"{what} {name!r} is not in '{model.version_dir}' or '{model.dir}'; put it there"
    )
