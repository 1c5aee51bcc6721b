"""Trains tiny tokenizers with the definitions that published language models have."""

import io
import json
from functools import cache
from pathlib import Path

import sentencepiece
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    processors,
    trainers,
)
from tokenizers import pre_tokenizers as pre

CHAT_TEMPLATE = (
    "{% for m in messages %}"
    "{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)

# What the tokenizers are trained on, and so what they have merges for.
TEXTS = [
    "Hello world, the weather is fine; the other world is there.",
    " It's THEY'LL we'Ve don't I'M camelCaseName HTTPServer",
    "1 22 333 4444 1234567890 3.14159 1,000,000 x2y ²½ ٣٤٥",
    "a  b   c    d                    e\tf\t\tg \n h\n\n\ni\r\n\r\nj  12   ",
    "   indented\n    def f(x):\n        return x/2 # ok!!!\n//\n/path/to",
    "你好，世界。こんにちは 안녕하세요 世界",
    "🦙🦙 👩‍👩‍👧 🇫🇷 naïve café Ünï Привет мир नमस्ते",
    "\n",
]

_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORDS = rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
_SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
_PATTERNS = {
    "llama3": _WORDS + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + _SPACES,
    "qwen2": _WORDS + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*" + _SPACES,
    "tekken": _CASED_WORDS + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*" + _SPACES,
}

BYTE_LEVEL = ["llama3", "qwen2", "tekken", "smollm", "gpt2"]
# SentencePiece: tokenizer.model alone, as Llama 2 and Mistral set it up, or their tokenizer.json.
KINDS = [*BYTE_LEVEL, "llama2.model", "mistral.model", "llama2", "mistral"]

_SPECIAL = ["<|im_start|>", "<|im_end|>"]
_ADDED = [AddedToken("<tool_call>", normalized=False)]


def write(folder: Path, kind: str) -> dict[str, int | None]:
    """Writes a tokenizer's files, and returns what the model's config should say of it."""
    config: dict[str, object] = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<s>",
        "eos_token": "</s>",
        "chat_template": CHAT_TEMPLATE,
    }
    tokenizer = _byte_level(kind) if kind in BYTE_LEVEL else _with_byte_fallback(kind)
    tokenizer.add_special_tokens(["<s>", "</s>", *_SPECIAL])
    tokenizer.add_tokens(_ADDED)
    bos, eos = tokenizer.token_to_id("<s>"), tokenizer.token_to_id("</s>")
    if kind not in ("qwen2", "smollm", "gpt2"):
        tokenizer.post_processor = processors.TemplateProcessing(
            single="<s> $A", special_tokens=[("<s>", bos)]
        )
    if kind.endswith(".model"):
        (folder / "tokenizer.model").write_bytes(_sentencepiece())
        added = tokenizer.get_added_tokens_decoder()
        config |= {
            "tokenizer_class": "LlamaTokenizer",
            "legacy": kind == "llama2.model",
            "add_bos_token": True,
            "added_tokens_decoder": {
                i: {"content": t.content, "special": t.special, "normalized": False}
                for i, t in added.items()
            },
        }
    else:
        tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    # Models often have a few more rows than their tokenizers have tokens.
    return {"vocab_size": tokenizer.get_vocab_size() + 3, "bos_token_id": bos, "eos_token_id": eos}


def _byte_level(kind: str) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(ignore_merges=kind in ("llama3", "tekken")))
    # Trained on unsplit text, merges cross the borders of words, so a wrong split shows.
    unsplit = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = unsplit
    pieces = [text[i : i + n] for text in TEXTS for n in (2, 3, 4) for i in range(len(text))]
    trainer = trainers.BpeTrainer(
        vocab_size=900, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(pieces, trainer)
    gpt2 = pre.ByteLevel(add_prefix_space=False)
    if kind in _PATTERNS:
        split = pre.Split(Regex(_PATTERNS[kind]), "isolated")
        tokenizer.pre_tokenizer = pre.Sequence([split, unsplit])
    elif kind == "smollm":
        tokenizer.pre_tokenizer = pre.Sequence([pre.Digits(individual_digits=True), gpt2])
    else:
        tokenizer.pre_tokenizer = gpt2
    if kind == "qwen2":
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


@cache
def _sentencepiece() -> bytes:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        # Without the last texts, their characters fall back to bytes.
        sentence_iterator=iter("\n".join(TEXTS[:-2]).splitlines()),
        model_writer=model,
        model_type="bpe",
        vocab_size=480,
        byte_fallback=True,
        split_digits=True,
        allow_whitespace_only_pieces=True,
        remove_extra_whitespaces=False,
        normalization_rule_name="identity",
        num_threads=1,
        minloglevel=2,
    )
    return model.getvalue()


def _with_byte_fallback(kind: str) -> Tokenizer:
    trained = sentencepiece.SentencePieceProcessor(model_proto=_sentencepiece())
    vocab = {trained.id_to_piece(i): i for i in range(trained.vocab_size())}
    # Pieces are in the order of their scores, and any two that spell one may merge.
    splits = ((piece[:i], piece[i:]) for piece in vocab for i in range(len(piece) - 1, 0, -1))
    merges = [(left, right) for left, right in splits if left in vocab and right in vocab]
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", byte_fallback=True))
    if kind == "llama2":
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
    else:
        tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    return tokenizer
