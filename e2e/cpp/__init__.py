"""The same built C++ backends in Neso and in a real Triton, which shows the expectations right.

`make test-sanitizers` runs Neso's side again, with the backends and the host library sanitized.
"""
