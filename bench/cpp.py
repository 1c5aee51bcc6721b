"""The C++ identity example, as one built file in Neso and in a real Triton."""

import json
import shutil
from contextlib import closing
from functools import partial

from bench.compare import BenchError, Rate, Result, Row, Run, interleave, summarize
from bench.load import JSONLoad
from bench.python_models import PEER, REQUEST, ROW, ask, output
from bench.serving import CALLERS
from e2e import cpp_backends, harness, triton


def load(server: harness.Server) -> Rate:
    if (got := output(ask(server, "identity"))) != ROW:
        raise BenchError(f"{server.http} answered {got} where the right answer is {ROW}")
    url = f"http://{server.http}/v2/models/identity/infer"
    return JSONLoad(url, json.dumps(REQUEST).encode(), CALLERS)


def throughput(run: Run, target: float) -> list[Result]:
    repository = run.scratch / "models"
    shutil.copytree(cpp_backends.EXAMPLES / "models/identity", repository / "identity")
    flag = f"--backend-directory={cpp_backends.build_examples(run.scratch / 'backends')}"
    with (
        closing(harness.serve(run.binary, run.scratch / "neso", repository, flag)) as ours,
        triton.serve(run.scratch / "peer", repository, flag) as theirs,
    ):
        pairs = interleave(run, load(ours), load(theirs))
    return [summarize(f"C++ identity, JSON, {CALLERS} callers", PEER, target, pairs)]


ROWS: dict[str, Row] = {"cpp-json": partial(throughput, target=1.0)}
