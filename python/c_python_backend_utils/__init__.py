"""The name of Triton's native module, which some models import directly."""

from triton_python_backend_utils import *  # noqa: F403
