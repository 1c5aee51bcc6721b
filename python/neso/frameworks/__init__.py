"""The built-in backends that run in a Python worker. This is no API for models.

Each is a module here and an entry in internal/runtimes/frameworks.go. A module defines one of:

- `Backend`, a subclass of `Framework`, which runs batches that the server has merged.
- `TritonPythonModel`, a subclass of `Engine`, which takes requests as any Python model does.

Each instance has a process. The first process describes the model and then becomes the first
instance, so what `describe` has read need not be read again.
"""

from neso.frameworks._base import (
    Array,
    BadModelError,
    BadRequestError,
    BrokenError,
    Description,
    Engine,
    Framework,
    Instance,
    Language,
    Model,
    TensorSpec,
)

__all__ = [
    "Array",
    "BadModelError",
    "BadRequestError",
    "BrokenError",
    "Description",
    "Engine",
    "Framework",
    "Instance",
    "Language",
    "Model",
    "TensorSpec",
]
