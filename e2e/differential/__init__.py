"""Python models, and requests to them, on which Neso and a real Triton must agree."""
