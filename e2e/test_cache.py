"""The response cache, with real models and clients and a real Redis."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from e2e import harness, models, redis_server, triton
from e2e.differential import control, departures
from e2e.differential.case import operands
from e2e.differential.client import Client, Refusal, values
from e2e.differential.repository import SOURCES

CACHED = "response_cache { enable: true }\n"
PYTHON = (
    CACHED
    + """backend: "python"
    input { name: "X" data_type: TYPE_INT32 dims: 1 }
    output { name: "Y" data_type: TYPE_INT32 dims: 1 }
    instance_group { count: 2 }
    """
)
# Answers with the number of its runs. A negative input makes it call itself with the same.
COUNTER = """
import time
import numpy as np
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    runs = 0

    def execute(self, requests):
        x = pb_utils.get_input_tensor_by_name(requests[0], "X")
        if x.as_numpy()[0] < 0:
            call = pb_utils.InferenceRequest(
                model_name="counter", inputs=[x], requested_output_names=["Y"]
            )
            return [pb_utils.InferenceResponse(error=call.exec().error())]
        time.sleep(0.1)
        self.runs += 1
        return [pb_utils.InferenceResponse([pb_utils.Tensor("Y", np.array([self.runs], np.int32))])]
"""
# Its member is not cached itself.
PIPELINE = """platform: "ensemble"
    input { name: "INPUT0" data_type: TYPE_FP32 dims: [-1, 4] }
    input { name: "INPUT1" data_type: TYPE_FP32 dims: [-1, 4] }
    output { name: "OUTPUT0" data_type: TYPE_FP32 dims: [-1, 4] }
    ensemble_scheduling { step {
      model_name: "member" model_version: -1
      input_map [{ key: "INPUT0" value: "INPUT0" }, { key: "INPUT1" value: "INPUT1" }]
      output_map { key: "OUTPUT0" value: "OUTPUT0" }
    } }
    """
A = np.array([[1, 5, 2, 4]], np.float32)
OPERANDS = {"INPUT0": A, "INPUT1": np.ones_like(A)}
SUM = [2, 6, 3, 5]


def counts(server, model):
    return tuple(
        server.metric(f"nv_cache_num_{kind}_per_model", model=model) for kind in ("hits", "misses")
    )


@pytest.fixture(scope="module")
def client(serve_module, tmp_path_factory):
    repository = tmp_path_factory.mktemp("cached")
    models.write(repository, "add", models.add_sub(), CACHED)
    models.write(repository, "echo", models.identity(), CACHED + "max_batch_size: 0")
    models.write(repository, "plain", models.identity())
    (repository / "counter/1").mkdir(parents=True)
    (repository / "counter/config.pbtxt").write_text(PYTHON)
    (repository / "counter/1/model.py").write_text(COUNTER)
    flags = "--cache-config=local,size=1MiB", "--metrics-config=summary_latencies=true"
    with closing(Client(serve_module(repository, *flags, f"--python={sys.executable}"))) as client:
        yield client


def test_protocols_and_classification_share_an_entry(client):
    for via in ("grpc", "binary", "json"):
        answer = client.infer("add", OPERANDS, ["OUTPUT0"], via, request_id=via)
        assert (values(answer, "OUTPUT0"), answer["id"]) == (SUM, via)
    best = client.infer("add", OPERANDS, ["OUTPUT0"], classes=1)
    assert values(best, "OUTPUT0") == [b"6.000000:1"]
    assert values(client.infer("add", OPERANDS, ["OUTPUT0"]), "OUTPUT0") == SUM
    assert counts(client.server, "add") == (4, 1)
    assert client.server.metric("nv_cache_hit_summary_us_count", model="add") == 4
    assert client.server.metric("nv_inference_exec_count", model="add") == 1
    with pytest.raises(LookupError):
        counts(client.server, "plain")


def test_the_same_bytes_in_another_shape_are_another_request(client):
    for shape in [(1, 4), (2, 2), (1, 4)]:
        answer = client.infer("echo", {"INPUT0": A.reshape(shape)})
        assert answer["outputs"]["OUTPUT0"]["shape"] == list(shape)
    assert counts(client.server, "echo") == (1, 2)


def test_a_crowd_is_computed_once(client):
    def ask(_):
        return values(client.infer("counter", {"X": np.array([7], np.int32)}), "Y")

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(8))) == [[1]] * 8
    assert counts(client.server, "counter") == (7, 1)


def test_a_model_that_calls_itself_gets_an_error_and_not_a_deadlock(client):
    answer = client.infer("counter", {"X": np.array([-1], np.int32)})
    assert isinstance(answer, Refusal)
    assert "all 2 of its instances wait" in answer.message


def test_replicas_with_the_same_files_share_a_redis(serve, tmp_path):
    password = "a,secret=1"
    with redis_server.serve(tmp_path, "--requirepass", password) as (redis, port):

        def replica(repository):
            flags = f"--cache-config=redis,host=127.0.0.1,port={port},socket_timeout=60000"
            control = "--model-control-mode=explicit", "--load-model=*", "--log-verbose=1"
            return serve(repository, flags, *control, env={"TRITONCACHE_REDIS_PASSWORD": password})

        def ask(client):
            return [values(client.infer(name, OPERANDS), "OUTPUT0") for name in ("m", "pipeline")]

        models.write(tmp_path / "first", "m", models.add_sub(), CACHED)
        models.write(tmp_path / "first", "member", models.add_sub(), "max_batch_size: 0")
        (tmp_path / "first/pipeline/1").mkdir(parents=True)
        (tmp_path / "first/pipeline/config.pbtxt").write_text(CACHED + PIPELINE)
        first = replica(tmp_path / "first")
        with closing(Client(first)) as client:
            assert ask(client) == [SUM, SUM]
        assert first.stop() == 0  # which waits for the write

        shutil.copytree(tmp_path / "first", tmp_path / "second", copy_function=shutil.copy)
        second = replica(tmp_path / "second")
        with closing(Client(second)) as client:
            assert ask(client) == [SUM, SUM]
            assert counts(second, "m") == counts(second, "pipeline") == (1, 0)

            product = models.add_sub()
            next(node for node in product.graph.node if node.op_type == "Add").op_type = "Mul"
            for name in "m", "member":
                models.write(tmp_path / "second", name, product)
                client.grpc.load_model(name)
            assert ask(client) == [A.ravel().tolist()] * 2

            redis.kill()
            redis.wait()
            for _ in range(3):
                assert ask(client) == [A.ravel().tolist()] * 2
    assert second.log().count("the response cache does not answer") == 1
    assert "secret" not in first.log() + second.log()


@pytest.mark.skipif(not triton.SUPPORTED, reason="Triton's wheel is for x86-64 only")
def test_hits_and_misses_are_counted_as_on_triton(serve, tmp_path):
    repository = tmp_path / "models"
    for name, config in ("member", "addsub"), ("wrapped_member", "wrapped_member"):
        (repository / name / "1").mkdir(parents=True)
        text = (SOURCES / f"{config}.pbtxt").read_text()
        (repository / name / "config.pbtxt").write_text(text + CACHED)
    shutil.copy(SOURCES / "addsub.py", repository / "member/1/model.py")
    for shared in "actions.py", "labels.txt":
        shutil.copy(SOURCES / shared, repository / "member")

    def story(server):
        """Returns each request's answer, and how it moved the statistics."""
        told = []
        with closing(Client(server)) as client:
            for model, inputs, reached in [
                *[("member", operands(2), {"member": 1})] * 2,
                ("wrapped_member", operands(3), {"member": 1, "wrapped_member": 1}),
                ("wrapped_member", operands(3), {"member": 0, "wrapped_member": 1}),
            ]:

                def ask(client, model=model, inputs=inputs):
                    told.append(client.infer(model, inputs))

                told.append(control.counted(ask, **reached)(client))
            # Triton reads the whole cache's gauges on a timer.
            harness.wait_until(
                lambda: "nv_cache_num_lookups 5" in client.samples("nv_cache"), "the last lookup"
            )
            lines = client.samples("nv_cache")
        return {
            "requests": told,
            "counts": [line for line in lines if line.startswith("nv_cache_num")],
            "families": [line for line in lines if line.startswith("# TYPE")],
        }

    flag = "--cache-config=local,size=1048576"
    caches = f"--cache-directory={triton.Installation.find().root / 'caches'}"
    with triton.serve(tmp_path, repository, flag, caches) as peer:
        theirs = story(peer)
    ours = story(serve(repository, flag, caches, f"--python={sys.executable}"))
    assert ours["requests"][3]["member"]["cache_hit"] == 1
    # Triton's hit on an ensemble lacks the parameters that its miss has.
    kept = {"/requests/6/parameters": (departures.ABSENT, theirs["requests"][4]["parameters"])}
    assert departures.differences(theirs, ours) == kept, "the pairs are (Triton, Neso)"
