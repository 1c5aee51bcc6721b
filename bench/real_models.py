"""A real MiniLM and ResNet with binary tensors, against a bare loop and MLServer."""

import statistics
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

from bench import host, mlserver_peer
from bench.compare import Result, Row, Run, interleave_peers, summarize
from bench.serving import neso
from bench.workload import MAX_BATCH, Workload

MINILM, MINILM_REVISION = "Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"
TOKENS = 16
RESNET, RESNET_REVISION = "microsoft/resnet-50", "34c2154c194f829b11125337b98c8f5f9965ff19"
# Small, so that a measurement holds several batches. Larger ones are no quicker on a CPU.
IMAGES = 4, 3, 224, 224
BARE_TARGET, MLSERVER_TARGET = 0.97, 1.0
# A second worker would be a second thread for the model, which Neso is not given.
MLSERVER_WORKERS = {"MLServer with no workers": 0, "MLServer with one worker": 1}


def measure(run: Run, work: Workload, label: str) -> list[Result]:
    callers = 2 * work.max_batch  # one batch waits while another runs
    with ExitStack() as stack:
        servers = [stack.enter_context(neso(run, work))]
        for workers in MLSERVER_WORKERS.values():
            peer = mlserver_peer.serve(run.scratch / f"peer{workers}", work, workers)
            servers.append(stack.enter_context(peer))
        ours, *theirs = (work.over_grpc(server, callers) for server in servers)
        for server in servers:
            work.check_batch(server)
            host.wait_until_idle(server.process.pid)
        bare, *setups = interleave_peers(run, ours, work.bare_loop, *theirs)
    best, pairs = max(
        zip(MLSERVER_WORKERS, setups, strict=True),
        key=lambda setup: statistics.median(rate for _, rate in setup[1]),
    )
    label = f"{label}, gRPC, {callers} callers"
    return [
        summarize(label, f"bare loop over batches of {work.max_batch}", BARE_TARGET, bare),
        summarize(label, best, MLSERVER_TARGET, pairs),
    ]


def minilm(run: Run) -> list[Result]:
    path = hf_hub_download(
        MINILM, "onnx/model.onnx", revision=MINILM_REVISION, cache_dir=run.cache / "hub"
    )
    tokens = np.random.default_rng(0).integers(2000, 20000, (MAX_BATCH, TOKENS))
    batch = {
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "token_type_ids": np.zeros_like(tokens),
    }
    work = Workload(run.scratch, "minilm", onnx.load(path), batch)
    return measure(run, work, f"MiniLM, {TOKENS} tokens")


def resnet(run: Run) -> list[Result]:
    path = run.cache / f"resnet-50-{RESNET_REVISION[:12]}.onnx"
    if not path.exists():
        export_resnet(path)
    batch = {"pixel_values": np.random.default_rng(0).standard_normal(IMAGES, dtype=np.float32)}
    return measure(run, Workload(run.scratch, "resnet", onnx.load(path), batch), "ResNet-50")


def export_resnet(path: Path) -> None:
    # They take seconds to import, which every other row would pay.
    import torch
    from transformers import ResNetForImageClassification

    model = ResNetForImageClassification.from_pretrained(
        RESNET, revision=RESNET_REVISION, cache_dir=path.with_name("hub")
    )
    torch.onnx.export(
        model,
        (torch.zeros(IMAGES),),
        path.with_suffix(".part"),
        output_names=["logits"],
        dynamic_shapes=[{0: "batch"}],
        external_data=False,
        verbose=False,
    )
    path.with_suffix(".part").rename(path)


ROWS: dict[str, Row] = {"minilm": minilm, "resnet": resnet}
