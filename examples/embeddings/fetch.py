"""Downloads the weights and the vocabulary into the model repository."""

import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download

SOURCE = "Xenova/all-MiniLM-L6-v2"
FILES = {"onnx/model.onnx": "minilm/1/model.onnx", "tokenizer.json": "tokenizer/1/tokenizer.json"}

for name, place in FILES.items():
    target = Path(__file__).parent / "models" / place
    target.parent.mkdir(exist_ok=True)
    shutil.copyfile(hf_hub_download(SOURCE, name), target)
    print(target)
