"""What a thousand loaded models, or thousands of idle connections, cost a busy model."""

import resource
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from bench import host, store
from bench.client import Connection, Question
from bench.compare import BenchError, Pair, Rate, Result, Row, Run, interleave, summarize
from bench.serving import CALLERS, neso
from bench.workload import CONFIG, Workload, open_channel
from e2e import harness, models

MODELS = 1000
IDLE = 5000
TARGET = 0.9


def alone(run: Run) -> closing[harness.Server]:
    """Returns the peer of every row here: another Neso, with only tiny and its callers."""
    run = replace(run, scratch=run.scratch / "alone")
    return neso(run, Workload(run.scratch, "tiny", models.tiny()))


def while_paused(other: harness.Server, rate: Rate) -> Rate:
    """Keeps a crowded server's background work from slowing its peer, which would hide it."""

    def measure(seconds: int) -> float:
        with host.paused(other.process.pid):
            return rate(seconds)

    return measure


def many_models(run: Run) -> list[Result]:
    """The other models are tiny with other weights, so that they can share nothing."""
    work = Workload(run.scratch, "tiny", models.tiny())
    others = (models.blocks(1, work.row.shape[1], seed) for seed in range(1, MODELS))
    files = [models.write(work.repository, f"tiny{i}", m, CONFIG) for i, m in enumerate(others)]
    questions = [Question.about(file) for file in (work.model_file, *files)]
    paths = [f"/v2/models/{question.model}/infer" for question in questions]
    with alone(run) as theirs, neso(run, work) as ours:
        store.check_all_hit(ours)
        with Connection(ours.http) as connection:
            for question in questions:
                question.check(connection.send(question.request))
        host.wait_until_idle(ours.process.pid)

        def against_alone(load: Rate, peer: Rate) -> list[Pair]:
            check_loaded(ours)
            pairs = interleave(run, load, while_paused(ours, peer))
            check_loaded(ours)
            return pairs

        json_load, json_peer = (work.over_json(server, CALLERS) for server in (ours, theirs))
        over_json = against_alone(json_load, json_peer)
        over_grpc = against_alone(work.over_grpc(ours, CALLERS), work.over_grpc(theirs, CALLERS))
        spread = against_alone(replace(json_load, paths=paths), json_peer)
        # Its first request was the check's.
        if ours.metric("nv_inference_request_success", model=questions[-1].model) < 2:
            raise BenchError(f"the load never reached {questions[-1].model}")
    callers, crowd = f"{CALLERS} callers", f"{MODELS:,} loaded models"
    return [
        summarize(f"tiny, JSON, {callers}, as one of {crowd}", "alone", TARGET, over_json),
        summarize(f"tiny, gRPC, {callers}, as one of {crowd}", "alone", TARGET, over_grpc),
        # No target, since requests for different models cannot share a batch.
        summarize(f"tiny, JSON, {callers}, spread over {crowd}", "on one", None, spread),
    ]


def check_loaded(server: harness.Server) -> None:
    if (loaded := server.metric("neso_models_loaded")) != MODELS:
        raise BenchError(f"{loaded:,.0f} models are in memory, where the row needs {MODELS:,}")


def idle_connections(run: Run, protocol: str) -> list[Result]:
    """Each connection has had one request answered, as those in a client's pool have."""
    allow_open_files(2 * IDLE)  # the server keeps a share of its own from connections
    work = Workload(run.scratch, "tiny", models.tiny())
    question = Question.about(work.model_file)
    load = work.over_grpc if protocol == "gRPC" else work.over_json
    with alone(run) as theirs, neso(run, work) as ours, ExitStack() as idle:
        unrelated = host.sockets(ours.process.pid)
        for _ in range(IDLE):
            if protocol == "gRPC":
                work.call(idle.enter_context(open_channel(ours)))
            else:
                question.check(idle.enter_context(Connection(ours.http)).send(question.request))
        opened = host.sockets(ours.process.pid) - unrelated
        pairs = interleave(run, load(ours, CALLERS), while_paused(ours, load(theirs, CALLERS)))
        if (kept := len(opened & host.sockets(ours.process.pid))) < IDLE:
            raise BenchError(f"only {kept:,} of {IDLE:,} idle connections stayed open")
    label = f"tiny, {protocol}, {CALLERS} callers, beside {IDLE:,} idle connections"
    return [summarize(label, "without them", TARGET, pairs)]


def allow_open_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < count:
        raise BenchError(f"this row needs {count:,} open files, and `ulimit -Hn` allows {hard:,}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, count), hard))


ROWS: dict[str, Row] = {
    "many-models": many_models,
    "idle-json": partial(idle_connections, protocol="JSON"),
    "idle-grpc": partial(idle_connections, protocol="gRPC"),
}
