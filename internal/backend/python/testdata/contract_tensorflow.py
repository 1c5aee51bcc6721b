"""Writes the contract's model, as a GraphDef, to the path given."""

import sys
from pathlib import Path

import tensorflow as tf

with tf.Graph().as_default() as graph:
    a, b = (tf.compat.v1.placeholder(tf.float32, [None, None], name) for name in "AB")
    tf.add(a, b, "SUM")
    tf.subtract(a, b, "DIFFERENCE")
Path(sys.argv[1]).write_bytes(graph.as_graph_def().SerializeToString())
