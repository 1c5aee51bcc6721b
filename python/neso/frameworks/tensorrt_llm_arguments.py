"""model.yaml as the arguments of TensorRT-LLM's LLM class."""

from __future__ import annotations

import pkgutil
import re
from typing import Any

import yaml

from neso._config import ModelConfig
from neso.frameworks import llm_setup
from neso.frameworks._base import BadModelError, Language, Model
from neso.frameworks.llm_sampling import boolean, quote

_TRITON_KEYS = ("max_batch_size", "decoupled", "cancellation_check_period_ms")


class _Loader(yaml.SafeLoader):  # type: ignore[misc]
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        llm_setup.unique([(key.value, None) for key, _ in node.value if isinstance(key.value, str)])
        return super().construct_mapping(node, deep)


def _parse(data: bytes) -> Any:
    try:
        return yaml.load(data, _Loader)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None


class Arguments:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.engine = llm_setup.read_arguments(model, _parse)
        self._triton = self._take_section("triton_config")
        self._processors = self._take_section("logits_post_processors")
        llm_setup.refuse_unknown(model, "triton_config", self._triton, _TRITON_KEYS)
        if "cancellation_check_period_ms" in self._triton:
            model.warn("cancellation_check_period_ms has no effect: the period is 100 ms")

    def _take_section(self, key: str) -> dict[str, Any]:
        if not isinstance(section := self.engine.pop(key, None) or {}, dict):
            raise self._wrong(key, section, "write names with their values under it")
        return {str(name): value for name, value in section.items()}

    def _wrong(self, key: str, value: Any, fix: str) -> BadModelError:
        return BadModelError(f"'{key}' in {self._model.file.name} is {quote(value)}; {fix}")

    def amend_config(self) -> ModelConfig | None:
        if (size := self._triton.get("max_batch_size")) not in (None, 0, "0"):
            raise self._wrong("triton_config.max_batch_size", size, "write 0: the engine batches")
        if (written := self._triton.get("decoupled")) is None:
            return None
        if not self._model.auto_complete:
            self._model.warn("triton_config.decoupled has no effect, as auto-complete is off")
            return None
        config = self._model.amendable()
        try:
            config.set_model_transaction_policy({"decoupled": boolean(written)})
        except ValueError:
            fix = "write true or false, and not the opposite of config.pbtxt"
            raise self._wrong("triton_config.decoupled", written, fix) from None
        return config

    def has_lean_sampler(self, release: str) -> bool:
        """Tells whether the engine samples with a TorchSampler from before release 1.3."""
        numbers = [int(number) for number in re.findall(r"\d+", release)[:2]]
        return numbers < [1, 3] and self.engine.get("sampler_type") != "TRTLLMSampler"

    def processors(self) -> dict[str, Any]:
        """Imports the user's logits processors."""
        processors = {}
        for name, place in self._processors.items():
            try:
                found = pkgutil.resolve_name(str(place))
            except (ImportError, AttributeError, ValueError) as error:
                fix = f"write MODULE:ATTRIBUTE of a package that is installed ({error})"
                raise self._wrong(f"logits_post_processors.{name}", place, fix) from None
            processors[name] = found() if isinstance(found, type) else found
        return processors

    def read_checkpoint(self) -> tuple[Any, Language]:
        """Returns the tokenizer and traits without TensorRT-LLM, whose import starts CUDA."""
        from transformers import AutoTokenizer, PretrainedConfig

        name, revision = self.engine["model"], self.engine.get("revision")
        try:
            tokenizer = AutoTokenizer.from_pretrained(
                self.engine.get("tokenizer") or name,
                revision=self.engine.get("tokenizer_revision") or revision,
                trust_remote_code=self.engine.get("trust_remote_code") is True,
            )
            config, _ = PretrainedConfig.get_config_dict(name, revision=revision)
        except (OSError, ValueError) as error:
            raise BadModelError(f"cannot read the checkpoint {quote(name)}: {error}") from None
        length = self.engine.get("max_seq_len")
        if length is None:
            length = (config.get("text_config") or config).get("max_position_embeddings", 0)
        elif type(length) is not int or length < 1:
            raise self._wrong("max_seq_len", length, "write a whole number of 1 or more")
        return tokenizer, llm_setup.language_of(tokenizer, length)
