"""Language models for tests: tiny ones with random weights, and a small real one.

Each function that takes a folder creates it, and is meant for a version's: repository/name/1.
Only checkpoint() imports torch, which takes seconds.
"""

import string
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

from e2e import llm_tokenizers
from e2e.llm_tokenizers import CHAT_TEMPLATE

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

# In tiny_gguf() a token below 256 is that byte, so a text of n bytes is n tokens, after BOS.
BOS, EOS, TURN_START, TURN_END = range(256, 260)
VOCAB_SIZE = 261


def smollm2() -> Path:
    """The checkpoint's folder in the hub's cache. Link to it, and leave it unchanged."""
    files = ["config.json", "generation_config.json", "model.safetensors", "tokenizer*.json"]
    return Path(snapshot_download(SMOLLM2, allow_patterns=files))


def tiny_gguf(
    folder: Path,
    *,
    seed: int = 0,
    context_length: int = 512,
    layers: int = 2,
    width: int = 64,
    parts: int = 1,
    any_token: bool = False,
    chat_template: str | None = CHAT_TEMPLATE,
) -> Path:
    """Writes a LLaMA as model.gguf, or in so many parts, and returns the first file.

    Unless any_token is set it all but always says printable ASCII, a byte a token, and so never
    stops by itself. K-quantizations need a width of 256.
    """
    folder.mkdir(parents=True, exist_ok=True)
    weights = _weights(seed, layers, width, any_token)
    writer = gguf.GGUFWriter(
        folder / "model.gguf",
        "llama",
        split_max_tensors=-(-len(weights) // parts) if parts > 1 else 0,
    )
    writer.add_context_length(context_length)
    writer.add_block_count(layers)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(2 * width)
    writer.add_head_count(2)
    writer.add_head_count_kv(1)
    writer.add_layer_norm_rms_eps(1e-5)
    _add_vocabulary(writer)
    if chat_template is not None:
        writer.add_chat_template(chat_template)
    for name, values in weights.items():
        writer.add_tensor(f"{name}.weight", values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder / (f"model-00001-of-{parts:05}.gguf" if parts > 1 else "model.gguf")


def _add_vocabulary(writer: gguf.GGUFWriter) -> None:
    hidden = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    tokens = [chr(256 + hidden.index(b) if b in hidden else b) for b in range(256)]
    special = ["<s>", "</s>", "<|im_start|>", "<|im_end|>"]
    normal, control = gguf.TokenType.NORMAL, gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    # llama.cpp insists on a merge, so two NULs make one token.
    writer.add_token_list([*tokens, *special, 2 * tokens[0]])
    writer.add_token_merges([f"{tokens[0]} {tokens[0]}"])
    writer.add_token_types([normal] * 256 + [control] * len(special) + [normal])
    writer.add_bos_token_id(BOS)
    writer.add_eos_token_id(EOS)
    writer.add_add_bos_token(True)


def _weights(seed: int, layers: int, width: int, any_token: bool) -> dict[str, NDArray[Any]]:
    random = np.random.default_rng(seed)

    def matrix(rows: int, columns: int, gain: float = 1) -> NDArray[Any]:
        return random.normal(0, gain / columns**0.5, (rows, columns))

    weights = {
        "token_embd": matrix(VOCAB_SIZE, width, width**0.5),
        "output_norm": np.ones(width),
        "output": matrix(VOCAB_SIZE, width, 3),
    }
    for layer in range(layers):
        block = {
            "attn_norm": np.ones(width),
            # Sharp attention makes an answer depend on the whole prompt.
            "attn_q": matrix(width, width, 2),
            "attn_k": matrix(width // 2, width),
            "attn_v": matrix(width // 2, width),
            "attn_output": matrix(width, width, 2),
            "ffn_norm": np.ones(width),
            "ffn_gate": matrix(2 * width, width),
            "ffn_up": matrix(2 * width, width),
            "ffn_down": matrix(width, 2 * width),
        }
        block["attn_output"][0] = block["ffn_down"][0] = 0
        weights |= {f"blk.{layer}.{name}": values for name, values in block.items()}

    # No layer writes to the first feature, so it can carry a constant: a bias for each token.
    weights["token_embd"][:, 0] = 2
    weights["output"][:, 0] = 0 if any_token else -40
    weights["output"][[ord(c) for c in string.printable if c.isprintable()], 0] = 0
    return weights


def tiny_encoder(folder: Path) -> None:
    """Writes a BERT as model.gguf. It knows the words a to j, and has a context of 64 tokens."""
    folder.mkdir(parents=True, exist_ok=True)
    width, context_length = 32, 64
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    words = [f"\u2581{letter}" for letter in "abcdefghij"]
    writer = gguf.GGUFWriter(folder / "model.gguf", "bert")
    writer.add_context_length(context_length)
    writer.add_block_count(1)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_head_count(2)
    writer.add_layer_norm_eps(1e-12)
    writer.add_causal_attention(False)
    writer.add_tokenizer_model("bert")
    writer.add_token_list(special + words)
    writer.add_token_type_count(2)
    writer.add_pad_token_id(0)
    writer.add_unk_token_id(1)
    writer.add_bos_token_id(2)
    writer.add_sep_token_id(3)
    writer.add_mask_token_id(4)
    rows = {"token_embd": len(special + words), "token_types": 2, "position_embd": context_length}
    shapes: dict[str, tuple[int, ...]] = {f"{name}.weight": (n, width) for name, n in rows.items()}
    for name in ("token_embd_norm", "blk.0.attn_output_norm", "blk.0.layer_output_norm"):
        shapes |= {f"{name}.weight": (width,), f"{name}.bias": (width,)}
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_down"):
        shapes |= {f"blk.0.{name}.weight": (width, width), f"blk.0.{name}.bias": (width,)}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        writer.add_tensor(name, random.normal(0, 0.3, shape).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def checkpoint(
    folder: Path,
    family: str = "llama",
    tokenizer: str = "llama3",
    *,
    seed: int = 0,
    dtype: str = "float32",
    sharded: bool = False,
    **settings: Any,
) -> Path:
    """Has transformers save a random model with a chat template, and returns the folder.

    The family is a model_type, the tokenizer one of llm_tokenizers.KINDS, and settings go to the
    model's config. K-quantizations need a hidden_size and an intermediate_size of 256.
    """
    import torch
    import transformers

    folder.mkdir(parents=True, exist_ok=True)
    defaults = {
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 512,
        **llm_tokenizers.write(folder, tokenizer),
    }
    config = transformers.AutoConfig.for_model(family, **defaults | settings)
    model = transformers.AutoModelForCausalLM.from_config(config)  # type: ignore[no-untyped-call]
    # As initialized, biases are 0, norms 1 and attention flat, which would hide a mix-up of them.
    random = torch.Generator().manual_seed(seed)
    for name, values in model.named_parameters():
        spread = 0.3 if values.ndim == 1 else 1.3 / values.shape[1] ** 0.5
        values.data.normal_(1 if "norm" in name else 0, spread, generator=random)
    model.to(getattr(torch, dtype)).save_pretrained(
        folder, max_shard_size="100KB" if sharded else "1GB"
    )
    return folder
