"""A forest against XGBoost: in a bare loop, on opening, and over gRPC. Each side has one thread."""

import subprocess
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import grpc
import numpy as np
from numpy.typing import NDArray
from tritonclient.grpc import service_pb2

from bench import store
from bench.compare import (
    BenchError,
    Result,
    Row,
    Run,
    interleave,
    summarize,
    summarize_speedup,
    summarize_time,
)
from bench.load import GRPCLoad
from bench.workload import MAX_BATCH, MODEL_INFER
from e2e import harness

TREES, DEPTH, FEATURES = 500, 8, 50
NAME = f"{TREES} trees of depth {DEPTH}"
# Calls go through these in turn, so that neither side meets the same paths every time.
ROWS_ASKED = 4096
CALLERS = 64
CONFIG = f"""
backend: "fil"
max_batch_size: {MAX_BATCH}
dynamic_batching {{}}
instance_group {{ count: 1 kind: KIND_CPU }}
"""


def random_rows(seed: int, count: int) -> NDArray[np.float32]:
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((count, FEATURES), dtype=np.float32)
    rows[rng.random(rows.shape) < 0.02] = np.nan
    return rows


class Subject:
    """A binary classifier, its snapshot, and rows with XGBoost's answers."""

    def __init__(self, binary: Path, shared: Path) -> None:
        import xgboost  # here, as it would slow the start of every other row

        self.folder = shared / "forest"
        self.repository = self.folder / "models"
        (self.repository / "forest" / "1").mkdir(parents=True)
        (self.repository / "forest" / "config.pbtxt").write_text(CONFIG)
        self.files = {
            "JSON": self.repository / "forest" / "1" / "xgboost.json",
            "UBJ": self.folder / "xgboost.ubj",
        }
        x = random_rows(0, 50_000)
        v = np.nan_to_num(x)
        y = (v[:, :20] * v[:, 20:40]).sum(axis=1) + v[:, 40:].sum(axis=1) > 0
        parameters = {"objective": "binary:logistic", "max_depth": DEPTH, "eta": 0.05}
        trained = xgboost.train(parameters, xgboost.DMatrix(x, y), TREES)
        for file in self.files.values():
            trained.save_model(file)

        self.load = partial(xgboost.Booster, {"nthread": 1})
        self.booster = self.load(model_file=self.files["JSON"])
        self.booster.set_param({"nthread": 1})
        self.rows = random_rows(1, ROWS_ASKED)
        self.rows.tofile(self.folder / "rows")
        self.answers = self.booster.inplace_predict(self.rows)
        self.store = store.bake(Run(binary, self.folder, shared, 0, 0), self.repository)
        self.program = harness.go_build("./bench/forestbare", self.folder / "forestbare")

    def check(self, who: str, scores: NDArray[np.float32]) -> None:
        want = self.answers[: len(scores)]
        if not len(scores) or not np.allclose(scores, want, atol=1e-5):
            raise BenchError(f"{who} answered\n{scores}\nwhere the right answer is\n{want}")

    def bare(self, seconds: int, batch: int, *flags: str) -> float:
        """Returns the seconds that one call of Neso's takes."""
        (snapshot,) = self.store.rglob("forest.flat")
        files = f"-snapshot={snapshot}", "-rows=rows", "-scores=scores"
        done = subprocess.run(
            [self.program, *files, f"-batch={batch}", f"-for={seconds}s", *flags],
            cwd=self.folder,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode != 0:
            raise BenchError(f"forestbare failed:\n{done.stderr}")
        self.check("forestbare", np.fromfile(self.folder / "scores", np.float32))
        return float(done.stdout)

    def inplace(self, seconds: int, batch: int) -> float:
        """Returns the seconds that one call of XGBoost's takes."""
        batches = np.split(self.rows, ROWS_ASKED // batch)
        predict = self.booster.inplace_predict
        return repeat(
            seconds, lambda i: predict(batches[i % len(batches)], validate_features=False)
        )


def repeat(seconds: int, call: Callable[[int], object]) -> float:
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        call(calls)
        calls += 1
    return elapsed / calls


subject = cache(Subject)


def predicting(run: Run, batch: int, target: float) -> list[Result]:
    forest = subject(run.binary, run.shared)
    pairs = interleave(run, partial(forest.bare, batch=batch), partial(forest.inplace, batch=batch))
    rows = "one row" if batch == 1 else f"{batch:,} rows"
    return [summarize_time(f"{NAME}, {rows}", "XGBoost's inplace_predict", target, pairs)]


def reopening(run: Run, target: float) -> list[Result]:
    """Only Neso's time includes a first row, as a mapping has yet to fetch its pages."""
    forest = subject(run.binary, run.shared)

    def against(form: str) -> Result:
        pairs = interleave(
            run,
            lambda seconds: forest.bare(seconds, 1, "-reopen"),
            lambda seconds: repeat(seconds, lambda _: forest.load(model_file=forest.files[form])),
        )
        return summarize_speedup(f"{NAME}, reopen", f"XGBoost loading {form}", target, pairs)

    return [against(form) for form in forest.files]


def over_grpc(run: Run, target: float) -> list[Result]:
    forest = subject(run.binary, run.shared)

    def load(server: harness.Server, rows: int, callers: int) -> GRPCLoad:
        request = service_pb2.ModelInferRequest(
            model_name="forest",
            inputs=[{"name": "input__0", "datatype": "FP32", "shape": [rows, FEATURES]}],
            raw_input_contents=[forest.rows[:rows].tobytes()],
        ).SerializeToString()
        with grpc.insecure_channel(server.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
            response = channel.unary_unary(MODEL_INFER)(request, timeout=30)
        (output,) = service_pb2.ModelInferResponse.FromString(response).raw_output_contents
        forest.check("the server", np.frombuffer(output, np.float32))
        url = f"http://{server.grpc}{MODEL_INFER}"
        return GRPCLoad(url, request, response, callers, run.scratch)

    def against(server: harness.Server, rows: int) -> Result:
        # The load generator repeats one request, so the loop gets the batch that the server forms.
        batch = np.tile(forest.rows[:rows], (MAX_BATCH // rows, 1))
        predict = partial(forest.booster.inplace_predict, batch, validate_features=False)
        requests = load(server, rows, CALLERS)
        pairs = interleave(
            run,
            lambda seconds: rows * requests(seconds),
            lambda seconds: MAX_BATCH / repeat(seconds, lambda _: predict()),
        )
        each = "one row" if rows == 1 else f"{rows} rows"
        work = f"{NAME}, gRPC, {CALLERS} callers of {each}"
        return summarize(work, f"XGBoost's loop over batches of {MAX_BATCH}", target, pairs)

    with store.serve(run, forest.repository, forest.store) as server:
        store.check_all_hit(server)
        return [against(server, rows) for rows in (1, MAX_BATCH)]


ROWS: dict[str, Row] = {
    "forest-row": partial(predicting, batch=1, target=0.2),
    "forest-batch": partial(predicting, batch=1024, target=1),
    "forest-reopen": partial(reopening, target=20),
    "forest-grpc": partial(over_grpc, target=0.85),
}
