"""ONNX to FP16, with the inputs and outputs left as they are."""

from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from neso.convert import graphs
from neso.convert.job import Job


def convert(job: Job) -> None:
    model = graphs.load(job.model.file)
    halved = convert_float_to_float16(
        model, keep_io_types=True, disable_shape_infer=graphs.is_large(model)
    )
    OnnxModel(halved).topological_sort()  # the casts were put at the end
    graphs.save(halved, job.output)
