"""Calls other models, and reports their answers."""

import json

import numpy as np
from actions import array, attempt, call, chosen, operands, report, summary, text

import triton_python_backend_utils as pb_utils


def speech(sentence, ending="apart"):
    return call("speaker", [text("text_input", sentence), text("ending", ending)], ["text_output"])


class TritonPythonModel:
    def execute(self, requests):
        return [report(chosen(self, request)(request)) for request in requests]

    def plain(self, request):
        return summary(call("addsub", operands(), ["SUM", "DIFFERENCE"]).exec())

    def one_output(self, request):
        return summary(call("addsub", operands(), ["SUM"]).exec())

    def no_outputs_named(self, request):
        return summary(call("addsub", operands()).exec())

    def named_version(self, request):
        return summary(call("addsub", operands(), ["SUM"], model_version=1).exec())

    def strings(self, request):
        return summary(call("echo", [text("IN_BYTES", b"a\0", "é", b"")], ["OUT_BYTES"]).exec())

    def large(self, request):
        values = np.arange(1 << 20, dtype=np.int32)
        response = call("echo", [pb_utils.Tensor("IN_INT32", values)], ["OUT_INT32"]).exec()
        return np.array_equal(array(response, "OUT_INT32"), values)

    def earlier_answers_last(self, request):
        responses = [call("addsub", operands(a), ["SUM"]).exec() for a in range(20)]
        return [summary(response) for response in responses]

    def same_request_twice(self, request):
        inner = call("addsub", operands(), ["SUM"])
        return [summary(inner.exec()), summary(inner.exec())]

    def forwarded_input(self, request):
        inner = call("faulty", [text("ACTION", "number_as_bytes")], ["REPORT"]).exec()
        tensor = pb_utils.Tensor("IN_BYTES", array(inner, "REPORT"))
        return summary(call("echo", [tensor], ["OUT_BYTES"]).exec())

    def options(self, request):
        inner = call(
            "probe",
            [text("ACTION", "request")],
            ["REPORT"],
            request_id="inner",
            correlation_id=7,
            flags=pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START,
            parameters={"text": "a", "number": 1, "flag": True},
            preferred_memory=pb_utils.PreferredMemory(pb_utils.TRITONSERVER_MEMORY_CPU, 0),
        )
        return json.loads(array(inner.exec(), "REPORT").item())

    def ensemble(self, request):
        return summary(call("fan", operands(), ["LEFT", "RIGHT"]).exec())

    def sequence(self, request):
        value = [pb_utils.Tensor("VALUE", np.int32([[5]]))]
        flags = (
            pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START,
            0,
            pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END,
        )
        steps = [call("direct", value, ["TOTAL"], correlation_id=900, flags=f) for f in flags]
        return [summary(step.exec()) for step in steps]

    def decoupled(self, request):
        return [summary(response) for response in speech("a b c").exec(decoupled=True)]

    def decoupled_final_with_last(self, request):
        return [summary(response) for response in speech("a b", "joined").exec(decoupled=True)]

    def decoupled_silence(self, request):
        return [summary(response) for response in speech("").exec(decoupled=True)]

    def decoupled_error(self, request):
        return [summary(response) for response in speech("a", "error").exec(decoupled=True)]

    def decoupled_call_to_plain_model(self, request):
        inner = call("addsub", operands(), ["SUM"])
        return [summary(response) for response in inner.exec(decoupled=True)]

    def plain_call_to_decoupled_model(self, request):
        return attempt(lambda: speech("a").exec().has_error())

    def unknown_model(self, request):
        return attempt(lambda: call("absent", operands()).exec().has_error())

    def unknown_version(self, request):
        return attempt(lambda: call("addsub", operands(), model_version=9).exec().has_error())

    def missing_input(self, request):
        return attempt(lambda: call("addsub", operands()[:1]).exec().has_error())

    def callee_error_message(self, request):
        error = call("addsub", operands(np.nan), ["SUM"]).exec().error()
        return "A has a NaN" in error.message()

    def callee_error_code(self, request):
        return summary(call("addsub", operands(np.nan), ["SUM"]).exec())

    def model_control(self, request):
        ready = [pb_utils.is_model_ready("spare")]
        pb_utils.load_model("spare")
        ready += [pb_utils.is_model_ready("spare"), pb_utils.is_model_ready("spare", "1")]
        answer = summary(call("spare", operands(), ["SUM"]).exec())
        pb_utils.unload_model("spare")
        return [ready, answer, attempt(lambda: pb_utils.load_model("absent"))]
