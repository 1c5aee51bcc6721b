"""A model's configuration, as auto_complete_config and initialize see it."""

import json
from collections.abc import Mapping
from typing import Any

Config = dict[str, Any]


class ModelConfig:
    """Lets a model fill in what config.pbtxt leaves out. A conflict raises ValueError."""

    def __init__(self, model_config: str) -> None:
        self._model_config: Config = json.loads(model_config)

    def __str__(self) -> str:
        # NumPy's integers and arrays turn up in dims.
        return json.dumps(self._model_config, default=_plain)

    def as_dict(self) -> Config:
        """Returns the configuration itself: changes to it count."""
        return self._model_config

    @property
    def _name(self) -> str:
        return str(self._model_config["name"])

    def set_max_batch_size(self, max_batch_size: int) -> None:
        configured = self._model_config["max_batch_size"]
        if configured > max_batch_size:
            raise ValueError(
                f"configuration specified max_batch_size {configured}, but in auto-complete-config"
                f" function for model '{self._name}' specified max_batch_size {max_batch_size}"
            )
        self._model_config["max_batch_size"] = max_batch_size

    def set_dynamic_batching(self) -> None:
        for scheduler in ("sequence_batching", "ensemble_scheduling"):
            if scheduler in self._model_config:
                raise ValueError(
                    f"Configuration specified scheduling_choice as '{scheduler}', but"
                    f" auto-complete-config function for model '{self._name}' tries to set"
                    " scheduling_choice as 'dynamic_batching'"
                )
        self._model_config.setdefault("dynamic_batching", {})

    def add_input(self, input: Mapping[str, Any]) -> None:  # noqa: A002 - Triton's name
        self._add("input", input, ("name", "data_type", "dims", "optional"))

    def add_output(self, output: Mapping[str, Any]) -> None:
        self._add("output", output, ("name", "data_type", "dims"))

    def _add(self, side: str, tensor: Mapping[str, Any], allowed: tuple[str, ...]) -> None:
        label = f"{side} '{tensor['name']}'" if "name" in tensor else side
        where = f"{label} in auto-complete-config function for model '{self._name}'"
        if tensor.keys() - allowed:
            *most, last = map(repr, allowed)
            raise ValueError(f"{where} contains property other than {', '.join(most)} and {last}.")
        for required in ("name", "data_type", "dims"):
            if required not in tensor:
                raise ValueError(f"{where} is missing '{required}' property.")

        added = {**tensor, "dims": list(tensor["dims"])}
        configured = _find(self._model_config, side, added["name"])
        if configured is None:
            self._model_config[side].append(added)
            return
        if configured["data_type"] not in ("TYPE_INVALID", added["data_type"]):
            raise ValueError(
                f"unable to load model '{self._name}', configuration expects datatype"
                f" {configured['data_type']} for {label}, model provides {added['data_type']}"
            )
        for field in ("dims", "optional"):
            ours, theirs = added.get(field), configured.get(field)
            if ours is not None and theirs not in (None, [], ours):
                raise ValueError(
                    f"model '{self._name}', tensor '{added['name']}': the model expects {field}"
                    f" {ours} but the model configuration specifies {field} {theirs}"
                )
        configured.update(added)

    def set_model_transaction_policy(self, transaction_policy_dict: Mapping[str, bool]) -> None:
        if transaction_policy_dict.keys() - {"decoupled"}:
            raise ValueError(
                "model transaction property in auto-complete-config function for model"
                f" '{self._name}' contains property other than 'decoupled'."
            )
        policy = self._model_config.setdefault("model_transaction_policy", {})
        for field, value in transaction_policy_dict.items():
            if policy.setdefault(field, value) != value:
                raise ValueError(
                    f"trying to change {field} property in auto-complete-config for model"
                    f" '{self._name}', which is already set to '{policy[field]}'."
                )


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"a configuration cannot hold {type(value).__name__}")
    return value.tolist()


def _find(config: Config, side: str, name: str) -> Config | None:
    return next((tensor for tensor in config.get(side, ()) if tensor["name"] == name), None)


def get_input_config_by_name(model_config: Config, name: str) -> Config | None:
    return _find(model_config, "input", name)


def get_output_config_by_name(model_config: Config, name: str) -> Config | None:
    return _find(model_config, "output", name)


def using_decoupled_model_transaction_policy(model_config: Config) -> bool:
    return bool(model_config.get("model_transaction_policy", {}).get("decoupled"))
