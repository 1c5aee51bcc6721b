"""Prints how similar each sentence is to the first."""

import argparse

import numpy as np
import tritonclient.http as triton

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sentences", nargs="+")
parser.add_argument("--url", default="127.0.0.1:8000")
args = parser.parse_args()

text = triton.InferInput("text", [len(args.sentences), 1], "BYTES")
text.set_data_from_numpy(np.array([[sentence] for sentence in args.sentences], dtype=object))
with triton.InferenceServerClient(args.url) as client:
    embeddings = client.infer("embed", [text]).as_numpy("embedding")

for similarity, sentence in zip(embeddings @ embeddings[0], args.sentences, strict=True):
    print(f"{similarity:6.3f}  {sentence}")
