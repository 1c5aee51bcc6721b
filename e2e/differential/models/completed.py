"""Has no config.pbtxt, and describes itself."""

from actions import array

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        assert config.as_dict()["input"] == []
        config.add_input({"name": "X", "data_type": "TYPE_FP32", "dims": [-1]})
        config.add_input({"name": "Y", "data_type": "TYPE_INT8", "dims": [2], "optional": True})
        config.add_output({"name": "NEGATED", "data_type": "TYPE_FP32", "dims": [-1]})
        config.set_max_batch_size(4)
        config.set_dynamic_batching()
        config.set_model_transaction_policy({"decoupled": False})
        return config

    def execute(self, requests):
        return [
            pb_utils.InferenceResponse([pb_utils.Tensor("NEGATED", -array(request, "X"))])
            for request in requests
        ]
