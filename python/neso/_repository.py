"""What a model may ask about the repository, and do to it."""

import base64
from collections.abc import Mapping

from neso import _host
from neso._errors import TritonModelException


def get_model_dir() -> str:
    """Returns the folder of the model's version."""
    if _host.current.version_dir is None:
        raise TritonModelException("No model is loaded; in a test, load it with neso.testing.")
    return _host.current.version_dir


def load_model(model_name: str, config: str = "", files: Mapping[str, bytes] | None = None) -> None:
    """Loads a model, with a JSON configuration and files such as "file:1/model.onnx" if given."""
    if files is not None and not isinstance(files, Mapping):
        raise TritonModelException(
            f"failed to load model '{model_name}', files should be a dictionary of file paths"
            " and file contents"
        )
    encoded = {path: base64.b64encode(data).decode() for path, data in (files or {}).items()}
    _host.current.call("load_model", {"name": model_name, "config": config, "files": encoded})


def unload_model(model_name: str, unload_dependents: bool = False) -> None:
    _host.current.call("unload_model", {"name": model_name, "dependents": bool(unload_dependents)})


def is_model_ready(model_name: str, model_version: str = "") -> bool:
    args = {"name": model_name, "version": str(model_version)}
    return bool(_host.current.call("is_model_ready", args))
