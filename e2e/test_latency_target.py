"""neso.latency_target, through Triton's client and ONNX Runtime. No assertion depends on timing."""

import numpy as np
import pytest
import tritonclient.grpc as grpcclient
from tritonclient.utils import InferenceServerException

from e2e import harness, models

CONFIG = """
max_batch_size: 8
dynamic_batching { max_queue_delay_microseconds: 3600000000 }
instance_group { kind: KIND_CPU count: 1 }
parameters { key: "neso.latency_target" value { string_value: "1ms" } }
"""


def steps(count):
    tensor = grpcclient.InferInput("INPUT0", [1, 1], "INT64")
    return [tensor.set_data_from_numpy(np.array([[count]], np.int64))]


def test_busy_model_sheds_and_idle_model_answers(serve, tmp_path):
    models.write(tmp_path, "m", models.slow(), CONFIG)
    server = serve(tmp_path)
    assert "max_queue_delay_microseconds has no effect" in server.log()

    def failures(reason):
        return server.metric("nv_inference_request_failure", model="m", reason=reason)

    with grpcclient.InferenceServerClient(server.grpc) as client:
        # One of these takes the instance for ever, so the other is shed.
        endless = [client.async_infer("m", steps(10**12), lambda **_: None) for _ in range(2)]
        try:
            harness.wait_until(lambda: failures("REJECTED") == 1, "a request to be shed", 60)
            with pytest.raises(InferenceServerException) as refusal:
                client.infer("m", steps(1))
        finally:
            for call in endless:
                call.cancel()
        assert refusal.value.status() == "StatusCode.UNAVAILABLE"
        assert "Request shed: model 'm'" in refusal.value.message()
        assert "raise neso.latency_target" in refusal.value.message()
        assert failures("REJECTED") == 2

        # Each takes far longer than the target. One may arrive before the instance is free again.
        answers = []

        def warned():
            try:
                answers.append(client.infer("m", steps(20)).as_numpy("OUTPUT0").tolist())
            except InferenceServerException as error:
                if "Request shed" not in error.message():
                    raise
            return "is shorter than one execution" in server.log()

        harness.wait_until(warned, "a warning about the target", 60)
        assert len(answers) >= 3
        assert all(answer == [[20]] for answer in answers)
