"""A 1B LLaMA in Q4_K_M with random weights, whose greedy answer is known all the same.

The output matrix is the embeddings moved down a row, and the layers only add noise to an
embedding, so the likeliest token is always the next in the vocabulary. That holds whichever
kernels run it, which the answer of a wholly random model would not.
"""

import hashlib
import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

BLOCK = 256  # weights in a block of either kind
HEAD = 64
CONTEXT = 2048
# Large beside what the layers add, which is about 1 each.
EMBEDDING_SPREAD = 4.0
LLAMA3_MERGES = 280_147
LETTERS = "aeinorstu"


@dataclass(frozen=True)
class Llama:
    """TinyLlama's shape. The tokenizer is SentencePiece, or else BPE as Llama 3 has it."""

    vocabulary: int
    bpe: bool
    layers: int = 22
    width: int = 2048
    hidden: int = 5632
    kv_heads: int = 4

    @cached_property
    def words(self) -> list[str]:
        """The last tokens of the vocabulary, in order and without their leading space."""
        count = (self.vocabulary - 512) // 2 if self.bpe else self.vocabulary - 260 - len(LETTERS)
        spellings = (
            "".join(letters)
            for length in itertools.count(1)
            for letters in itertools.product(LETTERS, repeat=length)
        )
        return list(itertools.islice(spellings, count))

    def prompt(self, words: int, dice: random.Random) -> str:
        """Returns so many tokens, not counting BOS, that leave room for an answer."""
        return " ".join(dice.choices(self.words[: len(self.words) // 2], k=words))

    def answer(self, prompt: str, tokens: int) -> list[str]:
        start = self.words.index(prompt.split()[-1]) + 1
        return self.words[start : start + tokens]

    def cached_in(self, folder: Path) -> Path:
        """Returns the file, which it writes unless this very code has done so before."""
        recipe = hashlib.sha256(Path(__file__).read_bytes() + repr(self).encode()).hexdigest()
        path = folder / f"llama-{self.vocabulary}-{recipe[:12]}.gguf"
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            for stale in folder.glob(f"llama-{self.vocabulary}-*"):
                stale.unlink()
            self._write(path.with_suffix(".part"))
            path.with_suffix(".part").rename(path)
        return path

    def _write(self, path: Path) -> None:
        writer = gguf.GGUFWriter(path, "llama")
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_K_M)
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        writer.add_context_length(CONTEXT)
        writer.add_block_count(self.layers)
        writer.add_embedding_length(self.width)
        writer.add_feed_forward_length(self.hidden)
        writer.add_head_count(self.width // HEAD)
        writer.add_head_count_kv(self.kv_heads)
        writer.add_rope_dimension_count(HEAD)
        writer.add_rope_freq_base(10_000)
        writer.add_layer_norm_rms_eps(1e-5)
        (self._add_bpe if self.bpe else self._add_sentencepiece)(writer)
        writer.add_add_bos_token(True)
        for name, kind, data in self._tensors():
            writer.add_tensor(f"{name}.weight", data, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    def _add_sentencepiece(self, writer: gguf.GGUFWriter) -> None:
        kinds = gguf.TokenType
        pieces = ["▁", *LETTERS, *(f"▁{word}" for word in self.words)]
        writer.add_tokenizer_model("llama")
        writer.add_token_list(
            ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
        )
        writer.add_token_scores([-float(i) for i in range(self.vocabulary)])
        writer.add_token_types(
            [kinds.UNKNOWN, kinds.CONTROL, kinds.CONTROL]
            + [kinds.BYTE] * 256
            + [kinds.NORMAL] * len(pieces)
        )
        writer.add_bos_token_id(1)
        writer.add_eos_token_id(2)

    def _add_bpe(self, writer: gguf.GGUFWriter) -> None:
        hidden = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
        singles = [chr(256 + hidden.index(b) if b in hidden else b) for b in range(256)]
        space = singles[ord(" ")]
        longer = [word for word in self.words if len(word) > 1]
        longer += [space + word for word in self.words]
        special = ["<|begin_of_text|>", "<|end_of_text|>"]
        special += [f"<|reserved_{i}|>" for i in range(self.vocabulary - 258 - len(longer))]
        merges = (
            f"{token[:-cut]} {token[-cut:]}"
            for cut in range(1, len(longer[-1]))
            for token in longer
            if cut < len(token)
        )
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("llama-bpe")
        writer.add_token_list([*special, *singles, *longer])
        writer.add_token_merges(list(itertools.islice(merges, LLAMA3_MERGES)))
        writer.add_token_types(
            [gguf.TokenType.CONTROL] * len(special) + [gguf.TokenType.NORMAL] * (256 + len(longer))
        )
        writer.add_bos_token_id(0)
        writer.add_eos_token_id(1)

    def _tensors(self) -> Iterator[tuple[str, Kind, NDArray[np.uint8 | np.float32]]]:
        dice, ones = np.random.default_rng(0), np.ones(self.width, np.float32)

        def levels(rows: int, columns: int) -> Bytes:
            """Returns random levels from 0 to 15, by row and block."""
            noise = dice.bit_generator.random_raw(rows * columns // 8).view(np.uint8)
            return (noise & np.uint8(15)).reshape(rows, -1, BLOCK)

        embeddings = levels(self.vocabulary, self.width)
        yield "token_embd", Kind.Q4_K, q4_k(embeddings, EMBEDDING_SPREAD)
        yield "output_norm", Kind.F32, ones
        yield "output", Kind.Q6_K, q6_k(np.roll(embeddings, 1, axis=0), self.width**-0.5)
        shapes = {
            "attn_q": (self.width, self.width),
            "attn_k": (self.kv_heads * HEAD, self.width),
            "attn_v": (self.kv_heads * HEAD, self.width),
            "attn_output": (self.width, self.width),
            "ffn_gate": (self.hidden, self.width),
            "ffn_up": (self.hidden, self.width),
            "ffn_down": (self.width, self.hidden),
        }
        for layer in range(self.layers):
            yield f"blk.{layer}.attn_norm", Kind.F32, ones
            yield f"blk.{layer}.ffn_norm", Kind.F32, ones
            for name, (rows, columns) in shapes.items():
                finer = name in ("attn_v", "ffn_down") and self._gets_more_bits(layer)
                kind, pack = (Kind.Q6_K, q6_k) if finer else (Kind.Q4_K, q4_k)
                yield f"blk.{layer}.{name}", kind, pack(levels(rows, columns), columns**-0.5)

    def _gets_more_bits(self, layer: int) -> bool:
        """Q4_K_M favours the first and last eighths of the layers, and every third between."""
        eighth = self.layers // 8
        return not eighth <= layer < 7 * self.layers // 8 or (layer - eighth) % 3 == 2


# Both packings make a level stand for (level - 7.5) steps, of a size that gives the spread.
LEVELS_SPREAD = float(np.arange(16).std())


def _half(value: float) -> Bytes:
    return np.array([value], np.float16).view(np.uint8)


def q4_k(levels: Bytes, spread: float) -> Bytes:
    rows, count, _ = levels.shape
    unit = spread / LEVELS_SPREAD / 15
    blocks = np.empty((rows, count, 144), np.uint8)
    blocks[..., :2], blocks[..., 2:4] = _half(unit), _half(7.5 * unit)
    blocks[..., 4:16] = [15] * 8 + [255] * 4  # eight scales and eight minimums, all 15
    pairs = levels.reshape(rows, count, 4, 2, 32)
    blocks[..., 16:] = (pairs[..., 0, :] | pairs[..., 1, :] << 4).reshape(rows, count, 128)
    return blocks.reshape(rows, -1)


def q6_k(levels: Bytes, spread: float) -> Bytes:
    rows, count, _ = levels.shape
    values = (levels << 2 | 2).reshape(rows, count, 2, 4, 32)
    low, high = values & 15, values >> 4
    blocks = np.empty((rows, count, 210), np.uint8)
    blocks[..., :128] = (low[..., :2, :] | low[..., 2:, :] << 4).reshape(rows, count, 128)
    tops = high[..., 0, :] | high[..., 1, :] << 2 | high[..., 2, :] << 4 | high[..., 3, :] << 6
    blocks[..., 128:192] = tops.reshape(rows, count, 64)
    blocks[..., 192:208] = 2
    blocks[..., 208:] = _half(spread / LEVELS_SPREAD / 8)
    return blocks.reshape(rows, -1)
