"""A fitted model as an ONNX graph, from raw columns to probabilities. Needs the `onnx` extra."""
