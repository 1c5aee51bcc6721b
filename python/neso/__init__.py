"""What Neso offers a Python model beyond `triton_python_backend_utils`."""

from neso._snapshot import snapshot

__all__ = ["snapshot"]
