"""The converters of `neso tune`, each of which writes an ONNX file. See internal/tune/variant."""
