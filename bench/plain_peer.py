"""Prints the seconds that ONNX Runtime takes to open a model and run one row, imports aside.

Usage: python -m bench.plain_peer MODEL_FILE THREADS
"""

import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime


def open_and_run(model: Path, threads: int) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    start = time.perf_counter()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    session.run(None, {"INPUT0": np.ones((1, session.get_inputs()[0].shape[1]), np.float32)})
    return time.perf_counter() - start


if __name__ == "__main__":
    print(open_and_run(Path(sys.argv[1]), int(sys.argv[2])))
